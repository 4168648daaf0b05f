"""Networks' weights on the GPU, in the structs of `kernels/layer.cuh` and `convolution.cuh`."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpu_lpd.backends.cuda.batch_layout import make_struct_dtype
from gpu_lpd.backends.cuda.device import CudaDevice
from gpu_lpd.backends.cuda.tiling import ceil_div
from gpu_lpd.modeling.cascade import (
    MAX_CHANNELS,
    MAX_FEATURE_MAP_SIZE,
    MAX_LAYERS,
    ROI_HEIGHT,
    ROI_WIDTH,
    ConvBranch,
    QuantizedLayer,
    RefinementNetwork,
)
from gpu_lpd.modeling.mlp import MULTIPLIER_BITS, Mlp, MlpLayer
from gpu_lpd.modeling.recognizer import LAYER_SHAPES, PATCH_SIZE, LayerShape, Recognizer

MMA_ROWS, GROUP_OUTPUTS, STEP_INPUTS = 16, 16, 32
_CHUNK_INPUTS = 8  # a lane loads this many consecutive inputs at once
PATCH_PADDING = _CHUNK_INPUTS
"""Extra bytes in a patch's row, for its border and for the last widened filter."""

LAYER_DTYPE = make_struct_dtype(("weights biases scales", "i8"), ("step_count group_count", "i4"))
CONVOLUTION_DTYPE = make_struct_dtype(
    ("layer", LAYER_DTYPE),
    ("offsets", "i8"),
    ("row_count column_bits tile_count tile_reciprocal row_stride column_stride", "i4"),
    ("output_channels output_offset", "i4"),
)
CONV_BRANCH_DTYPE = make_struct_dtype(
    ("convolutions", CONVOLUTION_DTYPE, MAX_LAYERS),
    ("plate_size", "i4", 2),
    ("layer_count feature_offset", "i4"),
)


class _FeatureMap(NamedTuple):
    """The shape of a patch or a feature map in shared memory, without its 1 px border."""

    rows: int
    columns: int
    channels: int

    @property
    def pitch(self) -> int:
        if self.channels == 1:
            return self.columns + PATCH_PADDING
        return (self.columns + 2) * self.channels

    @property
    def byte_count(self) -> int:
        return (self.rows + 2) * self.pitch


def _list_feature_maps(
    patch_size: tuple[int, int], shapes: Sequence[LayerShape]
) -> list[_FeatureMap]:
    """List the patch, of (width, height) `patch_size`, and then each layer's output."""
    maps = [_FeatureMap(*patch_size[::-1], 1)]
    for shape in shapes:
        rows, columns = maps[-1].rows // shape.stride[0], maps[-1].columns // shape.stride[1]
        maps.append(_FeatureMap(rows, columns, shape.output_channels))
    return maps


