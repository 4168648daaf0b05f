"""Replay samples, which keep a fine-tuned recognizer close to the original on other plates.

They are rendered without system fonts. Their targets are the original recognizer's own outputs
(learning without forgetting, Li and Hoiem 2016), so random strokes can replace non-Latin glyphs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from gpu_lpd.jobs.training.recognizer.glyph_atlas import build_stroke_atlas
from gpu_lpd.jobs.training.recognizer.prediction import compute_logits, get_cpu_sampler
from gpu_lpd.jobs.training.recognizer.rendering import render_crop
from gpu_lpd.modeling.recognizer import Recognizer

_SAMPLES_PER_FONT = 12
_RESOLUTION_FACTOR = 1.3


class ReplaySamples(NamedTuple):
    """float32 (n, 50, 130) patches, and the original's (n, steps, classes) probabilities."""

    patches: Tensor
    probabilities: Tensor


def generate_replay_samples(
    rng: Generator, recognizer: Recognizer, backgrounds: Sequence[np.ndarray], count: int
) -> ReplaySamples:
    """Render plates of every layout, and run `recognizer` on them.

    Args:
        rng: The source of randomness for rendering. Augmentation uses PyTorch's generator.
        recognizer: The original.
        backgrounds: uint8 gray images without plates.
        count: The number of samples.

    Returns:
        The augmented patches and their targets.
    """
    atlas = build_stroke_atlas(rng, count // _SAMPLES_PER_FONT + 1)
    crops = [render_crop(rng, atlas, backgrounds, _RESOLUTION_FACTOR)[0] for _ in range(count)]
    patches = get_cpu_sampler().sample_augmented(torch.from_numpy(np.array(crops)), torch.ones(()))
    return ReplaySamples(patches, compute_logits(recognizer, patches).softmax(2))
