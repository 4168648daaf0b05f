"""A rectified plate, and the lines of text that are cropped from it.

Unless a unit is given, lengths are in plate heights from the plate's top left corner.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import TRUNCATION_MARGIN_HEIGHTS, Plate, round_corners
from gpu_lpd.geometry.quads import Quad, compute_side_lengths, extend_quad
from gpu_lpd.media.characters import find_character_row
from gpu_lpd.media.crops import crop
from gpu_lpd.reading.line_ocr.clutter import remove_clutter
from gpu_lpd.reading.line_ocr.line_reader import LINE_HEIGHT
from gpu_lpd.reading.line_ocr.rows import ROW_PROFILE_SIZE, RowBounds, find_rows, get_row_height

_MARGIN = 0.25  # around the plate, since its corners are inexact
_MIN_EXTENSION = 0.1  # a shorter overhang at one end cannot hold a character
_EXTENSION_PADDING = 0.08
_MAX_HEIGHT_PIXELS = 144


@dataclass(frozen=True)
class CropVariant:
    """One way to crop a row."""

    vertical_margin: float  # in row heights
    horizontal_margin: float
    width: int  # of the line, in pixels, for a plate with one row
    row: RowBounds | None = None  # overrides the detected bounds of a single row
    declutter: bool = False  # remove components that are shorter than the characters


@dataclass(frozen=True, eq=False)
class RectifiedPlate:
    """A plate seen from the front.

    Attributes:
        pixels: uint8 BGR (h, w, 3), with a margin around the plate.
        is_complete: False if the image edge may hide characters.
        extended: A longer crop, if there may be characters outside the plate's corners.
    """

    pixels: np.ndarray
    is_complete: bool = True
    extended: "RectifiedPlate | None" = None

    @classmethod
    def from_image(cls, image: np.ndarray, plate: Plate, *, is_complete: bool) -> Self:
        """Rectify `plate` in a gray or BGR `image`, with its long side horizontal."""
        quad = np.array(plate.corners)
        length, height = compute_side_lengths(quad)
        if height > length:
            quad, length, height = np.roll(quad, -1, axis=0), height, length
        ends = _compute_end_midpoints(quad)

        overhangs = _compute_end_midpoints(find_character_row(image, quad).quad) - ends
        extensions = np.linalg.norm(overhangs, axis=1) / height
        extensions = np.where(extensions > _MIN_EXTENSION, extensions + _EXTENSION_PADDING, 0)
        if not is_complete:
            gaps = np.minimum(ends, image.shape[1::-1] - ends).min(axis=1) / height
            reaches_edge = (gaps > _MIN_EXTENSION) & (gaps <= TRUNCATION_MARGIN_HEIGHTS)
            extensions = np.where(reaches_edge, gaps, extensions)
        extended = None
        if extensions.any():
            longer_quad = extend_quad(quad, *(extensions * height / length))
            extended = cls(_warp_quad(image, plate, longer_quad), is_complete)
        return cls(_warp_quad(image, plate, quad), is_complete, extended)

    @property
    def height(self) -> float:
        """The plate's height in pixels."""
        return len(self.pixels) / (1 + 2 * _MARGIN)

    @property
    def aspect(self) -> float:
        return self.pixels.shape[1] / self.height - 2 * _MARGIN

    def rotate(self, quarter_turns: int) -> Self:
        """Return the plate rotated counterclockwise."""
        return replace(self, pixels=np.ascontiguousarray(np.rot90(self.pixels, quarter_turns)))

    @cached_property
    def rows(self) -> list[RowBounds]:
        """The one or two rows of large characters, top first."""
        inset = round((_MARGIN + self.aspect / 12) * self.height)  # skips the border and badges
        center = self.pixels[:, inset : self.pixels.shape[1] - inset]
        profile_input = _resize(center if center.size else self.pixels, *ROW_PROFILE_SIZE)
        return find_rows(cv2.cvtColor(profile_input, cv2.COLOR_BGR2GRAY), _MARGIN)

    def crop_lines(self, variant: CropVariant) -> list[np.ndarray]:
        """Return a uint8 (48, w, 3) image of each row."""
        left = round((_MARGIN - variant.horizontal_margin) * self.height)
        columns = self.pixels[:, left : max(self.pixels.shape[1] - left, left + 1)]
        rows, margin_fraction, width = self.rows, variant.vertical_margin, variant.width
        if len(rows) == 2:  # they are close together, and each has fewer characters
            margin_fraction, width = margin_fraction * 0.6, width * 3 // 4
        elif variant.row:
            rows, margin_fraction = [variant.row], 0
        lines = []
        for row in rows:
            margin = margin_fraction * get_row_height(row)
            top = max(round((_MARGIN + row[0] - margin) * self.height), 0)
            bottom = max(round((_MARGIN + row[1] + margin) * self.height), top + 1)
            lines.append(_resize(columns[top:bottom], width, LINE_HEIGHT))
        return list(map(remove_clutter, lines)) if variant.declutter else lines


def _warp_quad(image: np.ndarray, plate: Plate, quad: Quad) -> np.ndarray:
    plate = replace(plate, corners=round_corners(quad))
    pixels = np.atleast_3d(crop(image, plate, margin=_MARGIN, straighten=True))
    pixels = np.ascontiguousarray(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)))
    height, width, _ = pixels.shape
    if height > _MAX_HEIGHT_PIXELS:
        return _resize(pixels, round(width * _MAX_HEIGHT_PIXELS / height), _MAX_HEIGHT_PIXELS)
    return pixels


def _compute_end_midpoints(quad: Quad) -> np.ndarray:
    """Return the (2, 2) midpoints of the left and right sides."""
    return (quad[:2] + quad[[3, 2]]) / 2


def _resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if len(pixels) > height else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=interpolation)
