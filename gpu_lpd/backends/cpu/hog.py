"""HOG features: cell histograms and normalized blocks.

Cells and blocks are computed at every point of a grid with a spacing of `pitch` pixels. Feature
maps have the layout (row, channel, column), so the blocks under a row of windows form one matrix.
Every `pixels` argument is a uint8 (h, w) image that includes a 1 px border.
"""

from functools import cache
from itertools import pairwise

import cv2
import numpy as np

from gpu_lpd.backends.cpu.gradients import compute_gradient_indices, enumerate_gradients
from gpu_lpd.modeling.hog_config import TANGENT_SCALE, HogConfig

_STRIP_PIXELS = 32_000  # the votes of one strip stay in the L2 cache
_SPLIT_STRIP_PIXELS = 500_000  # with smaller strips, threads would contend for the GIL
# Multiplying four packed uint16 values by this leaves their sum in the top 16 bits.
_HORIZONTAL_SUM_MULTIPLIER = np.uint64(0x0001_0001_0001_0001)


@cache
def build_vote_table(config: HogConfig) -> np.ndarray:
    """Return each gradient's histogram votes as uint16 (gradients, 4, 8 or 16).

    The bins are padded to a row width for which `np.take` is fast.
    """
    dx, dy = enumerate_gradients()
    mirrored = dx * dy < 0  # above 90°
    if config.split_gradients:
        diagonal = np.minimum(abs(dx), abs(dy))
        components = (
            abs(dx) - diagonal,
            diagonal * ~mirrored,
            abs(dy) - diagonal,
            diagonal * mirrored,
        )
        return np.stack(components, axis=2).reshape(-1, config.bins).astype(np.uint16)

    magnitude = np.sqrt((dx * dx + dy * dy).astype(np.float32)).astype(np.uint16).ravel()
    edges_below = sum(
        np.abs(dy) * TANGENT_SCALE > np.abs(dx) * tangent for tangent in config.tangents
    )
    bins = np.where(
        mirrored,
        (config.bins - (not config.centered_bins) - edges_below) % config.bins,
        edges_below,
    )
    table = np.zeros((magnitude.size, next(n for n in (4, 8, 16) if n >= config.bins)), np.uint16)
    table[np.arange(magnitude.size), bins.ravel()] = magnitude
    return table


