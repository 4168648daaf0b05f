"""Redaction of an image file: each page is oriented upright, masked and re-encoded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import TiffImageFile

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.clean_aperture import read_clean_aperture
from gpu_lpd.media.image_decoding import list_page_indices, open_image, read_exif
from gpu_lpd.media.image_encoding import ImageEncoder
from gpu_lpd.media.masking import CropSlices, Masker
from gpu_lpd.media.multipage import Page, concatenate_tiffs, encode_animation, encode_collection
from gpu_lpd.media.tiff_pages import decode_tiff_page

_PNG_BIT_DEPTH_OFFSET = 24  # byte offset in the file, within the IHDR chunk
_ALPHA_MODES = ("LA", "RGBA")
_BLACK_BY_MODE = {"CMYK": (0, 0, 0, 255), "YCbCr": (0, 128, 128)}  # zero in every other mode


def redact_image_file(
    file: str | Path | bytes,
    plates: Sequence[Sequence[Plate]],
    *,
    masker: Masker,
    keep_metadata: bool = False,
) -> bytes:
    """Mask plates in an image file.

    Args:
        file: The path or the contents of the image file.
        plates: The plates to mask on each page, in upright pixel coordinates.
        masker: The mask style, margin and fixed regions.
        keep_metadata: Keep the camera, time, caption and GPS metadata.

    Returns:
        The contents of the redacted file, in the format of the input.

    Raises:
        ImageError: If the file cannot be decoded, or its page count is not `len(plates)`.
    """
    with open_image(file) as image:
        data = bytearray(file if isinstance(file, bytes) else Path(file).read_bytes())
        indices = list_page_indices(image)
        if len(indices) != len(plates):
            raise ImageError("the file changed while it was read")

        def seek_page(position: int) -> ImageEncoder:
            image.seek(indices[position])
            return ImageEncoder(image, data, keep_metadata=keep_metadata)

        def encode_page(position: int) -> bytes:
            return _encode_redacted_page(image, data, plates[position], masker, seek_page(position))

        def render_page(position: int) -> Page:
            encoder = seek_page(position)
            pixels = _redact_page(image, data, plates[position], masker)
            return Page(pixels, encoder, image.info.get("duration", 0))

        if len(indices) == 1:
            return encode_page(0)
        if image.format == "TIFF":
            return concatenate_tiffs(map(encode_page, range(len(indices))))
        if image.format in ("HEIF", "MPO"):
            return encode_collection(map(render_page, range(len(indices))), image.format)
        return encode_animation(render_page, len(indices), image)


def _encode_redacted_page(
    image: Image.Image,
    data: bytearray,
    plates: Sequence[Plate],
    masker: Masker,
    encoder: ImageEncoder,
) -> bytes:
    """Return the current page of `image`, masked and encoded as a single-page file."""
    if (pixels := _decode_16_bit_color(image, data)) is None:
        return encoder.encode(_redact_page(image, data, plates, masker))
    mode = "RGBA"[: pixels.shape[2]]
    _clear_transparent_pixels(pixels, mode)
    for window, mask in masker.compute_patches(plates, (pixels.shape[1], pixels.shape[0])):
        _mask_patch(pixels[window], mask, mode, masker)
    return encoder.encode_16_bit(pixels)


def _redact_page(
    image: Image.Image, data: bytearray, plates: Sequence[Plate], masker: Masker
) -> Image.Image:
    """Return the current page upright, masked and cropped to its AVIF clean aperture, if any."""
    pixels = _mask_image(_copy_upright(image), plates, masker)
    if image.format != "AVIF" or not (aperture := read_clean_aperture(data, image.size)):
        return pixels
    visible = Image.new("1", image.size)
    visible.paste(1, aperture)
    if not (bounds := _apply_orientation(visible, image).getbbox()):
        raise ImageError(f"the clean aperture {aperture} lies outside the image")
    return pixels.crop(bounds)


def _copy_upright(image: Image.Image) -> Image.Image:
    """Return an upright copy. Only a copy lacks the tags that Pillow would write to the output."""
    return _apply_orientation(image.copy(), image)


def _apply_orientation(pixels: Image.Image, source: Image.Image) -> Image.Image:
    """Apply the EXIF orientation of `source` to `pixels`, and drop the `info` that Pillow saves."""
    pixels.info = {key: pixels.info[key] for key in pixels.info.keys() & {"transparency"}}
    if source.format != "TIFF":  # TIFF decoders already apply the orientation
        pixels.getexif()[Base.Orientation] = read_exif(source).get(Base.Orientation, 1)
        ImageOps.exif_transpose(pixels, in_place=True)
    return pixels


def _decode_16_bit_color(image: Image.Image, data: bytearray) -> np.ndarray | None:
    """Decode a 16-bit color page, which Pillow would truncate to 8 bits.

    Returns:
        The upright (height, width, 3 or 4) uint16 RGB or RGBA pixels, or None for any other page.
    """
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return None
    is_png = image.format == "PNG"
    bit_depth = data[_PNG_BIT_DEPTH_OFFSET] if is_png else read_exif(image)[Base.BitsPerSample]
    if np.max(bit_depth) <= 8:
        return None
    if isinstance(image, TiffImageFile):
        pixels = decode_tiff_page(data, image.tag_v2.offset, cv2.IMREAD_UNCHANGED)
    else:
        buffer = np.frombuffer(data, np.uint8)
        pixels = next(iter(cv2.imdecodemulti(buffer, cv2.IMREAD_UNCHANGED, range=(0, 1))[1]), None)
    if pixels is None:
        raise ImageError("damaged 16-bit image")
    channels = [pixels[..., i] for i in (2, 1, 0, 3)[: pixels.shape[2]]]
    return np.dstack(
        [np.asarray(_apply_orientation(Image.fromarray(channel), image)) for channel in channels]
    )


def _mask_image(image: Image.Image, plates: Sequence[Plate], masker: Masker) -> Image.Image:
    if image.mode == "PA":
        image = image.convert("RGBA")
    if image.mode == "1":
        masked = _mask_image(image.convert("L"), plates, masker)
        return masked.convert("1", dither=Image.Dither.NONE)
    palette = _read_palette(image) if image.mode == "P" else None
    if image.has_transparency_data:
        with _edit_window(image, np.s_[0 : image.height, 0 : image.width]) as pixels:
            _clear_transparent_pixels(pixels, image.mode, palette)
    for window, mask in masker.compute_patches(plates, image.size):
        with _edit_window(image, window) as patch:
            if palette is None:
                _mask_patch(patch, mask, image.mode, masker)
            else:
                _mask_indexed_patch(patch, mask, palette, masker)
    return image


@contextmanager
def _edit_window(image: Image.Image, window: CropSlices) -> Iterator[np.ndarray]:
    """Yield the `window` of `image` as a writable array, and paste it back on exit."""
    rows, columns = window
    crop = image.crop((columns.start, rows.start, columns.stop, rows.stop))
    pixels = np.array(crop)
    yield pixels
    crop.frombytes(pixels.data)
    image.paste(crop, (columns.start, rows.start))


def _clear_transparent_pixels(
    pixels: np.ndarray, mode: str, palette: np.ndarray | None = None
) -> None:
    """Clear fully transparent pixels in place: image editors often leave erased content there."""
    if mode in _ALPHA_MODES:
        pixels[pixels[..., -1] == 0] = 0
    elif palette is not None and len(transparent := np.flatnonzero(palette[:, 3] == 0)):
        pixels[np.isin(pixels, transparent)] = transparent[0]


def _mask_patch(patch: np.ndarray, mask: np.ndarray, mode: str, masker: Masker) -> None:
    masker.apply_mask(patch, mask, _BLACK_BY_MODE.get(mode, 0), has_alpha=mode in _ALPHA_MODES)


def _mask_indexed_patch(
    patch: np.ndarray, mask: np.ndarray, palette: np.ndarray, masker: Masker
) -> None:
    """Mask a patch of palette indices in place, using the nearest colors of the fixed `palette`."""
    obscured = masker.obscure_pixels(palette.take(patch, axis=0, mode="clip"), (0, 0, 0, 255))
    colors, color_indices = np.unique(obscured.view(np.uint32), return_inverse=True)
    distance = np.abs(colors.view(np.uint8).reshape(-1, 1, 4) - palette.astype(int)).sum(axis=2)
    patch[mask] = distance.argmin(axis=1)[color_indices].reshape(patch.shape)[mask]


def _read_palette(image: Image.Image) -> np.ndarray:
    """Return the palette with its transparency, as (n, 4) uint8 RGBA."""
    color_count = len(image.getpalette() or ()) // 3
    strip = image.crop((0, 0, color_count, 1))
    strip.frombytes(bytes(range(color_count)))
    return np.asarray(strip.convert("RGBA"))[0]
