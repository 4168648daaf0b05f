"""Group characters into text rows: chains of similar neighbors along a line."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpu_lpd.methods.texture.characters import MAX_CHARACTER_HEIGHT

MAX_CHARACTERS = 15  # a longer row is running text, and would score below 0.25
MAX_SLOPE = math.tan(math.pi / 5)
MAX_HEIGHT_RATIO = 1.35
MAX_STEP = 2.0  # between neighbors' centers, in character heights
MAX_RISE = 0.7  # from one center to the next, in character heights
MAX_DRIFT = 0.2  # of a character from the line of its predecessors, in character heights
MAX_LINE_SPACING = 3.0  # between lines of running text, in character heights
MAX_TEXT_BLOCK_FRACTION = 0.5  # of a row's characters that may lie in a text block


@dataclass(frozen=True)
class TextRow:
    """A row of characters, in pixel coordinates with pixel edges at integers."""

    x: float  # center
    y: float
    width: float
    height: float  # of a character
    slope: float
    character_count: int


def group_characters(boxes: np.ndarray) -> Iterator[TextRow]:
    """Yield the rows among the (n, 4) character boxes of one mask."""
    boxes = boxes[np.lexsort(boxes.T[::-1])]
    centers = boxes[:, :2] + boxes[:, 2:] / 2
    right_neighbors = _find_right_neighbors(centers, boxes[:, 2:])
    points, heights = centers.tolist(), boxes[:, 3].tolist()
    in_text_block = _is_in_text_block(centers, boxes[:, 3]).tolist()
    grouped: set[int] = set()
    for first in right_neighbors:
        if first in grouped:
            continue
        chain = [first, right_neighbors[first]]
        while (last := right_neighbors.get(chain[-1])) is not None and last not in grouped:
            (x0, y0), (x1, y1), (x, y) = points[first], points[chain[-1]], points[last]
            if abs(y - y1 - (x - x1) * (y1 - y0) / (x1 - x0)) > MAX_DRIFT * heights[last]:
                break
            chain.append(last)
        if len(chain) > 2:  # a pair may consist of noise and the first character of a row
            grouped.update(chain)
        if len(chain) <= MAX_CHARACTERS and sum(
            in_text_block[i] for i in chain
        ) <= MAX_TEXT_BLOCK_FRACTION * len(chain):
            yield fit_row(boxes[chain])


def _find_right_neighbors(centers: np.ndarray, sizes: np.ndarray) -> dict[int, int]:
    """Map each character's index to its nearest similar right neighbor, in index order."""
    left, right = _find_nearby_pairs(centers, MAX_STEP * sizes[:, 1])
    dx, dy = (centers[right] - centers[left]).T
    shorter = np.minimum(sizes[left, 1], sizes[right, 1])
    taller = np.maximum(sizes[left, 1], sizes[right, 1])
    is_similar = (
        (taller <= MAX_HEIGHT_RATIO * shorter)
        & (abs(dy) <= MAX_SLOPE * dx + 1)
        & (abs(dy) <= MAX_RISE * shorter)
        & (dx > 0.25 * (sizes[left, 0] + sizes[right, 0]))
    )
    left, right = left[is_similar], right[is_similar]
    nearest_last = np.lexsort((-(dx + abs(dy))[is_similar], left))
    return dict(zip(left[nearest_last].tolist(), right[nearest_last].tolist(), strict=True))


def _is_in_text_block(centers: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return which characters are in a stack of three similar ones, as on a page: bool (n,)."""
    upper, lower = _find_nearby_pairs(centers[:, ::-1], MAX_LINE_SPACING * heights)
    dx, dy = (centers[lower] - centers[upper]).T
    shorter = np.minimum(heights[upper], heights[lower])
    taller = np.maximum(heights[upper], heights[lower])
    stacked = (
        (taller <= MAX_HEIGHT_RATIO * shorter) & (dy > taller) & (abs(dx) <= MAX_STEP * taller)
    )
    upper, lower = upper[stacked], lower[stacked]
    has_above, has_below, in_text_block = np.zeros((3, len(centers)), bool)
    has_above[lower] = has_below[upper] = True
    in_triple = has_above[upper] | has_below[lower]
    in_text_block[upper[in_triple]] = in_text_block[lower[in_triple]] = True
    return in_text_block


def _find_nearby_pairs(
    centers: np.ndarray, max_distance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each center with those at a similar y, up to `max_distance` to its right.

    Centers are sorted within horizontal bands, which avoids a quadratic number of comparisons.
    """
    band_length = centers[:, 0].max(initial=0) + max_distance.max(initial=0) + 1
    keys = centers[:, 1] // MAX_CHARACTER_HEIGHT * band_length + centers[:, 0]
    order = np.argsort(keys, kind="stable")
    starts = keys[:, None] + band_length * np.array([-1, 0, 1])
    first, last = np.searchsorted(
        keys[order], [starts, starts + max_distance[:, None]], side="right"
    )
    counts = (last - first).ravel()
    positions = np.arange(counts.sum()) + np.repeat(last.ravel() - counts.cumsum(), counts)
    return np.repeat(np.arange(counts.size) // 3, counts), order[positions]


def fit_row(boxes: np.ndarray) -> TextRow:
    """Fit a least-squares line through the centers of (n, 4) boxes sorted from left to right."""
    centers = boxes[:, :2] + boxes[:, 2:] / 2
    mean = centers.mean(axis=0)
    dx, dy = (centers - mean).T
    slope = float(dx @ dy / max(dx @ dx, 1))
    left, right = float(boxes[0, 0]), float(boxes[-1, 0] + boxes[-1, 2])
    x = (left + right) / 2
    y = float(mean[1] + slope * (x - mean[0]))
    return TextRow(x, y, right - left, float(boxes[:, 3].mean()), slope, len(boxes))
