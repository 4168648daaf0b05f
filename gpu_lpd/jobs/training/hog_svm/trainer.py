"""Train the detector of Prates et al. (2013): a linear SVM with one bootstrapping round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpu_lpd.detector import Detector
from gpu_lpd.errors import LabelError
from gpu_lpd.geometry.quad_params import QUAD_FRACTION_BITS
from gpu_lpd.jobs.evaluation import detect_labeled_images
from gpu_lpd.jobs.progress_bar import create_progress_bar
from gpu_lpd.jobs.training.calibration import calibrate_model, find_threshold
from gpu_lpd.jobs.training.hog_svm.mining import mine_false_positives, mine_near_misses
from gpu_lpd.jobs.training.hog_svm.priors import damp_block_means, fold_symmetric, unfold_symmetric
from gpu_lpd.jobs.training.hog_svm.svm import SVM_COSTS, fit_svm, quantize_templates
from gpu_lpd.jobs.training.hog_svm.windows import (
    TemplateGeometry,
    compute_box_descriptors,
    jitter_boxes,
    make_wrong_size_boxes,
    sample_background_boxes,
)
from gpu_lpd.jobs.training.splits import require_plates, sample_photos, split_folds
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.model import Model

PAPER_GEOMETRY = TemplateGeometry()
NEGATIVES_PER_IMAGE = 20
NEAR_MISS_COUNT = 500
DEFAULT_SVM_COSTS = (0.3,)
MAX_COPIES = 40
MIN_SVM_SCORE = -1.25
"""Minimum SVM output of a proposal: slightly beyond the negative margin."""
OCTAVE_BONUS = 0.1
"""In SVM output units. Fine levels have the most windows, and so the most false positives."""
VOTE_MARGIN = 0.6
"""In SVM output units. A wider margin admits more wrongly sized boxes to box voting."""
MIN_IMAGES_FOR_HOLDOUT = 25
MAX_CALIBRATION_IMAGES = 150
MIN_THRESHOLD = 0.2
"""Lower bound of `threshold`, even if a lower one gives under one false positive per image."""


@dataclass(frozen=True, kw_only=True)
class TrainingBudget:
    """Limits that bound training time and memory, whatever the dataset size."""

    max_positives: int = 2000
    max_negative_images: int = 200
    min_negatives: int = 1540  # as in the paper: 20 from each of 77 images
    max_mined_images: int = 200
    max_hard_negatives: int = 1000
    svm_costs: tuple[float, ...] = SVM_COSTS


FULL_BUDGET = TrainingBudget()


class _Samples(NamedTuple):
    """The descriptors of one image's positive or negative windows."""

    photo: Photo
    features: np.ndarray  # uint8 (n, block rows, block columns, channels)
    is_plate: bool


