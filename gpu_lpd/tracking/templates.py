"""`PlateView`: the pixels of one detection, and their comparison with another's."""

import math
from functools import cache, cached_property

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.geometry.quads import measure_sides
from gpu_lpd.tracking.template_matching import find_best_match

MIN_TRUNCATION_RATIO = 1.1
"""A view may be truncated if another's aspect ratio is larger by this factor."""

_TEMPLATE_WIDTH, _TEMPLATE_HEIGHT = 72, 24  # px, including the margin
_TEMPLATE_MARGIN_HEIGHTS = 0.1
_SEARCH_MARGIN_X, _SEARCH_MARGIN_Y = 9, 6  # px; excludes the border, and allows for corner errors
_HORIZONTAL_SCALES = (1, 0.94, 1.06)
_FINE_SIGMA, _COARSE_SIGMA = 0.8, 2.5  # px; the band-pass removes noise and shading
# On training images and rendered plates 50 and 110 px wide, each with two blurs, sizes and
# exposures, views of one plate correlated by at least 0.76, and 99% of other pairs by under 0.67.
_MIN_CORRELATION = 0.72

_SIGNATURE_WIDTH, _SIGNATURE_HEIGHT = 56, 12  # px, of the plate's interior
_SIGNATURE_INSET_X, _SIGNATURE_INSET_Y = 0.08, 0.2  # fractions of the plate's sides
_SIGNATURE_SHIFT_PX = 2
_MIN_SIGNATURE_CORRELATION = 0.75  # 0.1% of pairs of different rendered plates reach it


class PlateView:
    """A copy of the luma around one detection. Its descriptors are computed on first use."""

    def __init__(self, luma: np.ndarray, plate: Plate) -> None:
        x, y, width, height = plate.box
        padding = height // 4 + 2
        self._left, self._top = max(x - padding, 0), max(y - padding, 0)
        self._pixels = luma[
            self._top : y + height + padding, self._left : x + width + padding
        ].copy()
        self.plate = plate
        self._signature: np.ndarray | None = None

    @cached_property
    def aspect_ratio(self) -> float:
        return measure_aspect_ratio(self.plate)

    def is_near_duplicate(self, other: "PlateView") -> bool:
        """A fast test for consecutive frames. It rejects some pairs that `matches` accepts."""
        first, second = self._get_signature(), other._get_signature()
        if _correlate_shifts(first, second) >= _MIN_SIGNATURE_CORRELATION:
            return True
        return any(  # shift by one row, up or down
            _correlate_shifts(_normalize(a[_SIGNATURE_WIDTH:]), _normalize(b[:-_SIGNATURE_WIDTH]))
            >= _MIN_SIGNATURE_CORRELATION
            for a, b in ((first, second), (second, first))
        )

    def matches(self, other: "PlateView") -> bool:
        """Whether both views show the same characters."""
        return _match_templates(self._template, other._template)

    def matches_part(self, other: "PlateView") -> bool:
        """Whether the view with the lower aspect ratio shows one end of the other."""
        narrow, wide = sorted((self, other), key=lambda view: view.aspect_ratio)
        fraction = narrow.aspect_ratio / wide.aspect_ratio
        return fraction * MIN_TRUNCATION_RATIO <= 1 and any(
            _match_templates(narrow._template, wide._extract_template(start, start + fraction))
            for start in (0, 1 - fraction)
        )

    @cached_property
    def _template(self) -> np.ndarray:
        return self._extract_template(0, 1)

    def _extract_template(self, start: float, end: float) -> np.ndarray:
        """Return the rectified, band-passed float32 pixels between two fractions of the width."""
        margin = _TEMPLATE_MARGIN_HEIGHTS
        margin_x, size = margin / self.aspect_ratio, (2 * _TEMPLATE_WIDTH, 2 * _TEMPLATE_HEIGHT)
        unit_square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        extent = end - start + 2 * margin_x, 1 + 2 * margin
        target = (unit_square - (start - margin_x, -margin)) / extent * size - 0.5
        source = np.subtract(self.plate.corners, (self._left + 0.5, self._top + 0.5))
        matrix = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
        pixels = cv2.warpPerspective(self._pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        small = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        strokes = _apply_band_pass(small.astype(np.float32))
        return strokes - strokes.mean(axis=1, keepdims=True)  # every text forms a dark band

    def _get_signature(self) -> np.ndarray:
        """Return a flat, unit-length, low-resolution template from an affine warp."""
        if self._signature is None:
            (ax, ay), (bx, by), (cx, cy), (dx, dy) = self.plate.corners
            x_step = (0.5 - _SIGNATURE_INSET_X) / _SIGNATURE_WIDTH
            y_step = (0.5 - _SIGNATURE_INSET_Y) / _SIGNATURE_HEIGHT
            ux, uy = (bx - ax + cx - dx) * x_step, (by - ay + cy - dy) * x_step
            vx, vy = (dx - ax + cx - bx) * y_step, (dy - ay + cy - by) * y_step
            half_width, half_height = _SIGNATURE_WIDTH / 2, _SIGNATURE_HEIGHT / 2
            x = (ax + bx + cx + dx) / 4 - self._left - ux * half_width - vx * half_height
            y = (ay + by + cy + dy) / 4 - self._top - uy * half_width - vy * half_height
            pixels = cv2.warpAffine(
                self._pixels,
                np.array(((ux, vx, x), (uy, vy, y))),
                (_SIGNATURE_WIDTH, _SIGNATURE_HEIGHT),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            )
            row_filter, column_filter = _make_signature_filters()
            self._signature = _normalize(row_filter.dot(pixels).dot(column_filter).ravel())
        return self._signature


def measure_aspect_ratio(plate: Plate) -> float:
    """Return the width of the plate's quad divided by its height."""
    width, height = measure_sides(plate)
    return max(width, 1) / max(height, 1)


def _normalize(vector: np.ndarray) -> np.ndarray:
    return vector / (math.sqrt(vector.dot(vector)) or 1)


def _correlate_shifts(first: np.ndarray, second: np.ndarray) -> float:
    """Return the highest dot product of two flat signatures, over small horizontal shifts."""
    return max(np.correlate(first, second[_SIGNATURE_SHIFT_PX:-_SIGNATURE_SHIFT_PX]).tolist())


def _apply_band_pass(pixels: np.ndarray, kernel_height: int = 0) -> np.ndarray:
    fine, coarse = (
        cv2.GaussianBlur(pixels, (0, kernel_height), sigma)
        for sigma in (_FINE_SIGMA, _COARSE_SIGMA)
    )
    return fine - coarse


@cache
def _make_signature_filters() -> tuple[np.ndarray, np.ndarray]:
    """Return matrices that average pairs of rows, and that apply the band-pass along each row."""
    row_filter = np.eye(_SIGNATURE_HEIGHT // 2, dtype=np.float32).repeat(2, axis=1)
    identity = np.eye(_SIGNATURE_WIDTH, dtype=np.float32)
    return row_filter, np.ascontiguousarray(_apply_band_pass(identity, kernel_height=1).T)


def _match_templates(first: np.ndarray, second: np.ndarray) -> bool:
    interior = first[_SEARCH_MARGIN_Y:-_SEARCH_MARGIN_Y, _SEARCH_MARGIN_X:-_SEARCH_MARGIN_X]
    patterns = (cv2.resize(interior, None, fx=scale, fy=1) for scale in _HORIZONTAL_SCALES)
    return any(find_best_match(second, pattern)[0] >= _MIN_CORRELATION for pattern in patterns)
