"""The kernel report's operation counts."""

from pathlib import Path

import pytest
from support.models import SQRT_HOG, make_random_model, make_random_network
from support.parity import make_noise_frame

from gpu_lpd import Detector
from gpu_lpd.modeling.cascade import CascadeStage

# For each layer: tiles of 16 positions × tiles of 8 outputs × steps of 32 inputs.
RECOGNIZER_MMA_COUNT = (
    24 * (8 * 2 + 4 * 5 + 6 * 9)
    + 12 * 10 * (14 + 23)
    + 2 * 24 * (23 + 2 * 54 + 2 * 18)
    + 2 * 22 * 6
)


@pytest.fixture
def count_work(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import kernel_report as report

    common = report.compile_common_kernels(90)

    def count_model_work(model, frame):
        return report.count_work(
            model, frame, common | report.compile_scan_kernels(model, None, 90), 90
        )[0]

    return count_model_work


def test_count_work_matches_analytic_counts(count_work):
    network = make_random_network([((44, 18), [(16, 4), (32, 2)])], hidden=48)
    stage = CascadeStage(
        network=network,
        min_score=-(1 << 24),
        keep_score=1 << 24,
        top_k=5,
        score_weights=(0, 256, 0),
    )
    model = make_random_model(SQRT_HOG, rows=4, columns=4, scales=(1.0,), stages=(stage,))
    work = count_work(model, make_noise_frame(320, 240))

    # Tiles of 16 rows, times tiles of 8 outputs, times steps of 32 inputs.
    assert work["conv_branches_forward"].mma == 5 * (4 * 4 * 3 + 2 * 4 * 5)
    assert (work["linear_forward"].mma, work["cascade_head_forward"].mma) == (1 * 6 * 32, 1 * 2 * 2)
    assert (work["build_octaves"].launches, work["build_octaves"].loaded_bytes) == (4, 320 * 240)
    assert 40 < 32 * work["compute_hog_blocks"].instructions / (320 * 240) < 80

    plate_count = len(Detector(model, device="cpu").detect(make_noise_frame(320, 240)))
    assert plate_count
    assert work["recognizer_forward"].loaded_bytes > plate_count * 1_167_616  # the weights
    assert work["recognizer_forward"].mma == plate_count * RECOGNIZER_MMA_COUNT
