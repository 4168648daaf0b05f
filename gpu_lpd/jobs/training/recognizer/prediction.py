"""Read crops with a quantized recognizer, by best-path decoding."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpu_lpd.backends.cpu.recognizer import recognizer_forward
from gpu_lpd.jobs.training.recognizer.augmentation import PatchSampler
from gpu_lpd.jobs.training.recognizer.ctc_loss import compute_label_losses
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.samples import CHARACTER_GROUPS, encode_texts, is_encodable
from gpu_lpd.modeling.recognizer import ALPHABET, LOGIT_BITS, Recognizer

_CANDIDATE_TEMPERATURES = [twentieths / 20 for twentieths in range(14, 41)]


class Prediction(NamedTuple):
    """The reading of one crop. Its probabilities merge each of `samples.CHARACTER_GROUPS`.

    Attributes:
        text: The best path's text.
        probability: The probability of `text`.
        steps: The first CTC step of each character of `text`.
        label_probability: The probability of the crop's label.
    """

    text: str
    probability: float
    steps: np.ndarray
    label_probability: float


@cache
def get_cpu_sampler() -> PatchSampler:
    """Return the shared sampler for tensors in host memory."""
    return PatchSampler(torch.device("cpu"))


def compute_logits(recognizer: Recognizer, patches: Tensor) -> Tensor:
    """Compute float32 (n, steps, classes) logits, at a temperature of 1, of float32 patches."""
    logits = recognizer_forward(patches.numpy().astype(np.uint8), recognizer)
    return torch.from_numpy(logits) / 2**LOGIT_BITS


def predict_text(recognizer: Recognizer, crop: np.ndarray, label: str) -> Prediction:
    """Read a uint8 `crop` of `samples.CROP_SIZE`, and score its encodable `label`."""
    logits = compute_logits(recognizer, get_cpu_sampler().sample(torch.from_numpy(crop[None])))
    path = logits[0].argmax(1).numpy()
    steps = np.flatnonzero((path > 0) & (np.diff(path, prepend=0) != 0))
    text = "".join(ALPHABET[index] for index in path[steps])
    targets = encode_texts([text if is_encodable(text) else "", label], groups=CHARACTER_GROUPS)
    losses = compute_label_losses(logits.expand(2, -1, -1), torch.from_numpy(targets))
    probability, label_probability = (-losses).exp().tolist()
    return Prediction(text, probability, steps, label_probability)


def fit_temperature(recognizer: Recognizer, plates: RealCrops) -> Recognizer:
    """Return `recognizer` with the temperature at which the labels of `plates` are most likely."""
    logits = compute_logits(recognizer, get_cpu_sampler().sample(torch.from_numpy(plates.crops)))
    targets = torch.from_numpy(encode_texts(plates.texts.tolist(), groups=CHARACTER_GROUPS))
    temperature = min(
        _CANDIDATE_TEMPERATURES,
        key=lambda candidate: compute_label_losses(logits / candidate, targets).mean().item(),
    )
    return replace(recognizer, temperature=temperature)
