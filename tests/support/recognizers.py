"""Random recognizers, and training crops."""

import math

import numpy as np
from support.scenes import render_plate

from gpu_lpd.modeling.cascade import QuantizedLayer
from gpu_lpd.modeling.recognizer import LAYER_SHAPES, Recognizer


def make_random_recognizer(seed=0):
    """Return random weights whose activations cover 0..255, and are clipped at both ends."""
    rng, layers = np.random.default_rng(seed), []
    for shape in LAYER_SHAPES:
        size = (*shape.kernel, shape.input_channels, shape.output_channels)
        shift = round(math.log2(18 * math.prod(size[:3]) ** 0.5))
        weights = rng.integers(-40, 41, size, np.int8)
        biases = rng.integers(-20 << shift, 40 << shift, size[3], np.int32)
        shifts = rng.integers(shift - 1, shift + 2, size[3], np.int32)
        layers.append(QuantizedLayer(weights, biases, shifts))
    return Recognizer(tuple(layers))


def make_plate_crop(text):
    """Render a uint8 (80, 192) training crop of a plate that shows `text`."""
    plate = render_plate(128, 48, " ".join(text))[:, :, 1]
    return np.pad(plate, ((16, 16), (32, 32)), constant_values=70)
