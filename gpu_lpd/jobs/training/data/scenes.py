"""Grayscale training images with quad annotations, and their geometric transforms."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.geometry.quad_params import compute_corners
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.synthetic.plates import Sprite
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.modeling.pyramid_plan import count_octaves

MIN_PLATE_SQRT_AREA = 9
"""Square root of the smallest trainable plate area, in pixels. Smaller plates are ignored."""
_MIN_VISIBLE_FRACTION = 0.45  # of the area of a plate that the image border truncates


@dataclass(frozen=True, eq=False)
class Scene:
    """An image and its annotations, in continuous coordinates: pixel i spans [i, i + 1)."""

    image: np.ndarray
    """uint8 (height, width)."""
    plates: np.ndarray
    """(n, 8) quads of the positives."""
    ignore_regions: np.ndarray
    """(m, 8) quads that are neither positives nor negatives."""
    distractors: np.ndarray = field(default_factory=quad_ops.EMPTY.copy)
    """(k, 8) quads of plate-like negatives."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.image.shape[1], self.image.shape[0]

    @cached_property
    def octaves(self) -> list[np.ndarray]:
        """The pyramid octaves, in the backends' format."""
        return build_octaves(self.image, count_octaves(*self.size))

    def warp(self, rng: Generator, homography: np.ndarray, size: tuple[int, int]) -> Self:
        """Warp by a (3, 3) `homography` to `size` (width, height). Plates are not clipped."""
        zoom = np.sqrt(abs(np.linalg.det(homography / homography[2, 2])))
        octave = int(np.clip(np.log2(1.25 / zoom), 0, len(self.octaves) - 1))
        to_pixel_centers = np.array(
            [[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]]
        )  # from OpenCV's convention
        from_octave = np.diag([2**octave, 2**octave, 1]) @ to_pixel_centers
        image = cv2.warpPerspective(
            self.octaves[octave],
            np.linalg.inv(to_pixel_centers) @ homography @ from_octave,
            size,
            borderMode=cv2.BORDER_CONSTANT if rng.random() < 0.5 else cv2.BORDER_REPLICATE,
            borderValue=[rng.uniform(0, 255) if rng.random() < 0.6 else 0],
        )
        plates, ignore_regions = (
            quad_ops.apply_homography(quads, homography)
            for quads in (self.plates, self.ignore_regions)
        )
        return replace(self, image=image, plates=plates, ignore_regions=ignore_regions)

    def crop(self, left: int, top: int, right: int, bottom: int) -> Self:
        """Crop to these pixel bounds. Plates are clipped, and ignored if too little is visible."""
        image = np.ascontiguousarray(self.image[top:bottom, left:right])
        shift = np.array([left, top, 0, 0, 0, 0, 0, 0])
        full_quads = self.plates - shift
        visible_quads = quad_ops.extract_subquads(
            full_quads, _compute_visible_extents(full_quads, image.shape[::-1])
        )
        min_areas = np.maximum(
            _MIN_VISIBLE_FRACTION * quad_ops.compute_areas(full_quads), MIN_PLATE_SQRT_AREA**2
        )
        is_visible = quad_ops.compute_areas(visible_quads) >= min_areas
        ignore_regions = np.vstack([self.ignore_regions - shift, full_quads[~is_visible]])
        return type(self)(
            image, visible_quads[is_visible], ignore_regions, self.distractors - shift
        )

    def paste(self, rng: Generator, sprite: Sprite, quad: np.ndarray) -> None:
        """Blend `sprite` in place so that its box maps to `quad`, matching the local lighting."""
        x, y, width, height = sprite.box
        source = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height) + (x, y)
        target = compute_corners(quad)[0]
        sprite_ratio = max(np.divide(sprite.pixels.shape, (height, width)))
        radius = 0.6 * sprite_ratio * np.ptp(target, axis=0) + 3
        left, top = np.maximum(quad[:2] - radius, 0).astype(int)
        right, bottom = np.maximum(quad[:2] + radius, 0).astype(int)
        region = self.image[top:bottom, left:right]
        if not region.size:
            return
        gain = np.clip((region.mean() + 2 * region.std()) / 230 * rng.uniform(0.7, 1.4), 0.2, 1.25)
        black_level = region.min() * rng.random()
        if rng.random() < 0.25 and (body_gray := np.median(region)) > 100:  # white plate, white car
            gain = np.clip((body_gray - black_level) / max(np.median(sprite.pixels), 1), 0.3, 1.4)
        pixels = sprite.pixels * np.float32(gain) + np.float32(black_level)
        layers = cv2.merge([pixels * sprite.alpha, sprite.alpha, sprite.alpha])
        sigmas = np.divide(
            (width, height), quad_ops.compute_side_lengths(quad[None])[0]
        ) * rng.uniform(0.3, 0.75)
        layers = cv2.GaussianBlur(layers, (0, 0), sigmas[0], sigmaY=sigmas[1])
        point_pairs = (
            (source - 0.5).astype(np.float32),
            (target - (left, top) - 0.5).astype(np.float32),
        )
        layers = cv2.warpPerspective(
            layers, cv2.getPerspectiveTransform(*point_pairs), region.shape[::-1]
        )
        region[:] = np.clip(region * (1 - layers[..., 1]) + layers[..., 0] + 0.5, 0, 255)

    def rasterize(self, quads: np.ndarray) -> np.ndarray:
        """Compute the quads' coverage of each pixel: float32 (height, width) in [0, 1]."""
        mask, fraction_bits = np.zeros_like(self.image), 4
        for points in np.rint((compute_corners(quads) - 0.5) * (1 << fraction_bits)).astype(
            np.int32
        ):
            cv2.fillConvexPoly(mask, points, [255], cv2.LINE_8, fraction_bits)
        return cv2.GaussianBlur(mask, (3, 3), 0.6) / np.float32(255)


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """An image path with quad annotations. Decoding on demand bounds the memory use."""

    path: Path
    plates: np.ndarray
    ignore_regions: np.ndarray

    def load_scene(self) -> Scene:
        """Decode the image to grayscale."""
        return Scene(read_gray(self.path), self.plates, self.ignore_regions)


def _compute_visible_extents(quads: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Clip each quad's two center lines to the image, as `edges` for `extract_subquads`."""
    centers = quads[:, None, :2]
    axes = quads[:, 2:6].reshape(-1, 2, 2) + 1e-9  # (n, u or v, x or y)
    crossings = np.stack([-centers / axes, (size - centers) / axes])
    first = crossings.min(axis=0).max(axis=2).clip(-1, 1)
    last = crossings.max(axis=0).min(axis=2).clip(first, 1)
    return np.hstack([first, last])
