"""Bounding boxes and regression deltas for `quad_params` (see `geometry/quad_params.py`)."""

import numpy as np

from gpu_lpd.geometry.quad_params import (
    CORNER_COEFFICIENTS,
    HALF_PIXEL,
    QUAD_FRACTION_BITS,
    QUAD_PARAM_COUNT,
)
from gpu_lpd.modeling.fixed_point import DELTA_FRACTION_BITS, MAX_DELTA

_PARAM_LOWER_BOUNDS = np.array([0, 0, -1, -1, -1, -1, -1, -1])  # in image widths or heights


def compute_bounds(
    quad_params: np.ndarray, width: int, height: int, padding: int = 0
) -> np.ndarray:
    """Compute each quad's bounding box, clipped to the image and at least 1 px in size.

    Args:
        quad_params: (n, 8) in 1/256 px.
        width, height: The image size in pixels.
        padding: Added on each side before rounding, in 1/256 px.

    Returns:
        (n, 4) rows of (left, top, right, bottom) in pixels.
    """
    # (corner, x or y, n)
    corners = (CORNER_COEFFICIENTS @ quad_params.T.reshape(4, -1)).reshape(4, 2, -1)
    low = (corners.min(axis=0) + (HALF_PIXEL - padding)) >> QUAD_FRACTION_BITS
    high = (corners.max(axis=0) + (HALF_PIXEL + padding)) >> QUAD_FRACTION_BITS
    size = np.array([[width], [height]])
    low = np.minimum(np.maximum(low, 0), size - 1)
    high = np.minimum(np.maximum(high, low + 1), size)
    return np.concatenate([low, high]).T


def apply_deltas(
    quad_params: np.ndarray, deltas: np.ndarray, width: int, height: int
) -> np.ndarray:
    """Apply regression deltas, which are expressed in each quad's own axes.

    A delta (a, b) is the vector a·u + b·v. The first three are added to the center, u and v, and
    the fourth replaces the taper.

    Args:
        quad_params: (n, 8) in 1/256 px.
        deltas: (n, 8), the four (a, b) pairs in 1/4096.
        width, height: The image size in pixels. Centers are clamped to the image, and vector
            components to ±`width` and ±`height`.

    Returns:
        The new (n, 8) `quad_params`.
    """
    pairs = deltas.clip(-MAX_DELTA, MAX_DELTA).reshape(-1, 4, 2)
    axes = quad_params[:, 2:6].reshape(-1, 2, 2)  # rows u and v
    rounding = 1 << (DELTA_FRACTION_BITS - 1)
    updated = ((pairs @ axes + rounding) >> DELTA_FRACTION_BITS).reshape(-1, QUAD_PARAM_COUNT)
    updated[:, :6] += quad_params[:, :6]
    upper_bounds = np.array([width, height] * 4) << QUAD_FRACTION_BITS
    return np.minimum(np.maximum(updated, _PARAM_LOWER_BOUNDS * upper_bounds), upper_bounds)
