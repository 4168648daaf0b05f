"""The image pyramid, built with OpenCV's bit-exact bilinear resize."""

import cv2
import numpy as np

from gpu_lpd.modeling.pyramid_plan import PyramidLevel


def build_octaves(frame: np.ndarray, octave_count: int) -> list[np.ndarray]:
    """Return the uint8 (h, w) frame and its 2× downsamplings, each a rounded 2×2 mean."""
    octaves = [np.ascontiguousarray(frame)]
    for _ in range(octave_count - 1):
        height, width = (side // 2 for side in octaves[-1].shape)
        even = octaves[-1][: 2 * height, : 2 * width]
        octaves.append(cv2.resize(even, (width, height), interpolation=cv2.INTER_LINEAR_EXACT))
    return octaves


def build_level(octaves: list[np.ndarray], level: PyramidLevel, pad: int) -> np.ndarray:
    """Resize an octave to `level`, and replicate its edges by `pad` + 1 px for the gradients."""
    size = level.width, level.height
    pixels = cv2.resize(octaves[level.octave], size, interpolation=cv2.INTER_LINEAR_EXACT)
    return cv2.copyMakeBorder(pixels, pad + 1, pad + 1, pad + 1, pad + 1, cv2.BORDER_REPLICATE)
