"""Fixed-point scales and limits that all stages share."""

import numpy as np

MAX_EXACT_SUM = 1 << 24
"""Integer sums below this magnitude are exact in float32. Scores are clamped to it."""
SCORE_WEIGHT_BITS = 8
"""The weights that combine the terms of a score are in 1/256."""
DELTA_FRACTION_BITS = 12
"""Regression deltas are in 1/4096 of the quad's half-axes."""
MAX_DELTA = 3 << (DELTA_FRACTION_BITS - 1)
"""Regression deltas are clamped to ±1.5 half-axes."""


def are_sums_exact(weights: np.ndarray, biases: np.ndarray) -> bool:
    """Return whether `|x @ weights + biases| < MAX_EXACT_SUM` for every uint8 input `x`.

    Args:
        weights: int8 (inputs, outputs).
        biases: int32 (outputs,).
    """
    # A float32 sum is either exact, or far above the limit.
    l1_norms = np.abs(weights, dtype=np.float32).sum(axis=0)
    max_sums = 255 * l1_norms.astype(np.int64) + np.abs(biases.astype(np.int64))
    return bool(max_sums.max() < MAX_EXACT_SUM)
