"""Ultralytics YAML: the location of a YOLO dataset, and the images of each split."""

import os
from pathlib import Path
from typing import Any

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels.annotations import ImageAnnotations
from gpu_lpd.media.labels.file_index import FileIndex, get_label_directory, make_absolute
from gpu_lpd.media.labels.formats.text import ClassMap, read_lines, read_yolo

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def list_splits(config: dict[str, Any]) -> dict[str, list[str]]:
    """Return the image directories and list files of each split in `config`."""
    return {
        SPLITS[key.lower()]: [str(part) for part in (value if isinstance(value, list) else [value])]
        for key, value in config.items()
        if value and str(key).lower() in SPLITS
    }


def read_split(
    config_path: Path, config: dict[str, Any], parts: list[str]
) -> tuple[list[ImageAnnotations], list[Path], list[Path]]:
    """Return the entries, all image paths and the resolved paths of a split's `parts`."""
    split_paths = [resolve_split_path(config_path, config, part) for part in parts]
    image_paths = [image_path for path in split_paths for image_path in _list_images(path)]
    class_map = ClassMap.from_config(config)
    entries = []
    for image_path in dict.fromkeys(image_paths):
        directories = [image_path.parent]
        if "images" in image_path.parts:
            directories.insert(0, get_label_directory(image_path.parent))
        files = (
            directory / f"{name}.txt"
            for directory in directories
            for name in (image_path.name, image_path.stem)
        )
        if label_path := next(filter(Path.is_file, files), None):
            entries.append(read_yolo(label_path, read_lines(label_path), image_path, class_map))
    return entries, image_paths, split_paths


def resolve_split_path(config_path: Path, config: dict[str, Any], part: str) -> Path:
    """Resolve `part` against the `path` key of `config`, or else the directory of `config_path`.

    Raises:
        LabelError: The path does not exist, or is ambiguous.
    """
    declared_root = Path(str(config.get("path") or "").replace("\\", "/")).expanduser()
    part = part.replace("\\", "/")
    search_roots = [[config_path.parent]]
    if config.get("path"):
        # Ultralytics resolves against the working directory, then its `datasets` directory.
        search_roots = [
            [config_path.parent, Path.cwd()],
            [Path("datasets"), config_path.parent / "datasets"],
        ]
        if declared_root.name == config_path.parent.name:  # the YAML file is inside the dataset
            search_roots.append([config_path.parent.parent])
    for directories in search_roots:
        for name in (part, part.removeprefix("../")):  # Roboflow writes an extra ../
            candidates = (
                make_absolute(directory / declared_root / name) for directory in directories
            )
            existing = {os.path.realpath(path): path for path in candidates if path.exists()}
            if len(existing) > 1:
                first, second = existing.values()
                raise LabelError(
                    f"{config_path}: could mean {first} or {second}; give 'path:' in full"
                )
            if existing:
                return existing.popitem()[1]
    hint = "; correct or remove its 'path:'" if config.get("path") else ""
    expected = make_absolute(config_path.parent / declared_root / part)
    raise LabelError(f"{config_path}: {expected} does not exist{hint}")


def _list_images(path: Path) -> list[Path]:
    """Return the images in a directory, or those that a text file lists."""
    if path.is_dir():
        return FileIndex(path).image_paths
    file_index = FileIndex(path.parent)
    return [
        make_absolute(line)
        if not line.startswith("./") and Path(line).is_file() and not (path.parent / line).exists()
        else file_index.require_image(line, path)
        for line in read_lines(path).values()
    ]
