"""Integer MLP inference: the regression and score heads of model format 1."""

from functools import lru_cache

import numpy as np

from gpu_lpd.backends.cpu.patch_features import extract_patch_features
from gpu_lpd.backends.cpu.quad_params import apply_deltas
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM, SCORE_WEIGHT_BITS
from gpu_lpd.modeling.mlp import MULTIPLIER_BITS, Mlp, RegressionHead, ScoreHead

_MAX_EXACT_TERMS = MAX_EXACT_SUM // (255 * 128)  # this many products always sum exactly in float32


def regression_head_forward(
    octaves: list[np.ndarray], quad_params: np.ndarray, head: RegressionHead
) -> np.ndarray:
    """Return the (n, 8) `quad_params` after applying the deltas of `head`. Their taper is 0."""
    height, width = octaves[0].shape
    features = extract_patch_features(octaves, quad_params, head.plate_size)
    deltas = np.zeros_like(quad_params)
    deltas[:, :6] = mlp_forward(features, head)
    return apply_deltas(quad_params, deltas, width, height)


def score_head_forward(
    octaves: list[np.ndarray], quad_params: np.ndarray, scores: np.ndarray, head: ScoreHead
) -> np.ndarray:
    """Return the (n,) new scores: the output of `head` plus the weighted previous `scores`."""
    outputs = mlp_forward(extract_patch_features(octaves, quad_params, head.plate_size), head)
    weighted_prior = (scores * head.prior_score_weight) >> SCORE_WEIGHT_BITS
    return np.clip(outputs[:, 0] + weighted_prior, -MAX_EXACT_SUM, MAX_EXACT_SUM)


def mlp_forward(features: np.ndarray, network: Mlp) -> np.ndarray:
    """Map uint8 (n, inputs) features to int64 (n, outputs) outputs, clamped to ±2^24."""
    values = features
    for layer, weights in zip(network.layers, _convert_weights_to_float(network), strict=True):
        inputs = np.clip(values, 0, 255).astype(np.float32)
        sums = layer.biases.astype(np.int64)
        for start in range(0, len(weights), _MAX_EXACT_TERMS):
            chunk = slice(start, start + _MAX_EXACT_TERMS)
            sums = sums + (inputs[:, chunk] @ weights[chunk]).astype(np.int64)
        values = (sums * layer.multipliers) >> MULTIPLIER_BITS
    return np.clip(values, -MAX_EXACT_SUM, MAX_EXACT_SUM)


@lru_cache(maxsize=16)
def _convert_weights_to_float(network: Mlp) -> list[np.ndarray]:
    return [layer.weights.astype(np.float32) for layer in network.layers]
