"""Template matching, which locates a tracked plate in a frame where the detector missed it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from gpu_lpd.geometry.quads import Quad, compute_center, compute_sqrt_area, expand_quad, scale_quad

_MAX_FRAME_PIXELS = 1_100_000  # a larger frame is downscaled by powers of 2 to this area or less
_MAX_TEMPLATE_SIDE = 64  # pixels, including the context margin
_CONTEXT_MARGIN = 0.25  # plate heights
_SCALE_FACTORS = (1, 0.95, 1.05)  # relative to the expected size
_MIN_VISIBLE_FRACTION = 0.15  # of the template's area, for a plate at the frame edge
_MIN_CONTRAST = 2  # standard deviation in gray levels: a flat template matches anything
_DISTANCE_PENALTY = 0.15  # subtracted from the correlation per plate length of displacement
_SCALE_PENALTY = 0.01  # subtracted from the correlation at a scale factor other than 1


@dataclass(frozen=True)
class DownscaledFrame:
    """A grayscale frame, downscaled so that several seconds of video fit in memory.

    Attributes:
        gray: The (height, width) uint8 pixels.
        step: The downscaling factor, a power of 2.
    """

    gray: np.ndarray
    step: int

    @classmethod
    def from_gray(cls, gray: np.ndarray) -> Self:
        """Downscale a (height, width) uint8 frame to at most `_MAX_FRAME_PIXELS` pixels."""
        step = 1
        while gray.size > _MAX_FRAME_PIXELS:
            gray = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            step *= 2
        return cls(gray, step)

    @property
    def size(self) -> np.ndarray:
        """The (width, height) of the full-resolution frame, in pixels."""
        return np.multiply(self.gray.shape[::-1], self.step)

    def extract_patch(self, center: np.ndarray, size: np.ndarray, zoom: float) -> np.ndarray:
        """Crop and resample a patch, replicating the border where it extends past the frame.

        Args:
            center: The patch's (x, y) center, in full-resolution pixels.
            size: The patch's (width, height), in full-resolution pixels.
            zoom: Output pixels per full-resolution pixel.

        Returns:
            The 2D uint8 patch.
        """
        crop_size = np.maximum(size / self.step, 1).round().astype(int).tolist()
        output_size = np.maximum(size * zoom, 1).round().astype(int).tolist()
        crop = cv2.getRectSubPix(self.gray, crop_size, (center / self.step - 0.5).tolist())
        return cv2.resize(crop, output_size, interpolation=cv2.INTER_AREA)


class TemplateMatch(NamedTuple):
    """A matched (4, 2) quad, and its correlation (at most 1) after the penalties."""

    correlation: float
    quad: Quad


@dataclass(frozen=True)
class PlateTemplate:
    """A plate's appearance template: a reference frame, and the plate's (4, 2) quad in it."""

    frame: DownscaledFrame
    quad: Quad

    def find_match(
        self, target: DownscaledFrame, expected: Quad, search_radius: float
    ) -> TemplateMatch | None:
        """Find the best match of the template in another frame.

        Args:
            target: The frame to search.
            expected: The plate's predicted (4, 2) quad in `target`, in full-resolution pixels.
            search_radius: The maximum displacement from `expected`, in plate lengths.

        Returns:
            The best match, or None if the template is flat or too little of it is visible.
        """
        scale = compute_sqrt_area(expected) / compute_sqrt_area(self.quad)
        source_center, target_center = compute_center(self.quad), compute_center(expected)

        # Clip the template to the area visible in both frames, relative to `source_center`.
        context = expand_quad(self.quad, _CONTEXT_MARGIN) - source_center
        full_size = np.ptp(context, axis=0)
        top_left = np.max([context.min(axis=0), -source_center, -target_center / scale], axis=0)
        source_limit = self.frame.size - source_center
        target_limit = (target.size - target_center) / scale
        bottom_right = np.min([context.max(axis=0), source_limit, target_limit], axis=0)
        offset, size = (top_left + bottom_right) / 2, bottom_right - top_left
        if size.min() <= 0 or size.prod() < _MIN_VISIBLE_FRACTION * full_size.prod():
            return None

        length = scale * full_size.max()
        zoom = min(_MAX_TEMPLATE_SIDE / length, 1 / target.step)
        window_size = scale * size + 2 * search_radius * length
        window = target.extract_patch(target_center + scale * offset, window_size, zoom)
        penalty_per_pixel = _DISTANCE_PENALTY / (zoom * length)
        matches = []
        for factor in _SCALE_FACTORS:
            template = self.frame.extract_patch(source_center + offset, size, zoom * scale * factor)
            if template.std() < _MIN_CONTRAST or np.greater(template.shape, window.shape).any():
                continue
            correlation, shift = find_best_match(window, template, penalty_per_pixel)
            quad = (
                scale_quad(self.quad, scale * factor) - source_center + target_center + shift / zoom
            )
            quad += offset * scale * (1 - factor)
            matches.append(TemplateMatch(correlation - _SCALE_PENALTY * (factor != 1), quad))
        return max(matches, key=lambda match: match.correlation, default=None)


def find_best_match(
    search_area: np.ndarray, template: np.ndarray, distance_penalty: float = 0
) -> tuple[float, np.ndarray]:
    """Locate `template` by normalized cross-correlation. Re-identification uses this too.

    Args:
        search_area: A gray image, at least as large as `template`.
        template: A gray image of the same dtype.
        distance_penalty: Subtracted from the correlation per pixel from the area's center.

    Returns:
        The highest penalized correlation, and its (2,) x and y offset from the center in pixels.
    """
    scores = cv2.matchTemplate(search_area, template, cv2.TM_CCOEFF_NORMED)
    ys, xs = (np.arange(side) - (side - 1) / 2 for side in scores.shape)
    if distance_penalty:
        scores = scores - np.hypot(xs, ys[:, None]) * distance_penalty
    row, column = divmod(int(scores.argmax()), len(xs))
    return float(scores[row, column]), np.array([xs[column], ys[row]])
