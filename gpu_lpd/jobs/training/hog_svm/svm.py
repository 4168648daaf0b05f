"""Fit a linear SVM to HOG descriptors, and quantize it for the backends."""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.svm import SVC

from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM

SVM_COSTS = (0.1, 0.2, 0.4)
"""Candidate values of C, for descriptors scaled to a total variance of 1.

The range is narrow because hard negatives are mined against a soft margin. That biases
cross-validation toward a larger C, which has lower recall.
"""
FOLD_COUNT = 3


def fit_svm(
    features: np.ndarray,
    is_plate: np.ndarray,
    groups: np.ndarray,
    costs: Sequence[float] = SVM_COSTS,
) -> tuple[np.ndarray, float]:
    """Fit a linear SVM with margins at −1 and 1.

    The descriptor length is close to the sample count, so the dual problem is solved: one Gram
    matrix then serves every fold and every C.

    Args:
        features: (n, d) descriptors.
        is_plate: bool (n,) labels.
        groups: (n,) group labels. Cross-validation never splits a group.
        costs: Values of C to cross-validate.

    Returns:
        The weights (d,) and the bias.
    """
    mean = features.mean(axis=0)
    centered = features - mean.astype(np.float32)
    kernel = (centered @ centered.T).astype(np.float64)
    variance = max(kernel.diagonal().mean(), 1)
    kernel /= variance

    svm = SVC(kernel="precomputed", C=costs[len(costs) // 2])
    if len(costs) > 1 and all(
        len(set(groups[class_mask])) >= FOLD_COUNT for class_mask in (is_plate, ~is_plate)
    ):
        folds = StratifiedGroupKFold(FOLD_COUNT)
        search = GridSearchCV(svm, {"C": costs}, scoring="average_precision", cv=folds, refit=False)
        svm.set_params(**search.fit(kernel, is_plate, groups=groups).best_params_)
    svm.fit(kernel, is_plate)
    weights = svm.dual_coef_[0] @ centered[svm.support_] / variance
    return weights, float(svm.intercept_[0] - weights @ mean)


def quantize_templates(
    weights: np.ndarray, biases: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Quantize templates at the largest common scale that keeps all scores exact in float32.

    Args:
        weights: float (templates, ...).
        biases: float (templates,).

    Returns:
        The int8 weights, the int32 biases, and the scale: integer score units per SVM output unit.
    """
    scale = 127 / max(float(np.abs(weights).max()), 1e-9)
    while True:
        quantized_weights, quantized_biases = np.rint(weights * scale), np.rint(biases * scale)
        max_scores = 255 * np.abs(quantized_weights).reshape(len(weights), -1).sum(axis=1) + np.abs(
            quantized_biases
        )
        if max_scores.max() < MAX_EXACT_SUM:
            return quantized_weights.astype(np.int8), quantized_biases.astype(np.int32), scale
        scale *= 0.98
