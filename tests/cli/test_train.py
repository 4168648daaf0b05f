"""The `train` command."""

import json

import pytest
from support.commands import run_cli
from support.datasets import write_coco_dataset

from gpu_lpd.jobs.training import train
from gpu_lpd.modeling.model import load_model


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_coco_dataset(tmp_path_factory.mktemp("train") / "images", 10)


def test_train_paper_preset_is_deterministic_and_generalizes(dataset, tmp_path):
    output = tmp_path / "models" / "custom.npz"
    result = run_cli("train", dataset, "-o", output, "--preset", "paper", "--device", "cpu")
    assert result.exit_code == 0
    assert "\r" not in result.stderr  # progress bars are disabled without a terminal
    model = load_model(output)
    assert (model.window_size, model.stride, len(model.scales)) == ((108, 36), 9, 11)
    assert model.digest == train([dataset], preset="paper", device="cpu").model.digest

    test_dataset = write_coco_dataset(tmp_path / "test_dataset", 10, seed=1)
    metrics = json.loads(run_cli("eval", test_dataset, "--model", output, "--json").stdout)
    assert min(metrics["recall"], metrics["precision"]) >= 0.9


@pytest.mark.parametrize("command", ["train", "tune"])
def test_training_command_rejects_invalid_usage_without_writing(dataset, tmp_path, command):
    existing, new = tmp_path / "existing.npz", tmp_path / "new.npz"
    existing.write_text("existing")
    empty = write_coco_dataset(tmp_path / "empty", 2, with_plates=False)
    assert run_cli(command, dataset, "-o", existing).is_usage_error("--overwrite")
    assert run_cli(command, dataset, "-o", dataset / "00.jpg", "--overwrite").is_usage_error(".npz")
    assert run_cli(command, dataset, "-o", new, "--device", "tpu").is_usage_error("unknown device")
    assert run_cli(command, tmp_path / "absent", "-o", new).is_usage_error("no such dataset")
    result = run_cli(command, empty, "-o", existing, "--overwrite")
    summary, cause = result.stderr.splitlines()
    assert (result.exit_code, summary) == (2, f"{empty}: loaded 2 images with COCO labels")
    assert "images with a plate" in cause
    assert existing.read_text() == "existing"
    assert not new.exists()
