"""Score calibration and threshold selection on a validation split."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from gpu_lpd.jobs.evaluation.detection_metrics import ImageResult, Matches, match_detections
from gpu_lpd.modeling.model import Model


def calibrate_model(model: Model, results: Iterable[ImageResult]) -> tuple[Model, Matches]:
    """Calibrate the model's scores to probabilities by Platt scaling.

    Args:
        model: The model that produced `results`.
        results: Detections on images that the model was not trained on.

    Returns:
        The calibrated model, and the matched detections with their calibrated scores.
    """
    matches = match_detections(results)
    scores, is_true_positive = matches.detections["score"], matches.detections["iou"] > 0
    logits = np.log(scores / (1 - scores))

    # A positive and a negative pseudo-observation at each margin keep the scores of separable data
    # away from 0 and 1.
    prior_logits, prior_labels, prior_weights = [1, 1, -1, -1], [1, 0, 0, 1], [0.9, 0.1] * 2
    logistic = LogisticRegression(C=100).fit(
        np.append(logits, prior_logits)[:, None],
        np.append(is_true_positive, prior_labels),
        np.append(np.ones(len(is_true_positive)), prior_weights),
    )
    gain, shift = max(float(logistic.coef_[0, 0]), 0.1), float(logistic.intercept_[0])
    scores[:] = 1 / (1 + np.exp(-gain * logits - shift))
    slope, offset = model.calibration
    return replace(model, calibration=(gain * slope, gain * offset + shift)), matches


def find_threshold(false_positive_scores: np.ndarray, max_false_positives: float) -> float:
    """Find the lowest threshold that accepts at most `max_false_positives` false positives.

    Args:
        false_positive_scores: (n,) scores in descending order.
        max_false_positives: Allowed count, rounded down.

    Returns:
        A threshold in [0, 1].
    """
    rejected_scores = false_positive_scores[int(max_false_positives) :]
    return min(float(rejected_scores[0]) * (1 + 1e-6), 1) if len(rejected_scores) else 0.0
