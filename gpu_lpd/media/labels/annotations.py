"""The format-independent representation of annotations, and helpers for the parsers."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_lpd.errors import LabelError

# Common names of the attribute that holds the plate text.
TEXT_ATTRIBUTES = ("text", "number", "plate", "plate number", "plate text")


@dataclass(frozen=True)
class Annotation:
    """One shape, in the coordinates of its label file."""

    class_names: tuple[str, ...]  # the class name, then the class ID if there is one
    box: Sequence[float]  # x, y, width, height
    is_crowd: bool = False
    is_normalized: bool = False  # coordinates are fractions of the image size, not pixels
    polygon: Sequence[float] = ()  # x, y, x, y, ... of a polygon or a rotated box
    text: str | None = None


@dataclass(frozen=True)
class ImageAnnotations:
    """The annotations that one label file has for one image, and the image size it declares."""

    format: str
    label_path: Path
    image_path: Path
    annotations: list[Annotation] = field(default_factory=list)
    declared_size: Sequence[float] = (0, 0)


def parse_floats(values: Iterable[Any]) -> list[float]:
    """Convert `values` to finite floats, or raise `ValueError` or `TypeError`."""
    parsed = [float(value) for value in values]
    if not all(map(math.isfinite, parsed)):
        raise ValueError("a coordinate is not finite")
    return parsed


def make_polygon_annotation(
    class_names: tuple[str, ...], polygon: Sequence[float], **fields: Any
) -> Annotation:
    """Build the annotation for `polygon` (x, y, x, y, ...). A point or a line gets an empty box."""
    if len(polygon) % 2 or not polygon:
        raise ValueError(f"expected (x, y) pairs, got {len(polygon)} coordinates")
    xs, ys = polygon[::2], polygon[1::2]
    size = (max(xs) - min(xs), max(ys) - min(ys)) if len(xs) > 2 else (0, 0)
    return Annotation(class_names, (min(xs), min(ys), *size), polygon=polygon, **fields)


def make_box_annotation(
    class_names: tuple[str, ...], box: Sequence[float], degrees: float, **fields: Any
) -> Annotation:
    """Build the annotation for `box`, rotated clockwise by `degrees` about its center."""
    if not degrees:
        return Annotation(class_names, box, **fields)
    x, y, width, height = box
    return make_polygon_annotation(
        class_names, rotate_box(box, degrees, (x + width / 2, y + height / 2)), **fields
    )


def rotate_box(box: Sequence[float], degrees: float, pivot: Sequence[float]) -> list[float]:
    """Return the corners (x, y, x, y, ...) of `box`, rotated clockwise about `pivot`."""
    x, y, width, height = box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    polygon = []
    for offset_x, offset_y in ((0, 0), (width, 0), (width, height), (0, height)):
        dx, dy = x + offset_x - pivot[0], y + offset_y - pivot[1]
        polygon += [pivot[0] + dx * cos - dy * sin, pivot[1] + dx * sin + dy * cos]
    return polygon


def find_text_attribute(attributes: Mapping[str, Any]) -> str | None:
    """Return the plate text from a shape's `attributes`, or None if there is none."""
    for name, value in attributes.items():
        if value and name.casefold().replace("_", " ") in TEXT_ATTRIBUTES:
            return str(value).strip()
    return None


@contextmanager
def wrap_parse_errors(label_path: Path, location: str) -> Iterator[None]:
    """Convert parse errors to a `LabelError` that names `label_path` and `location`."""
    try:
        yield
    except LabelError:
        raise
    except KeyError as error:
        raise LabelError(f"{label_path}: {location} has no {error}") from error
    except RecursionError:
        raise LabelError(f"{label_path}: {location} is nested too deeply") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise LabelError(f"{label_path}: {location} is malformed: {error}") from error
