"""Cascade inference: RoI patches, convolutional branches, linear layers and the output heads.

The layers compute exact integers in float32 (see `layers.py`).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_lpd.backends.cpu.layers import FloatLayer, apply_affine, convolve, normalize_contrast
from gpu_lpd.backends.cpu.quad_params import apply_deltas
from gpu_lpd.backends.cpu.roi_align import roi_align
from gpu_lpd.modeling.cascade import (
    DELTAS,
    FLIP,
    IOU_QUALITY,
    OBJECTNESS,
    ROI_CENTER_HEIGHT,
    ROI_CENTER_WIDTH,
    ROI_HEIGHT,
    ROI_WIDTH,
    UPRIGHT_PRIOR_LOGIT,
    CascadeStage,
    RefinementNetwork,
)
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM, SCORE_WEIGHT_BITS
from gpu_lpd.utils.cpu_threads import map_on_idle_cores

_CHUNK_SIZE = 32  # patches whose feature maps stay in the cache together
_MIN_VALUES_PER_THREAD = 200_000  # feature map values


def cascade_stage_forward(
    octaves: list[np.ndarray], quad_params: np.ndarray, scores: np.ndarray, stage: CascadeStage
) -> tuple[np.ndarray, np.ndarray]:
    """Regress, flip and rescore the proposals with the network of one cascade stage.

    Args:
        octaves: The frame's uint8 octaves, from `build_octaves`.
        quad_params: int64 (n, 8) proposals in 1/256 px.
        scores: Their (n,) previous scores.
        stage: The network and its score weights.

    Returns:
        The new (n, 8) `quad_params` and (n,) scores.
    """
    height, width = octaves[0].shape

    def run_network(chunk: slice) -> np.ndarray:
        patches = [
            extract_roi_patches(octaves, quad_params[chunk], branch.plate_size)
            for branch in stage.network.branches
        ]
        return linear_forward(conv_branches_forward(patches, stage.network), stage.network)

    values_per_proposal = sum(
        math.prod(shape) for branch in stage.network.branches for shape in branch.feature_map_shapes
    )
    chunk_size = _MIN_VALUES_PER_THREAD // values_per_proposal + 1
    outputs = np.concatenate(
        map_on_idle_cores(run_network, len(quad_params), min_chunk_size=chunk_size)
    )
    prior_weight, objectness_weight, quality_weight = stage.score_weights
    weighted_sums = (
        prior_weight * scores
        + objectness_weight * outputs[:, OBJECTNESS]
        + quality_weight * outputs[:, IOU_QUALITY]
    )
    new_scores = (weighted_sums >> SCORE_WEIGHT_BITS).clip(-MAX_EXACT_SUM, MAX_EXACT_SUM)
    regressed = apply_deltas(quad_params, outputs[:, DELTAS:], width, height)
    return apply_flip(regressed, outputs[:, FLIP]), new_scores


def apply_flip(quad_params: np.ndarray, flip_logits: np.ndarray) -> np.ndarray:
    """Rotate by 180° each of the (n, 8) quads whose flip logit exceeds the upright prior."""
    ux, uy = quad_params[:, 2], quad_params[:, 3]
    uprightness = np.sign(ux) * (np.abs(ux) > np.abs(uy))  # 1, -1, or 0 for a vertical plate
    flipped = quad_params.copy()
    flipped[flip_logits > uprightness * UPRIGHT_PRIOR_LOGIT, 2:6] *= -1
    return flipped


def extract_roi_patches(
    octaves: list[np.ndarray], quad_params: np.ndarray, plate_size: tuple[int, int]
) -> np.ndarray:
    """Return contrast-normalized uint8 (n, 34, 66) patches. See `roi_align` for the arguments."""
    patches = roi_align(octaves, quad_params, plate_size, (ROI_WIDTH, ROI_HEIGHT))
    return normalize_contrast(patches, (ROI_CENTER_WIDTH, ROI_CENTER_HEIGHT))


def conv_branches_forward(patches: list[np.ndarray], network: RefinementNetwork) -> np.ndarray:
    """Run each branch on its (n, 34, 66) patches, and concatenate: float32 (n, features)."""
    count = len(patches[0])
    features = np.empty((count, len(network.hidden.weights)), np.float32)
    column = 0
    for branch_patches, layers in zip(patches, _convert_to_float(network).branches, strict=True):
        for start in range(0, count, _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            maps = branch_patches[chunk, :, :, None].astype(np.float32)
            for layer in layers:
                maps = convolve(maps, layer)
            flattened = maps[:, 1:-1, 1:-1].reshape(len(maps), -1)
            features[chunk, column : column + flattened.shape[1]] = flattened
        column += flattened.shape[1] if count else 0
    return features


def linear_forward(features: np.ndarray, network: RefinementNetwork) -> np.ndarray:
    """Map float32 (n, features) through both linear layers to int64 (n, OUTPUT_COUNT)."""
    float_network = _convert_to_float(network)
    hidden = np.floor(apply_affine(features, float_network.hidden).clip(0, 255))
    return np.floor(apply_affine(hidden, float_network.output)).astype(np.int64)


class _FloatNetwork(NamedTuple):
    branches: list[list[FloatLayer]]
    hidden: FloatLayer
    output: FloatLayer


@lru_cache(maxsize=16)
def _convert_to_float(network: RefinementNetwork) -> _FloatNetwork:
    convert = FloatLayer.from_quantized
    branches = [[convert(layer) for layer in branch.layers] for branch in network.branches]
    return _FloatNetwork(branches, convert(network.hidden), convert(network.output))
