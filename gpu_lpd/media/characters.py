"""Locate the row of characters in a detection, using connected components.

The model gives low scores to plates that resemble signs, and may localize only part of a plate.
Redaction and OCR use the character row so that such a plate is still masked and read in full.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from gpu_lpd.geometry.quads import Quad, compute_side_lengths, extend_quad
from gpu_lpd.media.crops import rectify_quad

MIN_CHARACTER_COUNT = 4  # in a valid row

_PLATE_HEIGHT_PX = 48  # of the rectified plate
_PLATE_ASPECT_RANGE = 1.6, 5.0  # the rectified width / height is clamped to this, for oblique views
_PADDING_X_PX, _PADDING_Y_PX = 96, 6  # context on each side of the rectified plate
_PADDING_PX = np.array([_PADDING_X_PX, _PADDING_Y_PX])
_MIN_VERTICAL_ASPECT = 1.3  # a quad with a larger height / width is a plate rotated by 90°
_MAX_SUPERSAMPLING = 4  # source samples per rectified pixel, along each axis

_MORPHOLOGY_KERNEL = np.ones((11, 11), np.uint8)  # wider than any character stroke
_MIN_CONTRAST = 6  # gray levels
# Fractions of the contrast. Thick strokes merge at a low threshold; thin ones break at a high one.
_BINARIZATION_THRESHOLDS = 0.3, 0.5, 0.7
_CHARACTER_HEIGHT_RANGE_PX = 12, _PLATE_HEIGHT_PX
_CHARACTER_ASPECT_RANGE = 0.25, 1.5  # width / height
_CHARACTER_FILL_RANGE = 0.2, 0.75  # foreground fraction of the bounding box
_ALIGNMENT_TOLERANCE = 0.1  # of the top and bottom edges, in character heights
_MAX_CHARACTER_GAP = 2  # between adjacent characters, in character heights


class CharacterRow(NamedTuple):
    character_count: int  # in the longest row
    quad: Quad  # the detection's quad, extended to both ends of that row


def find_character_row(pixels: np.ndarray, quad: Quad) -> CharacterRow:
    """Find the longest row of characters inside `quad` and beyond its two ends.

    Args:
        pixels: (h, w) gray or (h, w, 3) BGR uint8 image.
        quad: (4, 2) corners of the detection, in pixels.

    Returns:
        The row. If there is none, its count is 0 and its quad is `quad`.
    """
    quad_width, quad_height = compute_side_lengths(quad)
    rotation = int(quad_height > _MIN_VERTICAL_ASPECT * quad_width)
    upright_quad = np.roll(quad, -rotation, axis=0)
    quad_width, quad_height = compute_side_lengths(upright_quad)
    width = round(np.clip(quad_width / quad_height, *_PLATE_ASPECT_RANGE) * _PLATE_HEIGHT_PX)
    supersampling = int(np.clip(round(quad_height / _PLATE_HEIGHT_PX), 1, _MAX_SUPERSAMPLING))
    rectified = _rectify_gray(pixels, upright_quad, width, supersampling)

    rows = [
        row
        for components in _iter_character_components(rectified)
        if len(row := _select_longest_row(components, width)) >= MIN_CHARACTER_COUNT
    ]
    if not rows:
        return CharacterRow(0, quad)
    x_extents = np.vstack(rows)[:, :2] / width
    extended = extend_quad(upright_quad, max(-x_extents.min(), 0), max(x_extents.max() - 1, 0))
    return CharacterRow(max(map(len, rows)), np.roll(extended, rotation, axis=0))


def _rectify_gray(pixels: np.ndarray, quad: Quad, width: int, supersampling: int) -> np.ndarray:
    """Return the rectified gray plate with its padding, averaged over `supersampling`² samples."""
    plate_size = np.array([width, _PLATE_HEIGHT_PX])
    size = plate_size + 2 * _PADDING_PX
    supersampled = rectify_quad(
        pixels, quad, supersampling * plate_size, supersampling * size, cv2.INTER_LINEAR
    )
    rectified = cv2.resize(supersampled, size.tolist(), interpolation=cv2.INTER_AREA)
    return rectified if rectified.ndim == 2 else cv2.cvtColor(rectified, cv2.COLOR_BGR2GRAY)


def _iter_character_components(rectified: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the character-shaped components for each polarity and binarization threshold.

    Each array is (n, 4): left and right, relative to the plate's left edge, then top and bottom.
    """
    for operation in (cv2.MORPH_BLACKHAT, cv2.MORPH_TOPHAT):
        response = cv2.morphologyEx(rectified, operation, _MORPHOLOGY_KERNEL)
        contrast = np.percentile(
            response[2 * _PADDING_Y_PX : -2 * _PADDING_Y_PX, _PADDING_X_PX:-_PADDING_X_PX], 95
        )
        for threshold in _BINARIZATION_THRESHOLDS if contrast >= _MIN_CONTRAST else ():
            foreground = (response > threshold * contrast).view(np.uint8)
            _, _, stats, _ = cv2.connectedComponentsWithStats(foreground, connectivity=4)
            x, y, width, height, area = stats[1:].T
            is_character = (
                _is_in_range(height, *_CHARACTER_HEIGHT_RANGE_PX)
                & _is_in_range(width / height, *_CHARACTER_ASPECT_RANGE)
                & _is_in_range(area / (width * height), *_CHARACTER_FILL_RANGE)
                & (y > 0)
                & (y + height < len(rectified))
            )
            left = x - _PADDING_X_PX
            yield np.column_stack([left, left + width, y, y + height])[is_character]


def _select_longest_row(components: np.ndarray, width: int) -> np.ndarray:
    """Return the largest aligned group of components on the plate, extended beyond its ends."""
    left, right, top, bottom = components.T
    on_plate, heights = (right > 0) & (left < width), bottom - top
    if not on_plate.any():
        return components[:0]
    offsets = np.abs(components[:, None, 2:] - components[:, 2:]).max(axis=2)  # (n, n)
    is_aligned = offsets <= (_ALIGNMENT_TOLERANCE * heights[:, None] + 1)
    seed_index = ((is_aligned & on_plate).sum(axis=1) * on_plate).argmax()
    in_row = is_aligned[seed_index] & on_plate
    while True:
        gaps = np.maximum(left[in_row].min() - right, left - right[in_row].max())
        extended = in_row | (
            is_aligned[seed_index] & (gaps <= _MAX_CHARACTER_GAP * heights[seed_index])
        )
        if (extended == in_row).all():
            return components[in_row]
        in_row = extended


def _is_in_range(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low <= values) & (values <= high)
