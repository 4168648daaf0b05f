"""CVAT XML: one file that lists shapes by image, or by track for a video."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    find_text_attribute,
    make_box_annotation,
    make_polygon_annotation,
    parse_floats,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex

SHAPE_TAGS = ("box", "cuboid", "ellipse", "mask", "points", "polygon", "polyline", "skeleton")
CUBOID_VERTICES = ("tl1", "bl1", "tr1", "br1", "tl2", "bl2", "tr2", "br2")


def read_cvat(root: Element, label_path: Path, file_index: FileIndex) -> list[ImageAnnotations]:
    """Return an entry for each image, or for each video frame that was exported as an image."""
    entries = []
    for image in root.findall("image"):
        with wrap_parse_errors(label_path, f"<image> {image.get('name', image.get('id'))}"):
            path = file_index.require_image(
                image.attrib["name"], label_path, subset=image.get("subset", "")
            )
            annotations = [
                _parse_annotation(shape, shape.attrib["label"])
                for shape in image
                if shape.tag in SHAPE_TAGS
            ]
            size = parse_floats(image.get(side) or 0 for side in ("width", "height"))
            entries.append(ImageAnnotations("CVAT", label_path, path, annotations, size))
    return entries or _read_tracks(root, label_path, file_index)


def _read_tracks(root: Element, label_path: Path, file_index: FileIndex) -> list[ImageAnnotations]:
    frames: dict[Path, list[Annotation]] = {
        path: []
        for path in file_index.image_paths
        if re.fullmatch(r"frame_\d{6}", path.stem) and path.is_relative_to(label_path.parent)
    }
    for track in root.findall("track"):
        with wrap_parse_errors(label_path, f"<track> {track.get('id')}"):
            for shape in track:
                if shape.tag in SHAPE_TAGS and shape.get("outside") != "1":
                    name = f"frame_{int(shape.attrib['frame']):06}"
                    path = file_index.require_image(
                        name, label_path, subset=track.get("subset", "")
                    )
                    frames.setdefault(path, []).append(
                        _parse_annotation(shape, track.attrib["label"])
                    )
    return [
        ImageAnnotations("CVAT", label_path, path, annotations)
        for path, annotations in frames.items()
    ]


def _parse_annotation(shape: Element, label: str) -> Annotation:
    def read_attributes(*keys: str) -> list[float]:
        return parse_floats(shape.attrib[key] for key in keys)

    text = find_text_attribute(
        {item.get("name", ""): item.text for item in shape.findall("attribute")}
    )
    match shape.tag:
        case "box":
            left, top, right, bottom = read_attributes("xtl", "ytl", "xbr", "ybr")
            box = [left, top, right - left, bottom - top]
        case "ellipse":
            x, y, radius_x, radius_y = read_attributes("cx", "cy", "rx", "ry")
            box = [x - radius_x, y - radius_y, 2 * radius_x, 2 * radius_y]
        case "mask":
            box = read_attributes("left", "top", "width", "height")
        case "cuboid":
            keys = (axis + vertex for vertex in CUBOID_VERTICES for axis in "xy")
            return make_polygon_annotation((label,), read_attributes(*keys), text=text)
        case "skeleton":
            points = (p.attrib["points"] for p in shape.iter("points") if p.get("outside") != "1")
            return make_polygon_annotation(
                (label,), parse_floats(",".join(points).split(",")), text=text
            )
        case _:
            return make_polygon_annotation(
                (label,), parse_floats(re.split("[,;]", shape.attrib["points"])), text=text
            )
    return make_box_annotation((label,), box, *parse_floats([shape.get("rotation", 0)]), text=text)
