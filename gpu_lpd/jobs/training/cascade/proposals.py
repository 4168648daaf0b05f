"""Training proposals: simulated around labeled plates, and mined with the current model."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.backends.cpu.cascade import cascade_stage_forward
from gpu_lpd.backends.cpu.nms import nms_proposals
from gpu_lpd.jobs.training.cascade.targets import NEGATIVE_IOU, RoiSamples
from gpu_lpd.jobs.training.cascade.templates import simulate_proposals
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.augmentation import (
    AugmentationConfig,
    augment_scene,
    crop_near_subject,
)
from gpu_lpd.jobs.training.data.scenes import AnnotatedImage, Scene
from gpu_lpd.modeling.cascade import LOGIT_FRACTION_BITS, CascadeStage
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid

FIRST_STAGE_PLATE_SIZES, REFINEMENT_PLATE_SIZES = [(44, 18)], [(44, 18), (12, 5)]
"""A proposal's size in each branch's RoI patch, in pixels. (12, 5) is the context branch."""

_STAGE_TOP_KS = 20, 5, 2  # proposals kept from a scanned scene at each cascade stage
_HARD_NEGATIVE_SCORE, _UNLABELED_PLATE_SCORE = -(2 << LOGIT_FRACTION_BITS), 3 << LOGIT_FRACTION_BITS
_MAX_PLATES_PER_SCENE = 2
_CLOSE_UP_PROBABILITY = 0.22


@dataclass(frozen=True, kw_only=True)
class SampleGenerator:
    """A picklable task that generates first-stage and refinement samples from one image."""

    model: Model
    """The current model, whose false positives become hard negatives."""
    augmentation: AugmentationConfig
    scanned_scene_count: int
    """Number of augmented scenes that `model` is run on."""
    unscanned_scene_count: int
    """Number of further scenes with simulated proposals only; scanned if there is no plate."""
    labels_complete: bool
    """Whether every plate is labeled. If not, a confident detection may be an unlabeled plate."""

    def __call__(
        self, rng: Generator, annotated_image: AnnotatedImage
    ) -> tuple[RoiSamples, RoiSamples]:
        source_scene = annotated_image.load_scene()
        labels_incomplete = (
            not self.labels_complete
            and len(source_scene.plates) + len(source_scene.ignore_regions) > 0
        )
        # Empty arrays with the right shapes, so that concatenation always works.
        pairs = [_sample_scene(rng, replace(source_scene, plates=quad_ops.EMPTY), [])]
        if self.labels_complete:  # false positives may be far from any plate
            pairs.append(
                _sample_scene(
                    rng, *_mine_proposals(rng, source_scene, self.model, labels_incomplete=False)
                )
            )
        unscanned_count = self.unscanned_scene_count if len(source_scene.plates) else 0
        for _ in range(self.scanned_scene_count + self.unscanned_scene_count - unscanned_count):
            scene = augment_scene(rng, source_scene, self.augmentation)
            model = _rescale_model(rng, scene, self.model)
            scene, mined_proposals = _mine_proposals(
                rng, scene, model, labels_incomplete=labels_incomplete
            )
            pairs.append(_sample_scene(rng, scene, mined_proposals))
            if len(scene.distractors) and rng.random() < _CLOSE_UP_PROBABILITY:
                pairs.append(_sample_distractor_close_up(rng, scene))
        for _ in range(unscanned_count):
            pairs.append(
                _sample_scene(
                    rng,
                    augment_scene(
                        rng, source_scene, replace(self.augmentation, mean_distractor_count=0)
                    ),
                    [],
                )
            )
        first_stage_samples, refinement_samples = map(
            RoiSamples.concatenate, zip(*pairs, strict=True)
        )
        return first_stage_samples, refinement_samples


def _sample_scene(
    rng: Generator, scene: Scene, mined_proposals: list[np.ndarray]
) -> tuple[RoiSamples, RoiSamples]:
    """Build samples from simulated and mined proposals.

    `mined_proposals[0]` goes to the first-stage network, and the rest to the refinement network.
    """
    plates = scene.plates[:_MAX_PLATES_PER_SCENE]
    coarse_proposals = [
        simulate_proposals(rng, plates.repeat(5, axis=0)),
        _sample_misaligned_proposals(rng, plates),
        *mined_proposals[:1],
    ]
    fine_proposals = [
        simulate_proposals(rng, plates),
        _sample_misaligned_proposals(rng, plates),
        _sample_refined_proposals(rng, plates),
        *mined_proposals[1:],
    ]
    return (
        RoiSamples.from_proposals(scene, np.vstack(coarse_proposals), FIRST_STAGE_PLATE_SIZES),
        RoiSamples.from_proposals(scene, np.vstack(fine_proposals), REFINEMENT_PLATE_SIZES),
    )


def _sample_distractor_close_up(rng: Generator, scene: Scene) -> tuple[RoiSamples, RoiSamples]:
    """Crop tightly to a distractor, so that filling the image does not imply a plate."""
    distractor_index = rng.integers(len(scene.distractors))
    ignore_regions = np.vstack([scene.ignore_regions, scene.plates])
    scene = replace(scene, plates=quad_ops.EMPTY, ignore_regions=ignore_regions)
    scene = crop_near_subject(rng, scene, scene.distractors[distractor_index])
    copies = scene.distractors[[distractor_index] * 3]
    return _sample_scene(
        rng, scene, [simulate_proposals(rng, copies), quad_ops.add_jitter(rng, copies, 0.25)]
    )


def _rescale_model(rng: Generator, scene: Scene, model: Model) -> Model:
    """Set the model's pyramid scales so that it can detect the scene's smallest plate."""
    min_sqrt_area = np.sqrt(quad_ops.compute_areas(scene.plates)).min(initial=30)
    max_scale = np.clip(rng.uniform(12, 24) / min_sqrt_area, 0.7, 1.3)
    return replace(model, min_image_pixels=0, scales=tuple(max_scale / 2**k for k in range(6)))


def _mine_proposals(
    rng: Generator, scene: Scene, model: Model, *, labels_incomplete: bool
) -> tuple[Scene, list[np.ndarray]]:
    """Run the cascade on `scene`, and collect each stage's input proposals.

    Returns:
        The scene with its false positives added to `distractors`, and the proposals of each stage
        followed by jittered copies of all distractors. If `labels_incomplete`, the most confident
        false positives are added to `ignore_regions` instead.
    """
    plan = plan_pyramid(model, ScanOptions(), *scene.size)
    if not plan.levels:
        return scene, []
    quads, scores = CpuBackend(model, model.stride).generate_proposals(scene.octaves, plan)
    stage_inputs = []
    for stage, top_k in zip(model.stages, _STAGE_TOP_KS, strict=False):
        assert isinstance(stage, CascadeStage)
        quads, scores = nms_proposals(quads, scores, plan, -MAX_EXACT_SUM, MAX_EXACT_SUM, top_k)
        stage_inputs.append(quad_ops.from_fixed(quads))
        quads, scores = cascade_stage_forward(scene.octaves, quads, scores, stage)

    detections = quad_ops.from_fixed(quads)
    is_off_plate = (
        quad_ops.compute_iou(detections, scene.plates).max(axis=1, initial=0) < NEGATIVE_IOU
    )
    is_distractor = quad_ops.compute_iou(detections, scene.distractors).any(axis=1)
    is_unlabeled_plate = (
        is_off_plate & ~is_distractor & (scores > _UNLABELED_PLATE_SCORE) & labels_incomplete
    )
    false_positives = detections[
        is_off_plate
        & ~is_unlabeled_plate
        & (scores > _HARD_NEGATIVE_SCORE)
        & (quad_ops.compute_areas(detections) > 0)
    ]
    hard_negatives = quad_ops.add_jitter(
        rng, np.vstack([false_positives.repeat(3, axis=0), scene.distractors]), 0.3
    )
    ignore_regions, distractors = (
        np.vstack([scene.ignore_regions, detections[is_unlabeled_plate]]),
        np.vstack([scene.distractors, false_positives]),
    )
    return replace(scene, ignore_regions=ignore_regions, distractors=distractors), [
        *stage_inputs,
        hard_negatives,
    ]


def _sample_refined_proposals(rng: Generator, plates: np.ndarray, count: int = 4) -> np.ndarray:
    """Simulate `count` proposals per plate as they are after one or two cascade stages."""
    amounts = np.exp(rng.uniform(np.log(0.1), np.log(1.1), count * len(plates)))
    return quad_ops.add_jitter(rng, plates.repeat(count, axis=0), amounts)


def _sample_misaligned_proposals(rng: Generator, plates: np.ndarray) -> np.ndarray:
    """Sample one proposal per plate on its end, one row, its context or its small print."""
    min_fractions = np.array([(0.35, 0.9), (0.7, 0.4), (1.0, 1.2), (0.25, 0.12)])
    max_fractions = np.array([(0.7, 1.1), (1.0, 0.65), (2.0, 2.0), (0.6, 0.22)])
    kinds = rng.choice(len(min_fractions), len(plates), p=[0.3, 0.25, 0.3, 0.15])
    is_squarish = np.divide(*quad_ops.compute_side_lengths(plates).T) < 2.3
    kinds[is_squarish & (rng.random(len(plates)) < 0.35)] = 1
    fractions = rng.uniform(min_fractions[kinds], max_fractions[kinds])
    shifts = (
        (1 - fractions) * rng.uniform(-1, 1, fractions.shape) * np.where(fractions < 1, 1.2, 0.6)
    )
    return quad_ops.add_jitter(
        rng,
        quad_ops.extract_subquads(plates, np.hstack([shifts - fractions, shifts + fractions])),
        0.25,
    )
