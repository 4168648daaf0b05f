"""The refinement stages of model format 1: MLPs on a patch's pooled gradients."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from gpu_lpd.modeling.fixed_point import SCORE_WEIGHT_BITS
from gpu_lpd.modeling.validation import check_array, check_integer, check_length, check_range

PATCH_WIDTH, PATCH_HEIGHT = 80, 40
PATCH_CELL_SIZE = 4
PATCH_DIRECTIONS = 8
PATCH_FEATURE_COUNT = (
    (PATCH_WIDTH // PATCH_CELL_SIZE) * (PATCH_HEIGHT // PATCH_CELL_SIZE) * (PATCH_DIRECTIONS + 1)
)
PATCH_GAIN = 180 * 180
"""Maps a direction bin with twice the local contrast to 255."""
PATCH_EPSILON = 1024
"""One gray level in pooled-cell units. It prevents noise amplification in flat patches."""
PATCH_GRAY_GAIN = 48
"""The offset from 128 of a cell that is one mean absolute deviation above the patch mean."""

MULTIPLIER_BITS = 24
MAX_HIDDEN_UNITS = 512


class MlpLayer(NamedTuple):
    """y = ((x @ weights + biases) * multipliers) >> MULTIPLIER_BITS, for uint8 x.

    Every layer but the last then clips y to 0..255, which is also its ReLU.
    """

    weights: np.ndarray
    """int8 (inputs, outputs)."""
    biases: np.ndarray
    """int32 (outputs,)."""
    multipliers: np.ndarray
    """int32 (outputs,)."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Mlp:
    """A quantized multilayer perceptron on patch features."""

    OUTPUT_COUNT: ClassVar[int]

    plate_size: tuple[int, int]
    """The proposal's width and height in patch pixels. It is centered in the patch."""
    layers: tuple[MlpLayer, ...]

    def __post_init__(self) -> None:
        check_length("plate_size", self.plate_size, 2)
        check_range("plate_size[0]", self.plate_size[0], 8, PATCH_WIDTH)
        check_range("plate_size[1]", self.plate_size[1], 8, PATCH_HEIGHT)
        check_range("the number of layers", len(self.layers), 1)
        input_count = PATCH_FEATURE_COUNT
        for index, layer in enumerate(self.layers):
            name = f"layers[{index}]"
            expected_outputs = self.OUTPUT_COUNT if index == len(self.layers) - 1 else None
            check_array(f"{name}.weights", layer.weights, np.int8, (input_count, expected_outputs))
            output_count = layer.weights.shape[1]
            check_range(f"the output count of {name}", output_count, 1, MAX_HIDDEN_UNITS)
            check_array(f"{name}.biases", layer.biases, np.int32, (output_count,))
            check_array(f"{name}.multipliers", layer.multipliers, np.int32, (output_count,))
            input_count = output_count


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressionHead(Mlp):
    """Regresses deltas for each proposal's center and half-axes u and v."""

    OUTPUT_COUNT = 6


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreHead(Mlp):
    """Rescores each proposal."""

    OUTPUT_COUNT = 1

    prior_score_weight: int = 0
    """The weight, in 1/256, with which the proposal's previous score is added to the output."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer(
            "prior_score_weight", self.prior_score_weight, 0, (1 << SCORE_WEIGHT_BITS) - 1
        )
