"""The recognizer in floating point, and its post-training quantization."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gpu_lpd.jobs.training.cascade.quantization import (
    compute_activation_scales,
    dequantize_layer,
    quantize_layer,
)
from gpu_lpd.modeling.cascade import QuantizedLayer
from gpu_lpd.modeling.recognizer import (
    CLASS_COUNT,
    LAYER_SHAPES,
    LOGIT_BITS,
    STEP_COUNT,
    LayerShape,
    Recognizer,
)

_PIXEL_SCALE, _MID_GRAY = 1 / 32, 128
_INITIAL_BLANK_LOGIT = 5.0  # most steps are blank


class _Convolution(nn.Module):
    """A convolution whose weights are an (outputs, inputs) matrix, as Muon requires."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.shape = shape
        self.filter_shape = (*shape.kernel, shape.input_channels)
        input_count = int(np.prod(self.filter_shape))
        self.matrix = nn.Parameter(
            torch.randn(shape.output_channels, input_count) / input_count**0.5
        )

    def forward(self, inputs: Tensor) -> Tensor:
        shape = self.shape
        if shape.input_channels == 1:  # cuDNN is slow on one channel, so unfold the windows
            for axis, (side, stride) in enumerate(zip(shape.kernel, shape.stride, strict=True), 1):
                inputs = inputs.unfold(axis, side, stride)
            windows = inputs.flatten(3).permute(0, 3, 1, 2)
            return functional.conv2d(windows, self.matrix[:, :, None, None])
        filters = self.matrix.view(-1, *self.filter_shape).permute(0, 3, 1, 2)
        return functional.conv2d(inputs, filters, None, shape.stride, shape.padding)

    def import_weights(self, weights: np.ndarray) -> None:
        """Set the weights from (kernel rows, kernel columns, inputs, outputs)."""
        self.matrix.data.copy_(torch.from_numpy(weights).flatten(0, 2).T)

    def export_weights(self) -> np.ndarray:
        """Return the weights as (kernel rows, kernel columns, inputs, outputs)."""
        return _to_numpy(self.matrix.T).reshape(*self.filter_shape, -1)


class FloatRecognizer(nn.Module):
    """Maps normalized (n, 50, 130) patches to (n, STEP_COUNT, CLASS_COUNT) logits."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = [_Convolution(shape) for shape in LAYER_SHAPES]
        self.norms = [nn.BatchNorm2d(shape.output_channels) for shape in LAYER_SHAPES[:-1]]
        self.registered_modules = nn.ModuleList([*self.convolutions, *self.norms])
        is_blank = torch.arange(LAYER_SHAPES[-1].output_channels) % CLASS_COUNT == 0
        self.output_biases = nn.Parameter(is_blank * _INITIAL_BLANK_LOGIT)

    def forward(self, patches: Tensor) -> Tensor:
        is_cuda = patches.is_cuda
        with torch.autocast("cuda", torch.bfloat16, enabled=is_cuda, cache_enabled=False):
            maps = ((patches - _MID_GRAY) * _PIXEL_SCALE).to(
                torch.bfloat16 if is_cuda else torch.float32
            )
            for convolution, norm in zip(self.convolutions, self.norms, strict=False):
                maps = norm(convolution(maps)).relu_()
            outputs = self.convolutions[-1](maps)
        logits = outputs.permute(0, 2, 3, 1).float() + self.output_biases
        return logits.reshape(-1, STEP_COUNT, CLASS_COUNT)

    @torch.no_grad()
    def load_quantized(self, recognizer: Recognizer, patches: Tensor) -> None:
        """Dequantize `recognizer`, so that the network computes the same logits in `eval` mode.

        Folding has lost the scales that suit training. They are restored by giving each filter
        unit norm, and each channel unit variance on `patches` before its activation.
        """
        self.eval()
        maps, input_scales = (patches - _MID_GRAY) * _PIXEL_SCALE, np.full(1, _PIXEL_SCALE)
        for index, norm in enumerate(self.norms):
            layer, convolution = recognizer.layers[index], self.convolutions[index]
            weights, biases = dequantize_layer(layer, (input_scales, np.ones(len(layer.biases))))
            if index == 0:
                biases += _MID_GRAY * _PIXEL_SCALE * weights.sum(axis=(0, 1, 2))
            lengths = np.sqrt(np.square(weights).sum(axis=(0, 1, 2))).clip(min=1e-6)
            convolution.import_weights(weights / lengths)
            sums = convolution(maps)
            variances, means = map(_to_numpy, torch.var_mean(sums, (0, 2, 3)))
            deviations = np.sqrt(variances + norm.eps)
            state = {
                "weight": np.ones(len(means)),
                "bias": (means + biases / lengths) / deviations,
                "running_mean": means,
                "running_var": variances,
            }
            for name, values in state.items():
                getattr(norm, name).copy_(torch.from_numpy(values))
            maps, input_scales = norm(sums).relu_(), 1 / (lengths * deviations)
        scales = input_scales, np.full(len(self.output_biases), 2.0**-LOGIT_BITS)
        weights, biases = dequantize_layer(recognizer.layers[-1], scales)
        self.convolutions[-1].import_weights(weights)
        self.output_biases.copy_(torch.from_numpy(biases))

    @torch.no_grad()
    def quantize(self, patches: Tensor) -> Recognizer:
        """Fold the batch normalization, and quantize to the activation ranges of `patches`."""
        self.eval()
        maps, input_scales = (patches - _MID_GRAY) * _PIXEL_SCALE, np.full(1, _PIXEL_SCALE)
        layers: list[QuantizedLayer] = []
        for convolution, norm in zip(self.convolutions, self.norms, strict=False):
            maps = norm(convolution(maps)).relu_()
            state = {name: _to_numpy(value) for name, value in norm.state_dict().items()}
            gains = state["weight"] / np.sqrt(state["running_var"] + norm.eps)
            weights = convolution.export_weights() * gains
            biases = state["bias"] - state["running_mean"] * gains
            if not layers:
                biases -= _MID_GRAY * _PIXEL_SCALE * weights.sum(axis=(0, 1, 2))
            output_scales = compute_activation_scales(_to_numpy(maps.amax((2, 3))))
            layers.append(quantize_layer(weights, biases, (input_scales, output_scales)))
            input_scales = output_scales
        biases = _to_numpy(self.output_biases)
        scales = input_scales, np.full(len(biases), 2.0**-LOGIT_BITS)
        return Recognizer(
            (*layers, quantize_layer(self.convolutions[-1].export_weights(), biases, scales))
        )


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
