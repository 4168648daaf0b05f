"""Alpha channels. Editors erase pixels by zeroing alpha, so dropping it would restore them."""

import io
from typing import Any

import numpy as np
from PIL.ExifTags import Base

from gpu_lpd.media.image_decoding import EncodedImage, open_image, read_exif, read_gray


def read_alpha(source: EncodedImage) -> np.ndarray | None:
    """Return the upright (h, w) uint8 alpha channel, or None if the image has no transparency."""
    with open_image(source) as image:
        if not image.has_transparency_data:
            return None
        alpha = (image if "A" in image.getbands() else image.convert("RGBA")).getchannel("A")
        alpha.info = {}
        if image.format != "TIFF":  # the TIFF decoder applies the orientation itself
            alpha.getexif()[Base.Orientation] = read_exif(image).get(Base.Orientation, 1)
    return read_gray(alpha)


def blend_with_black(pixels: np.ndarray, alpha: np.ndarray | None) -> None:
    """Multiply (h, w, 3) uint8 `pixels` by (h, w) uint8 `alpha` in place. None means opaque."""
    if alpha is not None:
        pixels[:] = pixels * alpha[..., None].astype(np.uint16) // 255


def make_seekable(source: Any) -> Any:
    """Buffer a non-seekable stream, so that it can be decoded twice: for color and for alpha."""
    is_stream = hasattr(source, "read") and not isinstance(source, io.TextIOBase)
    if is_stream and not (hasattr(source, "seekable") and source.seekable()):
        return source.read()
    return source
