"""Calibrate the default model and select its two thresholds on the validation split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_lpd.detector import Detector
from gpu_lpd.jobs.training.calibration import calibrate_model, find_threshold
from gpu_lpd.jobs.training.context import TrainingContext
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.scenes import AnnotatedImage
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.model import Model

MAX_EMPTY_IMAGE_FPPI, MAX_FPPI = 0.05, 0.2
"""False positives per image at `threshold`: on images without a plate, and on all images.

The second is higher because most false positives beside a labeled plate are unlabeled plates.
"""
MAX_CAUTIOUS_FPPI = 0.5
"""False positives per image at `cautious_threshold`, on all images."""


def calibrate_thresholds(
    context: TrainingContext,
    model: Model,
    validation_images: Sequence[tuple[Photo, AnnotatedImage]],
) -> Model:
    """Calibrate the scores, and set `threshold` and `cautious_threshold`.

    Args:
        context: The training run.
        model: The trained model.
        validation_images: Each image with its pseudo-labels, which replace its labels.

    Returns:
        The calibrated model.
    """
    detector, results = Detector(model, device=context.device, threshold=0), []
    for photo, annotated_image in context.track_progress(
        validation_images, "Calibrating", len(validation_images)
    ):
        boxes, crowd = (
            quad_ops.to_boxes(annotated_image.plates),
            quad_ops.to_boxes(annotated_image.ignore_regions),
        )
        relabeled = Photo(photo.path, photo.width, photo.height, boxes, crowd)
        results.append((relabeled, detector.detect(photo.path)))

    model, matches = calibrate_model(model, results)
    detections = matches.detections
    false_positives = detections[detections["iou"] == 0]
    empty_indices = [i for i, (photo, _) in enumerate(validation_images) if not len(photo.boxes)]
    empty_image_scores = false_positives["score"][
        np.isin(false_positives["image_index"], empty_indices)
    ]
    threshold = max(
        find_threshold(false_positives["score"], MAX_FPPI * len(validation_images)),
        find_threshold(empty_image_scores, MAX_EMPTY_IMAGE_FPPI * len(empty_indices)),
    )
    cautious_threshold = find_threshold(
        false_positives["score"], MAX_CAUTIOUS_FPPI * len(validation_images)
    )
    return replace(
        model, threshold=threshold, cautious_threshold=min(cautious_threshold, threshold)
    )
