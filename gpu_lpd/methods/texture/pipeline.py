"""The stages of the texture method, from a gray image to its plates."""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import MAX_IMAGE_SIDE, Box, Plate, box_area, box_intersection
from gpu_lpd.methods.texture.boundary import find_plate_boundary
from gpu_lpd.methods.texture.characters import (
    MIN_CHARACTER_HEIGHT,
    find_connected_components,
    is_character_candidate,
)
from gpu_lpd.methods.texture.grouping import TextRow, group_characters
from gpu_lpd.methods.texture.score import compute_features, compute_plate_score
from gpu_lpd.methods.texture.segmentation import enhance_contrast, iter_class_masks

MIN_PIXELS = 640 * 640  # a smaller image is upscaled toward this, by at most 2×
MAX_PIXELS = 1920 * 1200  # a larger image is downscaled to this
MIN_SIDE = 2 * MIN_CHARACTER_HEIGHT
PIXELS_PER_ROW = 10_000  # limits the rows processed, which bounds the time on a page of text
MAX_OVERLAP = 0.4  # intersection over the smaller area


def detect_plates(gray: np.ndarray) -> list[Plate]:
    """Return all plates in a uint8 (h, w) image, unthresholded and in descending score order."""
    return _apply_nms(
        Plate(box, compute_plate_score(features)) for box, features in generate_proposals(gray)
    )


def generate_proposals(gray: np.ndarray) -> Iterator[tuple[Box, dict[str, float]]]:
    """Yield the box and the score features of each text row that has a plate boundary."""
    levels = list(_iter_pyramid_levels(gray))
    if not levels:
        return
    rows = [(level, row, dark_text) for level in levels for row, dark_text in _find_rows(level)]
    rows.sort(key=lambda entry: -entry[1].character_count)
    for level, row, dark_text in rows[: max(levels[0].size, MIN_PIXELS) // PIXELS_PER_ROW]:
        if boundary := find_plate_boundary(level, row, dark_text=dark_text):
            height = boundary.strip.row.height * len(levels[0]) / len(level)
            yield _to_image_box(boundary.corners, level, gray), compute_features(boundary, height)


def _iter_pyramid_levels(gray: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the image at its working size, then 2× downsamplings down to `MIN_SIDE`."""
    if not gray.size:
        return
    target_pixel_count = min(max(gray.size, MIN_PIXELS), MAX_PIXELS)
    zoom = min(math.sqrt(target_pixel_count / gray.size), 2, MAX_IMAGE_SIDE / max(gray.shape))
    width, height = round(gray.shape[1] * zoom), round(gray.shape[0] * zoom)
    while min(width, height) >= MIN_SIDE:
        interpolation = cv2.INTER_CUBIC if width > gray.shape[1] else cv2.INTER_AREA
        gray = cv2.resize(gray, (width, height), interpolation=interpolation)
        yield gray
        width, height = width // 2, height // 2


def _find_rows(level: np.ndarray) -> Iterator[tuple[TextRow, bool]]:
    """Run the paper's stages on one level. Yield each text row, and whether its text is dark."""
    for mask, dark_text in iter_class_masks(enhance_contrast(level)):
        boxes, hole_counts = find_connected_components(mask)
        for row in group_characters(boxes[is_character_candidate(boxes, hole_counts)]):
            yield row, dark_text


def _to_image_box(corners: np.ndarray, level: np.ndarray, gray: np.ndarray) -> Box:
    """Return the non-empty integer box in `gray` around (n, 2) points of `level`."""
    size = np.array(gray.shape[::-1])
    corners = (corners * size / level.shape[::-1]).round().astype(int)
    low = np.clip(corners.min(axis=0), 0, size - 1)
    high = np.clip(corners.max(axis=0), low + 1, size)
    return int(low[0]), int(low[1]), int(high[0] - low[0]), int(high[1] - low[1])


def _apply_nms(plates: Iterable[Plate]) -> list[Plate]:
    """Sort `plates` by descending score, and suppress those that overlap a better one."""
    ranked = sorted(plates, key=lambda plate: (-plate.score, plate.box))
    boxes = [plate.box for plate in ranked]
    areas = box_area(boxes)
    overlaps = box_intersection(boxes, boxes) > MAX_OVERLAP * np.minimum.outer(areas, areas)
    kept: list[int] = []
    for index in range(len(ranked)):
        if not overlaps[index, kept].any():
            kept.append(index)
    return [ranked[index] for index in kept]
