import numpy as np
import pytest
from sklearn.svm import SVC

from gpu_lpd.jobs.training.hog_svm.svm import fit_svm, quantize_templates
from gpu_lpd.modeling.model import MAX_EXACT_SUM


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    is_plate = np.arange(120) % 3 == 0
    features = rng.integers(0, 200, (120, 40)) + 30 * is_plate[:, None]
    return features.astype(np.uint8), is_plate, np.arange(120) // 6


def test_fit_svm_matches_linear_kernel_svc(samples):
    features, is_plate, groups = samples
    weights, bias = fit_svm(features, is_plate, groups, costs=(2.0,))
    total_std = np.sqrt(features.var(axis=0).sum())
    reference = SVC(kernel="linear", C=2).fit(features / total_std, is_plate)
    expected = reference.decision_function(features / total_std)
    np.testing.assert_allclose(features @ weights + bias, expected, atol=0.01)


def test_fit_svm_cross_validation_rejects_underfitting_cost():
    rng = np.random.default_rng(0)
    is_plate = np.arange(150) % 2 == 0
    # The classes separate along a low-variance direction, not along the difference of means.
    shared_noise = rng.normal(100, 30, 150) + 20 * is_plate
    features = (
        np.column_stack([shared_noise, shared_noise - 10 * is_plate]).clip(0, 255).astype(np.uint8)
    )
    weights, bias = fit_svm(features, is_plate, np.arange(150), costs=(1e-3, 1e-2, 100))
    assert np.array_equal(features @ weights + bias > 0, is_plate)


@pytest.mark.parametrize("length", [50, 7488])
def test_quantize_templates_approximates_scores_within_exact_range(length):
    rng = np.random.default_rng(0)
    float_weights, features = rng.normal(0, 0.01, (2, length)), rng.integers(0, 30, (length, 50))
    weights, biases, scale = quantize_templates(float_weights, np.array([1.5, -2]))
    max_scores = 255 * np.abs(weights.astype(int)).sum(axis=1) + np.abs(biases)
    assert (weights.dtype, biases.dtype) == (np.int8, np.int32)
    assert max_scores.max() < MAX_EXACT_SUM
    assert np.abs(weights).max() == 127 or max_scores.max() > 0.95 * MAX_EXACT_SUM
    float_scores = float_weights @ features + [[1.5], [-2]]
    quantized_scores = (weights @ features + biases[:, None]) / scale
    assert np.abs(quantized_scores - float_scores).max() < 0.15 * np.abs(float_scores).max()
