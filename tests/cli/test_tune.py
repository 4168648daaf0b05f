"""The `tune` command."""

import json

import numpy as np
import pytest
from support.browser import render_report
from support.commands import run_cli
from support.datasets import write_coco_dataset

from gpu_lpd.jobs.evaluation import DetectionMetrics
from gpu_lpd.jobs.training import tune
from gpu_lpd.jobs.training.hog_svm.trainer import PAPER_GEOMETRY, TrainingBudget
from gpu_lpd.modeling.model import load_model


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Run `tune` with a reduced grid and budget. Return its directory and stdout lines."""
    directory = tmp_path_factory.mktemp("tune")
    budget = TrainingBudget(
        max_positives=64,
        max_negative_images=4,
        max_mined_images=1,
        max_hard_negatives=20,
        svm_costs=(1,),
    )
    reduced_grid = {
        "PADDINGS": (0, 0.1),
        "CELL_SIZES": (6, 12),
        "CELLS_PER_BLOCK": (1, 2),
        "SCALE_COUNTS": (7, 11),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**reduced_grid, "TRIAL_BUDGET": budget}.items():
            patch.setattr(tune, name, value)
        outputs = "-o", directory / "tuned.npz", "--report", directory / "study.html"
        result = run_cli(
            "tune", write_coco_dataset(directory / "images", 10), *outputs, "--device", "cpu"
        )
    assert result.exit_code == 0
    return directory, result.stdout.splitlines()


def test_tune_saves_fastest_trial_with_best_recall(study):
    directory, (plates, _, *table, _) = study
    assert plates.startswith("10 plates")
    assert {line[3:17].strip() for line in table} == {
        "padding",
        "cell and block",
        "scales",
        "stride",
    }
    trials = np.array([line.split()[-8:] for line in table], float)
    cell, block, scales, stride, recall, _, _, milliseconds = trials[
        [line[0] for line in table].index("*")
    ]
    assert recall == trials[:, 4].max()
    assert milliseconds == trials[trials[:, 4] == recall, -1].min()

    model = load_model(directory / "tuned.npz")
    saved = (
        model.hog_config.cell_size,
        model.hog_config.cells_per_block,
        len(model.scales),
        model.stride,
    )
    assert saved == (cell, block, scales, stride)
    result = run_cli("eval", directory / "images", "--model", directory / "tuned.npz", "--json")
    assert json.loads(result.stdout)["recall_at_1_fppi"] >= 0.6


def test_tune_report_shows_plate_sizes_and_curves(study):
    page = render_report(study[0] / "study.html")
    assert page.image_count == 3 + 4 * 3
    assert "10 plates" in page.text


def test_select_best_trial_trades_half_point_of_recall_for_speed():
    trials = [
        tune.Trial(
            PAPER_GEOMETRY,
            DetectionMetrics(1, 1, recall, None, 0, None, None, None, None, 0),
            seconds,
        )
        for recall, seconds in [(0.99, 3), (0.985, 2), (0.984, 1)]
    ]
    assert tune.select_best_trial(trials) is trials[1]


@pytest.mark.parametrize(
    ("size", "template"), [((300, 100), (90, 30)), ((520, 110), (113, 24)), ((50, 25), (50, 25))]
)
def test_choose_plate_size_follows_label_aspect_ratio(size, template):
    assert tune.choose_plate_size(np.array([size] * 3)) == template
