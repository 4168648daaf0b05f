"""A deskewed strip along a text row, normalized to a fixed height and to dark-on-light."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from gpu_lpd.methods.texture.grouping import TextRow

CHARACTER_HEIGHT = 20  # in strip pixels; all other strip lengths are relative to it
TEXT_TOP, TEXT_BOTTOM = CHARACTER_HEIGHT, 2 * CHARACTER_HEIGHT
STRIP_HEIGHT = 3 * CHARACTER_HEIGHT
STRIP_MARGIN = 7 * CHARACTER_HEIGHT  # the extension beyond each end of the row


@dataclass(frozen=True)
class Strip:
    """The image around a text row, which spans columns `STRIP_MARGIN` to `-STRIP_MARGIN`."""

    pixels: np.ndarray  # float32 (STRIP_HEIGHT, n): about 0 for foreground and 1 for background
    row: TextRow
    dark_text: bool  # whether the text is darker than its background in the image
    affine: np.ndarray  # (2, 3): strip to image coordinates, with pixel edges at integers

    def to_image_coordinates(self, points: ArrayLike) -> np.ndarray:
        """Map (..., 2) points (x, y) from strip to image coordinates."""
        return np.asarray(points) @ self.affine[:, :2].T + self.affine[:, 2]


def extract_strip(gray: np.ndarray, row: TextRow, *, dark_text: bool) -> Strip:
    """Resample a uint8 (h, w) image along `row`, with a shear that keeps columns vertical."""
    step = row.height / CHARACTER_HEIGHT
    length = round(row.width / step) + 2 * STRIP_MARGIN
    linear = step * np.array([[1, 0], [row.slope, 1]])
    origin = np.array([row.x, row.y]) - linear @ (length / 2, STRIP_HEIGHT / 2)
    pixel_center_affine = np.column_stack([linear, origin + linear @ (0.5, 0.5) - 0.5])
    pixels = cv2.warpAffine(
        gray,
        pixel_center_affine,
        (length, STRIP_HEIGHT),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    levels = np.sort(
        pixels[TEXT_TOP:TEXT_BOTTOM, STRIP_MARGIN:-STRIP_MARGIN], axis=None, kind="stable"
    )
    levels = levels if dark_text else levels[::-1]
    foreground = float(levels[len(levels) // 10])
    background = float(levels[len(levels) * 8 // 10])
    normalized = (pixels.astype(np.float32) - foreground) / (background - foreground or 1)
    return Strip(normalized, row, dark_text, np.column_stack([linear, origin]))
