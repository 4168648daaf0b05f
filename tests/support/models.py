"""Seeded random models, for testing stages apart from any training."""

from itertools import pairwise

import numpy as np

from gpu_lpd.modeling.cascade import (
    OUTPUT_COUNT,
    CascadeStage,
    ConvBranch,
    QuantizedLayer,
    RefinementNetwork,
)
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.mlp import PATCH_FEATURE_COUNT, MlpLayer, RegressionHead, ScoreHead
from gpu_lpd.modeling.model import Model

PAPER_HOG = HogConfig()
SQRT_HOG = HogConfig(block_stride=2, bins=8, centered_bins=True, sqrt_normalize=True, epsilon=64)
SPLIT_HOG = HogConfig(
    block_stride=2,
    bins=4,
    centered_bins=True,
    sqrt_normalize=True,
    epsilon=32,
    split_gradients=True,
)


def make_random_mlp(outputs, *, hidden=(64, 32), seed=0):
    rng = np.random.default_rng(seed)
    sizes = [PATCH_FEATURE_COUNT, *hidden, outputs]
    layers = []
    for input_count, output_count in pairwise(sizes):
        gain = (1 << 24) / (73 * np.sqrt(input_count)) * (8 if output_count == outputs else 1)
        layers.append(
            MlpLayer(
                rng.integers(-127, 128, (input_count, output_count)).astype(np.int8),
                rng.integers(-9999, 9999, output_count).astype(np.int32),
                (gain * rng.uniform(0.5, 1.5, output_count)).astype(np.int32),
            )
        )
    if outputs == 1:
        return ScoreHead(plate_size=(56, 24), layers=tuple(layers), prior_score_weight=40)
    return RegressionHead(plate_size=(56, 24), layers=tuple(layers))


def make_random_layer(rng, shape, stride=1, gain=0):
    """Return a layer whose output magnitude is about 2^`gain` times its input magnitude."""
    outputs, base_shift = shape[-1], int(np.log2(50 * np.sqrt(np.prod(shape[:-1])))) - gain
    return QuantizedLayer(
        rng.normal(0, 50, shape).clip(-128, 127).astype(np.int8),
        rng.integers(-9999, 9999, outputs).astype(np.int32),
        (base_shift + rng.integers(0, 2, outputs)).astype(np.int32),
        stride,
    )


# Each branch is its plate size, and the (channels, stride) of each convolution.
SMALL_BRANCHES = [((44, 18), [(16, 4), (32, 2), (16, 2)])]
TWO_BRANCHES = [((44, 18), [(16, 2), (32, 2), (48, 2), (16, 1)]), ((12, 5), [(16, 4), (16, 2)])]


def make_random_network(branches=SMALL_BRANCHES, *, hidden=32, seed=0):
    rng, conv_branches = np.random.default_rng(seed), []
    for plate_size, convolutions in branches:
        layers, inputs = [], 1
        for channels, stride in convolutions:
            kernel_size = 3 if layers else stride + 2
            layers.append(
                make_random_layer(rng, (kernel_size, kernel_size, inputs, channels), stride)
            )
            inputs = channels
        conv_branches.append(ConvBranch(plate_size, tuple(layers)))
    return RefinementNetwork(
        branches=tuple(conv_branches),
        hidden=make_random_layer(
            rng, (sum(branch.feature_count for branch in conv_branches), hidden)
        ),
        output=make_random_layer(rng, (hidden, OUTPUT_COUNT), gain=5),
    )


def make_random_cascade(seed=0):
    small, large = (
        make_random_network(seed=seed),
        make_random_network(TWO_BRANCHES, hidden=48, seed=seed + 1),
    )
    return (
        CascadeStage(
            network=small,
            min_score=-(1 << 24),
            keep_score=1 << 24,
            top_k=20,
            score_weights=(3, 256, 0),
        ),
        CascadeStage(
            network=large, min_score=-4000, keep_score=4000, top_k=7, score_weights=(60, 200, 90)
        ),
        CascadeStage(
            network=large,
            min_score=-4000,
            keep_score=1 << 24,
            top_k=4,
            score_weights=(128, 50, 150),
        ),
    )


def make_random_model(
    hog=PAPER_HOG, *, templates=1, rows=8, columns=26, refined=False, seed=0, **changes
):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-15, 16, (templates, rows, columns, hog.channels)).astype(np.int8)
    half_axes = np.array([hog.compute_span(columns), 0, 0, hog.compute_span(rows)]) * 128
    settings = {
        "hog_config": hog,
        "weights": weights,
        "biases": rng.integers(-999, 999, templates).astype(np.int32),
        "template_axes": (half_axes * 0.7 + rng.integers(-300, 300, (templates, 4))).astype(
            np.int32
        ),
        "stride": hog.cell_size,
        "scales": (1.3, 1.0, 0.7, 0.45),
        "min_score": -(1 << 24),
        "calibration": (1e-4, 0.0),
        "threshold": 0.5,
        "cautious_threshold": 0.1,
    }
    if refined:
        settings |= {"stages": (0, 1, 0), "keep_score": 1 << 24, "top_k": 20}
    settings |= changes
    # 0: regression head; 1: score head.
    if any(isinstance(stage, int) for stage in settings.get("stages", ())):
        default_heads = make_random_mlp(6, seed=seed), make_random_mlp(1, seed=seed + 1)
        networks = settings.pop("networks", default_heads)
        settings["stages"] = tuple(networks[stage] for stage in settings["stages"])
    return Model(**settings)
