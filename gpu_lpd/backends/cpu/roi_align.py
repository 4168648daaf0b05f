"""RoI align: resample each proposal into a rectified patch, the input of a network."""

import cv2
import numpy as np

from gpu_lpd.geometry.quad_params import (
    MAX_SAMPLE_STEP,
    POSITION_FRACTION_BITS,
    QUAD_FRACTION_BITS,
    RECIPROCAL_BITS,
    SAMPLE_FRACTION_BITS,
)

_CHUNK_SIZE = 48  # patches whose positions stay in the cache together
_MAX_SAMPLE_SPACING = 3 << POSITION_FRACTION_BITS  # column step + row step in the sampled octave


def roi_align(
    octaves: list[np.ndarray],
    quad_params: np.ndarray,
    plate_size: tuple[int, int],
    size: tuple[int, int],
) -> np.ndarray:
    """Sample a rectified patch around each proposal, bilinearly and with replicated edges.

    Each patch comes from the octave in which its samples are about 0.75 to 1.5 px apart.

    Args:
        octaves: The frame's uint8 octaves, from `build_octaves`.
        quad_params: int64 (n, 8) in 1/256 px. The taper is ignored.
        plate_size: The proposal's width and height in patch pixels. It is centered in the patch.
        size: The width and height of a patch, excluding its 1 px border.

    Returns:
        uint8 (n, height + 2, width + 2).
    """
    width, height = size
    steps, octave_indices = _compute_sample_steps(quad_params, plate_size, len(octaves))
    column_step, row_step = steps[:, :2], steps[:, 2:]  # each (n, 2): x and y in the octave
    centers = quad_params[:, :2] << (POSITION_FRACTION_BITS - QUAD_FRACTION_BITS)
    centers >>= octave_indices[:, None]
    to_corner = ((width + 1) * column_step + (height + 1) * row_step) >> 1
    half_pixel = 1 << (POSITION_FRACTION_BITS - 1)  # OpenCV's origin is a pixel center
    rounding = 1 << (POSITION_FRACTION_BITS - SAMPLE_FRACTION_BITS - 1)
    origins = centers - to_corner - half_pixel + rounding
    # A sample's (x, y) is its row start (2, n, rows, 1) plus its column offset (2, n, 1, columns).
    row_starts = origins.T[..., None] + row_step.T[..., None] * np.arange(height + 2)
    column_offsets = column_step.T[..., None] * np.arange(width + 2)
    row_starts = row_starts.astype(np.int32)[..., None]
    column_offsets = column_offsets.astype(np.int32)[:, :, None]

    patches = np.empty((len(quad_params), height + 2, width + 2), np.uint8)
    for octave in set(octave_indices.tolist()):
        members = np.flatnonzero(octave_indices == octave)
        for start in range(0, len(members), _CHUNK_SIZE):
            chunk = members[start : start + _CHUNK_SIZE]
            positions = np.add(row_starts[:, chunk], column_offsets[:, chunk], order="C")
            patches[chunk] = _sample_bilinear(octaves[octave], positions)
    return patches


def _compute_sample_steps(
    quad_params: np.ndarray, plate_size: tuple[int, int], octave_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 4) column and row steps in 1/4096 octave px, and the (n,) octave indices."""
    per_column, per_row = ((1 << RECIPROCAL_BITS) // side for side in plate_size)
    # The final - 1 doubles the steps, because u and v are half-axes.
    shift = RECIPROCAL_BITS + QUAD_FRACTION_BITS - POSITION_FRACTION_BITS - 1
    steps = (quad_params[:, 2:6] * (per_column, per_column, per_row, per_row)) >> shift
    spacing = np.abs(steps).reshape(-1, 2, 2).max(axis=2).sum(axis=1)
    octave_indices = np.searchsorted(
        _MAX_SAMPLE_SPACING << np.arange(octave_count - 1), spacing, side="right"
    )
    return (steps >> octave_indices[:, None]).clip(
        -MAX_SAMPLE_STEP, MAX_SAMPLE_STEP
    ), octave_indices


def _sample_bilinear(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample at int32 x and y (2, n, rows, columns) in 1/4096 px, which are overwritten."""
    positions >>= POSITION_FRACTION_BITS - SAMPLE_FRACTION_BITS
    pixels = positions.astype(np.float32)  # exact: at most 24 bits remain
    pixels *= np.float32(1 / (1 << SAMPLE_FRACTION_BITS))
    x, y = pixels.reshape(2, positions.shape[1], -1)
    # Fixed-point maps make every OpenCV version interpolate in integers.
    integers, fractions = cv2.convertMaps(x, y, cv2.CV_16SC2)
    samples = cv2.remap(
        image, integers, fractions, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return samples.reshape(positions.shape[1:])
