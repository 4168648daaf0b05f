"""Discover a dataset's label files, and select one for each image."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpu_lpd.errors import LabelError, NoLabelsError
from gpu_lpd.media.labels.annotations import ImageAnnotations
from gpu_lpd.media.labels.file_index import FileIndex, get_label_directory
from gpu_lpd.media.labels.formats.dispatch import read_json_labels, read_xml_labels
from gpu_lpd.media.labels.formats.text import read_text_labels, read_yolo_config
from gpu_lpd.media.labels.formats.ultralytics import list_splits, read_split, resolve_split_path

# If an image is labeled in several formats, the first in this order is used.
FORMAT_PRIORITY = (
    "COCO",
    "Pascal VOC",
    "YOLO",
    "OpenALPR",
    "CVAT",
    "Label Studio",
    "LabelMe",
    "CreateML",
)


@dataclass(frozen=True)
class DiscoveredLabels:
    """A dataset's annotations, and all its image paths, labeled or not."""

    entries: list[ImageAnnotations]
    image_paths: list[Path]
    split_description: str = ""  # the selected splits, with their paths


def discover_labels(
    path: Path, split: str | None, images: FileIndex | None, *, union: bool = False
) -> DiscoveredLabels:
    """Find and parse the label files at `path`.

    Args:
        path: A directory, or a JSON, XML or YAML file.
        split: The split to select from a YAML file, or None for all.
        images: Overrides where the images are looked up.
        union: Whether to read every label file, and keep an entry for each one that labels an
            image.

    Returns:
        The entries, sorted by image path. Without `union`, there is one per image.

    Raises:
        NoLabelsError: `path` contains no labels.
        LabelError: A label file is malformed, or two conflict.
    """
    if path.is_dir():
        discovered = _read_directory(path, images, union=union)
    elif path.suffix.lower() in (".yaml", ".yml"):
        discovered = _read_yaml(path, split, images)
    elif path.suffix.lower() in (".json", ".xml"):
        discovered = _read_file(path, images)
    else:
        raise LabelError(f"{path}: a dataset must be a directory, or a .json, .xml or .yaml file")
    if not discovered.entries:
        formats = f"{', '.join(FORMAT_PRIORITY[:-1])} or {FORMAT_PRIORITY[-1]}"
        raise NoLabelsError(
            f"{path}: found no {formats} labels "
            f"{discovered.split_description and 'in '}{discovered.split_description}".strip()
        )
    if union:
        return replace(
            discovered, entries=sorted(discovered.entries, key=lambda entry: entry.image_path)
        )
    return replace(discovered, entries=_merge_by_image(discovered.entries))


def _read_file(label_path: Path, images: FileIndex | None) -> DiscoveredLabels:
    directory = label_path.parent
    file_index = images or FileIndex(
        directory.parent if directory.name.lower() == "annotations" else directory
    )
    read_labels = read_json_labels if label_path.suffix.lower() == ".json" else read_xml_labels
    entries = read_labels(label_path, file_index)
    # Images in other directories belong to other splits, so they do not count as unlabeled.
    directories = {entry.image_path.parent for entry in entries}
    return DiscoveredLabels(
        entries, [path for path in file_index.image_paths if images or path.parent in directories]
    )


def _read_yaml(label_path: Path, split: str | None, images: FileIndex | None) -> DiscoveredLabels:
    config = read_yolo_config(label_path)
    splits = list_splits(config)
    if not splits:
        if (
            config.get("path")
            and not images
            and not _read_label_only_directories(FileIndex(label_path.parent)).entries
        ):
            return _read_directory(resolve_split_path(label_path, config, ""), None)
        return _read_directory(label_path.parent, images)
    if split and split not in splits:
        raise LabelError(
            f"{label_path} has no '{split}:', only {' and '.join(splits)}; "
            "add it, or pass a directory"
        )
    names = [split] if split else list(splits)
    parts = [part for name in names for part in splits[name]]
    entries, image_paths, split_paths = read_split(label_path, config, parts)
    return DiscoveredLabels(
        entries, image_paths, f"{' and '.join(names)} ({', '.join(map(str, split_paths))})"
    )