def train_hog_svm(
    photos: Sequence[Photo],
    *,
    geometry: TemplateGeometry = PAPER_GEOMETRY,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Model:
    """Train a model on four fifths of the images, and calibrate it on the rest.

    With fewer than `MIN_IMAGES_FOR_HOLDOUT` images, all are trained on. The last fifth is then
    excluded only from mining, so the false positives that set the threshold are still unseen.

    Args:
        photos: Labeled images.
        geometry: The template's geometry.
        seed: Random seed.
        device: Device that runs detection.
        progress: Whether to show progress bars.

    Returns:
        The calibrated model.

    Raises:
        LabelError: Fewer than two images have a plate, or there is no background.
    """
    require_plates(photos, 2)
    rng = np.random.default_rng(seed)
    training_photos, validation_photos = split_folds(photos, seed=seed)[0]
    fitting_photos = photos if len(photos) < MIN_IMAGES_FOR_HOLDOUT else training_photos
    scales = geometry.compute_scale_factors(photos)
    model = fit_template_model(
        fitting_photos,
        geometry,
        scales,
        rng,
        mining_photos=training_photos,
        device=device,
        progress=progress,
    )
    return _calibrate(
        model, sample_photos(validation_photos, MAX_CALIBRATION_IMAGES, rng), device, progress
    )


def fit_template_model(
    photos: Sequence[Photo],
    geometry: TemplateGeometry,
    scales: tuple[float, ...],
    rng: np.random.Generator,
    *,
    mining_photos: Sequence[Photo],
    budget: TrainingBudget = FULL_BUDGET,
    device: str,
    progress: bool = False,
) -> Model:
    """Fit a template, mine hard negatives, and fit it again.

    Args:
        photos: Images that provide positives and random negatives.
        geometry: The template's geometry.
        scales: The model's pyramid scale factors.
        rng: Random generator.
        mining_photos: Images that are mined for false positives.
        budget: Limits on the sample counts.
        device: Device that runs detection.
        progress: Whether to show progress bars.

    Returns:
        An uncalibrated model whose logit is the SVM output.

    Raises:
        LabelError: No background window can be sampled.
    """

    def compute_samples(
        windows: dict[Photo, np.ndarray], is_plate: bool, title: str
    ) -> list[_Samples]:
        samples = []
        for photo, boxes in create_progress_bar(
            windows.items(), title, unit=" images", enabled=progress
        ):
            if len(boxes):
                gray = read_gray(photo.path)
                features = compute_box_descriptors(gray, boxes, geometry, rng if is_plate else None)
                samples.append(_Samples(photo, features, is_plate))
        return samples

    negatives_per_image = max(NEGATIVES_PER_IMAGE, budget.min_negatives // len(photos))
    negatives = {
        photo: sample_background_boxes(photo, negatives_per_image, scales, geometry, rng)
        for photo in sample_photos(photos, budget.max_negative_images, rng)
    }
    if not any(map(len, negatives.values())):
        raise LabelError("the plates fill the images; training needs some background too")
    positives = _sample_positives(photos, budget.max_positives, geometry, rng)
    samples = compute_samples(positives, True, "Positives")
    samples += compute_samples(negatives, False, "Random negatives")
    model = _fit_template(samples, geometry, scales, DEFAULT_SVM_COSTS)

    mined_photos = sample_photos(mining_photos, budget.max_mined_images, rng)
    hard_negatives = mine_false_positives(
        model, mined_photos, budget.max_hard_negatives, device, progress
    )
    samples += compute_samples(hard_negatives, False, "Hard negatives")
    if len(positives) <= budget.max_mined_images:
        near_misses = mine_near_misses(model, geometry, list(positives), NEAR_MISS_COUNT, progress)
    else:
        # A large dataset has some loose labels, whose top near misses are the true plates.
        near_misses = {
            photo: make_wrong_size_boxes(boxes, rng) for photo, boxes in positives.items()
        }
    samples += compute_samples(near_misses, False, "Near misses")
    model = _fit_template(samples, geometry, scales, budget.svm_costs)
    bonus, margin = (round(output / model.calibration[0]) for output in (OCTAVE_BONUS, VOTE_MARGIN))
    return replace(model, octave_bonus=bonus, vote_margin=margin)


def _sample_positives(
    photos: Sequence[Photo], target_count: int, geometry: TemplateGeometry, rng: np.random.Generator
) -> dict[Photo, np.ndarray]:
    """Sample about `target_count` jittered plate boxes, repeating or subsampling the plates."""
    labeled = [photo for photo in photos if len(photo.boxes)]
    samples_per_plate = target_count / sum(len(photo.boxes) for photo in labeled)
    copy_count = min(max(int(samples_per_plate), 1), MAX_COPIES)
    sampled_photos = sample_photos(labeled, max(int(samples_per_plate * len(labeled)), 1), rng)
    return {photo: jitter_boxes(photo.boxes, copy_count, geometry, rng) for photo in sampled_photos}


def _fit_template(
    samples: Sequence[_Samples],
    geometry: TemplateGeometry,
    scales: tuple[float, ...],
    costs: Sequence[float],
) -> Model:
    hog_config, column_count = geometry.hog_config, samples[0].features.shape[2]
    features = np.concatenate(
        [
            damp_block_means(fold_symmetric(sample.features, hog_config), hog_config)
            for sample in samples
        ]
    )
    counts = [len(sample.features) for sample in samples]
    is_plate = np.repeat([sample.is_plate for sample in samples], counts)
    groups = np.repeat([str(sample.photo.path) for sample in samples], counts)
    svm_weights, bias = fit_svm(features.reshape(len(features), -1), is_plate, groups, costs)
    template = unfold_symmetric(
        damp_block_means(svm_weights.reshape(1, *features.shape[1:]), hog_config),
        column_count,
        hog_config,
    )
    weights, biases, score_scale = quantize_templates(template, np.array([bias]))
    half_width, half_height = (side << (QUAD_FRACTION_BITS - 1) for side in geometry.plate_size)
    return Model(
        hog_config=hog_config,
        weights=weights,
        biases=biases,
        template_axes=np.array([[half_width, 0, 0, half_height]], np.int32),
        stride=geometry.stride,
        scales=scales,
        pad=geometry.pad,
        min_score=round(MIN_SVM_SCORE * score_scale),
        calibration=(1 / score_scale, 0.0),
        threshold=0.5,
        cautious_threshold=0.5,
    )


def _calibrate(model: Model, photos: Sequence[Photo], device: str, progress: bool) -> Model:
    """Apply Platt scaling, and set thresholds for at most one false positive per image."""
    detector = Detector(model, device=device, threshold=0)
    results = detect_labeled_images(detector, photos, title="Calibrating" if progress else None)
    model, matches = calibrate_model(model, results)
    false_positives = matches.detections["score"][matches.detections["iou"] == 0]
    cautious_threshold = find_threshold(false_positives, len(photos))
    return replace(
        model,
        threshold=max(cautious_threshold, MIN_THRESHOLD),
        cautious_threshold=cautious_threshold,
    )
