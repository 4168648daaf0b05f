import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from gpu_lpd.methods.texture.mixture import (
    ITERATIONS,
    VARIANCE_FLOOR,
    fit_mixture,
    initialize_mixture,
)

BLOCKS = {  # the mean, standard deviation and pixel count of each component
    "separated": [(40, 8, 900), (120, 12, 1200), (215, 6, 2000)],
    "overlapping": [(90, 20, 1500), (120, 15, 1500), (160, 25, 1000)],
    "night": [(6, 3, 3000), (20, 5, 800), (45, 6, 300)],
    "saturated": [(0, 10, 1000), (130, 40, 500), (255, 10, 2500)],
}


def sample_pixels(components):
    rng = np.random.default_rng(0)
    pixels = np.concatenate([rng.normal(*component) for component in components])
    return pixels.round().clip(0, 255).astype(np.uint8)


def make_histograms(*blocks):
    return np.array([np.bincount(pixels, minlength=256) for pixels in blocks])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("iterations", [1, ITERATIONS, 40])
def test_fit_mixture_matches_scikit_learn_on_pixels(iterations):
    blocks = [sample_pixels(components) for components in BLOCKS.values()]
    initial = initialize_mixture(make_histograms(*blocks))
    actual = fit_mixture(make_histograms(*blocks), iterations=iterations)
    for i, pixels in enumerate(blocks):
        expected = GaussianMixture(
            3,
            covariance_type="spherical",
            reg_covar=VARIANCE_FLOOR,
            tol=0,
            max_iter=iterations,
            init_params="random",
            weights_init=np.full(3, 1 / 3),
            means_init=initial.means[:, i, None].astype(float),
            precisions_init=1 / initial.variances[:, i].astype(float),
        ).fit(pixels[:, None].astype(float))
        np.testing.assert_allclose(actual.priors[:, i], expected.weights_, atol=1e-3)
        np.testing.assert_allclose(actual.means[:, i], expected.means_[:, 0], atol=0.02)
        np.testing.assert_allclose(actual.variances[:, i], expected.covariances_, rtol=5e-3)


def test_fit_mixture_recovers_component_means():
    mixture = fit_mixture(make_histograms(sample_pixels(BLOCKS["separated"])))
    np.testing.assert_allclose(mixture.means[:, 0], [40, 120, 215], atol=1)


def test_initialize_mixture_matches_paper_for_full_range():
    initial = initialize_mixture(make_histograms([0, 200]))
    assert initial.means[:, 0].tolist() == [50, 100, 150]
    assert initial.variances[:, 0].tolist() == [200 + VARIANCE_FLOOR] * 3


@pytest.mark.parametrize("pixels", [[0], [255] * 4096, [0, 255] * 2048, [7] * 4095 + [250]])
def test_fit_mixture_stays_in_range_with_fewer_levels_than_components(pixels):
    with np.errstate(all="raise"):
        mixture = fit_mixture(make_histograms(pixels))
    assert (mixture.means >= min(pixels) - 0.01).all()
    assert (mixture.means <= max(pixels) + 0.01).all()
    assert (mixture.variances > 0).all()
