"""The backends agree on randomly generated geometries, strides and frame sizes."""

import pytest
from support.models import make_random_cascade, make_random_model
from support.parity import (
    SMALL_MODEL,
    assert_same_detections,
    assert_same_stages,
    make_noise_frame,
    open_small_backend,
)

from gpu_lpd.modeling.hog_config import HogConfig

hypothesis = pytest.importorskip("hypothesis")  # `make card` requires only pytest
given, st = hypothesis.given, hypothesis.strategies

pytestmark = pytest.mark.usefixtures("cupy")


def make_settings(example_count):
    return hypothesis.settings(
        max_examples=example_count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],  # shrinking would compile hundreds of geometries
        suppress_health_check=list(hypothesis.HealthCheck),
    )


@st.composite
def draw_model(draw):
    def draw_integer(low, high):
        return draw(st.integers(low, high))

    block = draw_integer(1, 3)
    hog = HogConfig(
        cell_size=draw_integer(2, 9),
        cells_per_block=block,
        block_stride=draw_integer(1, block),
        bins=draw_integer(2, 12),
        centered_bins=draw(st.booleans()),
        sqrt_normalize=draw(st.booleans()),
        epsilon=draw_integer(1, 500),
    )
    return make_random_model(
        hog,
        templates=draw_integer(1, 10),
        rows=draw_integer(2, 4),
        columns=draw_integer(2, 4),
        stride=draw(st.sampled_from([hog.cell_size, 2 * hog.cell_size, draw_integer(2, 12)])),
        pad=draw_integer(0, 1),
        scales=(draw_integer(80, 140) / 100, draw_integer(30, 79) / 100),
        stages=draw(st.sampled_from([(), (0, 1), make_random_cascade()])),
        top_k=9,
    )


def make_frames_strategy(min_side, max_side):
    sides = st.integers(min_side, max_side)
    return st.lists(
        st.builds(make_noise_frame, sides, sides, st.integers(0, 9)), min_size=1, max_size=4
    )


@make_settings(10)
@given(draw_model(), make_frames_strategy(140, 200))
def test_stages_match_cpu_for_random_geometry(model, frames):
    assert_same_stages(model, frames)


def test_detections_match_cpu_for_random_frame_sizes():
    backend = open_small_backend()

    @make_settings(25)
    @given(make_frames_strategy(0, 200))
    def check_parity(frames):
        assert_same_detections(backend, SMALL_MODEL, frames)

    check_parity()
