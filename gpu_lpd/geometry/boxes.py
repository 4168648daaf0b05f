"""`Plate`, and operations on (x, y, width, height) boxes in pixels of the upright image."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpu_lpd.errors import RecordError
from gpu_lpd.utils.json_fields import get_integer, get_number, is_finite_number

MAX_IMAGE_SIDE = 32_000
"""The maximum image side in pixels. OpenCV 4 and the kernels store coordinates in 16 bits."""
TRUNCATION_MARGIN_HEIGHTS = 0.3
"""A plate within this many plate heights of the image edge may be truncated. The quad of a
truncated plate often ends before the edge, and within this margin in 99% of cases."""

Box = tuple[int, int, int, int]
Point = tuple[float, float]
ImageSize = tuple[int, int]  # width, height

CORNER_DECIMALS = 1
"""Corners are rounded to a tenth of a pixel."""


class _BoundCorners(tuple[Point, ...]):
    """Corners that record their plate's box, so that a copy with another box can discard them."""

    box: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Plate:
    """One detected plate. Every output format is derived from `to_dict`.

    Attributes:
        box: x, y, width and height in integer pixels, clipped to the image.
        score: The confidence, in [0, 1].
        corners: Four (x, y) points, clockwise from the top left of the upright plate. Defaults to
            the corners of `box`. A truncated plate's corners may lie outside the image.
            `dataclasses.replace(plate, box=...)` resets them to the new box's.
        track: In a video, the track ID that identifies this plate across frames.
        text: The recognized characters. None before OCR, or if the plate is illegible.
        text_score: The OCR confidence, in [0, 1]. None before OCR.
        explicit: In `redact`, True for a user-supplied box, which overrides `--never` regions.
        alternatives: On request, other (text, probability) pairs, the likeliest first.
    """

    box: Box
    score: float
    corners: tuple[Point, ...] = ()
    track: int | None = None
    text: str | None = None
    text_score: float | None = None
    explicit: bool | None = None
    alternatives: tuple[tuple[str, float], ...] | None = None

    def __post_init__(self) -> None:
        corners, box = self.corners, tuple(self.box)
        is_stale = isinstance(corners, _BoundCorners) and corners.box not in (None, box)
        if is_stale or not len(corners):
            left, top, right, bottom = map(float, self.xyxy)
            corners = (left, top), (right, top), (right, bottom), (left, bottom)
        bound_corners = _BoundCorners(corners)
        bound_corners.box = box
        object.__setattr__(self, "corners", bound_corners)

    @property
    def xyxy(self) -> tuple[int, int, int, int]:
        """The box as left, top, right and bottom."""
        x, y, width, height = self.box
        return x, y, x + width, y + height

    def measure_box_overhang(self) -> float:
        """Return how far the box extends past the bounds of the corners, in pixels."""
        left, top, right, bottom = self.xyxy
        xs, ys = zip(*self.corners, strict=True)
        return max(min(xs) - left, min(ys) - top, right - max(xs), bottom - max(ys), 0)

    def translate(self, dx: int, dy: int) -> Self:
        """Return a copy shifted right by `dx` and down by `dy` pixels."""
        x, y, width, height = self.box
        corners = round_corners(np.add(self.corners, (dx, dy)))
        return replace(self, box=(x + dx, y + dy, width, height), corners=corners)

    def to_dict(self) -> dict[str, Any]:
        """Return the plate as JSON data for a record, omitting the fields that are None."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        if fields.pop("text_score", None) is not None:  # an illegible plate's text is null
            fields |= {"text": self.text, "text_score": self.text_score}
        if fields.pop("alternatives", None) is not None:
            fields["alternatives"] = [{"text": t, "score": p} for t, p in self.alternatives or ()]
        return fields | {"box": list(self.box), "corners": [list(point) for point in self.corners]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`, or another program's box.

        Only `box` is required, and it is rounded outward to whole pixels. `score` defaults to 1.
        Unknown keys are ignored.

        Raises:
            RecordError: `box`, `corners`, `track` or `alternatives` is invalid.
        """
        box, corners = data.get("box"), data.get("corners") or ()
        if not (_is_coordinate_list(box, 4) and box and min(box[2:]) >= 1):
            raise RecordError(
                f'"box" must be [x, y, width, height] in pixels, got {reprlib.repr(box)}'
            )
        if corners and not (
            _is_list(corners, 4) and all(_is_coordinate_list(point, 2) for point in corners)
        ):
            raise RecordError(
                f'"corners" must be four [x, y] points in pixels, got {reprlib.repr(corners)}'
            )
        x, y, width, height = box
        left, top, score = math.floor(x), math.floor(y), get_number(data, "score")
        return cls(
            (left, top, math.ceil(x + width) - left, math.ceil(y + height) - top),
            1.0 if score is None else score,
            tuple((x, y) for x, y in corners),
            get_integer(data, "track"),
            data.get("text"),
            get_number(data, "text_score"),
            True if data.get("explicit") else None,
            _parse_alternatives(data["alternatives"]) if "alternatives" in data else None,
        )


def _parse_alternatives(entries: Any) -> tuple[tuple[str, float], ...]:
    try:
        return tuple((str(entry["text"]), float(entry["score"])) for entry in entries)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise RecordError(
            f"alternatives must be a list of texts and scores, got {reprlib.repr(entries)}"
        ) from None


def _is_list(values: Any, length: int) -> bool:
    return isinstance(values, list | tuple) and len(values) == length


def _is_coordinate_list(values: Any, length: int) -> bool:
    return _is_list(values, length) and all(
        is_finite_number(value) and abs(value) < 4 * MAX_IMAGE_SIDE for value in values
    )


def offset_tracks(plates: Iterable[Plate], offset: int) -> tuple[Plate, ...]:
    """Return `plates` with `offset` added to each track ID."""
    return tuple(p if p.track is None else replace(p, track=p.track + offset) for p in plates)


def round_corners(points: ArrayLike) -> tuple[Point, ...]:
    """Round (4, 2) points in pixels to `CORNER_DECIMALS`, as `Plate.corners` stores them."""
    # Adding 0.0 converts -0.0 to 0.0.
    rounded = np.round(np.asarray(points, float), CORNER_DECIMALS) + 0.0
    return tuple((x, y) for x, y in rounded.tolist())


def box_intersection(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Return the (n, m) pairwise intersection areas of (n, 4) boxes `a` and (m, 4) boxes `b`."""
    a, b = np.reshape(a, (-1, 1, 4)), np.reshape(b, (1, -1, 4))
    top_left = np.maximum(a[..., :2], b[..., :2])
    bottom_right = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    return np.maximum(bottom_right - top_left, 0).prod(axis=2)


def box_area(boxes: ArrayLike) -> np.ndarray:
    """Return the (n,) areas of (n, 4) boxes."""
    return np.reshape(boxes, (-1, 4))[:, 2:].prod(axis=1)


def box_iou(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Return the (n, m) pairwise IoU of (n, 4) boxes `a` and (m, 4) boxes `b`."""
    intersection = box_intersection(a, b)
    return intersection / np.maximum(box_area(a)[:, None] + box_area(b) - intersection, 1e-9)
