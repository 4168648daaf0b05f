"""The recognizer's forward pass: the reference implementation of its kernel."""

from functools import lru_cache

import numpy as np

from gpu_lpd.backends.cpu.layers import FloatLayer, apply_affine, convolve, normalize_contrast
from gpu_lpd.backends.cpu.roi_align import roi_align
from gpu_lpd.geometry.boxes import CORNER_DECIMALS
from gpu_lpd.geometry.quad_params import CORNER_COEFFICIENTS, QUAD_FRACTION_BITS
from gpu_lpd.modeling.recognizer import (
    CENTER_SIZE,
    CLASS_COUNT,
    LAYER_SHAPES,
    PATCH_SIZE,
    PLATE_SIZE,
    STEP_COUNT,
    Recognizer,
)

_CHUNK_SIZE = 4  # patches whose feature maps fit in the cache together


def compute_plate_logits(
    octaves: list[np.ndarray], corners: np.ndarray, recognizer: Recognizer
) -> np.ndarray:
    """Read plates at their corners, rounded as a `Plate` reports them.

    Args:
        octaves: The uint8 frame and its pyramid octaves.
        corners: float (n, 4, 2) in pixels, clockwise from each plate's top left.
        recognizer: The weights.

    Returns:
        The logits of `recognizer_forward`.
    """
    units_per_pixel = 10**CORNER_DECIMALS
    sums = CORNER_COEFFICIENTS.T @ np.rint(corners * units_per_pixel).astype(np.int64)
    means = np.sign(sums) * ((np.abs(sums) << QUAD_FRACTION_BITS) // (4 * units_per_pixel))
    return recognizer_forward(extract_plate_patches(octaves, means.reshape(-1, 8)), recognizer)


def extract_plate_patches(octaves: list[np.ndarray], quad_params: np.ndarray) -> np.ndarray:
    """Sample and normalize the recognizer's input.

    Args:
        octaves: The uint8 frame and its pyramid octaves.
        quad_params: int64 (n, 8), in 1/256 px.

    Returns:
        uint8 (n, 50, 130) patches, including their 1 px border.
    """
    return normalize_contrast(roi_align(octaves, quad_params, PLATE_SIZE, PATCH_SIZE), CENTER_SIZE)


def recognizer_forward(patches: np.ndarray, recognizer: Recognizer) -> np.ndarray:
    """Run the network.

    Args:
        patches: uint8 (n, 50, 130), from `extract_plate_patches`.
        recognizer: The weights.

    Returns:
        int32 (n, STEP_COUNT, CLASS_COUNT) logits in 1/256, before the temperature is applied.
    """
    *hidden_layers, output_layer = _convert_to_float(recognizer)
    logits = np.empty((len(patches), STEP_COUNT, CLASS_COUNT), np.int32)
    for start in range(0, len(patches), _CHUNK_SIZE):
        maps = patches[start : start + _CHUNK_SIZE, :, :, None].astype(np.float32, order="C")
        for layer in hidden_layers:
            maps = convolve(maps, layer)
        sums = apply_affine(maps[:, 1:-1, 1:-1].reshape(-1, maps.shape[3]), output_layer)
        logits[start : start + _CHUNK_SIZE] = np.floor(sums).reshape(-1, STEP_COUNT, CLASS_COUNT)
    return logits


@lru_cache(maxsize=4)
def _convert_to_float(recognizer: Recognizer) -> list[FloatLayer]:
    return [
        FloatLayer.from_quantized(layer, shape.stride, shape.padding)
        for layer, shape in zip(recognizer.layers, LAYER_SHAPES, strict=True)
    ]
