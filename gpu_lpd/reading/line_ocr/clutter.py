"""Removing what is shorter than a line's characters: seals, bolts and small print.

Lengths are in pixels of a 48 px line, whose characters are about 32 px tall.
"""

import cv2
import numpy as np

_CHARACTER_ROWS = slice(10, 38)
_MAX_STROKE_WIDTH = 13
_ILLUMINATION_WINDOW = 41  # the illumination is assumed constant over this width
_FOREGROUND_THRESHOLD = 0.35  # as a fraction of the local contrast
_MAX_STROKE_GAP = 5
_MIN_CHARACTER_HEIGHT = 20
_MIN_BAND_COVERAGE = 0.75  # the fraction of the text band's height that a character spans
_MAX_BAND_OVERHANG = 2


def remove_clutter(line: np.ndarray) -> np.ndarray:
    """Return a uint8 (48, w, 3) `line` with only its characters, dark on light."""
    line, background, foreground = _segment_foreground(line)
    characters = _select_characters(foreground).astype(np.float32)
    alpha = cv2.blur(cv2.dilate(characters, np.ones((5, 5))), (3, 3))[..., None]
    return (line * alpha + cv2.blur(background, (5, 5)) * (1 - alpha)).astype(np.uint8)


def _segment_foreground(line: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the line dark on light, its background, and its bool (48, w) foreground mask."""
    # With the right polarity, closing removes the strokes and leaves a smooth background.
    line = min(line, 255 - line, key=lambda image: _measure_roughness(_estimate_background(image)))
    background = _estimate_background(line)
    darkness = _to_gray(background) - _to_gray(line)
    column_maxima = darkness[_CHARACTER_ROWS].max(axis=0, keepdims=True)
    local_maxima = cv2.dilate(column_maxima, np.ones((1, _MAX_STROKE_WIDTH)))
    contrast = np.minimum(
        cv2.blur(local_maxima, (_ILLUMINATION_WINDOW, 1)),
        np.percentile(darkness[_CHARACTER_ROWS], 95),
    )
    return line, background, darkness > _FOREGROUND_THRESHOLD * contrast


def _estimate_background(line: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(line, cv2.MORPH_CLOSE, np.ones((_MAX_STROKE_WIDTH,) * 2))


def _measure_roughness(line: np.ndarray) -> float:
    inner = _to_gray(line)[3:-3, 16:-16]  # excludes the plate's border
    return float(sum(np.abs(np.diff(inner, axis=axis)).mean() for axis in (0, 1)))


def _select_characters(foreground: np.ndarray) -> np.ndarray:
    """Return the mask of the components that span the median band of the tall components."""
    _, tops, bottoms = _label_components(foreground)
    is_tall = (bottoms - tops) >= _MIN_CHARACTER_HEIGHT
    if not is_tall.any():
        return np.zeros_like(foreground)
    top, bottom = np.median(tops[is_tall]), np.median(bottoms[is_tall])
    rows = np.arange(len(foreground))[:, None]
    in_band = (rows >= top - _MAX_BAND_OVERHANG) & (rows < bottom + _MAX_BAND_OVERHANG)
    labels, tops, bottoms = _label_components(foreground & in_band)
    spans = np.minimum(bottoms, bottom) - np.maximum(tops, top)
    return (spans >= _MIN_BAND_COVERAGE * (bottom - top))[labels]


def _label_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pixel's label, and each label's top and bottom. Label 0 has height 0."""
    closed = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((_MAX_STROKE_GAP, 1)))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(closed)
    stats[0] = 0
    tops = stats[:, cv2.CC_STAT_TOP]
    return labels, tops, tops + stats[:, cv2.CC_STAT_HEIGHT]


def _to_gray(line: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(line, cv2.COLOR_BGR2GRAY).astype(np.float32)
