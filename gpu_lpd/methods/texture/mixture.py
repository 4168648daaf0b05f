"""A three-component Gaussian mixture of gray levels, fitted by EM to a batch of histograms."""

from dataclasses import dataclass

import numpy as np

ITERATIONS = 6
VARIANCE_FLOOR = 4.0  # added at each step, so that no component collapses to zero variance

# Every sum in EM is a product with the powers 0, 1 and 2 of the gray levels. They are centered
# to preserve the precision of the variances in float32.
_MID_GRAY = 128
_POWERS = np.vander(np.arange(256) - _MID_GRAY, 3, increasing=True).astype(np.float32)
_MIN_LOG_RATIO = -40  # below about -87, exp gives subnormal float32 values, which are slow


@dataclass(frozen=True)
class GaussianMixture:
    """The three components of each of n histograms. Every array is float32 (3, n)."""

    priors: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def initialize_mixture(histograms: np.ndarray) -> GaussianMixture:
    """Place equal components at 1/4, 1/2 and 3/4 of each (n, 256) histogram row's range."""
    used = histograms > 0
    darkest = used.argmax(axis=1).astype(np.float32)
    span = 255 - used[:, ::-1].argmax(axis=1).astype(np.float32) - darkest
    quarters = np.array([[0.25], [0.5], [0.75]], np.float32)
    means = darkest + span * quarters
    return GaussianMixture(
        np.full_like(means, 1 / 3), means, np.tile(span + VARIANCE_FLOOR, (3, 1))
    )


def fit_mixture(histograms: np.ndarray, *, iterations: int = ITERATIONS) -> GaussianMixture:
    """Run EM on (n, 256) non-empty histograms. This equals EM on their pixels, with 256 terms."""
    counts = histograms.astype(np.float32)
    mixture = initialize_mixture(histograms)
    for _ in range(iterations):
        mixture = _run_m_step(_run_e_step(mixture) * counts)
    return mixture


def _run_e_step(mixture: GaussianMixture) -> np.ndarray:
    """Return each component's responsibility for each gray level: float32 (3, n, 256)."""
    means, precisions = mixture.means - _MID_GRAY, 1 / mixture.variances
    constant = np.log(mixture.priors * np.sqrt(precisions)) - means**2 * precisions / 2
    log_densities = np.stack([constant, means * precisions, -precisions / 2], axis=2) @ _POWERS.T
    log_densities -= log_densities.max(axis=0)
    responsibilities = np.exp(
        np.maximum(log_densities, _MIN_LOG_RATIO, out=log_densities), out=log_densities
    )
    responsibilities /= responsibilities.sum(axis=0)
    return responsibilities


def _run_m_step(counts: np.ndarray) -> GaussianMixture:
    """Estimate the components from their (3, n, 256) weighted pixel counts."""
    totals, sums, squares = np.moveaxis(counts @ _POWERS, 2, 0)
    means = sums / totals
    variances = squares / totals - means**2 + VARIANCE_FLOOR
    return GaussianMixture(totals / totals.sum(axis=0), means + _MID_GRAY, variances)
