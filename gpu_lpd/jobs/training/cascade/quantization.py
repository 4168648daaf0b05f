"""Convert between floating-point layers and `QuantizedLayer`."""

import numpy as np

from gpu_lpd.modeling.cascade import (
    DELTAS,
    LOGIT_FRACTION_BITS,
    MAX_SHIFT,
    OUTPUT_COUNT,
    QuantizedLayer,
)
from gpu_lpd.modeling.fixed_point import DELTA_FRACTION_BITS, MAX_EXACT_SUM

OUTPUT_SCALES = 2.0 ** -np.where(
    np.arange(OUTPUT_COUNT) < DELTAS, LOGIT_FRACTION_BITS, DELTA_FRACTION_BITS
)
"""The quantization scale of each network output: the real value of one integer step."""


def compute_activation_scales(activations: np.ndarray) -> np.ndarray:
    """Compute per-channel scales at which `activations` (..., channels) fit in uint8."""
    max_activations = activations.reshape(-1, activations.shape[-1]).max(axis=0)
    return np.maximum(max_activations, 0.1 * max_activations.max() + 1e-6) / 255


def quantize_layer(
    weights: np.ndarray, biases: np.ndarray, scales: tuple[np.ndarray, np.ndarray], stride: int = 1
) -> QuantizedLayer:
    """Quantize a layer to int8 weights and int32 biases.

    Each output channel gets the largest shift at which its weights fit in int8 and its sums stay
    below `MAX_EXACT_SUM`.

    Args:
        weights: float (..., inputs, outputs).
        biases: float (outputs,).
        scales: Quantization scales of the input channels and of the output channels.
        stride: Convolution stride.

    Returns:
        The quantized layer.
    """
    input_scales, output_scales = scales
    weights = weights.astype(float) * input_scales[:, None] / output_scales
    biases = biases / output_scales + 0.5  # the right shift rounds down
    magnitudes = np.abs(weights).reshape(-1, len(biases))
    max_gains = np.minimum(
        127 / (magnitudes.max(axis=0) + 1e-9),
        0.95 * MAX_EXACT_SUM / (255 * magnitudes.sum(axis=0) + np.abs(biases) + 1e-9),
    )
    shifts = np.floor(np.log2(max_gains)).clip(0, MAX_SHIFT).astype(np.int32)
    return QuantizedLayer(
        np.rint(np.ldexp(weights, shifts)).clip(-127, 127).astype(np.int8),
        np.rint(np.ldexp(biases, shifts)).astype(np.int32),
        shifts,
        stride,
    )


def dequantize_layer(
    layer: QuantizedLayer, scales: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the float weights and biases that `quantize_layer` maps to `layer` at `scales`."""
    input_scales, output_scales = scales
    weights = (
        np.ldexp(layer.weights.astype(float), -layer.shifts) * output_scales / input_scales[:, None]
    )
    return weights, (np.ldexp(layer.biases.astype(float), -layer.shifts) - 0.5) * output_scales
