"""Central-difference gradients, encoded as row indices into a lookup table over all (dx, dy)."""

import cv2
import numpy as np

_DIFFERENCE_COUNT = 511  # differences are in [-255, 255]
_INDEX_KERNEL = np.array(
    [[0, -_DIFFERENCE_COUNT, 0], [-1, 0, 1], [0, _DIFFERENCE_COUNT, 0]], np.float32
)


def enumerate_gradients() -> tuple[np.ndarray, np.ndarray]:
    """Return all dx and dy values, as int32 arrays that broadcast to the table's row order."""
    differences = np.arange(-255, 256, dtype=np.int32)
    return differences[None, :], differences[:, None]


def compute_gradient_indices(pixels: np.ndarray) -> np.ndarray:
    """Return each pixel's table index as float32 (h, w). The 1 px border is invalid."""
    return cv2.filter2D(pixels, cv2.CV_32F, _INDEX_KERNEL, delta=_DIFFERENCE_COUNT**2 // 2)
