"""The cascade of model format 3: convolutional networks that rescore and regress proposals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_lpd.errors import ModelError
from gpu_lpd.geometry.quad_params import QUAD_PARAM_COUNT
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM
from gpu_lpd.modeling.validation import (
    check_array,
    check_exact_sums,
    check_integer,
    check_length,
    check_range,
)

ROI_WIDTH, ROI_HEIGHT = 64, 32
"""The size of a branch's RoI patch in pixels, excluding its 1 px border."""
ROI_CENTER_WIDTH, ROI_CENTER_HEIGHT = 44, 18
"""The central region whose statistics normalize a patch's brightness and contrast."""
GRAY_FRACTION_BITS = 4
"""A patch's mean and mean absolute deviation are in 1/16 gray level."""
CONTRAST_GAIN = 24
"""The offset from 128 of a pixel that is one mean absolute deviation above the mean."""
CONTRAST_BITS = 12
CONTRAST_EPSILON = 2 << GRAY_FRACTION_BITS
"""Added to the deviation, to prevent noise amplification in flat patches."""

OBJECTNESS, IOU_QUALITY, FLIP, DELTAS = 0, 1, 2, 3
"""A network's output indices. The first three are logits: a plate is within regression range, the
quad fits it, and it is upside down in the patch. The regression deltas start at `DELTAS`."""
OUTPUT_COUNT = DELTAS + QUAD_PARAM_COUNT
LOGIT_FRACTION_BITS = 10
"""Logits are in 1/1024."""
UPRIGHT_PRIOR_LOGIT = 2 << LOGIT_FRACTION_BITS
"""Most images are upright, so an upside-down result requires this much additional evidence."""

MAX_BRANCHES, MAX_LAYERS = 2, 8
CHANNEL_MULTIPLE = 16
MAX_CHANNELS = 128
MAX_FEATURE_MAP_SIZE = 8192
"""The maximum number of values in a convolution's output."""
MAX_FEATURES = 2048
"""The maximum number of inputs of a linear layer."""
MAX_SHIFT = 24
MAX_TOP_K = (1 << 16) - 1

_FIRST_KERNEL_STRIDES = (4, 2), (6, 4)  # supported (kernel size, stride) pairs
_LATER_KERNEL_STRIDES = (3, 1), (3, 2)


class QuantizedLayer(NamedTuple):
    """y = (x @ weights + biases) >> shifts, for uint8 x.

    Every layer but a network's last clips y to [0, 255]. A convolution's input has a 1 px border:
    the RoI patch's own border for the first layer, and zero padding for the others.
    """

    weights: np.ndarray
    """int8 (size, size, channels, outputs) for a convolution, or (inputs, outputs) if linear."""
    biases: np.ndarray
    """int32 (outputs,)."""
    shifts: np.ndarray
    """int32 (outputs,)."""
    stride: int = 1

    @property
    def matrix(self) -> np.ndarray:
        """The weights as (inputs, outputs)."""
        return self.weights.reshape(-1, len(self.biases))

    def validate(self, name: str, weight_shape: tuple[int | None, ...]) -> None:
        """Check the arrays' dtypes, shapes and ranges.

        Args:
            name: The layer's name in error messages.
            weight_shape: The expected shape of `weights`. None matches any size.

        Raises:
            ModelError: An array is invalid, or a sum could be inexact in float32.
        """
        check_array(f"{name}.weights", self.weights, np.int8, weight_shape)
        output_count = self.weights.shape[-1]
        check_range(f"the output count of {name}", output_count, 1)
        check_array(f"{name}.biases", self.biases, np.int32, (output_count,))
        check_array(f"{name}.shifts", self.shifts, np.int32, (output_count,))
        shifts = self.shifts.tolist()
        for shift in min(shifts), max(shifts):
            check_range(f"{name}.shifts", shift, 0, MAX_SHIFT)
        check_exact_sums(f"{name}.weights", self.matrix, self.biases)

    def is_valid(self) -> bool:
        """Return whether `validate` passes, for weights of any shape."""
        try:
            self.validate("layer", self.weights.shape)
        except ModelError:
            return False
        return True


