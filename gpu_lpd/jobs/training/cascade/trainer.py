"""The `full` preset: train the default model from scratch."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress

import numpy as np

from gpu_lpd.errors import LabelError
from gpu_lpd.jobs.training.cascade import templates
from gpu_lpd.jobs.training.cascade.network import NetworkArchitecture
from gpu_lpd.jobs.training.cascade.network_trainer import NetworkTrainer
from gpu_lpd.jobs.training.cascade.proposals import (
    FIRST_STAGE_PLATE_SIZES,
    REFINEMENT_PLATE_SIZES,
    SampleGenerator,
)
from gpu_lpd.jobs.training.cascade.pseudo_labels import convert_labels, generate_pseudo_labels
from gpu_lpd.jobs.training.cascade.targets import RoiSamples
from gpu_lpd.jobs.training.cascade.thresholds import calibrate_thresholds
from gpu_lpd.jobs.training.context import StepSeed, TrainingContext
from gpu_lpd.jobs.training.data.augmentation import AugmentationConfig
from gpu_lpd.jobs.training.data.scenes import AnnotatedImage
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.cascade import LOGIT_FRACTION_BITS, CascadeStage, RefinementNetwork
from gpu_lpd.modeling.model import Model
from gpu_lpd.utils.allocator import raise_mmap_threshold

_LIGHT_BRANCH = (16, 4), (32, 2), (32, 1), (64, 2)
_MAIN_BRANCH = (16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (96, 2)
FIRST_STAGE_ARCHITECTURE = NetworkArchitecture(
    FIRST_STAGE_PLATE_SIZES, [_LIGHT_BRANCH], hidden_units=128
)
REFINEMENT_ARCHITECTURE = NetworkArchitecture(
    REFINEMENT_PLATE_SIZES, [_MAIN_BRANCH, _LIGHT_BRANCH], hidden_units=256
)

_MIXED_AUGMENTATION = AugmentationConfig(
    synthetic_probability=0.4, recolor_probability=0.15, mean_distractor_count=0.7
)
# `score_weights` of the cascade stages during mining.
_OBJECTNESS_ONLY_WEIGHTS, _AVERAGING_WEIGHTS = ((0, 256, 0), (128, 128, 0))
# The size of a synthetic plate relative to a loose box label, then to a pseudo-label.
_SYNTHETIC_COVERAGES = (0.88, 1.02)
_PRETRAINING_SEEDS = StepSeed.PRETRAINING_ON_BOXES, StepSeed.PRETRAINING_ON_QUADS


@dataclass(frozen=True, kw_only=True)
class TrainingSchedule:
    """The length of each training step. The defaults take under 90 minutes on two slow cores."""

    images_per_round: int = 500
    pretraining_rounds: tuple[int, int] = (5, 4)
    template_scenes: int = 8000
    rounds: int = 106
    early_rounds: int = 36
    """How many of `rounds` precede the last pseudo-labeling of the training images."""


def is_validation_image(photo: Photo) -> bool:
    """Assign one image in eight to the validation split, by a hash of its file name.

    Frames of one video, and each run of 100 consecutively numbered images, stay together.
    """
    return zlib.crc32(re.sub(r"_frame.*|\d\d$", "", photo.path.stem).encode()) % 8 == 0


def build_cascade_stages(
    first_stage_network: RefinementNetwork, refinement_network: RefinementNetwork
) -> tuple[CascadeStage, ...]:
    """Build the cascade: the first-stage network once, then the refinement network three times.

    The `score_weights` were fitted by logistic regression on the validation images and on tight
    crops of their plates.
    """
    logit_unit, margin = 1 << LOGIT_FRACTION_BITS, templates.SVM_MARGIN
    return (
        CascadeStage(
            network=first_stage_network,
            min_score=-2 * margin,
            keep_score=margin,
            top_k=56,
            score_weights=(6, 256, 0),
        ),
        CascadeStage(
            network=refinement_network,
            min_score=-3 * logit_unit,
            keep_score=2 * logit_unit,
            top_k=7,
            score_weights=(137, 119, 0),
        ),
        CascadeStage(
            network=refinement_network,
            min_score=-2 * logit_unit,
            keep_score=0,
            top_k=3,
            score_weights=(212, 12, 32),
        ),
        CascadeStage(
            network=refinement_network,
            min_score=-2 * logit_unit,
            keep_score=-logit_unit,
            top_k=2,
            score_weights=(173, 6, 78),
        ),
    )


def train_cascade(
    datasets: Sequence[Sequence[Photo]], context: TrainingContext, schedule: TrainingSchedule
) -> Model:
    """Train the templates and both networks, then calibrate on the validation split.

    Args:
        datasets: The labeled images of each dataset. Label tightness is estimated per dataset.
        context: The training run.
        schedule: The length of each step.

    Returns:
        The calibrated model.

    Raises:
        LabelError: The training split or the validation split has no plate.
    """
    if len({is_validation_image(photo) for photo in chain(*datasets) if len(photo.boxes)}) < 2:
        raise LabelError(
            "too few images with a plate for a training and a validation split; "
            "the default preset needs fewer"
        )
    trainer = CascadeTrainer(context, schedule.images_per_round)
    photos = list(chain(*datasets))
    is_validation = np.array([is_validation_image(photo) for photo in photos])

    def select_training_images(annotated_images: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
        return list(compress(annotated_images, ~is_validation))

    def regenerate_pseudo_labels() -> list[AnnotatedImage]:
        return [
            annotated_image
            for dataset in datasets
            for annotated_image in generate_pseudo_labels(
                context, dataset, trainer.refinement_network
            )
        ]

    # Box labels are loose and axis-aligned, so a network trained only on synthetic plates
    # pseudo-labels the real ones. This is repeated after training on synthetic plates at the
    # estimated tilts, and again after training on real plates.
    annotated_images = [convert_labels(photo) for photo in photos]
    for seed, coverage, round_count in zip(
        _PRETRAINING_SEEDS, _SYNTHETIC_COVERAGES, schedule.pretraining_rounds, strict=True
    ):
        trainer.pretrain(
            seed,
            select_training_images(annotated_images),
            AugmentationConfig(synthetic_probability=1, synthetic_coverage=coverage),
            round_count,
        )
        annotated_images = regenerate_pseudo_labels()
    proposal_model = templates.fit_templates(
        context,
        select_training_images(annotated_images),
        _MIXED_AUGMENTATION,
        scene_count=schedule.template_scenes,
    )
    trainer.train(
        proposal_model,
        select_training_images(annotated_images),
        range(schedule.early_rounds),
        schedule.rounds,
    )
    annotated_images = regenerate_pseudo_labels()
    trainer.train(
        proposal_model,
        select_training_images(annotated_images),
        range(schedule.early_rounds, schedule.rounds),
        schedule.rounds,
    )
    model = _attach_stages(
        proposal_model,
        build_cascade_stages(trainer.first_stage_network, trainer.refinement_network),
    )
    pseudo_labeled = zip(photos, regenerate_pseudo_labels(), strict=True)
    return calibrate_thresholds(context, model, list(compress(pseudo_labeled, is_validation)))


class CascadeTrainer:
    """Trains both networks. Workers generate the next round's samples during each round."""

    first_stage_network: RefinementNetwork
    refinement_network: RefinementNetwork

    def __init__(self, context: TrainingContext, images_per_round: int) -> None:
        raise_mmap_threshold()
        self._run, self._images_per_round = context, images_per_round
        self._trainers = (
            NetworkTrainer(
                FIRST_STAGE_ARCHITECTURE, context.create_rng(StepSeed.FIRST_STAGE_NETWORK)
            ),
            NetworkTrainer(
                REFINEMENT_ARCHITECTURE, context.create_rng(StepSeed.REFINEMENT_NETWORK)
            ),
        )

    def pretrain(
        self,
        seed: StepSeed,
        annotated_images: Sequence[AnnotatedImage],
        augmentation: AugmentationConfig,
        round_count: int,
    ) -> None:
        """Train on simulated proposals around each image's first plate, without mining."""
        untrained_model = templates.create_untrained_model()
        sample_generator = SampleGenerator(
            model=untrained_model,
            augmentation=augmentation,
            scanned_scene_count=0,
            unscanned_scene_count=4,
            labels_complete=False,
        )
        images_with_plates = [
            _keep_first_plate(annotated_image)
            for annotated_image in annotated_images
            if len(annotated_image.plates)
        ]
        title = f"Pretraining at {augmentation.synthetic_coverage:.0%} coverage"
        self._train_rounds(
            seed,
            title,
            lambda: sample_generator,
            images_with_plates,
            range(round_count),
            round_count,
        )

    def train(
        self,
        proposal_model: Model,
        annotated_images: Sequence[AnnotatedImage],
        rounds: range,
        total_rounds: int,
    ) -> None:
        """Run `rounds` of `total_rounds`, mining with `proposal_model` and the current networks."""

        def create_sample_generator() -> SampleGenerator:
            # `SampleGenerator` applies its own score and count limits.
            make_stage = partial(CascadeStage, min_score=0, keep_score=0, top_k=0)
            first_stage = make_stage(
                network=self.first_stage_network, score_weights=_OBJECTNESS_ONLY_WEIGHTS
            )
            later_stage = make_stage(
                network=self.refinement_network, score_weights=_AVERAGING_WEIGHTS
            )
            model = _attach_stages(proposal_model, [first_stage, later_stage, later_stage])
            return SampleGenerator(
                model=model,
                augmentation=_MIXED_AUGMENTATION,
                scanned_scene_count=2,
                unscanned_scene_count=2,
                labels_complete=False,
            )

        self._train_rounds(
            StepSeed.CASCADE_TRAINING,
            "Training networks",
            create_sample_generator,
            annotated_images,
            rounds,
            total_rounds,
        )

    def _train_rounds(
        self,
        seed: StepSeed,
        title: str,
        create_sample_generator: Callable[[], SampleGenerator],
        annotated_images: Sequence[AnnotatedImage],
        rounds: range,
        total_rounds: int,
    ) -> None:
        def start_sampling(round_index: int) -> Iterator[tuple[RoiSamples, RoiSamples]]:
            order = self._run.create_rng(seed.for_round(round_index)).permutation(
                len(annotated_images)
            )
            indices = np.resize(order, self._images_per_round).tolist()
            return self._run.map_async(
                seed.for_round(round_index),
                create_sample_generator(),
                [annotated_images[k] for k in indices],
            )

        pending_samples = start_sampling(rounds.start)
        for round_index in self._run.track_progress(rounds, title, len(rounds)):
            samples = [
                RoiSamples.concatenate(parts) for parts in zip(*pending_samples, strict=True)
            ]
            if round_index + 1 in rounds:
                pending_samples = start_sampling(round_index + 1)
            rate_factors = (
                _compute_learning_rate_factor(round_index / total_rounds),
                _compute_learning_rate_factor((round_index + 1) / total_rounds),
            )
            with ThreadPoolExecutor(1) as executor:  # train both networks concurrently
                first_stage_future = executor.submit(
                    self._trainers[0].train_round, samples[0], rate_factors
                )
                self.refinement_network = self._trainers[1].train_round(samples[1], rate_factors)
            self.first_stage_network = first_stage_future.result()


def _attach_stages(proposal_model: Model, stages: Sequence[CascadeStage]) -> Model:
    return replace(
        proposal_model, stages=tuple(stages), calibration=(1 / (1 << LOGIT_FRACTION_BITS), 0.0)
    )


def _compute_learning_rate_factor(progress: float) -> float:
    """Compute the learning rate as a fraction of its peak, for `progress` in [0, 1]."""
    return min(0.2 + 20 * progress, 1, 1.4 * (1 - progress))


def _keep_first_plate(annotated_image: AnnotatedImage) -> AnnotatedImage:
    ignore_regions = np.vstack([annotated_image.ignore_regions, annotated_image.plates[1:]])
    return replace(
        annotated_image, plates=annotated_image.plates[:1], ignore_regions=ignore_regions
    )
