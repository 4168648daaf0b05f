"""HOG × SVM: the score of every template in every window of a pyramid level."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_lpd.backends.cpu.hog import compute_cells_fused, compute_cells_integral, compute_hog_blocks
from gpu_lpd.modeling.model import Model
from gpu_lpd.utils.cpu_threads import map_on_idle_cores

_MAX_BAND_CELLS = 1 << 20  # bounds memory, whatever the level's size
_MAX_STRIP_BLOCKS = 1 << 14  # the blocks of one matrix product stay in the cache
_MIN_WINDOWS_PER_THREAD = 10_000


def score_windows(pixels: np.ndarray, model: Model, stride: int) -> np.ndarray:
    """Score all sliding windows of one pyramid level.

    Args:
        pixels: The uint8 (h, w) level, including a 1 px border.
        model: The model whose templates are scored.
        stride: The sliding-window stride in pixels.

    Returns:
        float32 (rows, templates, columns), with exact integer values.
    """
    config = model.hog_config
    window_width, window_height = model.window_size
    height, width = pixels.shape
    row_count = (height - 2 - window_height) // stride + 1
    column_count = (width - 2 - window_width) // stride + 1
    scores = np.empty((row_count, len(model.weights), column_count), np.float32)
    pitch = config.compute_pitch(stride)
    band_rows = max(_MAX_BAND_CELLS * pitch**2 // width, 4 * window_height) // stride + 1

    def score_rows(rows: slice) -> None:
        for top in range(rows.start, rows.stop, band_rows):
            out = scores[top : min(top + band_rows, rows.stop)]
            band = pixels[top * stride : (top + len(out) - 1) * stride + window_height + 2]
            if pitch == config.cell_size:
                cells = compute_cells_fused(band, config)
            else:
                cells = compute_cells_integral(band, config, pitch)
            _correlate(cells, model, stride, out)

    map_on_idle_cores(
        score_rows, row_count, min_chunk_size=_MIN_WINDOWS_PER_THREAD // column_count + 1
    )
    return scores


def _correlate(cells: np.ndarray, model: Model, stride: int, out: np.ndarray) -> None:
    """Write the scores of all windows on `cells` to `out`: (rows, templates, columns)."""
    config, height = model.hog_config, model.weights.shape[1]
    pitch = config.compute_pitch(stride)
    window_step = stride // pitch  # in grid points
    block_step = (config.block_stride * config.cell_size) // pitch  # in grid points
    # Window rows `phase_count` apart share their block rows, at an offset of `row_step`.
    phase_count = block_step // math.gcd(window_step, block_step)
    row_step = (window_step * phase_count) // block_step
    # Similarly, only one grid column in every `column_step` starts a block that is used.
    column_step = math.gcd(window_step, block_step)
    strip_rows = (
        max((_MAX_STRIP_BLOCKS * column_step) // cells.shape[2], 2 * height) // row_step + 1
    )
    for phase in range(phase_count):
        for first in range(phase, len(out), strip_rows * phase_count):
            scores = out[first::phase_count][:strip_rows]
            last = (first + (len(scores) - 1) * phase_count) * window_step + (
                height - 1
            ) * block_step
            block_rows = range(first * window_step, last + 1, block_step)
            blocks = compute_hog_blocks(cells, config, pitch, block_rows, column_step)
            products = _compute_column_products(blocks, model, len(scores), row_step)
            _sum_diagonals(
                products, model, window_step // column_step, block_step // column_step, scores
            )


def _compute_column_products(
    blocks: np.ndarray, model: Model, row_count: int, row_step: int
) -> np.ndarray:
    """Multiply each template column with each block column, for `row_count` rows of windows.

    Maps (block rows, channels, columns) to (row_count, template columns × templates, columns).
    """
    _, height, _, channels = model.weights.shape
    row_stride, channel_stride, column_stride = blocks.strides
    # The block rows under one row of windows are contiguous, so they form one matrix.
    shape = (row_count, height * channels, blocks.shape[2])
    return _build_weight_matrix(model) @ as_strided(
        blocks, shape, (row_step * row_stride, channel_stride, column_stride)
    )


def _sum_diagonals(
    products: np.ndarray, model: Model, window_step: int, block_step: int, out: np.ndarray
) -> None:
    """Score window x: sum template column k × block column x·window_step + k·block_step."""
    template_count, _, width, _ = model.weights.shape
    row_stride, channel_stride, column_stride = products.strides
    terms = as_strided(
        products,
        shape=(len(out), width, template_count, out.shape[2]),  # (row, k, template, x)
        strides=(
            row_stride,
            template_count * channel_stride + block_step * column_stride,
            channel_stride,
            window_step * column_stride,
        ),
    )
    np.add(terms.sum(axis=1), model.biases.astype(np.float32)[:, None], out=out)


@lru_cache(maxsize=8)
def _build_weight_matrix(model: Model) -> np.ndarray:
    """The weights as float32 (block column × template, block row × channel)."""
    template_count, _, width, _ = model.weights.shape
    return (
        model.weights.transpose(2, 0, 1, 3).reshape(width * template_count, -1).astype(np.float32)
    )