class ConvBranch(NamedTuple):
    """A stack of convolutions on one RoI patch of a proposal.

    The first is 4×4 with stride 2, or 6×6 with stride 4. The others are 3×3 with stride 1 or 2.
    """

    plate_size: tuple[int, int]
    """The proposal's width and height in patch pixels. It is centered in the patch."""
    layers: tuple[QuantizedLayer, ...]

    @property
    def feature_map_shapes(self) -> list[tuple[int, int, int]]:
        """The (rows, columns, channels) of the patch, followed by those of each layer's output."""
        shapes = [(ROI_HEIGHT, ROI_WIDTH, 1)]
        for layer in self.layers:
            rows, columns, _ = shapes[-1]
            shapes.append((rows // layer.stride, columns // layer.stride, len(layer.biases)))
        return shapes

    @property
    def feature_count(self) -> int:
        """The number of values in the last feature map."""
        return math.prod(self.feature_map_shapes[-1])

    def validate(self, name: str) -> None:
        """Raise `ModelError` if a field is invalid. `name` is the branch's name in the message."""
        check_range(f"{name}.plate_size[0]", self.plate_size[0], 4, ROI_WIDTH)
        check_range(f"{name}.plate_size[1]", self.plate_size[1], 4, ROI_HEIGHT)
        check_range(f"the number of {name}.layers", len(self.layers), 1, MAX_LAYERS)
        input_channels = 1
        for index, layer in enumerate(self.layers):
            layer_name, kernel_size = f"{name}.layers[{index}]", len(layer.weights)
            supported = _LATER_KERNEL_STRIDES if index else _FIRST_KERNEL_STRIDES
            if (kernel_size, layer.stride) not in supported:
                raise ModelError(
                    f"the (kernel size, stride) of {layer_name} must be one of {supported}, "
                    f"got {(kernel_size, layer.stride)}"
                )
            layer.validate(layer_name, (kernel_size, kernel_size, input_channels, None))
            input_channels = len(layer.biases)
            _check_output_count(layer_name, input_channels, MAX_CHANNELS)
        for index, shape in enumerate(self.feature_map_shapes[1:]):
            size_name = f"the feature map size of {name}.layers[{index}]"
            check_range(size_name, math.prod(shape), 1, MAX_FEATURE_MAP_SIZE)


@dataclass(frozen=True, kw_only=True, eq=False)
class RefinementNetwork:
    """Convolutional branches, followed by two linear layers.

    The input of `hidden` concatenates the branches' last feature maps, each flattened in
    (row, column, channel) order.
    """

    branches: tuple[ConvBranch, ...]
    hidden: QuantizedLayer
    output: QuantizedLayer

    def __post_init__(self) -> None:
        check_range("the number of branches", len(self.branches), 1, MAX_BRANCHES)
        for index, branch in enumerate(self.branches):
            branch.validate(f"branches[{index}]")
        feature_count = sum(branch.feature_count for branch in self.branches)
        check_range("the total feature count of branches", feature_count, 1, MAX_FEATURES)
        self.hidden.validate("hidden", (feature_count, None))
        hidden_count = len(self.hidden.biases)
        _check_output_count("hidden", hidden_count, MAX_FEATURES)
        self.output.validate("output", (hidden_count, OUTPUT_COUNT))


@dataclass(frozen=True, kw_only=True, eq=False)
class CascadeStage:
    """One pass of a refinement network over the top post-NMS proposals. The rest are discarded."""

    network: RefinementNetwork
    min_score: int
    """Proposals with a lower score are discarded."""
    keep_score: int
    """Every post-NMS proposal with at least this score is refined."""
    top_k: int
    """The number of other proposals that are refined, per megapixel of the finest level."""
    score_weights: tuple[int, int, int]
    """The weights, in 1/256, of the previous score, `OBJECTNESS` and `IOU_QUALITY`."""

    def __post_init__(self) -> None:
        check_integer("stage min_score", self.min_score, -MAX_EXACT_SUM, MAX_EXACT_SUM)
        check_integer("stage keep_score", self.keep_score, -MAX_EXACT_SUM, MAX_EXACT_SUM)
        check_integer("stage top_k", self.top_k, 0, MAX_TOP_K)
        check_length("stage score_weights", self.score_weights, 3)
        for weight in self.score_weights:
            check_integer("stage score_weights", weight, -MAX_EXACT_SUM, MAX_EXACT_SUM)


def _check_output_count(layer_name: str, output_count: int, maximum: int) -> None:
    if output_count > maximum or output_count % CHANNEL_MULTIPLE:
        raise ModelError(
            f"the output count of {layer_name} must be a multiple of {CHANNEL_MULTIPLE} and at "
            f"most {maximum}, got {output_count}"
        )
