"""COCO: one JSON file that lists the images, categories and annotations."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    find_text_attribute,
    make_box_annotation,
    parse_floats,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex


def read_coco(
    document: dict[str, Any], label_path: Path, file_index: FileIndex
) -> list[ImageAnnotations]:
    """Return an entry for each image in `document`."""
    entries: dict[str, ImageAnnotations] = {}
    with wrap_parse_errors(label_path, "categories"):
        category_names = {
            str(category["id"]): str(category["name"])
            for category in document.get("categories") or []
        }
    for index, image in enumerate(document["images"]):
        with wrap_parse_errors(label_path, f"images[{index}]"):
            if str(image["id"]) in entries:
                raise ValueError(f"the id {image['id']} is used twice")
            size = parse_floats(image.get(side) or 0 for side in ("width", "height"))
            path = file_index.require_image(str(image["file_name"]), label_path)
            entries[str(image["id"])] = ImageAnnotations(
                "COCO", label_path, path, declared_size=size
            )
    for index, annotation in enumerate(document.get("annotations") or []):
        with wrap_parse_errors(label_path, f"annotations[{index}]"):
            if str(annotation["image_id"]) not in entries:
                raise ValueError(f"no image has the id {annotation['image_id']}")
            entries[str(annotation["image_id"])].annotations.append(
                _parse_annotation(annotation, category_names)
            )
    return list(entries.values())


def _parse_annotation(annotation: dict[str, Any], category_names: dict[str, str]) -> Annotation:
    category_id = str(annotation.get("category_id", 1))
    attributes = annotation.get("attributes")  # a CVAT extension
    if not isinstance(attributes, dict):
        attributes = {}
    x, y, width, height, degrees = parse_floats(
        [*annotation["bbox"], attributes.get("rotation") or 0]
    )
    parsed = make_box_annotation(
        (category_names.get(category_id, category_id), category_id),
        (x, y, width, height),
        degrees,
        is_crowd=bool(int(annotation.get("iscrowd") or 0)),
        text=find_text_attribute({"text": annotation.get("text")} | attributes),
    )
    match annotation.get("segmentation"):
        case [list(polygon)] if not degrees:
            return replace(parsed, polygon=parse_floats(polygon))
    return parsed
