"""CreateML, as LabelImg and Roboflow write it: a JSON list of images with center-based boxes."""

from pathlib import Path
from typing import Any

from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    parse_floats,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex


def read_createml(
    items: list[Any], label_path: Path, file_index: FileIndex
) -> list[ImageAnnotations]:
    """Return an entry for each image in `items`."""
    entries = []
    for index, item in enumerate(items):
        with wrap_parse_errors(label_path, f"item {index}"):
            name = str(item.get("imagefilename") or item["image"])
            shapes = item["annotation"] if "annotation" in item else item["annotations"]
            path = file_index.find_image(name, label_path) or file_index.require_sidecar_image(
                name, label_path
            )
            entries.append(
                ImageAnnotations(
                    "CreateML", label_path, path, [_parse_annotation(shape) for shape in shapes]
                )
            )
    return entries


def _parse_annotation(shape: dict[str, Any]) -> Annotation:
    x, y, width, height = parse_floats(
        shape["coordinates"][key] for key in ("x", "y", "width", "height")
    )
    return Annotation((str(shape["label"]),), (x - width / 2, y - height / 2, width, height))
