"""Crop a plate from an image, by its box or with perspective rectification."""

from typing import Any

import cv2
import numpy as np

from gpu_lpd.errors import ImageError, LpdError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.geometry.quads import Quad, compute_side_lengths
from gpu_lpd.media.image_inputs import ImageLike, apply_transform

DEFAULT_CROP_MARGIN = 0.1  # on each side, in plate heights
_INTERPOLATION_RADIUS_PX = 3  # pixels that cubic interpolation reads around a sample
_PERSPECTIVE_MARGIN_FACTOR = 3  # upper bound on the magnification of a margin by perspective
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def crop(
    image: ImageLike, plate: Plate, *, margin: float = DEFAULT_CROP_MARGIN, straighten: bool = False
) -> Any:
    """Crop `plate` from `image` at the original resolution.

    Args:
        image: A path, encoded bytes, a binary file, a Pillow image or a uint8 array.
        plate: The plate, in the pixel coordinates of the upright image.
        margin: Padding on each side, in plate heights, in (-0.5, 100]. A negative value trims the
            plate's border.
        straighten: Whether to rectify the plate's corners to an upright, frontal view.

    Returns:
        A new array, or a Pillow image if `image` is one.

    Raises:
        LpdError: `margin` is out of range.
        ImageError: `image` cannot be decoded, or `plate` lies outside it.
    """
    if not -0.5 < margin <= 100:
        raise LpdError(f"margin must be in (-0.5, 100] plate heights, got {margin}")
    crop_plate = _crop_rectified if straighten else _crop_box
    return apply_transform(image, lambda pixels: crop_plate(pixels, plate, margin))


def _crop_box(pixels: np.ndarray, plate: Plate, margin: float) -> np.ndarray:
    """Crop the box and its margin, clipped to the image."""
    x, y, width, height = plate.box
    padding = max(
        round(margin * height), -((min(width, height) - 1) // 2)
    )  # keep at least one pixel
    return _slice_image(
        pixels, x - padding, y - padding, x + width + padding, y + height + padding
    ).copy()


def _crop_rectified(pixels: np.ndarray, plate: Plate, margin: float) -> np.ndarray:
    quad = np.array(plate.corners)
    plate_size = compute_side_lengths(quad)
    size = np.maximum(np.rint(plate_size + 2 * margin * plate_size[1]), 1).astype(int)
    return rectify_quad(pixels, quad, plate_size, size, cv2.INTER_CUBIC)


def rectify_quad(
    pixels: np.ndarray, quad: Quad, plate_size: np.ndarray, size: np.ndarray, interpolation: int
) -> np.ndarray:
    """Warp `quad` to a centered, axis-aligned rectangle, replicating the image's border.

    Args:
        pixels: (h, w) or (h, w, channels) image.
        quad: (4, 2) corners in pixels, clockwise from the top left.
        plate_size: Width and height of the rectangle, in output pixels.
        size: Integer width and height of the output.
        interpolation: A `cv2.INTER_*` flag.

    Returns:
        An image of `size`, with the channels and dtype of `pixels`.

    Raises:
        ImageError: `quad` lies outside the image.
    """
    margins = (size - plate_size) / 2
    output_quad = margins + _UNIT_SQUARE * plate_size

    # OpenCV copies a non-contiguous array, so pass it only the plate's neighborhood.
    padding = (
        _PERSPECTIVE_MARGIN_FACTOR * max(*(margins / plate_size * compute_side_lengths(quad)), 0)
        + _INTERPOLATION_RADIUS_PX
    )
    left, top = np.maximum(quad.min(axis=0) - padding, 0).astype(int)
    right, bottom = np.ceil(quad.max(axis=0) + padding).astype(int)
    roi = _slice_image(pixels, left, top, right, bottom)

    # Quad coordinates refer to pixel edges, and OpenCV's to pixel centers.
    output_to_roi = cv2.getPerspectiveTransform(
        (output_quad - 0.5).astype(np.float32), (quad - (left, top) - 0.5).astype(np.float32)
    )
    flags = interpolation | cv2.WARP_INVERSE_MAP
    rectified = cv2.warpPerspective(
        roi, output_to_roi, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return rectified.reshape(rectified.shape[:2] + pixels.shape[2:])


def _slice_image(pixels: np.ndarray, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    roi = pixels[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    if not roi.size:
        raise ImageError(f"the plate lies outside the {pixels.shape[1]}×{pixels.shape[0]} image")
    return roi
