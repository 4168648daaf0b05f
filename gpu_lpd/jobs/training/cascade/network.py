"""The floating-point PyTorch refinement network, and its post-training quantization."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gpu_lpd.jobs.training.cascade.quantization import (
    OUTPUT_SCALES,
    compute_activation_scales,
    quantize_layer,
)
from gpu_lpd.modeling.cascade import (
    OUTPUT_COUNT,
    ROI_HEIGHT,
    ROI_WIDTH,
    ConvBranch,
    QuantizedLayer,
    RefinementNetwork,
)

_PIXEL_SCALE, _MID_GRAY = 1 / 32, 128
_CONTEXT_DROPOUT = 0.2  # probability that a sample's context branch is zeroed
_OUTPUT_GAINS = [1.0] * 3 + [0.1] * 8  # regression deltas are small


class NetworkArchitecture(NamedTuple):
    """The RoI plate sizes, convolutional branches and hidden width of a network."""

    plate_sizes: Sequence[tuple[int, int]]
    branches: Sequence[Sequence[tuple[int, int]]]
    """For each branch, the (output channels, stride) of each convolution."""
    hidden_units: int


class NormalizedLayer(nn.Module):
    """A convolution (a linear layer if `kernel_size` is 0), batch normalization and a ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 0, stride: int = 1
    ) -> None:
        super().__init__()
        self.stride, self.padding = (
            stride,
            int(kernel_size == 3),
        )  # the input patch includes a border
        self.filter_shape = (
            (kernel_size, kernel_size, in_channels) if kernel_size else (in_channels,)
        )
        fan_in = int(np.prod(self.filter_shape))
        self.matrix = nn.Parameter(torch.randn(out_channels, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(out_channels) if kernel_size else nn.BatchNorm1d(out_channels)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            return self.norm(functional.linear(inputs, self.matrix)).relu_()
        filters = self.matrix.view(-1, *self.filter_shape).permute(0, 3, 1, 2)
        return self.norm(
            functional.conv2d(inputs, filters, None, self.stride, self.padding)
        ).relu_()

    def fold_batch_norm(self) -> tuple[np.ndarray, np.ndarray]:
        """Return weights (..., inputs, outputs) and biases with the batch norm folded in."""
        norm = self.norm.state_dict()
        gains = norm["weight"] / (norm["running_var"] + self.norm.eps).sqrt()
        weights = (self.matrix.T * gains).reshape(*self.filter_shape, -1)
        return weights.numpy(), (norm["bias"] - norm["running_mean"] * gains).numpy()


class FloatRefinementNetwork(nn.Module):
    """Maps uint8 RoI patches (n, branches, rows, columns) to outputs (n, OUTPUT_COUNT)."""

    def __init__(self, architecture: NetworkArchitecture) -> None:
        super().__init__()
        self.plate_sizes, self.branches, feature_count = architecture.plate_sizes, [], 0
        for convolutions in architecture.branches:
            layers, in_channels, area = nn.Sequential(), 1, ROI_WIDTH * ROI_HEIGHT
            for channels, stride in convolutions:
                layers.append(
                    NormalizedLayer(in_channels, channels, 3 if layers else stride + 2, stride)
                )
                in_channels, area = channels, area // stride**2
            self.branches.append(layers)
            feature_count += area * in_channels
        self.convolutions = nn.ModuleList(self.branches)
        self.hidden = NormalizedLayer(feature_count, architecture.hidden_units)
        self.output = nn.Linear(architecture.hidden_units, OUTPUT_COUNT)
        self.gains = torch.tensor(_OUTPUT_GAINS)

    def forward(self, patches: Tensor) -> Tensor:
        features = [
            _flatten_channels_last(branch(_normalize_patches(patches, i)))
            for i, branch in enumerate(self.branches)
        ]
        if self.training:
            features[1:] = [f * (torch.rand(len(f), 1) > _CONTEXT_DROPOUT) for f in features[1:]]
        return self.output(self.hidden(torch.cat(features, dim=1))) * self.gains

    @torch.no_grad()
    def quantize(self, calibration_patches: np.ndarray) -> RefinementNetwork:
        """Quantize the network to integers, and leave it in evaluation mode.

        Args:
            calibration_patches: uint8 (n, branches, rows, columns). The activation scales cover
                every activation that these produce.

        Returns:
            The integer network that the backends run.
        """
        self.eval()
        branches, features, feature_scales = [], [], []
        for i, (plate_size, layers) in enumerate(zip(self.plate_sizes, self.branches, strict=True)):
            activations, scales = (
                _normalize_patches(torch.from_numpy(calibration_patches), i),
                np.full(1, _PIXEL_SCALE),
            )
            quantized_layers: list[QuantizedLayer] = []
            for layer in layers:
                assert isinstance(layer, NormalizedLayer)
                activations, (weights, biases) = layer(activations), layer.fold_batch_norm()
                if not quantized_layers:
                    biases = biases - _MID_GRAY * _PIXEL_SCALE * weights.sum(axis=(0, 1, 2))
                input_scales, scales = (
                    scales,
                    compute_activation_scales(activations.permute(0, 2, 3, 1).numpy()),
                )
                quantized_layers.append(
                    quantize_layer(weights, biases, (input_scales, scales), layer.stride)
                )
            branches.append(ConvBranch(plate_size, tuple(quantized_layers)))
            features.append(_flatten_channels_last(activations))
            feature_scales.append(np.resize(scales, features[-1].shape[1]))

        scales = compute_activation_scales(self.hidden(torch.cat(features, dim=1)).numpy())
        weights, biases = (
            (x * self.gains).numpy() for x in (self.output.weight.T, self.output.bias)
        )
        return RefinementNetwork(
            branches=tuple(branches),
            hidden=quantize_layer(
                *self.hidden.fold_batch_norm(), (np.concatenate(feature_scales), scales)
            ),
            output=quantize_layer(weights, biases, (scales, OUTPUT_SCALES)),
        )


def _normalize_patches(patches: Tensor, branch_index: int) -> Tensor:
    pixels = (patches[:, branch_index, :, :, None].float() - _MID_GRAY) * _PIXEL_SCALE
    return pixels.permute(0, 3, 1, 2)  # channels last in memory


def _flatten_channels_last(feature_maps: Tensor) -> Tensor:
    return feature_maps.permute(0, 2, 3, 1).flatten(1)
