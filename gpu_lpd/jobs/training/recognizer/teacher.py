"""Use an earlier recognizer to check pseudo-labels, and to locate the characters of real plates."""

from dataclasses import replace

import numpy as np

from gpu_lpd.jobs.training.recognizer.prediction import Prediction, predict_text
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.samples import (
    CROP_PLATE_SIZE,
    CROP_SIZE,
    MAX_TEXT_LENGTH,
)
from gpu_lpd.jobs.training.recognizer.splicing import find_character_boundaries, reorder_characters
from gpu_lpd.modeling.recognizer import (
    PATCH_SIZE,
    PLATE_SIZE,
    STEP_COUNT,
    STEPS_PER_POSITION,
    UNREADABLE,
    Recognizer,
)

_MIN_AGREEMENT = 0.5  # the teacher's probability of an uncertain label, for it to be trained on
_MAX_REJECTED_PROBABILITY = 1e-4  # a label that the teacher was trained on, and still finds wrong
_MIN_RELABEL_PROBABILITY = 0.9
_MIN_RELABEL_LENGTH = 5
_MIN_SPLICED_PROBABILITY = 0.1
_STEPS_PER_ROW = STEP_COUNT // 2
_POSITION_WIDTH = PATCH_SIZE[0] * STEPS_PER_POSITION / _STEPS_PER_ROW  # pixels of the patch
_POSITION_OFFSET = -0.5  # from the left edge of a position to its character's mean center


def refine_real_crops(real_crops: RealCrops, teacher: Recognizer) -> RealCrops:
    """Revise the training labels, and find the boundaries of their characters.

    An `uncertain` plate is trained on if `teacher` agrees with its label. A plate whose label
    `teacher` rejects gets the teacher's text if that is confident, and is dropped otherwise.

    Args:
        real_crops: From `real_plates.extract_real_crops`.
        teacher: A recognizer that was trained on them.

    Returns:
        The same crops, with new texts, roles and boundaries. The validation split is unchanged.
    """
    texts, roles = real_crops.texts.astype(object), real_crops.roles.astype(object)
    boundaries = real_crops.boundaries.copy()
    for index in np.flatnonzero(np.isin(real_crops.roles, ("train", "uncertain"))):
        crop = real_crops.crops[index]
        prediction = predict_text(teacher, crop, texts[index])
        min_probability = _MAX_REJECTED_PROBABILITY if roles[index] == "train" else _MIN_AGREEMENT
        if prediction.label_probability < min_probability:
            if not _is_confident(prediction):
                roles[index] = "uncertain"
                continue
            texts[index] = prediction.text
        roles[index] = "train"
        columns = _find_boundaries(teacher, crop, texts[index], prediction.steps)
        boundaries[index, : len(columns)] = columns
    refined = replace(
        real_crops, texts=texts.astype(str), roles=roles.astype(str), boundaries=boundaries
    )
    return refined.drop_validation_texts()


def _is_confident(prediction: Prediction) -> bool:
    return (
        prediction.probability >= _MIN_RELABEL_PROBABILITY
        and _MIN_RELABEL_LENGTH <= len(prediction.text) <= MAX_TEXT_LENGTH
        and UNREADABLE not in prediction.text
    )


def _find_boundaries(
    teacher: Recognizer, crop: np.ndarray, text: str, steps: np.ndarray
) -> list[int]:
    """Return the characters' boundaries, if `teacher` can read the plate after a test splice."""
    if len(steps) != len(text):
        return []
    patch_x = steps % _STEPS_PER_ROW // STEPS_PER_POSITION * _POSITION_WIDTH + _POSITION_OFFSET
    centers = CROP_SIZE[0] / 2 + (patch_x - PATCH_SIZE[0] / 2) * CROP_PLATE_SIZE[0] / PLATE_SIZE[0]
    if not (boundaries := find_character_boundaries(crop, centers)):
        return []
    order = [0, *range(len(text) - 2, 0, -1), len(text) - 1]
    prediction = predict_text(teacher, *reorder_characters(crop, text, boundaries, order))
    return boundaries if prediction.label_probability >= _MIN_SPLICED_PROBABILITY else []
