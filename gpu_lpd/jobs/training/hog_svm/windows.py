"""The geometry of a single-template detector, and sampling of its training windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import cv2
import numpy as np

from gpu_lpd.backends.cpu.hog import compute_window_descriptor
from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.geometry.boxes import box_area, box_intersection
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.model import Model

SCALE_RANGE_MARGIN = 1.3
"""Factor by which the scales extend beyond the narrowest and the widest plates."""
MAX_SHIFT_PIXELS, MAX_SCALE_JITTER, MAX_TILT_DEGREES = 4, 0.12, 6
"""Jitter limits for positives, because no window is aligned exactly with a plate."""
_SCALE_CONCENTRATION, _MIN_LOG_SCALE_STD = 1.5, 0.15


@dataclass(frozen=True, kw_only=True)
class TemplateGeometry:
    """The parameters of the paper's parameter study. The defaults are the paper's values."""

    plate_size: tuple[int, int] = (90, 30)
    padding: float = 0.1
    """Background on each side of the plate, as a fraction of its width or height."""
    cell_size: int = 4
    cells_per_block: int = 2
    scale_count: int = 11
    stride: int = 9

    def __str__(self) -> str:
        return (
            "a {}×{} plate in a {}×{} window, ".format(*self.plate_size, *self.window_size)
            + f"{self.cell_size} px cells, {self.cells_per_block}×{self.cells_per_block} blocks, "
            + f"{self.scale_count} scales, stride {self.stride}"
        )

    @property
    def hog_config(self) -> HogConfig:
        """The HOG parameters. The paper gives no ε; one gray level per pixel suppresses noise."""
        return HogConfig(
            cell_size=self.cell_size,
            cells_per_block=self.cells_per_block,
            epsilon=(self.cell_size * self.cells_per_block) ** 2,
        )

    @property
    def window_size(self) -> tuple[int, int]:
        """The padded plate size in pixels, rounded to whole cells and at least one block."""
        width, height = (
            self.cell_size
            * max(round(side * (1 + 2 * self.padding) / self.cell_size), self.cells_per_block)
            for side in self.plate_size
        )
        return width, height

    @property
    def pad(self) -> int:
        """Image padding in pixels, so that a window can align with a plate at the border."""
        margin = max(np.subtract(self.window_size, self.plate_size).max() // 2, 0)
        return min(int(margin), min(self.window_size) // 2 - 1)

    def compute_steps(self, boxes: np.ndarray) -> np.ndarray:
        """Compute the image pixels per window pixel that scale (n, 4) boxes to the plate area."""
        return np.sqrt(box_area(boxes) / math.prod(self.plate_size))

    def compute_scale_factors(self, photos: Sequence[Photo]) -> tuple[float, ...]:
        """Compute `scale_count` descending scale factors that cover the labeled plate sizes.

        As in the paper, they are densest around the median size. Each level aligns its windows
        differently with a plate, so close levels compensate for a coarse stride.
        """
        zooms = [
            min(math.sqrt(Model.max_image_pixels / (photo.width * photo.height)), 1)
            for photo in photos
        ]
        steps = [
            self.compute_steps(photo.boxes) * zoom
            for photo, zoom in zip(photos, zooms, strict=True)
        ]
        plate_scales = 1 / np.concatenate(steps)
        widest, typical, narrowest = np.percentile(plate_scales, [1, 50, 99])
        # Upscaling costs time and adds no detail, so a few distant plates must not force it.
        finest = min(narrowest * SCALE_RANGE_MARGIN, max(2, typical * 1.5))
        # Downscaling is nearly free, so close-ups are always covered.
        coarsest = min(widest / SCALE_RANGE_MARGIN, typical / 3)

        fractions = np.linspace(0, 1, 101)
        candidate_scales = finest * (coarsest / finest) ** fractions
        distribution = NormalDist(0, max(np.log(plate_scales).std(), _MIN_LOG_SCALE_STD))
        cumulative_weights = fractions + _SCALE_CONCENTRATION * np.vectorize(distribution.cdf)(
            np.log(typical / candidate_scales)
        )
        positions = np.linspace(cumulative_weights[0], cumulative_weights[-1], self.scale_count)
        return tuple(np.interp(positions, cumulative_weights, candidate_scales).round(6).tolist())


def compute_box_descriptors(
    gray: np.ndarray,
    boxes: np.ndarray,
    geometry: TemplateGeometry,
    rng: np.random.Generator | None = None,
) -> np.ndarray:
    """Compute the HOG descriptor of the window around each box.

    Args:
        gray: uint8 (height, width) image.
        boxes: (n, 4) of x, y, width, height.
        geometry: The template's geometry.
        rng: If given, each window is randomly rotated by up to `MAX_TILT_DEGREES`.

    Returns:
        uint8 (n, block rows, block columns, channels).
    """
    octaves = build_octaves(gray, min(gray.shape).bit_length())
    size = np.add(geometry.window_size, 2)  # includes the 1 px border for gradients
    features = []
    for box, step in zip(boxes, geometry.compute_steps(boxes), strict=True):
        tilt = rng.uniform(-MAX_TILT_DEGREES, MAX_TILT_DEGREES) if rng else 0
        window = extract_window(octaves, box[:2] + box[2:] / 2, step, size, tilt)
        features.append(compute_window_descriptor(window, geometry.hog_config))
    return np.stack(features)


def extract_window(
    octaves: list[np.ndarray], center: np.ndarray, step: float, size: np.ndarray, tilt: float = 0
) -> np.ndarray:
    """Resample a window from the octave that a pyramid level of this scale would use.

    Args:
        octaves: The image's pyramid octaves.
        center: The window's x and y, in image pixels.
        step: Image pixels per window pixel.
        size: Output width and height.
        tilt: Rotation, in degrees.

    Returns:
        uint8 (height, width).
    """
    octave = min(max(math.floor(math.log2(step)), 0), len(octaves) - 1)
    axes = cv2.getRotationMatrix2D((0, 0), tilt, step / 2**octave)[:, :2]
    corner = center / 2**octave - 0.5 - axes @ (size - 1) / 2
    return cv2.warpAffine(
        octaves[octave],
        np.column_stack([axes, corner]),
        size.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def jitter_boxes(
    boxes: np.ndarray, copy_count: int, geometry: TemplateGeometry, rng: np.random.Generator
) -> np.ndarray:
    """Return `copy_count` randomly shifted and scaled copies of each of the (n, 4) `boxes`."""
    boxes = np.repeat(boxes, copy_count, axis=0)
    shifts = (
        rng.uniform(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS, (len(boxes), 2))
        * geometry.compute_steps(boxes)[:, None]
    )
    sizes = boxes[:, 2:] * rng.uniform(1 - MAX_SCALE_JITTER, 1 + MAX_SCALE_JITTER, (len(boxes), 1))
    return np.hstack([boxes[:, :2] + shifts + (boxes[:, 2:] - sizes) / 2, sizes])


def make_wrong_size_boxes(boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly shrink or enlarge each of the (n, 4) `boxes` so that it no longer matches."""
    factors = rng.uniform(1.5, 2.2, (len(boxes), 1)) ** rng.choice([-1, 1], (len(boxes), 1))
    sizes = boxes[:, 2:] * factors
    return np.hstack([boxes[:, :2] + (boxes[:, 2:] - sizes) * rng.random(sizes.shape), sizes])


def sample_background_boxes(
    photo: Photo,
    max_count: int,
    scales: Sequence[float],
    geometry: TemplateGeometry,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample at most `max_count` boxes at `scales` that overlap no label: (n, 4)."""
    sizes = geometry.plate_size / rng.choice(scales, (4 * max_count, 1))
    boxes = np.hstack([rng.random(sizes.shape) * ((photo.width, photo.height) - sizes), sizes])
    overlaps_label = box_intersection(boxes, np.vstack([photo.boxes, photo.crowd])).any(axis=1)
    return boxes[~overlaps_label][:max_count]