def _read_directory(
    root: Path, image_override: FileIndex | None, *, union: bool = False
) -> DiscoveredLabels:
    labels = FileIndex(root)
    # If `root` has no images, they are in a sibling directory, as with labels/ and images/.
    images = image_override or (labels if labels.image_paths else FileIndex(root.parent))
    main_path = root / "annotations.json"
    entries = read_json_labels(main_path, images) if main_path.is_file() else []
    if union or not _is_complete_coco(entries, labels):
        other_entries = [
            entry
            for path in labels.list_with_suffix(".json")
            if path != main_path
            for entry in read_json_labels(path, images)
        ]
        entries += [
            entry for entry in other_entries if union or not entries or entry.format != "COCO"
        ]
    if union or not _is_complete_coco(entries, labels):
        if (
            not (image_override or entries)
            and (mirrored := _read_label_only_directories(labels)).entries
        ):
            return mirrored
        entries += _read_sidecars(labels, images)
    if not entries and labels.image_paths:
        entries = _read_separate_labels(FileIndex(get_label_directory(root)), images)
    if image_override or labels.image_paths:
        return DiscoveredLabels(entries, images.image_paths)
    directories = {entry.image_path.parent for entry in entries}
    return DiscoveredLabels(
        entries, [path for path in images.image_paths if path.parent in directories]
    )


def _is_complete_coco(entries: list[ImageAnnotations], file_index: FileIndex) -> bool:
    image_paths = {entry.image_path for entry in entries if entry.format == "COCO"}
    return bool(image_paths) and image_paths.issuperset(file_index.image_paths)


def _read_label_only_directories(file_index: FileIndex) -> DiscoveredLabels:
    """Read directories written by `detect --labels`, whose data.yaml locates the images."""
    discovered = DiscoveredLabels([], [])
    for label_path in file_index.list_with_suffix(".yaml"):
        if (
            label_path.name == "data.yaml"
            and not (labels := FileIndex(label_path.parent)).image_paths
        ):
            directory = label_path.parent / str(read_yolo_config(label_path).get("path", ""))
            if directory != label_path.parent and directory.is_dir():
                images = FileIndex(directory, label_root=label_path.parent)
                discovered.entries.extend(_read_sidecars(labels, images))
                discovered.image_paths.extend(images.image_paths)
    return discovered


def _read_separate_labels(labels: FileIndex, images: FileIndex) -> list[ImageAnnotations]:
    """Read the label directory of an image directory that contains no labels."""
    entries = [
        entry
        for label_path in labels.list_with_suffix(".json")
        for entry in read_json_labels(label_path, images)
    ]
    return entries + _read_sidecars(labels, images)


def _read_sidecars(labels: FileIndex, images: FileIndex) -> list[ImageAnnotations]:
    entries = [
        entry
        for label_path in labels.list_with_suffix(".xml")
        for entry in read_xml_labels(label_path, images)
    ]
    return entries + read_text_labels(labels.list_with_suffix(".txt"), images)


def _merge_by_image(entries: list[ImageAnnotations]) -> list[ImageAnnotations]:
    """Keep one entry per image. A duplicate in another format must not have more boxes."""
    merged: dict[Path, ImageAnnotations] = {}
    for entry in sorted(
        entries, key=lambda entry: (entry.image_path, FORMAT_PRIORITY.index(entry.format))
    ):
        first = merged.setdefault(entry.image_path, replace(entry, annotations=[]))
        if first.label_path == entry.label_path:
            first.annotations.extend(entry.annotations)
        elif first.format == entry.format or len(entry.annotations) > len(first.annotations):
            raise LabelError(
                f"{first.label_path} and {entry.label_path} both label {entry.image_path}; "
                "pass one of them, or remove the other"
            )
    return list(merged.values())