def compute_cells_fused(pixels: np.ndarray, config: HogConfig) -> np.ndarray:
    """Sum the histograms of non-overlapping cells directly: uint16 (rows, bins, columns)."""
    cell_size = config.cell_size
    rows, columns = ((size - 2) // cell_size for size in pixels.shape)
    cells = np.empty((rows, config.bins, columns), np.uint16)
    strip_pixels = _SPLIT_STRIP_PIXELS if config.split_gradients else _STRIP_PIXELS
    strip_rows = max(strip_pixels // (pixels.shape[1] * cell_size), 1)
    for top in range(0, rows, strip_rows):
        out = cells[top : top + strip_rows]
        strip = pixels[
            top * cell_size : (top + len(out)) * cell_size + 2, : columns * cell_size + 2
        ]
        out[:] = (
            _sum_split_gradient_cells(strip)
            if config.split_gradients
            else _sum_cells_by_lookup(strip, config)
        )
    return cells


def _sum_cells_by_lookup(pixels: np.ndarray, config: HogConfig) -> np.ndarray:
    """Sum the votes from `build_vote_table` in each cell: (rows, bins, columns)."""
    cell_size = config.cell_size
    rows, columns = ((size - 2) // cell_size for size in pixels.shape)
    # With a plane for each position in the cell, the sum is over whole planes.
    planes = compute_gradient_indices(pixels)[1:-1, 1:-1].reshape(
        rows, cell_size, columns, cell_size
    )
    index = np.ascontiguousarray(planes.transpose(1, 3, 0, 2), np.intp)
    votes = build_vote_table(config).take(
        index.reshape(cell_size * cell_size, rows, columns), axis=0, mode="clip"
    )
    return votes.sum(axis=0, dtype=np.uint16)[..., : config.bins].transpose(0, 2, 1)


def _sum_split_gradient_cells(pixels: np.ndarray) -> np.ndarray:
    """Sum split gradients in each cell, with uint8 row operations instead of a lookup table."""
    left, right = pixels[1:-1, :-2], pixels[1:-1, 2:]
    above, below = pixels[:-2, 1:-1], pixels[2:, 1:-1]
    votes = np.empty((4, *left.shape), np.uint8)
    horizontal, rising, vertical, falling = votes
    cv2.absdiff(right, left, horizontal)
    cv2.absdiff(below, above, vertical)
    np.minimum(horizontal, vertical, out=rising)
    horizontal -= rising
    vertical -= rising
    np.multiply(rising, ((right > left) ^ (below > above)).view(np.uint8), out=falling)
    rising -= falling

    pixel_rows = votes.reshape(-1, 4, left.shape[1])  # (bins × cell rows, pixel row, x)
    words = pixel_rows.sum(axis=1, dtype=np.uint16).view(np.uint64)  # a cell's four columns
    words *= _HORIZONTAL_SUM_MULTIPLIER
    words >>= np.uint64(48)
    return words.reshape(4, -1, words.shape[1]).transpose(1, 0, 2)


def compute_cells_integral(pixels: np.ndarray, config: HogConfig, pitch: int) -> np.ndarray:
    """Compute cell histograms `pitch` pixels apart from an integral histogram (Porikli 2005).

    Four bins are packed into each 64-bit word of the integral. They may overflow and carry into
    each other, since the four-corner difference cancels both effects.

    Returns:
        uint16 (rows, bins, columns).
    """
    table, cell_size = build_vote_table(config).view(np.uint64), config.cell_size
    rows, columns = ((size - 2 - cell_size) // pitch + 1 for size in pixels.shape)
    cells = np.empty((rows, config.bins, columns), np.uint16)
    strip_rows = max(_STRIP_PIXELS // (pixels.shape[1] * pitch), 4 * cell_size // pitch)
    for top in range(0, rows, strip_rows):
        row_count = min(strip_rows, rows - top)
        gradients = compute_gradient_indices(
            pixels[top * pitch : (top + row_count - 1) * pitch + cell_size + 2]
        )
        # The border's first row and column replace the integral's zeros, and also cancel.
        integral = table.take(gradients[:-1, :-1].astype(np.intp), axis=0, mode="clip")
        np.cumsum(integral, axis=1, out=integral)
        for above, row in pairwise(integral):
            row += above
        bands = integral[cell_size::pitch] - integral[:-cell_size:pitch]
        sums = (bands[:, cell_size::pitch] - bands[:, :-cell_size:pitch]).view(np.uint16)
        cells[top : top + row_count] = sums[..., : config.bins].transpose(0, 2, 1)
    return cells


def compute_hog_blocks(
    cells: np.ndarray, config: HogConfig, pitch: int, rows: range, column_step: int = 1
) -> np.ndarray:
    """Group cells into blocks, and normalize each block.

    Each value is f(cell) * ((255 << 16) // f(block sum + epsilon)) >> 16, where f is the identity,
    or f(x) = floor(sqrt(256 x)) with `sqrt_normalize`.

    Args:
        cells: uint16 (grid rows, bins, grid columns) histograms.
        config: The descriptor parameters.
        pitch: The grid spacing in pixels.
        rows: The grid rows at which blocks start.
        column_step: The number of grid columns between consecutive blocks.

    Returns:
        float32 (len(rows), channels, columns), with integer values in [0, 255].
    """
    cell_step = config.cell_size // pitch
    columns = cells.shape[2] - (config.cells_per_block - 1) * cell_step
    block_shape = config.cells_per_block, config.cells_per_block
    shape = len(rows), *block_shape, config.bins, len(range(0, columns, column_step))
    values: np.ndarray = np.empty(shape, np.float32)
    for y, x in np.ndindex(block_shape):
        band = cells[rows.start + y * cell_step :: rows.step][: len(rows)]
        values[:, y, x] = band[:, :, x * cell_step : x * cell_step + columns : column_step]
    values = values.reshape(len(rows), config.channels, -1)
    sums = values.sum(axis=1, keepdims=True) + np.float32(config.epsilon)
    if config.sqrt_normalize:
        for array in (values, sums):
            array *= 256
            np.floor(np.sqrt(array, out=array), out=array)
    # float32 represents every product exactly, and float64 is precise enough to floor the quotient.
    values *= (np.floor((255 << 16) / sums.astype(np.float64)) / 65536).astype(np.float32)
    return np.floor(values, out=values)


def compute_window_descriptor(window: np.ndarray, config: HogConfig) -> np.ndarray:
    """Return one window's descriptor in template layout: uint8 (rows, columns, channels)."""
    cells = compute_cells_fused(window, config)
    rows = range(0, len(cells) - config.cells_per_block + 1, config.block_stride)
    values = compute_hog_blocks(cells, config, config.cell_size, rows, config.block_stride)
    return values.transpose(0, 2, 1).astype(np.uint8, order="C")
