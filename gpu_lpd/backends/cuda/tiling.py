"""How the sliding-window scan is divided among threads. See `kernels/window_scores.cu`."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpu_lpd.errors import DeviceError
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.model import Model

CHUNK_BYTES = 16
MAX_SHARED_BYTES = 48 * 1024
"""The static shared memory that a thread block can have on every GPU."""

_MAX_WEIGHT_REGISTERS = 128
_MAX_ACCUMULATOR_TILES = 8  # of 4 registers each
_STRIP_HEIGHT_IN_TEMPLATES = 6  # filling the accumulators then takes 1/7 of a strip's time


def ceil_div(a: int, b: int) -> int:
    """Return a / b, rounded up."""
    return -(-a // b)


class Tile(NamedTuple):
    """The part of a level that one thread block of `compute_hog_blocks` processes."""

    fused_cells: bool
    """Whether cells are accumulated directly, or read from an integral histogram."""
    subcells_x: int
    subcells_y: int
    overlap: int
    """Subcells that it shares with the next tile, along each axis."""

    @property
    def block_counts(self) -> tuple[int, int]:
        """The columns and rows of HOG blocks that it produces."""
        return self.subcells_x - self.overlap, self.subcells_y - self.overlap


def choose_tile(hog: HogConfig, grid_pitch: int, *, fused_cells: bool) -> Tile:
    """Return the tile that fits in shared memory and has the smallest fraction of overlap."""
    overlap = hog.cells_per_block * hog.cell_size // grid_pitch - 1

    def count_shared_bytes(x: int, y: int) -> int:  # sizeof(Tile) + sizeof(Cells) in the kernel
        width, height = 4 * ceil_div(x * grid_pitch + 2, 4), y * grid_pitch + 2
        integral_bytes = 4 * ceil_div(hog.bins, 2) * (y + 1) * (x + 1 | 1)
        cell_bytes = 2 * (hog.bins + 1) * x * y if fused_cells else integral_bytes
        return width * height + 4 * (width + height) + cell_bytes + 16

    # With fused cells, a warp processes one row of cells, and each thread at most three cells.
    widths = [32] if fused_cells else range(64, 0, -4)
    heights = range(24 if fused_cells else 48, 0, -1)
    tiles = [
        Tile(fused_cells, x, y, overlap)
        for x in widths
        for y in heights
        if min(x, y) > overlap and count_shared_bytes(x, y) <= MAX_SHARED_BYTES
    ]
    if not tiles:
        raise DeviceError(
            f"HOG blocks of {hog.cells_per_block * hog.cell_size} px with {hog.bins} bins do not "
            "fit in shared "
            f"memory at this stride: use a multiple of {hog.cell_size}, or the CPU"
        )
    return max(tiles, key=lambda t: math.prod(t.block_counts) / (t.subcells_x * t.subcells_y))


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """The compile-time parameters of `compute_hog_blocks` and `score_windows`."""

    grid_pitch: int
    """Pixels between the points of the block grid."""
    tile: Tile
    plane_count: int
    """16-byte chunks in one HOG block."""

    template_count: int
    template_rows: int
    template_columns: int
    window_step: int
    """Grid points between windows."""
    block_step: int
    """Grid points between the blocks of one window."""
    phase_count: int
    """Window rows whose indices are equal modulo this share block rows."""
    phase_step: int
    """Shared block rows between consecutive window rows of one phase."""

    template_span: int
    """Columns of an mma tile that one template occupies."""
    tile_count: int
    """mma tiles needed for all rows of a template."""
    weights_in_registers: bool
    run_length: int
    """Adjacent windows that share each loaded block."""

    @classmethod
    def from_model(cls, model: Model, stride: int) -> Self:
        """Return the tiling for `model` at a window `stride` in pixels."""
        hog = model.hog_config
        template_count, rows, columns, channels = model.weights.shape
        grid_pitch, plane_count = hog.compute_pitch(stride), ceil_div(channels, CHUNK_BYTES)
        window_step, block_step = (
            stride // grid_pitch,
            hog.block_stride * hog.cell_size // grid_pitch,
        )
        common_step = math.gcd(window_step, block_step)
        phase_step = window_step // common_step
        template_span = max(8 >> (template_count - 1).bit_length(), 1)
        tile_count = ceil_div(rows, template_span)
        weights_in_registers = columns * tile_count * plane_count <= _MAX_WEIGHT_REGISTERS
        max_run_length = min(max(_MAX_ACCUMULATOR_TILES // tile_count, 1), 4)
        return cls(
            grid_pitch=grid_pitch,
            tile=choose_tile(hog, grid_pitch, fused_cells=grid_pitch == hog.cell_size),
            plane_count=plane_count,
            template_count=template_count,
            template_rows=rows,
            template_columns=columns,
            window_step=window_step,
            block_step=block_step,
            phase_count=block_step // common_step,
            phase_step=phase_step,
            template_span=template_span,
            tile_count=tile_count,
            weights_in_registers=weights_in_registers,
            run_length=max_run_length if weights_in_registers and phase_step == 1 else 1,
        )

    @property
    def interleave(self) -> int:
        """Grid columns between runs of windows, and so between adjacent chunks of the block map."""
        return self.run_length * self.window_step

    def compute_map_size(self, window_columns: int, window_rows: int) -> tuple[int, int]:
        """Return the columns and rows of the blocks that this many windows cover."""
        return (
            (window_columns - 1) * self.window_step
            + (self.template_columns - 1) * self.block_step
            + 1,
            (window_rows - 1) * self.window_step + (self.template_rows - 1) * self.block_step + 1,
        )

    def count_tiles(self, map_columns: int, map_rows: int) -> int:
        """Return the number of `compute_hog_blocks` work items for a block map of this size."""
        tile_columns, tile_rows = self.tile.block_counts
        return ceil_div(map_columns, tile_columns) * ceil_div(map_rows, tile_rows)

    def get_strip_rows(self, *, low_latency: bool) -> int:
        """Return the window rows per work item. Short strips repeat loads, but add parallelism."""
        if self.phase_step >= self.template_rows:
            return 1
        height_in_templates = 1 if low_latency else _STRIP_HEIGHT_IN_TEMPLATES
        return height_in_templates * self.template_rows // self.phase_step

    def count_strips(self, window_columns: int, window_rows: int, strip_rows: int) -> int:
        """Return the number of `score_windows` work items for this many windows."""
        strips_per_column = ceil_div(window_rows, strip_rows * self.phase_count) * self.phase_count
        return ceil_div(window_columns, 16 * self.run_length) * strips_per_column

    def pack_templates(self, weights: np.ndarray) -> np.ndarray:
        """Reorder templates as operand B: int8 (pass, template column, tile, plane, N, 16 of K)."""
        template_count, rows, columns, channels = weights.shape
        templates_per_pass = 8 // self.template_span
        padding = (
            (0, -template_count % templates_per_pass),
            (self.template_span * self.tile_count - rows, 0),
            (0, 0),
            (0, -channels % CHUNK_BYTES),
        )
        shape = -1, 8, self.tile_count, columns, self.plane_count, CHUNK_BYTES
        return np.pad(weights, padding).reshape(shape).transpose(0, 3, 2, 4, 1, 5)
