"""The cascade kernels equal the NumPy reference, for every network shape that a model allows."""

from dataclasses import replace

import numpy as np
import pytest
from support import models
from support.models import SQRT_HOG, make_random_cascade, make_random_model, make_random_network
from support.parity import assert_same_stages, make_edge_case_frames, make_noise_frame

from gpu_lpd.modeling.cascade import MAX_SHIFT, CascadeStage
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM

pytestmark = pytest.mark.usefixtures("cupy")

LIMITS = {
    "min_score": -MAX_EXACT_SUM,
    "keep_score": MAX_EXACT_SUM,
    "top_k": 18,
    "score_weights": (3, 200, 90),
}


def make_cascade_model(*stages, **changes):
    """Return a random model with a square window, one level per octave, and these stages."""
    scan = {"templates": 8, "rows": 8, "columns": 8, "stride": 8, "pad": 28}
    return make_random_model(
        SQRT_HOG, **scan | {"scales": (1.0, 0.5, 0.25), "stages": stages} | changes
    )


def make_stage(network=None, **limits):
    return CascadeStage(network=network or make_random_network(), **LIMITS | limits)


@pytest.mark.sanitizer
@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_cascade_matches_cpu_for_stage_count(count):
    snapshot = assert_same_stages(
        make_cascade_model(*(make_random_cascade() * 2)[:count]), make_edge_case_frames()
    )
    assert snapshot.images["proposal_count"].sum() > 0


BRANCH_SHAPES = {
    "one convolution": [((64, 32), [(16, 4)])],
    "largest feature maps": [((44, 18), [(16, 2), (16, 1), (64, 2), (64, 1), (128, 2), (128, 2)])],
    "wide first layer": [((4, 4), [(64, 4), (48, 1), (80, 2), (112, 2)])],
    "one output row": [((44, 18), [(16, 2), *[(32, 2)] * 4, (16, 1), (16, 1), (48, 1)])] * 2,
}


@pytest.mark.parametrize(
    ("name", "hidden"), list(zip(BRANCH_SHAPES, (16, 272, 48, 2048), strict=True))
)
def test_conv_branches_match_cpu_for_any_shape(name, hidden, monkeypatch):
    def make_half_scale_layer(
        *arguments, make_layer=models.make_random_layer, **options
    ):  # avoids overflow
        layer = make_layer(*arguments, **options)
        return layer._replace(weights=layer.weights // 2, shifts=layer.shifts - 1)

    monkeypatch.setattr(models, "make_random_layer", make_half_scale_layer)
    network = make_random_network(BRANCH_SHAPES[name], hidden=hidden)
    snapshot = assert_same_stages(
        make_cascade_model(make_stage(network)), [make_noise_frame(260, 199)]
    )
    assert snapshot.images["proposal_count"] > 16
    assert (
        len(
            np.unique(
                snapshot.read_activations(snapshot.images[0])[
                    :, : network.branches[0].feature_count
                ]
            )
        )
        > 20
    )


@pytest.mark.parametrize("shift", [0, MAX_SHIFT])
def test_cascade_head_matches_cpu_when_outputs_saturate(shift):
    network = make_random_network()
    output = network.output._replace(shifts=np.full_like(network.output.shifts, shift))
    saturating = make_stage(
        replace(network, output=output),
        score_weights=(MAX_EXACT_SUM, -MAX_EXACT_SUM, MAX_EXACT_SUM),
    )
    assert_same_stages(
        make_cascade_model(saturating, saturating, saturating, saturating),
        [make_noise_frame(160, 99), make_noise_frame(3000, 15)],
    )


def test_min_score_truncates_or_empties_proposal_list():
    frames = [make_noise_frame(400, 300), make_noise_frame(90, 70)]
    unlimited = make_stage(top_k=999, score_weights=(256, 0, 0))
    snapshot = assert_same_stages(make_cascade_model(unlimited), frames)
    scores = snapshot.read_proposals(snapshot.images[0])["score"].tolist()
    snapshot = assert_same_stages(
        make_cascade_model(replace(unlimited, min_score=scores[40])), frames
    )
    assert snapshot.images["proposal_count"][0] == 41
    snapshot = assert_same_stages(
        make_cascade_model(make_stage(), make_stage(min_score=MAX_EXACT_SUM), make_stage()), frames
    )
    assert not snapshot.images["proposal_count"].any()


def test_top_k_scales_with_megapixels_and_exempts_keep_score():
    snapshot = assert_same_stages(
        make_cascade_model(make_stage(top_k=8)),
        [make_noise_frame(1500, 1000), make_noise_frame(300, 200)],
    )
    assert snapshot.images["proposal_count"].tolist() == [12, 8]
    snapshot = assert_same_stages(
        make_cascade_model(make_stage(top_k=0, keep_score=-MAX_EXACT_SUM)),
        [make_noise_frame(300, 200)],
    )
    assert snapshot.images["proposal_count"] > 8
