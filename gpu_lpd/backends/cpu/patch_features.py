"""The input features of an MLP: the pooled gradients and gray levels of a proposal's patch."""

from functools import cache

import numpy as np

from gpu_lpd.backends.cpu.gradients import compute_gradient_indices, enumerate_gradients
from gpu_lpd.backends.cpu.roi_align import roi_align
from gpu_lpd.modeling.mlp import (
    PATCH_CELL_SIZE,
    PATCH_DIRECTIONS,
    PATCH_EPSILON,
    PATCH_FEATURE_COUNT,
    PATCH_GAIN,
    PATCH_GRAY_GAIN,
    PATCH_HEIGHT,
    PATCH_WIDTH,
)

_CHUNK_SIZE = 16  # patches whose gradients stay in the cache together


def extract_patch_features(
    octaves: list[np.ndarray], quad_params: np.ndarray, plate_size: tuple[int, int]
) -> np.ndarray:
    """Return uint8 (n, PATCH_FEATURE_COUNT) features. See `roi_align` for the arguments."""
    patches = roi_align(octaves, quad_params, plate_size, (PATCH_WIDTH, PATCH_HEIGHT))
    features = np.empty((len(quad_params), PATCH_FEATURE_COUNT), np.uint8)
    for start in range(0, len(quad_params), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        features[chunk] = compute_patch_descriptors(patches[chunk])
    return features


def compute_patch_descriptors(patches: np.ndarray) -> np.ndarray:
    """Compute each cell's eight signed gradient directions and gray level, contrast-normalized.

    Cells are pooled with overlapping triangular kernels, so the features vary smoothly as an edge
    moves between cells. This lets a network localize the edge with subpixel accuracy.

    Args:
        patches: uint8 (n, PATCH_HEIGHT + 2, PATCH_WIDTH + 2), including a 1 px border.

    Returns:
        uint8 (n, PATCH_FEATURE_COUNT): the directions in (row, column, direction) order, followed
        by the gray levels in (row, column) order.
    """
    count = len(patches)
    gradients = compute_gradient_indices(patches.reshape(-1, PATCH_WIDTH + 2))
    indices = gradients.reshape(patches.shape)[:, 1:-1, 1:-1].astype(np.intp)
    votes = _build_direction_table().take(indices, axis=0, mode="clip")
    pool_y, pool_x = _build_pooling_weights(PATCH_HEIGHT), _build_pooling_weights(PATCH_WIDTH)
    rows = pool_y @ votes.reshape(count, PATCH_HEIGHT, -1).astype(np.float32)
    cells = pool_x @ rows.reshape(count, -1, PATCH_WIDTH, PATCH_DIRECTIONS)

    energy = (cells @ np.ones(PATCH_DIRECTIONS, np.float32)).astype(np.int32)
    padded = energy[:, _make_edge_padded_indices(len(pool_y))]
    padded = padded[:, :, _make_edge_padded_indices(len(pool_x))]
    local_sums = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    local_sums = local_sums[..., :-2] + local_sums[..., 1:-1] + local_sums[..., 2:]
    contrast = local_sums // 9 + _compute_mean(energy) + PATCH_EPSILON
    cells *= (np.float32(PATCH_GAIN) / contrast.astype(np.float32))[..., None]
    directions = np.minimum(np.sqrt(cells, out=cells), 255, out=cells).astype(np.uint8)

    gray = (pool_y @ patches[:, 1:-1, 1:-1].astype(np.float32) @ pool_x.T).astype(np.int32)
    gray -= _compute_mean(gray)
    deviation = _compute_mean(np.abs(gray)) + PATCH_EPSILON
    gray_features = np.clip(128 + gray * PATCH_GRAY_GAIN // deviation, 0, 255).astype(np.uint8)
    return np.hstack([directions.reshape(count, -1), gray_features.reshape(count, -1)])


def _compute_mean(cells: np.ndarray) -> np.ndarray:
    return cells.sum(axis=(1, 2), keepdims=True, dtype=np.int32) // cells[0].size


def _make_edge_padded_indices(size: int) -> list[int]:
    return [0, *range(size), size - 1]


@cache
def _build_direction_table() -> np.ndarray:
    """Split each gradient into an axial and a diagonal component: uint8 (gradients, 8).

    The directions are +x, -x, +y, -y, then (+x, +y), (-x, +y), (+x, -y), (-x, -y).
    """
    dx, dy = (d.astype(np.int16) for d in enumerate_gradients())
    axial = dx - abs(dy), -dx - abs(dy), dy - abs(dx), -dy - abs(dx)
    diagonal = (np.minimum(x, y) for y in (dy, -dy) for x in (dx, -dx))
    components = [np.maximum(component, 0).astype(np.uint8) for component in (*axial, *diagonal)]
    return np.stack(components, axis=2).reshape(-1, PATCH_DIRECTIONS)


@cache
def _build_pooling_weights(size: int) -> np.ndarray:
    """Return float32 (cells, size) weights: 1 3 5 7 7 5 3 1 per cell, with replicated edges."""
    kernels = np.zeros((size // PATCH_CELL_SIZE, size), np.float32)
    offsets = np.arange(2 * PATCH_CELL_SIZE)
    weights = 2 * np.minimum(offsets, offsets[::-1]) + 1
    for cell, kernel in enumerate(kernels):
        positions = cell * PATCH_CELL_SIZE - PATCH_CELL_SIZE // 2 + offsets
        np.add.at(kernel, np.clip(positions, 0, size - 1), weights)
    return kernels
