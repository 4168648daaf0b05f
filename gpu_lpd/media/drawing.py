"""Draw detections on an image."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.image_inputs import ImageLike, apply_transform

_GREEN, _BLACK = (0, 230, 0, 255), (0, 0, 0, 255)  # opaque; valid as both BGRA and RGBA
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(image: ImageLike, plates: Iterable[Plate]) -> Any:
    """Draw each plate's box, score, track ID and text on a color copy of `image`.

    Args:
        image: A path, encoded bytes, a binary file, a Pillow image or a uint8 array.
        plates: The detections, in descending score order.

    Returns:
        A new array, or a Pillow image if `image` is one.

    Raises:
        ImageError: `image` cannot be decoded.
    """
    return apply_transform(image, lambda pixels: draw_in_place(_copy_as_color(pixels), plates))


def draw_in_place(pixels: np.ndarray, plates: Iterable[Plate]) -> np.ndarray:
    """Draw `plates` on the contiguous (h, w, 3 or 4) uint8 array `pixels`, and return it."""
    thickness = max(2, round(max(pixels.shape) / 600))
    for plate in reversed(list(plates)):  # draw the highest score last, on top
        x, y, w, h = plate.box
        cv2.rectangle(
            pixels,
            (x - thickness, y - thickness),
            (x + w + thickness, y + h + thickness),
            _GREEN,
            thickness,
        )
        text = _format_caption(plate)
        (text_width, text_height), _ = cv2.getTextSize(text, _FONT, thickness / 4, thickness // 2)
        text_width, text_height = text_width + 2 * thickness, text_height + 2 * thickness
        left = max(min(x - thickness, pixels.shape[1] - text_width), 0)
        top = y - thickness - text_height if y >= thickness + text_height else y + h + thickness
        cv2.rectangle(
            pixels, (left, top), (left + text_width, top + text_height), _GREEN, cv2.FILLED
        )
        origin = (left + thickness, top + text_height - thickness)
        cv2.putText(pixels, text, origin, _FONT, thickness / 4, _BLACK, thickness // 2, cv2.LINE_AA)
    return pixels


def _format_caption(plate: Plate) -> str:
    fields = [f"{plate.score:.2f}"]
    if plate.track is not None:
        fields.insert(0, f"#{plate.track}")
    if plate.text:
        fields.append(f"{plate.text} ({plate.text_score or 0:.2f})")
    return " ".join(fields)


def _copy_as_color(pixels: np.ndarray) -> np.ndarray:
    is_gray = pixels.shape[2:] in ((), (1,))
    return np.ascontiguousarray(np.dstack([pixels] * 3)) if is_gray else pixels.copy()
