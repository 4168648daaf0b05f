"""The parity tests, the self-test and the sanitizers detect bugs injected into the kernels."""

import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest
from support.models import make_random_cascade, make_random_model
from support.parity import assert_same_stages, make_mlp_model, make_noise_frame

from gpu_lpd import load_model
from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import backend, compiler
from gpu_lpd.errors import DeviceError

INDEXING_BUG = "window_scores.cu", "(g + 8 * half) * RUN_LENGTH + t", "g + 8 * half + 16 * t"
MISSING_BARRIER = (
    "cell_histograms.cuh",
    "cell.sum;\n        }\n        __syncthreads();",
    "cell.sum;\n        }",
)


@pytest.fixture
def inject_fault(emulate, monkeypatch, tmp_path):
    """Return a function that edits a copy of the kernels, which the emulator then compiles."""
    emulate()
    shutil.copytree(compiler.KERNEL_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(compiler, "KERNEL_DIRECTORY", tmp_path)

    def replace_text(file_name, correct, faulty):
        text = (tmp_path / file_name).read_text()
        assert text.count(correct) == 1
        (tmp_path / file_name).write_text(text.replace(correct, faulty))
        return tmp_path

    return replace_text


@pytest.mark.parametrize(
    ("fault", "kernel"),
    [(INDEXING_BUG, "score_windows"), (MISSING_BARRIER, "compute_hog_blocks")],
    ids=["indexing bug", "missing barrier"],
)
def test_self_test_and_parity_check_detect_scan_fault(inject_fault, monkeypatch, fault, kernel):
    inject_fault(*fault)
    with pytest.raises(DeviceError, match="self-test with a wrong detection result"):
        open_backend("cuda", make_mlp_model(), 4)
    monkeypatch.setattr(backend, "check_pipeline", Mock())
    with pytest.raises(AssertionError, match=kernel):
        assert_same_stages(make_mlp_model(), [make_noise_frame(203, 131)])


def test_self_test_detects_fault_in_last_stage_that_no_proposal_would_reach(inject_fault):
    inject_fault("linear.cu", "outputs[IOU_QUALITY]", "outputs[OBJECTNESS]")
    for model in (
        load_model("default"),
        make_random_model(stages=make_random_cascade(), min_score=1 << 24),
    ):
        with pytest.raises(DeviceError, match="self-test with a wrong detection result"):
            open_backend("cuda", model, model.stride)


@pytest.mark.parametrize(
    ("correct", "faulty", "quantity"),
    [
        ("mma_m16n8k32(c, a0, a1, a2,", "mma_m16n8k32(c, a0, a2, a1,", "tensor-core product"),
        ("fmaf(dy, dy, 0.5f)", "dy * dy", "square root"),
    ],
)
def test_self_test_detects_wrong_instruction(inject_fault, correct, faulty, quantity):
    inject_fault("arithmetic.cuh", correct, faulty)
    with pytest.raises(DeviceError, match=f"cuda:0 failed the .* with a wrong {quantity}"):
        open_backend("cuda", make_random_model(), 4)


def run_with_sanitizers(kernel_directory):
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | {
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0",  # Python does not free everything at exit
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "support.emulator.sanitized", kernel_directory]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_address_sanitizer_reports_no_error():
    result = run_with_sanitizers(compiler.KERNEL_DIRECTORY)
    assert result.returncode == 0, result.stderr


def test_address_sanitizer_detects_read_past_block_map(inject_fault):
    directory = inject_fault(
        "window_scores.cu", "finished = 1 - TEMPLATE_ROWS", "finished = -TEMPLATE_ROWS"
    )
    assert "AddressSanitizer: use-after-poison" in run_with_sanitizers(directory).stderr
