"""The parameters of the HOG descriptor."""

import math
from dataclasses import dataclass

from gpu_lpd.errors import ModelError
from gpu_lpd.modeling.validation import check_integer

TANGENT_SCALE = 1 << 12
"""The fixed-point scale of the tangents that define the bin edges."""


@dataclass(frozen=True, kw_only=True)
class HogConfig:
    """Histogram-of-oriented-gradients parameters. The defaults are those of Prates et al."""

    cell_size: int = 4
    """The cell side in pixels. At most 13, so that a cell's sum fits in 16 bits."""
    cells_per_block: int = 2
    """The block side in cells."""
    block_stride: int = 1
    """The distance between a window's blocks, in cells."""
    bins: int = 9
    """The number of unsigned orientation bins over 180°."""
    centered_bins: bool = False
    """Whether bin 0 is centered on 0°. Otherwise it starts at 0°."""
    sqrt_normalize: bool = False
    """Whether blocks use L1-sqrt normalization. Otherwise they use L1."""
    epsilon: int = 1
    """Added to a block's sum before dividing by it."""
    split_gradients: bool = False
    """Whether a gradient is split into an axial and a diagonal component, which vote in two of
    four centered bins. Otherwise its magnitude votes in one bin."""

    def validate(self) -> None:
        """Raise `ModelError` if a field is outside the range that the backends support."""
        check_integer("cell_size", self.cell_size, 2, 13)
        check_integer("cells_per_block", self.cells_per_block, 1, 3)
        check_integer("block_stride", self.block_stride, 1, self.cells_per_block)
        check_integer("bins", self.bins, 2, 16)
        check_integer("epsilon", self.epsilon, 1, (1 << 16) - 1)
        for name in ("centered_bins", "sqrt_normalize", "split_gradients"):
            if not isinstance(value := getattr(self, name), int):
                raise ModelError(f"{name} must be a bool, got {value!r}")
        if self.split_gradients:
            for name, expected in ("cell_size", 4), ("bins", 4), ("centered_bins", True):
                if (value := getattr(self, name)) != expected:
                    raise ModelError(f"{name} must be {expected} with split_gradients, got {value}")

    @property
    def channels(self) -> int:
        """The number of values in a block, ordered (cell row, cell column, bin)."""
        return self.cells_per_block**2 * self.bins

    @property
    def tangents(self) -> tuple[int, ...]:
        """The tangents of the bin edges between 0° and 90°. The other edges mirror these."""
        edges = (2 * k + 2 - self.centered_bins for k in range(self.bins))  # in half bins
        return tuple(
            round(TANGENT_SCALE * math.tan(edge * math.pi / (2 * self.bins)))
            for edge in edges
            if edge < self.bins
        )

    def compute_span(self, block_count: int) -> int:
        """Return the extent in pixels of a row or column of `block_count` blocks."""
        return ((block_count - 1) * self.block_stride + self.cells_per_block) * self.cell_size

    def compute_pitch(self, stride: int) -> int:
        """Return the spacing in pixels of the cell grid that windows at `stride` require."""
        return math.gcd(stride, self.cell_size)
