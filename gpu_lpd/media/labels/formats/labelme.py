"""LabelMe: one JSON file per image."""

import math
from pathlib import Path
from typing import Any

from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    make_polygon_annotation,
    parse_floats,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex


def read_labelme(
    document: dict[str, Any], label_path: Path, file_index: FileIndex
) -> list[ImageAnnotations]:
    """Return the single entry for the image that `document` labels."""
    annotations = []
    for index, shape in enumerate(document["shapes"]):
        with wrap_parse_errors(label_path, f"shapes[{index}]"):
            annotations.append(_parse_annotation(shape))
    with wrap_parse_errors(label_path, "the image size"):
        size = parse_floats(document.get(side) or 0 for side in ("imageWidth", "imageHeight"))
    path = file_index.require_sidecar_image(str(document.get("imagePath") or ""), label_path)
    return [ImageAnnotations("LabelMe", label_path, path, annotations, size)]


def _parse_annotation(shape: dict[str, Any]) -> Annotation:
    class_names = (str(shape["label"]),)
    polygon = parse_floats(value for x, y in shape["points"] for value in (x, y))
    match str(shape.get("shape_type")).strip().lower(), polygon:
        case "rectangle" | "mask", [left, top, right, bottom]:
            return Annotation(class_names, (left, top, right - left, bottom - top))
        case "circle", [x, y, *edge_point]:
            radius = math.dist((x, y), edge_point)
            return Annotation(class_names, (x - radius, y - radius, 2 * radius, 2 * radius))
        case shape_type, [_, _, _, _] if not shape_type.startswith(("line", "point")):
            raise ValueError(f"a shape of type {shape_type!r} cannot have two points")
    return make_polygon_annotation(class_names, polygon)
