"""Cross-validation splits and random subsets of labeled images."""

from collections.abc import Sequence

import numpy as np

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels import Photo

FOLD_COUNT = 5
_MAX_GROUP_COUNT = 50


def split_folds(photos: Sequence[Photo], *, seed: int) -> list[tuple[list[Photo], list[Photo]]]:
    """Split images into `FOLD_COUNT` folds, stratified by whether they contain a plate.

    Consecutive images are assigned in groups: they are often frames of one video or copies of one
    image, which would otherwise leak from the training set into the validation set.

    Args:
        photos: Labeled images in dataset order.
        seed: Random seed.

    Returns:
        A (training images, validation images) pair for each fold.
    """
    rng = np.random.default_rng(seed)
    has_plate = np.array([len(photo.boxes) > 0 for photo in photos], bool)
    fold_indices = np.empty(len(photos), int)
    for stratum in (has_plate, ~has_plate):
        image_count = int(stratum.sum())
        group_count = min(image_count, _MAX_GROUP_COUNT)
        fold_indices[stratum] = (
            rng.permutation(group_count)[
                np.arange(image_count) * group_count // max(image_count, 1)
            ]
            % FOLD_COUNT
        )
    pairs = list(zip(photos, fold_indices, strict=True))
    return [
        (
            [photo for photo, fold in pairs if fold != validation_fold],
            [photo for photo, fold in pairs if fold == validation_fold],
        )
        for validation_fold in range(FOLD_COUNT)
    ]


def sample_photos(photos: Sequence[Photo], max_count: int, rng: np.random.Generator) -> list[Photo]:
    """Sample at most `max_count` images without replacement, preserving their order."""
    return [photos[index] for index in np.sort(rng.permutation(len(photos))[:max_count])]


def require_plates(photos: Sequence[Photo], min_count: int = FOLD_COUNT) -> None:
    """Check that at least `min_count` images contain a plate: by default, one per fold.

    Raises:
        LabelError: There are fewer.
    """
    labeled_count = sum(len(photo.boxes) > 0 for photo in photos)
    if labeled_count < min_count:
        raise LabelError(
            f"training needs at least {min_count} images with a plate, got {labeled_count}"
        )
