"""Label Studio JSON and JSON-MIN: a list of tasks, with regions in percent of the image size."""

from collections import defaultdict
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from gpu_lpd.media.file_types import IMAGE_SUFFIXES
from gpu_lpd.media.labels.annotations import (
    Annotation,
    ImageAnnotations,
    make_polygon_annotation,
    parse_floats,
    rotate_box,
    wrap_parse_errors,
)
from gpu_lpd.media.labels.file_index import FileIndex

Region = dict[str, Any]

UNSUPPORTED_SHAPE_KEYS = {"rle", "imageDataURL", "vertices"}  # brush, bitmask and vector regions


def read_label_studio(
    tasks: list[Any], label_path: Path, file_index: FileIndex
) -> list[ImageAnnotations]:
    """Return an entry for each completed task. Drafts and predictions are ignored."""
    entries: dict[tuple[Path, str], ImageAnnotations] = {}
    for index, task in enumerate(tasks):
        with wrap_parse_errors(label_path, f"task {index}"):
            regions = _get_regions(task) if "data" in task else _get_json_min_regions(task)
            if regions is not None:
                path = file_index.require_image(_get_image_name(task), label_path)
                if any(region.keys() & UNSUPPORTED_SHAPE_KEYS for region in regions):
                    raise ValueError("masks and vectors are not read; draw rectangles or polygons")
                annotations = [
                    _parse_annotation(region)
                    for region in regions
                    if region.keys() & {"x", "points"}
                ]
                # JSON-MIN repeats a task for each of its annotations, with the latest last.
                entries[path, str(task.get("id"))] = ImageAnnotations(
                    "Label Studio", label_path, path, annotations
                )
    return list(entries.values())


def _get_regions(task: dict[str, Any]) -> list[Region] | None:
    """Return the regions of the ground-truth annotation, or else of the latest one."""
    completed = [item for item in task.get("annotations") or [] if not item.get("was_cancelled")]
    if not completed:
        return None
    selected = max(
        completed, key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or "")
    )
    # A region's shape, class and text can be separate results with one id.
    regions: dict[object, Region] = defaultdict(dict)
    for index, result in enumerate(selected["result"]):
        if result.get("type") == "brushlabels":
            raise ValueError("brush masks are not read; draw rectangles or polygons")
        regions[result.get("id", index)] |= result | result.get("value", {})
    return list(regions.values())


def _get_json_min_regions(task: dict[str, Any]) -> list[Region] | None:
    if not task.get("annotation_id"):
        return None
    lists = [value for value in task.values() if isinstance(value, list)]
    return [region for regions in lists for region in regions if isinstance(region, dict)]


def _get_image_name(task: dict[str, Any]) -> str:
    """Extract the file name from an upload URL, a bucket URL or /data/local-files/?d=PATH."""
    for value in task.get("data", task).values():
        url = urlsplit(str(value))
        name = parse_qs(url.query).get("d", [unquote(url.path)])[0]
        if PurePath(name).suffix.lower() in IMAGE_SUFFIXES:
            return name.lstrip("/")
    return str(task["file_upload"])


def _parse_annotation(region: Region) -> Annotation:
    labels = next((value for key, value in region.items() if key.endswith("labels")), None)
    class_names = (str(labels[0]) if labels else "unnamed",)
    fields: dict[str, Any] = {
        "is_normalized": True,
        "text": "".join(region.get("text", ())) or None,
    }
    if "points" in region:
        percents = parse_floats(value for x, y in region["points"] for value in (x, y))
        return make_polygon_annotation(class_names, [value / 100 for value in percents], **fields)
    percents = parse_floats([region["x"], region["y"], region["width"], region.get("height", 0)])
    x, y, width, height = (value / 100 for value in percents)
    (degrees,) = parse_floats([region.get("rotation") or 0])
    if not degrees:
        return Annotation(class_names, (x, y, width, height), **fields)
    # The box rotates about its top-left corner in pixel space, so scale x by the aspect ratio.
    aspect = float(region["original_width"]) / float(region["original_height"])
    polygon = rotate_box((x * aspect, y, width * aspect, height), degrees, (x * aspect, y))
    polygon[::2] = [value / aspect for value in polygon[::2]]
    return make_polygon_annotation(class_names, polygon, **fields)
