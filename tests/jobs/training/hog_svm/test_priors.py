import numpy as np
import pytest

from gpu_lpd.backends.cpu.hog import compute_window_descriptor
from gpu_lpd.jobs.training.hog_svm.priors import (
    damp_block_means,
    fold_symmetric,
    mirror_blocks,
    unfold_symmetric,
)
from gpu_lpd.modeling.hog_config import HogConfig

HOG_CONFIGS = [
    HogConfig(),
    HogConfig(cells_per_block=3),
    HogConfig(bins=8, centered_bins=True, cells_per_block=1),
]


@pytest.mark.parametrize("hog_config", HOG_CONFIGS)
def test_mirror_blocks_matches_descriptor_of_mirrored_image(hog_config):
    # Brightness increases by row, because a horizontal gradient is in bin 0 for either sign.
    noise = np.random.default_rng(0).integers(0, 16, (26, 42))
    window = (noise + 8 * np.arange(26)[:, None]).astype(np.uint8)
    expected = compute_window_descriptor(np.ascontiguousarray(window[:, ::-1]), hog_config)
    np.testing.assert_array_equal(
        mirror_blocks(compute_window_descriptor(window, hog_config), hog_config), expected
    )


@pytest.mark.parametrize("column_count", [1, 6, 7])
@pytest.mark.parametrize("hog_config", HOG_CONFIGS)
def test_unfold_symmetric_preserves_score(hog_config, column_count):
    rng = np.random.default_rng(0)
    features = rng.integers(0, 256, (3, column_count, hog_config.channels), np.uint8)
    folded_weights = rng.normal(size=fold_symmetric(features, hog_config).shape)
    template = unfold_symmetric(folded_weights, column_count, hog_config)
    assert np.sum(template * features) == pytest.approx(
        np.sum(folded_weights * fold_symmetric(features, hog_config))
    )
    np.testing.assert_array_equal(template, mirror_blocks(template, hog_config))


@pytest.mark.parametrize("hog_config", HOG_CONFIGS)
def test_damp_block_means_is_self_adjoint(hog_config):
    features, weights = np.random.default_rng(0).random((2, 3, 5, hog_config.channels))
    expected = np.sum(weights * damp_block_means(features, hog_config))
    assert np.sum(damp_block_means(weights, hog_config) * features) == pytest.approx(
        expected, rel=1e-5
    )


def test_damp_block_means_attenuates_only_block_mean():
    common_mode, differential = np.ones(36), np.repeat([1, -1, 1, -1], 9)
    np.testing.assert_allclose(
        damp_block_means(common_mode + differential, HogConfig()), 0.7 + differential, atol=1e-6
    )
