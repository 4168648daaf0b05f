"""Pseudo-labeling: refine axis-aligned, often loose, box labels into plate quads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from gpu_lpd.backends.cpu.cascade import cascade_stage_forward
from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.geometry.quad_params import QUAD_PARAM_COUNT
from gpu_lpd.jobs.training.context import StepSeed, TrainingContext
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.scenes import MIN_PLATE_SQRT_AREA, AnnotatedImage
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.cascade import CascadeStage, RefinementNetwork
from gpu_lpd.modeling.fixed_point import SCORE_WEIGHT_BITS

_INITIAL_TILTS = -0.6, -0.4, -0.2, 0, 0.2, 0.4, 0.6
_TOP_START_COUNT = 3
_TIGHT_LABEL_IOU = 0.82  # labels are tight if their median IoU with the regressed quads is higher


def convert_labels(photo: Photo) -> AnnotatedImage:
    """Convert an image's labels to quads, from their corners or else their boxes.

    Crowd labels and plates below `MIN_PLATE_SQRT_AREA` become ignore regions.
    """
    is_large = _is_large_enough(photo)
    ignored_boxes = np.vstack([photo.boxes[~is_large], photo.crowd])
    plates = quad_ops.from_boxes(photo.boxes)
    plates[_has_corners(photo)] = _polygons_to_upright_quads(photo.corners[_has_corners(photo)])
    return AnnotatedImage(photo.path, plates[is_large], quad_ops.from_boxes(ignored_boxes))


def generate_pseudo_labels(
    context: TrainingContext,
    photos: Sequence[Photo],
    network: RefinementNetwork,
    *,
    trust_labels: bool = False,
) -> list[AnnotatedImage]:
    """Replace each box label of one dataset with the quad that `network` regresses from it.

    If the labels are tight, each quad is then stretched to fill its box. A quad that disagrees with
    its box is replaced by the box, less the dataset's median margin. Labels that have corners are
    kept.

    Args:
        context: The training run.
        photos: The labeled images of one dataset.
        network: The refinement network.
        trust_labels: Treat the labels as tight, whatever their IoU with the quads.

    Returns:
        The annotated images, in the order of `photos`.
    """
    annotated_images = [convert_labels(photo) for photo in photos]
    refined_quads = context.map(
        StepSeed.PSEUDO_LABELS,
        "Pseudo-labeling",
        partial(_refine_labels, network),
        annotated_images,
    )
    quads = np.vstack(refined_quads)
    label_quads = np.vstack([annotated_image.plates for annotated_image in annotated_images])
    label_boxes = quad_ops.to_boxes(label_quads)
    if not len(label_boxes):
        return annotated_images

    boxes = quad_ops.to_boxes(quads)
    ious = np.array(
        [box_iou(box, label).item() for box, label in zip(boxes, label_boxes, strict=True)]
    )
    is_tight = trust_labels or np.median(ious) > _TIGHT_LABEL_IOU
    median_ratios = np.ones(2) if is_tight else np.median(boxes[:, 2:] / label_boxes[:, 2:], axis=0)
    size_ratios = boxes[:, 2:] / (label_boxes[:, 2:] * median_ratios)
    agrees = (
        (ious > 0.4) & (size_ratios > (0.78, 0.68)).all(axis=1) & (size_ratios < 1.35).all(axis=1)
    )
    if is_tight:
        quads *= np.tile(1 / size_ratios, 4)
        quads[:, :2] += (
            quad_ops.from_boxes(label_boxes)[:, :2]
            - quad_ops.from_boxes(quad_ops.to_boxes(quads))[:, :2]
        )
    fallback = quad_ops.from_boxes(label_boxes) * [1, 1, *median_ratios, *median_ratios, 1, 1]
    quads = np.where(agrees[:, None], quads, fallback)
    has_corners = np.concatenate([_has_corners(photo)[_is_large_enough(photo)] for photo in photos])
    quads[has_corners] = label_quads[has_corners]

    split_indices = np.cumsum(
        [len(annotated_image.plates) for annotated_image in annotated_images]
    )[:-1]
    return [
        replace(image, plates=plates)
        for image, plates in zip(annotated_images, np.split(quads, split_indices), strict=True)
    ]


def _is_large_enough(photo: Photo) -> np.ndarray:
    return np.sqrt(photo.boxes[:, 2:].prod(axis=1)) >= MIN_PLATE_SQRT_AREA


def _has_corners(photo: Photo) -> np.ndarray:
    return ~np.isnan(photo.corners).any(axis=(1, 2))


def _polygons_to_upright_quads(points: np.ndarray) -> np.ndarray:
    """Convert (n, 4, 2) polygons with any first corner and winding order to upright quads."""
    is_counterclockwise = quad_ops.compute_areas(quad_ops.from_corners(points)) < 0
    points = np.where(is_counterclockwise[:, None, None], points[:, ::-1], points)
    rotations = np.stack(
        [quad_ops.from_corners(np.roll(points, k, axis=1)) for k in range(4)], axis=1
    )
    return rotations[np.arange(len(points)), rotations[:, :, 2].argmax(axis=1)]


def _refine_labels(
    network: RefinementNetwork, rng: Generator, annotated_image: AnnotatedImage
) -> np.ndarray:
    """Regress each plate's quad from several initial tilts, then refine the best results."""
    if not len(annotated_image.plates):
        return quad_ops.EMPTY
    octaves = annotated_image.load_scene().octaves
    stage = CascadeStage(
        network=network,
        min_score=0,
        keep_score=0,
        top_k=0,
        score_weights=(0, 0, 1 << SCORE_WEIGHT_BITS),
    )

    def refine_quads(initial_quads: np.ndarray, pass_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return refined quads (starts, plates, 8) and their IoU-quality logits."""
        quads = quad_ops.to_fixed(initial_quads.reshape(-1, QUAD_PARAM_COUNT))
        logits = np.zeros(len(quads), int)
        for _ in range(pass_count):
            quads, logits = cascade_stage_forward(octaves, quads, logits, stage)
            quads[quads[:, 2] < 0] *= quad_ops.ROTATE_180
        return quad_ops.from_fixed(quads).reshape(initial_quads.shape), logits.reshape(
            initial_quads.shape[:2]
        )

    boxes = quad_ops.from_boxes(quad_ops.to_boxes(annotated_image.plates))
    quads, quality_logits = refine_quads(
        np.stack([_tilt_quads(boxes, rise) for rise in _INITIAL_TILTS]), pass_count=3
    )
    best_quads = np.take_along_axis(
        quads, np.argsort(-quality_logits, axis=0)[:_TOP_START_COUNT, :, None], axis=0
    )
    consensus = np.median(best_quads, axis=0)
    quads, _ = refine_quads(
        np.stack([quad_ops.add_jitter(rng, consensus, 0.15) for _ in range(5)]), pass_count=1
    )
    return np.median(quads, axis=0)


def _tilt_quads(boxes: np.ndarray, rise: float) -> np.ndarray:
    """Shrink upright quads slightly, and slant their long sides by `rise` times the height."""
    quads = boxes.copy()
    quads[:, 3], quads[:, 5] = rise * boxes[:, 5], (1 - abs(rise)) * boxes[:, 5]
    return quads * np.repeat([1, 0.92, 0.92, 1], 2)
