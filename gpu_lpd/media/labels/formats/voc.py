"""Pascal VOC: one XML file per image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    find_text_attribute,
    make_box_annotation,
    parse_floats,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(root: Element, label_path: Path, file_index: FileIndex) -> list[ImageAnnotations]:
    """Return the single entry for the image that `root` labels."""
    # Roboflow's coordinates are 1-based; those of CVAT, Label Studio and LabelImg are 0-based.
    origin = int(root.findtext("source/database", "").startswith("roboflow"))
    with wrap_parse_errors(label_path, "<size>"):
        size = parse_floats(root.findtext(f"size/{side}") or 0 for side in ("width", "height"))
    annotations = []
    for number, item in enumerate(root.findall("object"), 1):
        with wrap_parse_errors(label_path, f"<bndbox> of object {number}"):
            annotations.append(_parse_annotation(item, origin))
    path = file_index.require_sidecar_image(root.findtext("filename", "").strip(), label_path)
    return [ImageAnnotations("Pascal VOC", label_path, path, annotations, size)]


def _parse_annotation(item: Element, origin: int) -> Annotation:
    left, top, right, bottom = parse_floats(item.findtext(f"bndbox/{tag}", "") for tag in BOX_TAGS)
    attributes = {  # a CVAT extension
        attribute.findtext("name", ""): attribute.findtext("value")
        for attribute in item.findall("attributes/attribute")
    }
    return make_box_annotation(
        (item.findtext("name", "").strip(),),
        (left - origin, top - origin, right - left, bottom - top),
        *parse_floats([attributes.get("rotation") or 0]),
        is_crowd=item.findtext("difficult", "").strip().lower() in ("1", "true"),
        text=find_text_attribute(attributes),
    )
