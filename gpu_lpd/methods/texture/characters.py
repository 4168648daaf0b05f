"""Connected components of a mask, and the geometric filter for character candidates."""

import cv2
import numpy as np

MIN_CHARACTER_HEIGHT = 8  # pixels
MAX_CHARACTER_HEIGHT = 48  # taller characters are detected at the next pyramid level
MIN_ASPECT, MAX_ASPECT = 0.1, 2.0
MIN_BOX_AREA = 24
MAX_HOLES = 3

# Encodes a pixel's 2×2 neighborhood: 1 for itself, 2 left, 4 above, 8 above left.
_BIT_QUAD_KERNEL = np.array([[8, 4], [2, 1]], np.float32)


def find_connected_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 (n, 4) boxes and (n,) hole counts of `mask`'s 8-connected components."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    # Euler's formula: among a component's corners that face up and left,
    # convex - concave = 1 - holes.
    codes = cv2.filter2D(mask, -1, _BIT_QUAD_KERNEL, anchor=(1, 1), borderType=cv2.BORDER_CONSTANT)
    convex = np.bincount(labels[codes == 1], minlength=count)
    concave = np.bincount(labels[:-1][(codes[1:] == 6) | (codes[1:] == 7)], minlength=count)
    return stats[1:, :4], (1 - convex + concave)[1:]


def is_character_candidate(boxes: np.ndarray, hole_counts: np.ndarray) -> np.ndarray:
    """Return which components have the size, aspect ratio and holes of a character: bool (n,)."""
    width, height = boxes[:, 2], boxes[:, 3]
    return (
        (height >= MIN_CHARACTER_HEIGHT)
        & (height <= MAX_CHARACTER_HEIGHT)
        & (width > MIN_ASPECT * height)
        & (width < MAX_ASPECT * height)
        & (width * height >= MIN_BOX_AREA)
        & (hole_counts <= MAX_HOLES)
    )
