"""Hard negative mining (bootstrapping) for the HOG + SVM template."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from gpu_lpd.backends.cpu.nms import find_peaks
from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.backends.cpu.window_scores import score_windows
from gpu_lpd.detector import Detector
from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.jobs.evaluation import detect_labeled_images
from gpu_lpd.jobs.evaluation.detection_metrics import MATCH_IOU
from gpu_lpd.jobs.progress_bar import create_progress_bar
from gpu_lpd.jobs.training.hog_svm.windows import TemplateGeometry, extract_window
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.model import Model

FALSE_POSITIVE_IOU = 0.25
"""A detection whose IoU with every label is below this is a false positive."""
NEAR_MISS_SCALES = 2 ** (np.arange(-8, 5) / 4)
"""Box sizes evaluated around a plate, relative to the plate: 0.25 to 2."""

_HardNegative = tuple[float, Photo, Sequence[float]]  # score, image, box


def mine_false_positives(
    model: Model, photos: Sequence[Photo], max_count: int, device: str, progress: bool
) -> dict[Photo, np.ndarray]:
    """Mine the model's highest-scoring false positives.

    Args:
        model: The current model.
        photos: Labeled images to run it on.
        max_count: Maximum number of boxes over all images.
        device: Device that runs detection.
        progress: Whether to show a progress bar.

    Returns:
        The (n, 4) boxes of each image that has any.
    """
    detector = Detector(model, device=device, threshold=0)
    hard_negatives: list[_HardNegative] = []
    for photo, plates in detect_labeled_images(
        detector, photos, title="Mining" if progress else None
    ):
        is_negative = (
            _compute_max_label_iou([plate.box for plate in plates], photo) < FALSE_POSITIVE_IOU
        )
        hard_negatives += [
            (plate.score, photo, plate.box) for plate in compress(plates, is_negative)
        ]
    return _select_hardest(hard_negatives, max_count)


def mine_near_misses(
    model: Model,
    geometry: TemplateGeometry,
    photos: Sequence[Photo],
    max_count: int,
    progress: bool,
) -> dict[Photo, np.ndarray]:
    """Mine the highest-scoring boxes that overlap a plate without matching it.

    Such a box suppresses the correct one if it scores higher. Ordinary detection rarely reveals
    them: NMS removes most, and only an unusually large plate has pyramid levels much finer than its
    own. Each plate is therefore scanned separately, at every scale and without NMS.

    Args:
        model: The current model.
        geometry: The geometry of its template.
        photos: Labeled images.
        max_count: Maximum number of boxes over all images.
        progress: Whether to show a progress bar.

    Returns:
        The (n, 4) boxes of each image that has any.
    """
    hard_negatives: list[_HardNegative] = []
    for photo in create_progress_bar(
        photos, "Mining near misses", unit=" images", enabled=progress
    ):
        gray = read_gray(photo.path)
        for plate in photo.boxes:
            boxes, scores = _find_peaks_near(gray, plate, model, geometry)
            is_negative = _compute_max_label_iou(boxes, photo) < MATCH_IOU
            hard_negatives += [(scores[i], photo, boxes[i]) for i in np.flatnonzero(is_negative)]
    return _select_hardest(hard_negatives, max_count)


def _find_peaks_near(
    gray: np.ndarray, plate: np.ndarray, model: Model, geometry: TemplateGeometry
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes (n, 4) and scores (n,) of the score peaks near the box `plate`."""
    octaves = build_octaves(gray, min(gray.shape).bit_length())
    center, stride = plate[:2] + plate[2:] / 2, geometry.cell_size
    boxes, scores = [], []
    for scale in NEAR_MISS_SCALES:
        step = geometry.compute_steps(plate)[0] * scale
        # The window's center covers the plate or the window's own box, whichever is larger.
        search_size = np.rint(np.divide(geometry.plate_size, min(scale, 1))).astype(int)
        pixels = extract_window(octaves, center, step, search_size + geometry.window_size + 2)
        score, y, x, _ = find_peaks(score_windows(pixels, model, stride), 0, model.min_score).T
        corners = (
            center
            + (np.column_stack([x, y]) * stride - (search_size + geometry.plate_size) / 2) * step
        )
        boxes.append(np.hstack([corners, np.tile(geometry.plate_size, (len(score), 1)) * step]))
        scores.append(score)
    return np.vstack(boxes), np.concatenate(scores)


def _compute_max_label_iou(boxes: ArrayLike, photo: Photo) -> np.ndarray:
    """Compute each box's maximum IoU with the image's labels, including crowd labels."""
    return box_iou(boxes, np.vstack([photo.boxes, photo.crowd])).max(axis=1, initial=0)


def _select_hardest(
    hard_negatives: Iterable[_HardNegative], max_count: int
) -> dict[Photo, np.ndarray]:
    boxes_by_photo: dict[Photo, list[Sequence[float]]] = {}
    for _, photo, box in sorted(hard_negatives, key=lambda negative: -negative[0])[:max_count]:
        boxes_by_photo.setdefault(photo, []).append(box)
    return {photo: np.array(boxes, float) for photo, boxes in boxes_by_photo.items()}
