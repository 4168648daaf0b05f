"""Tests that need the `train` extra, which `.ci/run` installs and `make test` does not."""
# ruff: noqa: E402

import sys

import numpy as np
import pytest
from support.datasets import write_coco_dataset

torch = pytest.importorskip("torch")
pytest.importorskip("loky")

from gpu_lpd import Detector, LabelError
from gpu_lpd.backends.cpu.cascade import conv_branches_forward, linear_forward
from gpu_lpd.jobs.evaluation import detect_labeled_images, measure
from gpu_lpd.jobs.training import train
from gpu_lpd.jobs.training.cascade.network import FloatRefinementNetwork
from gpu_lpd.jobs.training.cascade.network_trainer import NetworkTrainer
from gpu_lpd.jobs.training.cascade.quantization import OUTPUT_SCALES
from gpu_lpd.jobs.training.cascade.targets import RoiSamples
from gpu_lpd.jobs.training.cascade.trainer import (
    FIRST_STAGE_ARCHITECTURE,
    REFINEMENT_ARCHITECTURE,
    TrainingSchedule,
    is_validation_image,
    train_cascade,
)
from gpu_lpd.jobs.training.context import TrainingContext
from gpu_lpd.jobs.training.muon import orthogonalize
from gpu_lpd.media.labels import read_dataset


def test_train_cascade_detects_plates_in_unseen_images(tmp_path):
    names = [f"{i}-car.jpg" for i in range(24)]
    photos = read_dataset(write_coco_dataset(tmp_path / "photos", 24, names=names))
    assert 0 < sum(map(is_validation_image, photos)) < 8
    schedule = TrainingSchedule(
        images_per_round=40,
        pretraining_rounds=(3, 1),
        template_scenes=200,
        rounds=5,
        early_rounds=2,
    )
    with TrainingContext(0).with_workers(1) as context:
        model = train_cascade([photos], context, schedule)
    assert sys.float_info.min / 2 > 0, "flush-to-zero must be off after training"
    unseen = read_dataset(write_coco_dataset(tmp_path / "unseen", 8, seed=1))
    results = detect_labeled_images(Detector(model, device="cpu", threshold=0), unseen)
    assert measure(results, threshold=model.threshold).recall_at_1_fppi >= 0.75


def test_full_preset_rejects_dataset_without_validation_split(tmp_path):
    with pytest.raises(LabelError, match="too few images"):
        train([write_coco_dataset(tmp_path / "photos", 5)], preset="full")


def test_context_map_draws_same_random_numbers_with_workers():
    def draw_random(rng, _):
        return rng.random()

    with TrainingContext(3).with_workers(2) as context:
        assert context.map(7, "step", draw_random, range(70)) == TrainingContext(3).map(
            7, "step", draw_random, range(70)
        )


def test_train_round_replays_hard_examples_and_evicts_old_rounds():
    rng, trained_rounds = np.random.default_rng(0), []
    trainer = NetworkTrainer(FIRST_STAGE_ARCHITECTURE, rng)
    trainer._train_epoch = lambda samples, order, rate_factors: trained_rounds.append(
        samples.patches[order, 0, 0, 0]
    )

    def make_samples(round_index):
        return RoiSamples(
            np.full((200, 1, 34, 66), round_index, np.uint8), np.zeros((200, 11), np.float32)
        )

    for round_index in range(5):
        trainer.train_round(make_samples(round_index), (1, 1))
        trainer._errors[-200:] = round_index == 3
    counts = np.bincount(trained_rounds[-1])
    assert (counts[0], counts[4]) == (0, 200)
    assert counts[3] > 190 > 2 * max(counts[1:3])


def test_quantized_network_matches_float_network():
    torch.manual_seed(0)
    patches = np.random.default_rng(0).integers(60, 200, (64, 2, 34, 66), np.uint8)
    network = FloatRefinementNetwork(REFINEMENT_ARCHITECTURE)
    with torch.no_grad():
        for _ in range(25):  # accumulate batch norm statistics
            network(torch.from_numpy(patches))
        quantized_network = network.quantize(patches)
        float_outputs = network(torch.from_numpy(patches)).numpy()
    integer_outputs = (
        linear_forward(
            conv_branches_forward(list(patches.swapaxes(0, 1)), quantized_network),
            quantized_network,
        )
        * OUTPUT_SCALES
    )
    assert (
        np.std(integer_outputs - float_outputs, axis=0) < 0.15 * np.std(float_outputs, axis=0)
    ).all()


@pytest.mark.parametrize("shape", [(16, 200), (200, 16)])
def test_orthogonalize_gives_singular_values_near_one(shape):
    torch.manual_seed(0)
    singular_values = torch.linalg.svdvals(orthogonalize(torch.randn(shape)))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25
