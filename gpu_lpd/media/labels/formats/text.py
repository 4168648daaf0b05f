"""YOLO and OpenALPR: one text file per image, one box per line.

0 0.51 0.62 0.20 0.07            YOLO: class, center and size, as fractions of the image size
0 0.41 0.58 0.61 0.59 0.60 ...   YOLO: class and the corners of a polygon or a rotated box
car.jpg 396 340 203 46 M5XSX     OpenALPR: image, x, y, width, height in pixels, and the text
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    make_polygon_annotation,
    parse_floats,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex

OPENALPR_LINE = re.compile(
    r"(.+?\.[A-Za-z]{3,4})" + r"\s+(-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)" * 4 + r"(?:\s+(.*))?"
)
YOLO_LINE = re.compile(r"\d+(?:\.0*)?(?:\s+[-+.\deE]+){4,}")
CLASS_LIST_FILENAMES = ("classes.txt", "obj.names", "_darknet.labels")

# A box may extend past the image, but a larger coordinate must be in pixels.
MAX_NORMALIZED_COORDINATE = 2
MAX_YAML_NODES = 200_000  # a dataset with 20,000 class names has 40,000


@dataclass(frozen=True)
class ClassMap:
    """The class names and keypoint layout of a YOLO dataset."""

    names: dict[str, str] = field(default_factory=dict)  # by class ID
    keypoint_size: int = 0  # values per keypoint after the box, in a pose dataset

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ClassMap":
        """Build the map from a parsed `data.yaml`."""
        names = config.get("names")
        if not isinstance(names, dict):
            names = dict(enumerate(names)) if isinstance(names, list) else {}
        shape = config.get("kpt_shape")
        keypoint_size = (3 if shape[-1] == 3 else 2) if shape and isinstance(shape, list) else 0
        return cls({str(class_id): str(name) for class_id, name in names.items()}, keypoint_size)


def read_text_labels(label_paths: Sequence[Path], file_index: FileIndex) -> list[ImageAnnotations]:
    """Parse the label files among `label_paths`, skipping class lists and other text files."""
    entries: list[ImageAnnotations] = []
    class_maps: dict[Path, ClassMap] = {}
    for label_path in (
        label_path for label_path in label_paths if label_path.name not in CLASS_LIST_FILENAMES
    ):
        lines = read_lines(label_path)
        if any(OPENALPR_LINE.fullmatch(line) for line in lines.values()):
            entries += _read_openalpr(label_path, lines, file_index)
        elif any(map(YOLO_LINE.fullmatch, lines.values())) or file_index.find_image(
            label_path.stem, label_path
        ):
            if label_path.parent not in class_maps:
                class_maps[label_path.parent] = _find_class_map(label_path.parent, file_index.root)
            image_path = file_index.require_image(label_path.stem, label_path)
            entries.append(read_yolo(label_path, lines, image_path, class_maps[label_path.parent]))
    return entries


def read_yolo(
    label_path: Path, lines: dict[int, str], image_path: Path, class_map: ClassMap
) -> ImageAnnotations:
    """Parse the `lines` of a YOLO label file, as returned by `read_lines`."""
    annotations = [
        _parse_yolo_line(label_path, line_number, line, class_map)
        for line_number, line in lines.items()
    ]
    return ImageAnnotations("YOLO", label_path, image_path, annotations)


def read_lines(path: Path) -> dict[int, str]:
    """Return the stripped, non-blank lines of `path`, keyed by 1-based line number."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    return {line_number: line.strip() for line_number, line in enumerate(lines, 1) if line.strip()}


def _read_openalpr(
    label_path: Path, lines: dict[int, str], file_index: FileIndex
) -> list[ImageAnnotations]:
    annotations: dict[str, list[Annotation]] = {}
    for line_number, line in lines.items():
        match = OPENALPR_LINE.fullmatch(line)
        if not match:
            raise LabelError(
                f"{label_path}, line {line_number}: {line!r} is not 'image x y width height'"
            )
        name, *box, text = match.groups()
        with wrap_parse_errors(label_path, f"line {line_number}"):
            annotations.setdefault(name, []).append(
                Annotation(("plate",), parse_floats(box), text=text)
            )
    return [
        ImageAnnotations(
            "OpenALPR", label_path, file_index.require_image(name, label_path), image_annotations
        )
        for name, image_annotations in annotations.items()
    ]


def _parse_yolo_line(
    label_path: Path, line_number: int, line: str, class_map: ClassMap
) -> Annotation:
    message = f"{label_path}, line {line_number}: {line[:60]!r} is not 'class x y width height'"
    try:
        class_value, *values = parse_floats(line.split())
    except ValueError as error:
        raise LabelError(message) from error
    if len(values) < 4 or class_value < 0 or not class_value.is_integer():
        raise LabelError(message)
    keypoints: list[float] = []
    if step := class_map.keypoint_size:
        values, keypoint_values = values[:4], values[4:]
        if step == 2 or all(keypoint_values[2::3]):  # visibility 0 marks an unlabeled keypoint
            keypoints = [
                v
                for start in range(0, len(keypoint_values) - 1, step)
                for v in keypoint_values[start : start + 2]
            ]
    values = values[: len(values) // 2 * 2]  # drop a trailing score or track ID
    if max(map(abs, values)) > MAX_NORMALIZED_COORDINATE:
        raise LabelError(f"{message} in fractions of the image size, from 0 to 1")
    class_id = str(int(class_value))
    names = (class_map.names.get(class_id, class_id), class_id)
    if len(values) > 4:
        return make_polygon_annotation(names, values, is_normalized=True)
    x, y, width, height = values
    box = (x - width / 2, y - height / 2, width, height)
    return Annotation(names, box, is_normalized=True, polygon=keypoints)


def _find_class_map(directory: Path, root: Path) -> ClassMap:
    """Load the nearest class list in `directory` or its parents. A split's is above `root`."""
    for ancestor in (directory, *directory.parents):
        for name in CLASS_LIST_FILENAMES:
            if (ancestor / name).is_file():
                return ClassMap.from_config({"names": list(read_lines(ancestor / name).values())})
        for config_path in sorted(ancestor.glob("data*.y*ml")):
            if (class_map := ClassMap.from_config(read_yolo_config(config_path))).names:
                return class_map
        if ancestor == root.parent.parent:
            break
    return ClassMap()


def read_yolo_config(config_path: Path) -> dict[str, Any]:
    """Parse a YOLO `data.yaml`. Raise `LabelError` if it is invalid or too large."""
    document = config_path.read_bytes()
    try:
        if _exceeds_node_limit(yaml.compose(document, yaml.SafeLoader)):
            raise LabelError(
                f"{config_path}: more than {MAX_YAML_NODES:,} values, counting aliases"
            )
        config = yaml.safe_load(document)
    except LabelError:
        raise
    except RecursionError:
        raise LabelError(f"{config_path}: not valid YAML: it is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        raise LabelError(
            f"{config_path}: not valid YAML: {' '.join(str(error).split())}"
        ) from error
    return config if isinstance(config, dict) else {}


def _exceeds_node_limit(root: yaml.Node | None) -> bool:
    """Count nodes with aliases expanded: a few lines of aliases can denote billions of values."""
    pending, node_count = [root], 1
    while pending and node_count <= MAX_YAML_NODES:
        if isinstance(node := pending.pop(), yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            children = list(chain.from_iterable(node.value)) if is_mapping else node.value
            pending += children
            node_count += len(children)
    return node_count > MAX_YAML_NODES
