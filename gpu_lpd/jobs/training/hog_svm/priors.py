"""Linear feature maps that regularize an SVM trained on few plates.

They are folded into the weights, so inference never applies them. A mirror-symmetric template has
half as many free weights. Damping the block means emphasizes where a block's edges are, which
separates plates from clutter better than which orientations it contains.
"""

import numpy as np

from gpu_lpd.modeling.hog_config import HogConfig

DAMPING = 0.3
"""Fraction of a block's mean histogram that is subtracted from each of its cells."""


def damp_block_means(blocks: np.ndarray, hog_config: HogConfig) -> np.ndarray:
    """Subtract `DAMPING` times the block mean from each cell: float32 (..., channels).

    The map is symmetric, so it also converts weights on its output to weights on its input.
    """
    cells = blocks.reshape(-1, hog_config.cells_per_block**2, hog_config.bins).astype(np.float32)
    cells -= DAMPING * cells.mean(axis=1, keepdims=True)
    return cells.reshape(blocks.shape)


def mirror_blocks(blocks: np.ndarray, hog_config: HogConfig) -> np.ndarray:
    """Mirror descriptors or weights (..., block columns, channels) horizontally."""
    cells = blocks.reshape(
        *blocks.shape[:-1], hog_config.cells_per_block, hog_config.cells_per_block, hog_config.bins
    )
    return np.roll(cells[..., ::-1, :, ::-1, ::-1], hog_config.centered_bins, axis=-1).reshape(
        blocks.shape
    )


def fold_symmetric(features: np.ndarray, hog_config: HogConfig) -> np.ndarray:
    """Add the mirrored right half of each uint8 descriptor to its left half, as uint16."""
    half_width = (features.shape[-2] + 1) // 2
    return features[..., :half_width, :].astype(np.uint16) + mirror_blocks(
        features[..., -half_width:, :], hog_config
    )


def unfold_symmetric(weights: np.ndarray, column_count: int, hog_config: HogConfig) -> np.ndarray:
    """Expand `weights` on folded descriptors to the equivalent full-width template."""
    left = np.zeros((*weights.shape[:-2], column_count, hog_config.channels))
    left[..., : weights.shape[-2], :] = weights
    return left + mirror_blocks(left, hog_config)
