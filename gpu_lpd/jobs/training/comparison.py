"""Paired bootstrap comparison of two models on the same images."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from gpu_lpd.jobs.evaluation.detection_metrics import ImageResult, match_detections

_BOOTSTRAP_SAMPLE_COUNT = 2000
_TAIL_PROBABILITY = 0.025  # probability of each kind of wrong outcome
_MIN_DIFFERENCE = 0.005


class ComparisonOutcome(StrEnum):
    """How the first model compares with the second."""

    BETTER = "better"
    WORSE = "worse"
    TOO_CLOSE = "too close to tell"

    def format_conclusion(self, name: str) -> str:
        """Format this outcome as a sentence that compares the model `name` with the default."""
        return _CONCLUSIONS[self].format(name)


_CONCLUSIONS = {
    ComparisonOutcome.BETTER: "{} is better than default on these images.",
    ComparisonOutcome.WORSE: "{} is worse than default on these images: keep using default.",
    ComparisonOutcome.TOO_CLOSE: "{} and default are too close to tell apart on these images.",
}


def compare_results(
    first: Sequence[ImageResult], second: Sequence[ImageResult], threshold: float
) -> ComparisonOutcome:
    """Compare two models by F1 × mean IoU, with a bootstrap over the images.

    Args:
        first: The first model's detections on each image.
        second: The second model's detections on the same images, in the same order.
        threshold: Minimum score of a counted detection.

    Returns:
        `TOO_CLOSE` if the 95% interval of the difference contains 0 or its median is negligible;
        otherwise whether the first model is better or worse.
    """
    resample_counts = _draw_resamples(len(first))
    first_quality, second_quality = (
        _compute_quality(results, threshold, resample_counts) for results in (first, second)
    )
    return _classify_differences(first_quality - second_quality)


def compare_accuracies(
    first: np.ndarray, second: np.ndarray, groups: np.ndarray
) -> ComparisonOutcome:
    """Compare two models by accuracy, with a bootstrap over groups of correlated samples.

    Args:
        first: bool (n,): whether the first model is correct on each sample.
        second: The same for the second model.
        groups: int (n,): each sample's group. The groups are numbered from 0, without gaps.

    Returns:
        The outcome, by the rule of `compare_results`.
    """
    group_sizes, gains = np.bincount(groups), np.bincount(groups, first.astype(int) - second)
    resample_counts = _draw_resamples(len(group_sizes))
    return _classify_differences((resample_counts @ gains) / (resample_counts @ group_sizes))


def _draw_resamples(item_count: int) -> np.ndarray:
    """Return how often each item is drawn: int (resamples, items)."""
    probabilities = np.full(item_count, 1 / item_count)
    return np.random.default_rng(0).multinomial(item_count, probabilities, _BOOTSTRAP_SAMPLE_COUNT)


def _classify_differences(differences: np.ndarray) -> ComparisonOutcome:
    low, median, high = np.quantile(differences, [_TAIL_PROBABILITY, 0.5, 1 - _TAIL_PROBABILITY])
    if abs(median) < _MIN_DIFFERENCE or low <= 0 <= high:
        return ComparisonOutcome.TOO_CLOSE
    return ComparisonOutcome.BETTER if median > 0 else ComparisonOutcome.WORSE


def _compute_quality(
    results: Sequence[ImageResult], threshold: float, resample_counts: np.ndarray
) -> np.ndarray:
    """Compute F1 × mean IoU for each resample: 2 Σ IoU / (detection count + label count)."""
    matches = match_detections(results)
    detections = matches.detections[matches.detections["score"] >= threshold]
    iou_sums = np.bincount(detections["image_index"], detections["iou"], len(results))
    box_counts = np.bincount(
        np.append(detections["image_index"], matches.labels["image_index"]), None, len(results)
    )
    return 2 * (resample_counts @ iou_sums) / np.maximum(resample_counts @ box_counts, 1)
