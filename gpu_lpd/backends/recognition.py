"""What a backend needs to read plates in its detection pipeline, and what it then returns."""

from bisect import bisect_left
from typing import NamedTuple, Self

import numpy as np

from gpu_lpd.geometry.quad_params import DETECTION_DTYPE
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.recognizer import CLASS_COUNT, STEP_COUNT, Recognizer

LOGITS_DTYPE = np.dtype((np.int32, (STEP_COUNT, CLASS_COUNT)))
RECOGNIZED_DTYPE = np.dtype([("detection", DETECTION_DTYPE), ("logits", LOGITS_DTYPE)])
"""A detection and its CTC logits."""
_SCORES = range(-(1 << 27), 1 << 27)


class Recognition(NamedTuple):
    """Makes a backend read the detections that reach `min_score`, and drop the others."""

    recognizer: Recognizer
    min_score: int

    @classmethod
    def from_threshold(cls, recognizer: Recognizer, model: Model, threshold: float) -> Self:
        """Select the detections of `model` whose probability is at least `threshold`."""
        index = bisect_left(_SCORES, threshold, key=model.compute_probability)
        return cls(recognizer, _SCORES.start + index)


def attach_logits(detections: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Combine (n,) of `DETECTION_DTYPE` and int32 (n, steps, classes) as `RECOGNIZED_DTYPE`."""
    results = np.empty(len(detections), RECOGNIZED_DTYPE)
    results["detection"], results["logits"] = detections, logits
    return results
