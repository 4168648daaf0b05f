"""Training draws the random numbers of 0.2.0, which seeded each step with the CRC of its title."""

import zlib

import numpy as np
import pytest

from gpu_lpd.jobs.training.context import StepSeed, TrainingContext

RELEASED_TITLES = {
    StepSeed.IMAGE_SAMPLING: "Sampling",
    StepSeed.FINE_TUNING_SAMPLES: "Examples",
    StepSeed.FINE_TUNING: "Fitting",
    StepSeed.PSEUDO_LABELS: "Outlining",
    StepSeed.TEMPLATE_IMAGES: "Templates",
    StepSeed.TEMPLATE_POSITIVES: "Plates for the templates",
    StepSeed.TEMPLATE_NEGATIVES: "Backgrounds",
    StepSeed.FIRST_STAGE_NETWORK: "Screen",
    StepSeed.REFINEMENT_NETWORK: "Judge",
    StepSeed.PRETRAINING_ON_BOXES: "Outlines of 88%",
    StepSeed.PRETRAINING_ON_QUADS: "Outlines of 102%",
    StepSeed.CASCADE_TRAINING: "Judges",
}


@pytest.mark.parametrize(("step_seed", "title"), RELEASED_TITLES.items())
def test_step_seed_reproduces_released_random_numbers(step_seed, title):
    expected = np.random.default_rng([5, zlib.crc32(title.encode())])
    assert TrainingContext(5).create_rng(step_seed).random() == expected.random()


def test_round_seed_reproduces_released_random_numbers_for_each_item():
    step_seed = StepSeed.CASCADE_TRAINING.for_round(12)
    expected = [np.random.default_rng([5, zlib.crc32(b"Judges 12"), i]).random() for i in range(3)]
    assert (
        TrainingContext(5).map(step_seed, "any title", lambda rng, _: rng.random(), range(3))
        == expected
    )
