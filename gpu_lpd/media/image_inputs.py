"""Convert the image types that the Python API accepts to arrays."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from gpu_lpd.backends.frames import Frame, as_array_view, is_channels_first, to_host, view_array
from gpu_lpd.errors import ImageError
from gpu_lpd.media.alpha import read_alpha
from gpu_lpd.media.file_types import FileType, detect_file_type
from gpu_lpd.media.image_decoding import read_color, read_gray, read_single_page
from gpu_lpd.media.video.urls import is_stream_url, sanitize_url

ImageLike = Any
"""A path, encoded bytes, an open binary file, a Pillow image, or a uint8 array of any library."""

_PATH = str | os.PathLike
_IN_MEMORY = bytes | bytearray | memoryview | Image.Image


def is_array(image: ImageLike) -> bool:
    """Whether `image` is an array of any library, as opposed to an encoded image."""
    return hasattr(image, "__array__") or hasattr(image, "__dlpack_device__")


def as_frame(image: ImageLike, *, rgb: bool | None = None) -> Frame:
    """Convert `image` to a backend's input.

    Args:
        image: The caller's image.
        rgb: Whether an array's channels are RGB. If None, (c, h, w) is RGB and (h, w, c) is BGR.

    Returns:
        For an array, an (h, w) gray or (h, w, 3) BGR view on the same device. For any other input,
        the decoded (h, w) uint8 gray pixels.

    Raises:
        ImageError: `image` has an unsupported type, cannot be decoded or has several pages.
    """
    if not is_array(image):
        return _decode_image(image, "L")
    stored = view_array(image)
    array, rgb = as_array_view(stored), is_channels_first(stored) if rgb is None else rgb
    if array.ndim == 2:
        return array
    if array.shape[2] == 1:
        return array[..., 0]
    return array[..., 2::-1] if rgb else array[..., :3]


def reject_single_image(images: Any) -> None:
    """Raise `ImageError` if `images` is one image, whose rows would be iterated as images."""
    if is_array(images):
        shape = tuple(getattr(images, "shape", ()))
        is_single_image = len(shape) == 2 or shape[2:] in ((1,), (3,), (4,))
    else:
        is_single_image = isinstance(images, _PATH | _IN_MEMORY) or hasattr(images, "read")
    if is_single_image:
        raise ImageError(
            "expected several images, got one: use detect, or wrap the image in a list"
        )


def apply_transform(image: ImageLike, transform: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply `transform` to the upright pixels of `image`.

    Args:
        image: The caller's image.
        transform: Returns a new array. It must not modify its argument.

    Returns:
        For an array, an array with the same channels and channel axis. For a file, a BGR array. For
        a Pillow image, a Pillow image: RGBA if it has transparency, otherwise RGB.
    """
    if is_array(image):
        stored = view_array(image)
        result = transform(to_host(as_array_view(stored)))
        return result.transpose(2, 0, 1) if is_channels_first(stored) else result
    pixels = _decode_image(image, "RGB")
    if not isinstance(image, Image.Image):
        return transform(pixels)
    if (alpha := read_alpha(image)) is None:
        return Image.fromarray(transform(pixels)[..., ::-1])
    pixels[alpha == 0] = 0
    return Image.fromarray(transform(np.dstack([pixels, alpha]))[..., [2, 1, 0, 3]])


def _decode_image(image: ImageLike, mode: str) -> np.ndarray:
    is_path = isinstance(image, _PATH)
    if not (is_path or isinstance(image, _IN_MEMORY) or hasattr(image, "read")):
        raise ImageError(
            "expected a path, bytes, an open file, a Pillow image or an array, "
            f"got {type(image).__name__}"
        )
    if isinstance(image, Image.Image):  # decode the page that the caller selected
        return read_gray(image) if mode == "L" else read_color(image)
    try:
        pixels = read_single_page(image, mode)
    except ImageError:
        if is_path and (
            is_stream_url(image) or detect_file_type(os.fspath(image)) is FileType.VIDEO
        ):
            message = f"{sanitize_url(image)} is a video: use Detector.detect_clip"
            raise ImageError(message) from None
        raise
    if pixels is None:
        name = os.fspath(image) if is_path else "the image"
        raise ImageError(f"{name} has several pages: pass each of gpu_lpd.read_pages(image)")
    return pixels
