"""The redaction policy for one image or frame: a denser scan, and a character check.

The constants were selected on the validation split of the training images: see docs/performance.md.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.geometry.quads import compute_side_lengths, expand_quad, quad_to_plate
from gpu_lpd.jobs.redact.thresholds import ScoreThresholds, is_readable
from gpu_lpd.media.characters import find_character_row
from gpu_lpd.modeling.cascade import MAX_TOP_K, CascadeStage
from gpu_lpd.modeling.model import Model

_TOP_K_MULTIPLIER = 3
# Margin around a quad, as a fraction of its length, at a score of 0. It is 0 at a score of 1.
_UNCERTAINTY_MARGIN = 1 / 16


def make_high_recall_model(model: Model) -> Model:
    """Return `model` with an extra scale between adjacent scales, and a larger `top_k` per stage.

    A model without cascade stages already scans densely, and is returned unchanged.
    """
    stages = [stage for stage in model.stages if isinstance(stage, CascadeStage)]
    if not stages:
        return model
    extra_scales = [math.sqrt(larger * smaller) for larger, smaller in pairwise(model.scales)]
    return replace(
        model,
        scales=tuple(sorted([*model.scales, *extra_scales], reverse=True)),
        stages=tuple(
            replace(stage, top_k=min(_TOP_K_MULTIPLIER * stage.top_k, MAX_TOP_K))
            for stage in stages
        ),
    )


def select_mask_plate(
    detection: Plate, gray: np.ndarray, thresholds: ScoreThresholds
) -> Plate | None:
    """Decide whether to mask a detection in a still image, and with which quad.

    Args:
        detection: The detection, in image coordinates.
        gray: The (height, width) uint8 image.
        thresholds: The score thresholds.

    Returns:
        The plate to mask, extended over its character row and by an uncertainty margin; or None if
        the score is too low.
    """
    size = gray.shape[1], gray.shape[0]
    if detection.score < thresholds.compute_image_threshold(detection, size, math.inf):
        return None  # too low for any character count, so most detections skip the segmentation
    character_count, quad = 0, np.array(detection.corners)
    if is_readable(detection):
        character_count, quad = find_character_row(gray, quad)
    if detection.score < thresholds.compute_image_threshold(detection, size, character_count):
        return None
    if not character_count and detection.score < thresholds.high:
        return detection  # probably a false positive, so the mask is not enlarged
    height, length = sorted(compute_side_lengths(quad))
    quad = expand_quad(quad, _UNCERTAINTY_MARGIN * (1 - detection.score) * length / height)
    return quad_to_plate(quad, size, detection.score, detection.track) or detection
