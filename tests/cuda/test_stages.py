"""Each kernel's output equals that of its NumPy reference implementation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.models import (
    PAPER_HOG,
    SPLIT_HOG,
    SQRT_HOG,
    make_random_cascade,
    make_random_mlp,
    make_random_model,
)
from support.parity import (
    assert_same_detections,
    assert_same_stages,
    make_edge_case_frames,
    make_mlp_model,
    make_noise_frame,
)
from support.scenes import render_scene

from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import tiling
from gpu_lpd.backends.cuda.compiler import BLOCK_SIZES
from gpu_lpd.jobs.redact.image_policy import make_high_recall_model
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.model import load_model
from gpu_lpd.modeling.pyramid_plan import MIN_PRE_NMS_TOP_K

pytestmark = pytest.mark.usefixtures("cupy")

RELEASED_MODEL = Path(__file__).parents[1] / "modeling" / "released" / "default-0.1.0.npz"


@pytest.mark.sanitizer
@pytest.mark.parametrize("stages", [(), (1,), (0,), (0, 0, 1)])
def test_stages_match_cpu_for_mlp_model(stages):
    assert_same_stages(make_mlp_model(stages=stages, octave_bonus=777), make_edge_case_frames())


@pytest.mark.sanitizer
@pytest.mark.parametrize("stride", [4, 9])
def test_stages_match_cpu_for_paper_geometry(stride):
    assert_same_stages(make_random_model(), make_edge_case_frames(), stride)


@pytest.mark.parametrize(
    "name", ["default", "paper", RELEASED_MODEL], ids=lambda name: Path(name).stem
)
def test_stages_match_cpu_for_released_model(name):
    frame = render_scene(260, 170, [(70, 90, 96, 30)])[..., 1]
    snapshot = assert_same_stages(load_model(name), [frame])
    assert snapshot.images["proposal_count"][0] > 0


def test_stages_match_cpu_for_high_recall_model():
    frame = render_scene(260, 170, [(70, 90, 96, 30)])[..., 1]
    assert_same_stages(make_high_recall_model(load_model("default")), [frame])


GEOMETRIES = {
    "small blocks, half a cell apart": (HogConfig(cell_size=6, cells_per_block=1), 3, 5, 14, 3),
    "large cells": (HogConfig(cell_size=12, cells_per_block=3), 1, 2, 6, 12),
    "large cells off the grid": (HogConfig(cell_size=9, cells_per_block=3), 2, 2, 5, 4),
    "weights that do not fit registers": (HogConfig(), 1, 3, 63, 4),
    "a tall template": (HogConfig(cells_per_block=3), 1, 19, 4, 4),
    "a stride of three cells": (SQRT_HOG, 4, 3, 9, 12),
    "square-root normalization off the grid": (SQRT_HOG, 8, 4, 9, 2),
    "split gradients": (SPLIT_HOG, 8, 7, 7, 8),
    "split gradients off the grid": (SPLIT_HOG, 3, 2, 4, 3),
    "a stride longer than the window": (PAPER_HOG, 1, 2, 5, 50),
    "maximum templates and bins": (
        HogConfig(cell_size=13, bins=16, sqrt_normalize=True),
        16,
        2,
        3,
        13,
    ),
    "minimum bins": (
        HogConfig(cell_size=2, cells_per_block=3, block_stride=3, bins=2),
        11,
        3,
        7,
        2,
    ),
    "odd bins, centered": (HogConfig(cell_size=5, bins=7, centered_bins=True), 1, 1, 4, 1),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_stages_match_cpu_for_unusual_geometry(name):
    hog, templates, rows, columns, stride = GEOMETRIES[name]
    model = make_random_model(
        hog, templates=templates, rows=rows, columns=columns, pad=3, scales=(1.1, 0.9, 0.4)
    )
    assert_same_stages(
        model, [make_noise_frame(283, 121), np.tile(make_edge_case_frames()[3], 2)], stride
    )


def test_integral_cells_match_cpu_on_cell_grid(monkeypatch):
    choose = tiling.choose_tile
    monkeypatch.setattr(
        tiling, "choose_tile", lambda *args, fused_cells: choose(*args, fused_cells=False)
    )
    assert_same_stages(make_random_model(), make_edge_case_frames())


@pytest.mark.parametrize(
    "other_frames", [[], [make_noise_frame(120, 40)] * 2], ids=["single", "batch"]
)
def test_stages_match_cpu_across_tiles_and_strips(other_frames):
    assert_same_stages(
        make_random_model(scales=(1.0,)), [make_noise_frame(530, 450), *other_frames]
    )
    assert_same_stages(make_mlp_model(scales=(1.0,)), [make_noise_frame(330, 450), *other_frames])


def test_resize_rounds_ties_like_opencv():
    """At widths of 256 and 512, source coordinates are ties in units of 1/256 px."""
    for width in range(257, 512, 34):
        model = make_mlp_model(stages=(), scales=(512 / width, 256 / width))
        assert_same_stages(model, [make_noise_frame(width, 40)])


def test_resize_matches_cpu_just_under_half_scale():
    """Rounding the size down puts adjacent pixels of these levels three source pixels apart."""
    model = make_mlp_model(stages=(), scales=(0.501, 0.5 + 1e-8, 0.2501))
    assert_same_stages(model, [make_noise_frame(201, 17), make_noise_frame(333, 69)])


def test_build_octaves_matches_cpu_for_eleven_octaves():
    model = make_mlp_model(scales=(1 / 20, 1 / 100), max_image_pixels=1 << 30, stages=(1,))
    snapshot = assert_same_stages(model, [make_noise_frame(8203, 8195)])
    assert snapshot.images["octave_count"][0] == 11


def test_select_top_k_matches_cpu_with_excess_peaks():
    model = make_mlp_model(stages=(), scales=(1.0, 0.9))
    repeated = np.tile(make_noise_frame(8, 8), (42, 60))  # thousands of peaks with tied scores
    snapshot = assert_same_stages(model, [make_noise_frame(640, 400), repeated])
    assert (snapshot.images["peak_count"] > 2 * MIN_PRE_NMS_TOP_K).all()


@pytest.mark.parametrize(("stages", "margin"), [((), 1), ((), 9000), ((0, 1), (1 << 24) - 1)])
def test_box_voting_matches_cpu(stages, margin):
    assert_same_stages(make_mlp_model(stages=stages, vote_margin=margin), make_edge_case_frames())


def test_box_voting_matches_cpu_with_more_boxes_than_threads():
    model = make_random_model(SQRT_HOG, rows=2, columns=3, scales=(1.0, 0.9), vote_margin=20_000)
    (plates,) = assert_same_detections(
        open_backend("cuda", model, 4), model, [make_noise_frame(1300, 1100)]
    )
    assert len(plates) > BLOCK_SIZES["SORT_THREADS"]


@pytest.mark.parametrize(
    ("keep_score", "top_k"), [(-(1 << 40), 0), (1 << 40, 0), (20_000, 3), (0, 999)]
)
def test_nms_proposals_matches_cpu_for_keep_score_and_top_k(keep_score, top_k):
    assert_same_stages(
        make_mlp_model(keep_score=keep_score, top_k=top_k, stages=(1,)),
        [make_noise_frame(260, 150)],
    )


def test_find_peaks_applies_min_score():
    frames = [make_noise_frame(203, 131)]
    snapshot = assert_same_stages(make_mlp_model(stages=()), frames)
    scores = snapshot.read_proposals(snapshot.images[0])["score"].tolist()
    assert assert_same_stages(make_mlp_model(min_score=scores[8]), frames).images["peak_count"] == 9
    assert assert_same_stages(make_mlp_model(min_score=1 << 40), frames).images["peak_count"] == 0


@pytest.mark.parametrize("hidden", [(), (1,), (512, 100, 512, 13)])
def test_mlps_match_cpu_for_any_shape(hidden):
    networks = (
        replace(make_random_mlp(6, hidden=hidden), plate_size=(80, 8)),
        replace(make_random_mlp(1, hidden=hidden), plate_size=(9, 40)),
    )
    assert_same_stages(
        make_mlp_model(networks=networks, stages=(0, 1)), [make_noise_frame(160, 99)]
    )


def test_regression_head_matches_cpu_when_deltas_saturate():
    saturating = make_random_mlp(6)
    last = saturating.layers[-1]._replace(multipliers=np.full(6, (1 << 31) - 1, np.int32))
    networks = replace(saturating, layers=(*saturating.layers[:-1], last)), make_random_mlp(1)
    model = make_mlp_model(networks=networks, stages=(0, 0, 0, 0, 1))
    assert_same_stages(model, [make_noise_frame(160, 99), make_noise_frame(3000, 15)])


@pytest.mark.parametrize("cupy", ["emulator"], indirect=True)
@pytest.mark.parametrize("capability", [75, 90])
def test_stages_match_cpu_for_both_mma_shapes_in_reverse_thread_order(emulate, capability):
    emulate([capability]).reverse_order = True
    frames = make_edge_case_frames()[::4]
    assert_same_stages(make_mlp_model(stages=(0, 1)), frames)
    assert_same_stages(make_mlp_model(stages=make_random_cascade()), frames)
    assert_same_stages(make_random_model(), frames, 9)