# A layer's input and output lie at opposite ends of one shared buffer.
CONV_BUFFER_BYTES = 2 * max(
    _FeatureMap(*size, min(MAX_FEATURE_MAP_SIZE // math.prod(size), MAX_CHANNELS)).byte_count
    for size in ((ROI_HEIGHT // stride, ROI_WIDTH // stride) for stride in (2, 4, 8))
)
RECOGNIZER_BUFFER_BYTES = max(
    source.byte_count + output.byte_count
    for source, output in pairwise(_list_feature_maps(PATCH_SIZE, LAYER_SHAPES[:-1]))
)


class _WeightPacker:
    """Uploads weights in the order of the mma fragments, and keeps the device arrays alive."""

    def __init__(self, gpu: CudaDevice) -> None:
        self._gpu = gpu
        self._buffers: list[Any] = []

    def pack_convolutions(
        self,
        layers: Sequence[QuantizedLayer],
        shapes: Sequence[LayerShape],
        patch_size: tuple[int, int],
        buffer_bytes: int,
    ) -> np.ndarray:
        """Return a `Convolution` struct for each layer, for a shared buffer of `buffer_bytes`."""
        structs = np.zeros(len(layers), CONVOLUTION_DTYPE)
        maps = _list_feature_maps(patch_size, shapes)
        for index, (source, output) in enumerate(pairwise(maps)):
            fields = self._pack_convolution(layers[index], shapes[index], source, output)
            structs[index] = *fields, 0 if index % 2 else buffer_bytes - output.byte_count
        return structs

    def pack_layer(self, matrix: np.ndarray, biases: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Return the `Layer` struct for an int8 `matrix` of shape (inputs, outputs)."""
        output_padding = 0, -len(biases) % GROUP_OUTPUTS
        padded = np.pad(matrix, ((0, -len(matrix) % STEP_INPUTS), output_padding))
        step_count, group_count = len(padded) // STEP_INPUTS, padded.shape[1] // GROUP_OUTPUTS
        # Input 8t + byte of a step, and output 4a + 2·mma + b of a group, go to lane 4(2a + b) + t.
        # The axes are (step, t, byte, group, a, mma, b).
        axes = padded.reshape(step_count, 4, _CHUNK_INPUTS, group_count, 4, 2, 2)
        fragments = axes.transpose(3, 0, 4, 6, 1, 5, 2)
        arrays = fragments, np.pad(biases, output_padding), np.pad(scales, output_padding)
        return np.array((*map(self._upload, arrays), step_count, group_count), LAYER_DTYPE)

    def _pack_convolution(
        self, layer: QuantizedLayer, shape: LayerShape, source: _FeatureMap, output: _FeatureMap
    ) -> tuple:
        """Return the fields of a `Convolution` struct, except its `output_offset`."""
        weights, (row_stride, column_stride), merged_count = layer.weights, shape.stride, 1
        if source.channels == 1:
            merged_count = _CHUNK_INPUTS // column_stride
            weights = _widen_filters(weights[:, :, 0], column_stride, merged_count)
        matrix = weights.reshape(-1, merged_count * output.channels)
        biases, shifts = np.tile(layer.biases, merged_count), np.tile(layer.shifts, merged_count)

        row_offsets = (np.arange(len(weights)) + 1 - shape.padding[0]) * source.pitch
        chunk_offsets = np.arange(0, len(matrix) // len(weights), _CHUNK_INPUTS)
        chunk_offsets += (1 - shape.padding[1]) * source.channels
        offsets = (row_offsets[:, None] + chunk_offsets).ravel()
        offsets = np.pad(offsets, (0, -offsets.size % (STEP_INPUTS // _CHUNK_INPUTS)))

        column_count = output.columns // merged_count
        tile_count = ceil_div(output.rows * column_count, MMA_ROWS)
        return (
            self.pack_layer(matrix, biases, shifts),
            self._upload(offsets.astype(np.int32)),
            output.rows,
            column_count.bit_length() - 1,
            tile_count,
            ceil_div(1 << 16, tile_count),
            row_stride * source.pitch,
            column_stride * merged_count * source.channels,
            output.channels,
        )

    def _upload(self, array: np.ndarray) -> int:
        """Upload `array`, and return its device address."""
        self._buffers.append(self._gpu.upload(array))
        return self._buffers[-1].data.ptr


class LinearArguments(NamedTuple):
    """The kernel arguments of one linear layer."""

    layer: Any
    """A `Layer` struct in device memory."""
    input_offset: int
    """The byte offset of its inputs in a proposal's row of activations."""


class DeviceNetwork:
    """A refinement network or an MLP in device memory."""

    def __init__(self, gpu: CudaDevice, network: RefinementNetwork | Mlp) -> None:
        self._packer = _WeightPacker(gpu)
        if isinstance(network, RefinementNetwork):
            self.branches = gpu.upload(self._pack_branches(network.branches))
            layers = tuple(map(_convert_shifts_to_multipliers, (network.hidden, network.output)))
        else:
            layers = network.layers

        self.linear_layers: list[LinearArguments] = []
        self.activation_pitch = 0  # the inputs of all layers are concatenated in one row
        for layer in layers:
            struct = gpu.upload(self._packer.pack_layer(*layer))
            self.linear_layers.append(LinearArguments(struct, self.activation_pitch))
            self.activation_pitch += STEP_INPUTS * ceil_div(len(layer.weights), STEP_INPUTS)

    def _pack_branches(self, branches: tuple[ConvBranch, ...]) -> np.ndarray:
        structs, feature_offset = np.zeros(len(branches), CONV_BRANCH_DTYPE), 0
        for branch, struct in zip(branches, structs, strict=True):
            shapes = list(map(_get_layer_shape, branch.layers))
            struct["convolutions"][: len(shapes)] = self._packer.pack_convolutions(
                branch.layers, shapes, (ROI_WIDTH, ROI_HEIGHT), CONV_BUFFER_BYTES
            )
            struct["plate_size"], struct["layer_count"] = branch.plate_size, len(shapes)
            struct["feature_offset"] = feature_offset
            feature_offset += branch.feature_count
        return structs


class DeviceRecognizer:
    """A recognizer in device memory. `layers` is its array of `Convolution` structs."""

    def __init__(self, gpu: CudaDevice, recognizer: Recognizer) -> None:
        self._packer = _WeightPacker(gpu)
        structs = self._packer.pack_convolutions(
            recognizer.layers, LAYER_SHAPES, PATCH_SIZE, RECOGNIZER_BUFFER_BYTES
        )
        self.layers = gpu.upload(structs)


def _get_layer_shape(layer: QuantizedLayer) -> LayerShape:
    """Return the geometry of a refinement network's convolution, whose padding is always 1."""
    rows, columns, input_channels, output_channels = layer.weights.shape
    return LayerShape(input_channels, output_channels, (rows, columns), (layer.stride,) * 2)


def _convert_shifts_to_multipliers(layer: QuantizedLayer) -> MlpLayer:
    """Express a refinement network's linear layer as an MLP's, with power-of-two multipliers."""
    return MlpLayer(layer.weights, layer.biases, 1 << (MULTIPLIER_BITS - layer.shifts))


def _widen_filters(weights: np.ndarray, stride: int, position_count: int) -> np.ndarray:
    """Merge filters (k, k, outputs) at adjacent positions into (k, 16, position_count, outputs)."""
    kernel_size, _, output_count = weights.shape
    widened = np.zeros((kernel_size, 2 * _CHUNK_INPUTS, position_count, output_count), np.int8)
    for position in range(position_count):
        widened[:, position * stride : position * stride + kernel_size, position] = weights
    return widened
