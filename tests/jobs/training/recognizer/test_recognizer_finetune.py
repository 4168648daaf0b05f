"""`gpu-lpd train --recognizer`, which needs the `train` extra."""
# ruff: noqa: E402

import json

import numpy as np
import pytest
from support.commands import run_cli
from support.datasets import write_coco_dataset
from support.recognizers import make_plate_crop

torch = pytest.importorskip("torch")

from gpu_lpd.jobs.training.comparison import ComparisonOutcome, compare_accuracies
from gpu_lpd.jobs.training.recognizer import finetune
from gpu_lpd.jobs.training.recognizer.prediction import predict_text
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.replay import generate_replay_samples
from gpu_lpd.modeling.recognizer import Recognizer


def write_text_dataset(directory, texts):
    path = write_coco_dataset(directory, len(texts)) / "annotations.json"
    document = json.loads(path.read_text())
    for annotation, text in zip(document["annotations"], texts, strict=True):
        annotation["text"] = text
    path.write_text(json.dumps(document))
    return directory


def run_train(tmp_path, *options):
    output = tmp_path / "mine.npz"
    return run_cli("train", tmp_path / "data", "--recognizer", "-o", output, *options)


def test_fit_recognizer_fits_a_label_and_keeps_other_plates(monkeypatch):
    monkeypatch.setattr(finetune, "_BATCH_SIZE", 2)
    monkeypatch.setattr(finetune, "_CALIBRATION_SAMPLE_COUNT", 4)
    torch.manual_seed(0)
    original, crop, other_crop = Recognizer.load(), *map(make_plate_crop, ("AH2345", "KX7896"))
    replay = generate_replay_samples(np.random.default_rng(0), original, [crop * 0], 8)
    plates = RealCrops.from_entries([(crop, "AN2345", "train")])
    fitted = finetune.fit_recognizer(original, plates, replay)
    before, after = (predict_text(r, crop, "AN2345").label_probability for r in (original, fitted))
    assert after > 10 * before
    assert predict_text(fitted, other_crop, "").text == "KX7896"


def test_train_recognizer_tests_each_text_on_a_model_trained_without_it(tmp_path, monkeypatch):
    texts = ["ab-100", "AB 1O0", "CD200", "EF300", "GH400", "JK500", "Ж600", "LM7??", None]
    write_text_dataset(tmp_path / "data", texts)
    training_texts = []

    def fit_recognizer(original, plates, replay):
        training_texts.append(set(plates.texts))
        return original

    monkeypatch.setattr(finetune, "fit_recognizer", fit_recognizer)
    monkeypatch.setattr(finetune, "_REPLAY_SAMPLE_COUNT", 2)
    result = run_train(tmp_path, "--device", "cpu")
    assert result.exit_code == 0
    assert "outside the alphabet: 2, such as 'Ж600'" in result.stderr
    assert result.stdout.splitlines()[-2].split() == ["default", "6", "0.000"]
    assert "too close to tell" in result.stdout
    assert Recognizer.load(tmp_path / "mine.npz").digest == Recognizer.load().digest
    *folds, all_texts = training_texts
    held_out = sorted(sorted(all_texts - fold) for fold in folds)
    assert held_out == [["AB100", "AB1O0"], ["CD200"], ["EF300"], ["GH400"], ["JK500"]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--device", "cpu"), "at least 5 detected plates with different texts, got 0"),
        (("--preset", "paper"), "--recognizer cannot be combined with --preset paper"),
    ],
)
def test_train_recognizer_rejects_bad_input(tmp_path, options, cause):
    write_coco_dataset(tmp_path / "data", 1)
    result = run_train(tmp_path, *options)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not (tmp_path / "mine.npz").exists()


def test_compare_accuracies_counts_a_group_once():
    improved, original, distinct = np.ones(40, bool), np.arange(40) >= 10, np.arange(40)
    assert compare_accuracies(improved, original, distinct) == ComparisonOutcome.BETTER
    assert compare_accuracies(original, improved, distinct) == ComparisonOutcome.WORSE
    one_improved_group = (distinct - 9).clip(0)
    assert compare_accuracies(improved, original, one_improved_group) == ComparisonOutcome.TOO_CLOSE
