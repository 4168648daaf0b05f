"""The integer layers that the detector's cascade and the recognizer share.

Values are integers held in float32, so that BLAS can multiply them. Every sum is below 2^24 and
every scale is a power of two, so no result is rounded.
"""

from typing import NamedTuple, Self

import numpy as np

from gpu_lpd.modeling.cascade import (
    CONTRAST_BITS,
    CONTRAST_EPSILON,
    CONTRAST_GAIN,
    GRAY_FRACTION_BITS,
    QuantizedLayer,
)


class FloatLayer(NamedTuple):
    """A `QuantizedLayer` in float32, divided by 2^shifts. Each pair is (rows, columns)."""

    matrix: np.ndarray
    biases: np.ndarray
    kernel: tuple[int, ...]
    stride: tuple[int, int]
    padding: tuple[int, int]

    @classmethod
    def from_quantized(
        cls,
        layer: QuantizedLayer,
        stride: tuple[int, int] | None = None,
        padding: tuple[int, int] = (1, 1),
    ) -> Self:
        """Convert `layer`. By default, `stride` is `layer.stride` along both axes."""
        matrix, biases = (
            np.ldexp(array.astype(np.float32), -layer.shifts)
            for array in (layer.matrix, layer.biases)
        )
        stride = stride or (layer.stride, layer.stride)
        return cls(matrix, biases, layer.weights.shape[:2], stride, padding)


def normalize_contrast(patches: np.ndarray, center_size: tuple[int, int]) -> np.ndarray:
    """Normalize each patch by the mean and the mean absolute deviation of its center.

    Args:
        patches: uint8 (n, height, width).
        center_size: Width and height of the center in pixels.

    Returns:
        uint8, with the shape of `patches`.
    """
    pixels = patches.astype(np.int32)
    pixels <<= GRAY_FRACTION_BITS
    width, height = center_size
    top, left = (pixels.shape[1] - height) // 2, (pixels.shape[2] - width) // 2
    center = pixels[:, top:-top, left:-left]
    pixels -= center.sum(axis=(1, 2), keepdims=True, dtype=np.int32) // (width * height)
    deviation = np.abs(center).sum(axis=(1, 2), keepdims=True, dtype=np.int32) // (width * height)
    pixels *= (CONTRAST_GAIN << CONTRAST_BITS) // (deviation + CONTRAST_EPSILON)
    pixels >>= CONTRAST_BITS
    pixels += 128
    return pixels.clip(np.int32(0), np.int32(255), out=pixels).astype(np.uint8)


def apply_affine(inputs: np.ndarray, layer: FloatLayer) -> np.ndarray:
    """Compute float32 (..., outputs) sums, neither floored nor clipped, of (..., inputs)."""
    sums = inputs @ layer.matrix
    sums += layer.biases
    return sums


def convolve(maps: np.ndarray, layer: FloatLayer) -> np.ndarray:
    """Apply a convolution, and clip its output to 0..255.

    Args:
        maps: Contiguous float32 (n, rows + 2, columns + 2, channels), with a border of one value.
        layer: Its padding must be 0 or 1.

    Returns:
        The output maps in the same layout, with a border of zeros.
    """
    count, height, width, channels = maps.shape
    (row_stride, column_stride), (row_padding, column_padding) = layer.stride, layer.padding
    shape = count, (height - 2) // row_stride, (width - 2) // column_stride
    patch_bytes, row_bytes, column_bytes, value_bytes = maps.strides
    # The values under one kernel row are contiguous, so they are copied as one item.
    windows = np.ndarray(
        (*shape, layer.kernel[0]),
        f"V{layer.kernel[1] * channels * value_bytes}",
        maps,
        (1 - row_padding) * row_bytes + (1 - column_padding) * column_bytes,
        (patch_bytes, row_stride * row_bytes, column_stride * column_bytes, row_bytes),
    )
    sums = apply_affine(windows.copy().view(np.float32).reshape(-1, len(layer.matrix)), layer)
    sums.clip(np.float32(0), np.float32(255), out=sums)
    outputs = np.zeros((count, shape[1] + 2, shape[2] + 2, sums.shape[1]), np.float32)
    np.floor(sums.reshape(*shape, -1), out=outputs[:, 1:-1, 1:-1])
    return outputs
