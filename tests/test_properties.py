"""Property-based tests. Hypothesis generates the same examples on every run."""

import sys
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_detect,
    write_test_images,
)
from support.emulator import Emulator
from support.models import make_random_model
from support.parity import SMALL_MODEL, assert_same_detections, make_noise_frame, open_small_backend
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import Plate
from gpu_lpd.backends import open_backend
from gpu_lpd.jobs.batch import Record
from gpu_lpd.modeling.hog_config import HogConfig


def limit_examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


sides, numbers = st.integers(1, 32_000), st.integers(0, 10**9)
tenths = st.integers(-9999, 329_999).map(lambda count: count / 10)
plates = st.builds(
    Plate,
    box=st.tuples(sides, sides, sides, sides),
    score=st.floats(0, 1),
    corners=st.just(()) | st.tuples(*[st.tuples(tenths, tenths)] * 4),
    track=st.none() | numbers,
)
names = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\udcff"))  # undecodable byte
detection_fields = {
    "width": sides,
    "height": sides,
    "plates": st.lists(plates, max_size=3).map(tuple),
}
records = st.one_of(
    st.builds(Record, names, **detection_fields),
    st.builds(Record, names, frame=numbers, time=st.floats(0, 1e7), **detection_fields),
    st.builds(Record, names, error=names),
)
frames = st.builds(make_noise_frame, st.integers(1, 150), st.integers(1, 110), st.integers(0, 9))


@st.composite
def models(draw):
    cells_per_block = draw(st.integers(1, 3))
    hog_config = HogConfig(
        cell_size=draw(st.integers(2, 8)),
        cells_per_block=cells_per_block,
        block_stride=draw(st.integers(1, cells_per_block)),
        bins=draw(st.integers(2, 16)),
        centered_bins=draw(st.booleans()),
        sqrt_normalize=draw(st.booleans()),
    )
    templates, rows, columns = (draw(st.integers(minimum, 4)) for minimum in (1, 2, 2))
    stride = draw(st.integers(2, 8))
    return make_random_model(
        hog_config, templates=templates, rows=rows, columns=columns, stride=stride
    )


@pytest.fixture(scope="module")
def cuda_backend():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", Emulator())
        yield open_small_backend()


@limit_examples(15)
@given(st.lists(frames, min_size=1, max_size=3))
def test_backends_match_for_any_frame_size(cuda_backend, batch):
    assert_same_detections(cuda_backend, SMALL_MODEL, batch)


@limit_examples(4)  # each example compiles the kernels
@given(models(), frames)
def test_backends_match_for_any_hog_geometry(cuda_backend, model, frame):
    backend = open_backend("cuda", model, model.stride)
    assert len(assert_same_detections(backend, model, [frame, make_noise_frame(131, 97)])[1])


@limit_examples(100)
@given(records)
def test_record_round_trips_as_one_ascii_line(record):
    line = record.to_json()
    assert line.isascii()
    assert len(line.splitlines()) == 1
    assert Record.from_json(line) == record


JOB_ARGUMENTS = ["images", "-o", "out/plates.jsonl", "--crops", "out/crops", "--resume"]


@pytest.fixture(scope="module")
def completed_job(tmp_path_factory):
    """Run a job on images, a video and an empty file. Return its directory and its outputs."""
    with chdir(directory := tmp_path_factory.mktemp("resume")):
        write_test_images("images", 3)
        write_video("images/00.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)
        Path("images/01.png").touch()
        run_detect(*JOB_ARGUMENTS)
        return directory, read_directory_tree("out")


@limit_examples(20)
@given(st.data())
def test_resume_recovers_from_truncation_at_any_byte(completed_job, data):
    directory, expected = completed_job
    content = expected["plates.jsonl"]
    line_ends = [index + 1 for index, byte in enumerate(content) if byte == ord("\n")]
    length = data.draw(st.integers(0, len(content)) | st.sampled_from(line_ends))
    with chdir(directory):
        Path("out/plates.jsonl").write_bytes(content[:length])
        run_detect(*JOB_ARGUMENTS)
        assert read_directory_tree("out") == expected
