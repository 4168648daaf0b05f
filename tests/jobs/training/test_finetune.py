import json

import pytest
from support.commands import run_cli
from support.datasets import write_coco_dataset

from gpu_lpd import load_model
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.evaluation import evaluate
from gpu_lpd.jobs.training import ComparisonOutcome, finetune, train
from gpu_lpd.jobs.training.comparison import compare_results
from gpu_lpd.media.labels import read_dataset
from gpu_lpd.modeling.serialization import serialize_model


def expand_labels(directory, margin_fraction):
    """Expand each box by `margin_fraction` of its height, like labels that include the holder."""
    path = directory / "annotations.json"
    coco = json.loads(path.read_text())
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        margin = margin_fraction * height
        annotation["bbox"] = [x - margin, y - margin, width + 2 * margin, height + 2 * margin]
    path.write_text(json.dumps(coco))
    return directory


@pytest.fixture
def short_schedule(monkeypatch):
    monkeypatch.setattr(finetune, "_MAX_SCENES_PER_IMAGE", 3)
    monkeypatch.setattr(finetune, "_STEP_COUNT", 5)


def test_fine_tuning_learns_label_margin_and_reports_improvement(tmp_path, monkeypatch):
    monkeypatch.setattr(finetune, "_MAX_SCENES_PER_IMAGE", 8)
    monkeypatch.setattr(finetune, "_STEP_COUNT", 120)
    photos = expand_labels(write_coco_dataset(tmp_path / "photos", 15), 0.15)
    unseen = expand_labels(write_coco_dataset(tmp_path / "unseen", 8, seed=1), 0.15)
    output = tmp_path / "mine.npz"
    result = run_cli("train", photos, "-o", output)
    assert result.exit_code == 0
    *_, tuned, default, conclusion = result.stdout.splitlines()
    assert (tuned.split()[:2], default.split()[:2]) == ([str(output), "15"], ["default", "15"])
    assert conclusion == f"{output} is better than default on these images."
    assert len(result.stderr.splitlines()) == 2, "a redirected log has no progress bars"

    tuned, default = (
        evaluation.metrics for evaluation in evaluate([unseen], models=[output, "default"])
    )
    assert (tuned.precision, tuned.recall) == (1, 1)
    assert tuned.mean_iou > default.mean_iou + 0.05


@pytest.mark.usefixtures("short_schedule")
def test_fine_tuning_is_deterministic_and_changes_only_linear_layers(tmp_path):
    photos, default_model = write_coco_dataset(tmp_path / "photos", 5), load_model("default")
    first, repeated, other = (train([photos], seed=seed).model for seed in (0, 0, 1))
    assert first.digest == repeated.digest != other.digest
    tuned, default = map(serialize_model, (first, default_model))
    changed = {name.rsplit(".", 1)[0] for name in tuned if (tuned[name] != default[name]).any()}
    assert changed == {"judge1.hidden", "judge1.output"}


@pytest.mark.usefixtures("short_schedule")
def test_cross_validation_evaluates_only_unseen_images(tmp_path, monkeypatch):
    from gpu_lpd.jobs import training

    photos, training_sets, evaluation_sets = write_coco_dataset(tmp_path / "photos", 10), [], []

    def fake_fine_tune_model(model, rng, samples):
        training_sets.append(set(samples))
        return model

    def fake_detect_labeled_images(detector, subset):
        evaluation_sets.append(set(subset))
        return [(photo, []) for photo in subset]

    monkeypatch.setattr(
        training, "generate_fine_tuning_samples", lambda context, model, photos: photos
    )
    monkeypatch.setattr(training, "fine_tune_model", fake_fine_tune_model)
    monkeypatch.setattr(training, "detect_labeled_images", fake_detect_labeled_images)
    train([photos])
    *folds, final_sets = zip(training_sets, evaluation_sets, strict=True)
    assert [(len(a), len(b), len(a | b)) for a, b in folds] == [(8, 2, 10)] * 5
    assert final_sets[0] == final_sets[1] == set().union(*(validation for _, validation in folds))


@pytest.mark.parametrize(
    ("miss_counts", "verdict"),
    [
        ((0, 10), ComparisonOutcome.BETTER),
        ((10, 0), ComparisonOutcome.WORSE),
        ((0, 1), ComparisonOutcome.TOO_CLOSE),
    ],
)
def test_compare_results_reports_only_significant_difference(tmp_path, miss_counts, verdict):
    photos = read_dataset(write_coco_dataset(tmp_path / "photos", 30))

    def make_results(miss_count):
        return [
            (photo, [] if i < miss_count else [Plate(tuple(photo.boxes[0].astype(int)), 0.9)])
            for i, photo in enumerate(photos)
        ]

    assert compare_results(*map(make_results, miss_counts), threshold=0.5) == verdict
