"""Detect the format of a JSON or XML label file, and dispatch to its parser."""

import re
from codecs import BOM_UTF8
from pathlib import Path
from xml.etree import ElementTree

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels.annotations import ImageAnnotations, wrap_parse_errors
from gpu_lpd.media.labels.file_index import FileIndex
from gpu_lpd.media.labels.formats.coco import read_coco
from gpu_lpd.media.labels.formats.createml import read_createml
from gpu_lpd.media.labels.formats.cvat import read_cvat
from gpu_lpd.media.labels.formats.label_studio import read_label_studio
from gpu_lpd.media.labels.formats.labelme import read_labelme
from gpu_lpd.media.labels.formats.voc import read_voc
from gpu_lpd.utils.json_fields import parse_json

# Invalid JSON is an error if it contains one of these keys, and is otherwise ignored.
LABEL_KEYS = re.compile(rb'"(images|annotations?|shapes|original_width)"')


def read_json_labels(label_path: Path, file_index: FileIndex) -> list[ImageAnnotations]:
    """Parse a JSON label file. Return an empty list if the file is not in a label format."""
    data = label_path.read_bytes()
    if not data.strip() and (
        path := file_index.find_image(label_path.stem, label_path)
    ):  # an empty label file
        return [ImageAnnotations("LabelMe", label_path, path)]
    try:
        document = parse_json(data)
    except ValueError as error:
        if LABEL_KEYS.search(data) or "annotations" in label_path.name:
            raise LabelError(f"{label_path}: not valid JSON: {error}") from error
        return []
    with wrap_parse_errors(label_path, "the document"):
        match document:
            case {"images": _}:
                return read_coco(document, label_path, file_index)
            case {"shapes": _, "imagePath": _}:
                return read_labelme(document, label_path, file_index)
            case [{"data": dict(), "annotations": _} | {"annotation_id": _}, *_]:
                return read_label_studio(document, label_path, file_index)
            case [{"image": _, "annotations": _} | {"imagefilename": _}, *_]:
                return read_createml(document, label_path, file_index)
    return []


def read_xml_labels(label_path: Path, file_index: FileIndex) -> list[ImageAnnotations]:
    """Parse an XML label file. Return an empty list if the file is not in a label format."""
    text = label_path.read_bytes().removeprefix(BOM_UTF8).lstrip()
    if not text:  # an empty label file
        path = file_index.find_image(label_path.stem, label_path)
        return [ImageAnnotations("Pascal VOC", label_path, path)] if path else []
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise LabelError(f"{label_path}: not valid XML: {error}") from error
    if root.tag == "annotation":
        return read_voc(root, label_path, file_index)
    return read_cvat(root, label_path, file_index) if root.tag == "annotations" else []
