"""Resample frames with non-square pixels to their display aspect ratio."""

from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import Plate, round_corners


def correct_pixel_aspect(
    pixels: np.ndarray, plates: Iterable[Plate], pixel_aspect: float
) -> tuple[np.ndarray, list[Plate]]:
    """Upsample one axis of a frame so that its pixels are square.

    Args:
        pixels: (h, w) or (h, w, channels) frame.
        plates: Detections in the coordinates of `pixels`.
        pixel_aspect: The width / height of a pixel.

    Returns:
        The resized frame and the rescaled plates. If `pixel_aspect` is 1, `pixels` is not copied.
    """
    if pixel_aspect == 1:
        return pixels, list(plates)
    size = np.array(pixels.shape[1::-1])
    new_size = (size * (max(pixel_aspect, 1), max(1 / pixel_aspect, 1))).round().astype(int)
    scale = new_size / size

    def scale_plate(plate: Plate) -> Plate:
        left, top, right, bottom = np.rint(plate.xyxy * np.tile(scale, 2)).tolist()
        box = int(left), int(top), int(right - left), int(bottom - top)
        return replace(plate, box=box, corners=round_corners(plate.corners * scale))

    resized = cv2.resize(pixels, new_size.tolist(), interpolation=cv2.INTER_CUBIC)
    return resized, [scale_plate(plate) for plate in plates]
