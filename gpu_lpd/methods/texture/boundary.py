"""Grow a text row, which often spans only part of a plate, to the plate boundary."""

from dataclasses import dataclass
from statistics import median_high

import cv2
import numpy as np

from gpu_lpd.methods.texture.grouping import MAX_CHARACTERS, TextRow, fit_row
from gpu_lpd.methods.texture.strip import (
    CHARACTER_HEIGHT,
    STRIP_MARGIN,
    TEXT_BOTTOM,
    TEXT_TOP,
    Strip,
    extract_strip,
)

FOREGROUND_RATIO = 0.5  # a pixel below this fraction of the local background is foreground
MIN_BACKGROUND_LEVEL = 0.35  # a darker background does not belong to the plate
MAX_BLANK_PIXELS = 1.8 * CHARACTER_HEIGHT  # a plate's widest span without foreground
MAX_GAP_PIXELS = 4.5 * CHARACTER_HEIGHT  # between characters: allows two bars and a short letter
MIN_GLYPHS = 3
EDGE_CONTRAST = 0.3  # the brightness drop that marks the plate's edge

_STROKE_CLOSING_KERNEL = np.ones((1, 11), np.uint8)


@dataclass(frozen=True)
class PlateBoundary:
    """A plate, in the coordinates of its strip."""

    strip: Strip
    foreground: np.ndarray  # bool, of the strip's shape
    glyphs: np.ndarray  # (n, 5) int32, left to right: x, y, width, height, area
    edges: tuple[float, ...]  # left, top, right, bottom
    edges_visible: tuple[bool, ...]  # whether each edge was detected; the others are estimated

    @property
    def corners(self) -> np.ndarray:
        """The float64 (4, 2) corners in the coordinates of the strip's source image."""
        left, top, right, bottom = self.edges
        return self.strip.to_image_coordinates(
            [(left, top), (right, top), (right, bottom), (left, bottom)]
        )


def find_plate_boundary(gray: np.ndarray, row: TextRow, *, dark_text: bool) -> PlateBoundary | None:
    """Find the plate around a text row.

    A few characters give only a rough slope, so the strip is extracted a second time, along the
    line fitted to all glyphs of the first.

    Args:
        gray: The uint8 (h, w) image.
        row: The initial text row.
        dark_text: Whether the characters are darker than their background.

    Returns:
        The boundary, or None if the row has too few or too many glyphs.
    """
    strip = extract_strip(gray, row, dark_text=dark_text)
    foreground, glyphs = join_across_bars(strip)
    if not MIN_GLYPHS <= len(glyphs) <= MAX_CHARACTERS:
        return None
    strip = extract_strip(gray, _fit_full_row(strip, glyphs), dark_text=dark_text)
    foreground, glyphs = join_across_bars(strip)
    if len(glyphs) < MIN_GLYPHS:
        return None
    return grow_to_edges(strip, foreground, glyphs)


def join_across_bars(strip: Strip) -> tuple[np.ndarray, np.ndarray]:
    """Return the strip's foreground mask, and the glyphs on the row's background segment."""
    background = cv2.morphologyEx(strip.pixels, cv2.MORPH_CLOSE, _STROKE_CLOSING_KERNEL)
    sharpened = cv2.addWeighted(strip.pixels, 2, cv2.blur(strip.pixels, (7, 7)), -1, 0)
    foreground = sharpened < FOREGROUND_RATIO * np.clip(background, 0.6, 1.3)
    glyphs = _find_glyphs(foreground)
    is_separator = background[TEXT_TOP + 2 : TEXT_BOTTOM - 2].mean(axis=0) < MIN_BACKGROUND_LEVEL
    text_columns = np.flatnonzero(foreground[TEXT_TOP + 2 : TEXT_BOTTOM - 2].any(axis=0))
    is_separator[text_columns[:-1][np.diff(text_columns) > MAX_BLANK_PIXELS] + 1] = True
    segments = is_separator.cumsum()
    starts, ends = glyphs[:, 0], glyphs[:, 0] + glyphs[:, 2] - 1
    is_break = (starts[1:] - ends[:-1] > MAX_GAP_PIXELS) | (
        segments[starts[1:]] > segments[ends[:-1]]
    )
    groups = np.concatenate([[0], is_break.cumsum()])[: len(glyphs)]
    in_row = (ends >= STRIP_MARGIN) & (starts < len(is_separator) - STRIP_MARGIN)
    return foreground, glyphs[groups == np.bincount(groups[in_row], minlength=1).argmax()]


def grow_to_edges(strip: Strip, foreground: np.ndarray, glyphs: np.ndarray) -> PlateBoundary:
    """Move each side outward from the glyphs to the end of the plate's background."""
    first, last = int(glyphs[0, 0]), int(glyphs[-1, 0] + glyphs[-1, 2])
    rows = strip.pixels[:, first:last].mean(axis=1)
    columns = strip.pixels[TEXT_TOP:TEXT_BOTTOM].mean(axis=0)
    margins = (
        _measure_margin(columns[:first][::-1], limit=1.6, default=0.4),
        _measure_margin(rows[:TEXT_TOP][::-1], limit=0.9, default=0.3),
        _measure_margin(columns[last:], limit=1.6, default=0.4),
        _measure_margin(rows[TEXT_BOTTOM:], limit=0.9, default=0.3),
    )
    left, top, right, bottom = (margin for margin, _ in margins)
    edges = first - left, TEXT_TOP - top, last + right, TEXT_BOTTOM + bottom
    return PlateBoundary(strip, foreground, glyphs, edges, tuple(visible for _, visible in margins))


def _find_glyphs(foreground: np.ndarray) -> np.ndarray:
    """Return the foreground components of character size that lie within the text band."""
    tolerance = round(0.4 * CHARACTER_HEIGHT)
    band = foreground[TEXT_TOP - tolerance : TEXT_BOTTOM + tolerance].view(np.uint8)
    stats = cv2.connectedComponentsWithStats(band)[2][1:]
    _, y, width, height, _ = stats.T
    inside = (y > 0) & (y + height < len(band))
    glyphs = stats[inside & (height >= 0.55 * CHARACTER_HEIGHT) & (width < 2.5 * CHARACTER_HEIGHT)]
    glyphs[:, 1] += TEXT_TOP - tolerance
    return glyphs[np.argsort(glyphs[:, 0], kind="stable")]


def _fit_full_row(strip: Strip, glyphs: np.ndarray) -> TextRow:
    """Fit a text row to `glyphs`, in image coordinates."""
    row = fit_row(glyphs[:, :4])
    x, y = strip.to_image_coordinates((row.x, row.y))
    step = strip.row.height / CHARACTER_HEIGHT
    height = median_high(glyphs[:, 3].tolist())
    return TextRow(x, y, row.width * step, height * step, strip.row.slope + row.slope, len(glyphs))


def _measure_margin(profile: np.ndarray, *, limit: float, default: float) -> tuple[float, bool]:
    """Return the margin in pixels along an outward `profile`, and whether an edge was found.

    `limit` is the search distance and `default` the margin without an edge, in character heights.
    """
    profile = profile[: round(limit * CHARACTER_HEIGHT)]
    edge_indices = np.flatnonzero(profile < np.maximum.accumulate(profile) - EDGE_CONTRAST)
    return (
        (float(edge_indices[0]) + 1, True)
        if len(edge_indices)
        else (default * CHARACTER_HEIGHT, False)
    )
