"""Convert parsed annotations to boxes in the pixel coordinates of the upright image."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ExifTags

from gpu_lpd.errors import ImageError, LabelError
from gpu_lpd.media.image_decoding import open_image, read_exif, read_size
from gpu_lpd.media.labels.annotations import Annotation, ImageAnnotations


@dataclass(frozen=True, eq=False)
class Photo:
    """One labeled image. Boxes are (x, y, width, height) in upright pixels, clipped to it."""

    path: Path
    width: int
    height: int
    boxes: np.ndarray  # (n, 4) float64: the plates
    crowd: np.ndarray  # (m, 4) float64: ignore regions, where detections are not scored
    # (n, 4, 2) float64: each plate's unclipped corners, in label order; NaN if not labeled
    corners: np.ndarray = field(default_factory=lambda: np.empty((0, 4, 2)))
    texts: tuple[str | None, ...] = ()  # each plate's text, if labeled

    def __post_init__(self) -> None:
        if not len(self.corners):
            object.__setattr__(self, "corners", np.full((len(self.boxes), 4, 2), np.nan))
        if not self.texts:
            object.__setattr__(self, "texts", (None,) * len(self.boxes))


def build_photo(entry: ImageAnnotations) -> tuple[Photo, int]:
    """Orient, clip, round and sort the boxes of `entry`, so that all formats give equal results.

    Returns:
        The labeled image, and the number of boxes dropped for having no area inside it.

    Raises:
        LabelError: The image is unreadable, or its size differs from the declared size.
    """
    try:
        size = read_size(entry.image_path)
    except ImageError as error:
        raise LabelError(f"{entry.label_path}: cannot read {error}") from error
    # (n, 6, 2): two opposite corners of each box, then the four corners of its quad
    points = np.array(list(map(_flatten_points, entry.annotations)), float).reshape(-1, 6, 2)
    points[[annotation.is_normalized for annotation in entry.annotations]] *= size
    declared_size = tuple(map(round, entry.declared_size))
    if entry.annotations and all(declared_size) and declared_size != size:
        points = _apply_exif_orientation(points, entry, declared_size, size)
    extents = np.sort(points[:, :2], axis=1).clip(0, size)
    boxes = np.hstack([extents[:, 0], extents[:, 1] - extents[:, 0]]).round(2)
    has_area = (boxes[:, 2:] > 0).all(axis=1)
    is_crowd = np.array([annotation.is_crowd for annotation in entry.annotations], bool)
    plate_indices, crowd_indices = (
        _select_unique_boxes(boxes, has_area & mask) for mask in (~is_crowd, is_crowd)
    )
    texts = tuple(entry.annotations[index].text for index in plate_indices)
    corners = points[plate_indices, 2:].round(2)
    photo = Photo(
        entry.image_path, *size, boxes[plate_indices], boxes[crowd_indices], corners, texts
    )
    return photo, int((~has_area).sum())


def _flatten_points(annotation: Annotation) -> list[float]:
    x, y, width, height = annotation.box
    polygon = list(annotation.polygon)
    if polygon[:2] == polygon[-2:]:  # some tools close a polygon with its first point
        del polygon[-2:]
    return [x, y, x + width, y + height, *(polygon if len(polygon) == 8 else [math.nan] * 8)]


def _select_unique_boxes(boxes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the indices that sort the boxes selected by `mask`, without duplicates."""
    return np.flatnonzero(mask)[np.unique(boxes[mask], axis=0, return_index=True)[1]]


def _apply_exif_orientation(
    points: np.ndarray,
    entry: ImageAnnotations,
    declared_size: tuple[int, ...],
    size: tuple[int, int],
) -> np.ndarray:
    """Map (..., 2) points from the stored, transposed image to the upright image."""
    with open_image(entry.image_path) as image:
        orientation = read_exif(image).get(ExifTags.Base.Orientation, 1)
    if orientation not in (5, 6, 7, 8) or declared_size != size[::-1]:
        raise LabelError(
            f"{entry.label_path}: {entry.image_path.name} was labeled at "
            f"{declared_size[0]}×{declared_size[1]} pixels, but is {size[0]}×{size[1]}"
        )
    transposed = points[..., ::-1]
    mirrored = [orientation in (6, 7), orientation in (7, 8)]
    return np.where(mirrored, size - transposed, transposed)
