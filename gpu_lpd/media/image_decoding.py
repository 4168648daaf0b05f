"""Decode images to upright 8-bit arrays.

Pillow parses every header, so the format is detected from the content and an oversized image is
rejected before decoding. OpenCV decodes ordinary JPEGs, because it releases the GIL, and 16-bit
color, of which Pillow keeps only the high byte. Pillow decodes everything else.

Every reader raises `ImageError` with the message "PATH: cause". A URL passed as a path is
sanitized.
"""

import io
import struct
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import MAX_IMAGE_SIDE
from gpu_lpd.media.capture_time import parse_capture_time
from gpu_lpd.media.tiff_pages import decode_tiff_page
from gpu_lpd.media.video.urls import sanitize_message
from gpu_lpd.utils.ref_counted import RefCountedContext

EncodedImage = str | PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image
"""An image to decode: a path, encoded bytes, a binary file or a Pillow image."""

MAX_IMAGE_PIXELS = 250_000_000
MAX_PAGES = 10_000
MAX_TOTAL_PIXELS = 10_000_000_000  # over all pages: 4,800 frames of 1080p
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

# JPEG is first: Pillow imports all its plugins when it reaches a format that is not yet loaded.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_SIZE_LIMIT_MESSAGE = (
    f"the limit is {MAX_IMAGE_PIXELS // 10**6} megapixels and {MAX_IMAGE_SIDE:,} px a side"
)
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _ORIENTATION = 254, 258, 274  # TIFF and EXIF tags
_THUMBNAIL, _MASK = 1, 4  # bits of a TIFF's subfile type
_MP_ENTRIES = 0xB002  # the MPF tag that lists the images in a JPEG file
_END_OF_IMAGE = b"\xff\xd9"

# EXIF orientation -> whether to swap the axes, and then which `cv2.flip` to apply.
_ORIENTATION_TRANSFORMS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


@contextmanager
def _raise_pillow_pixel_limit() -> Iterator[None]:
    """Raise Pillow's 89-megapixel limit, which phones exceed. `_check_size` applies instead."""
    previous_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = (
        None if previous_limit is None else max(previous_limit, MAX_IMAGE_PIXELS)
    )
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous_limit


# Held while parsing a header, and while decoding only if the image exceeds Pillow's limit.
_RAISED_PIXEL_LIMIT = RefCountedContext(_raise_pillow_pixel_limit)
_PILLOW_MAX_PIXELS = Image.MAX_IMAGE_PIXELS or MAX_IMAGE_PIXELS


def read_gray(source: EncodedImage, page: int | None = None) -> np.ndarray:
    """Decode `source` to upright (h, w) uint8 gray, the detector's input. `page` is 1-based."""
    with open_image(source, page) as image:
        return _decode_upright(image, "L")


def read_color(source: EncodedImage, page: int | None = None) -> np.ndarray:
    """Decode `source` to upright (h, w, 3) uint8 BGR. `page` is 1-based."""
    with open_image(source, page) as image:
        return _decode_upright(image, "RGB")


def read_pages(picture: EncodedImage, mode: str = "L") -> Generator[np.ndarray]:
    """Decode the pages of a multi-page image or the frames of an animation, one at a time.

    Args:
        picture: A path, encoded bytes, a binary file or a Pillow image.
        mode: "L" for gray, or "RGB" for color.

    Yields:
        Upright uint8 arrays: (h, w) for "L", and (h, w, 3) in BGR order for "RGB".

    Raises:
        ImageError: The file is unreadable, corrupt or too large.
    """
    with open_image(picture) as image:
        indices = list_page_indices(image)
        for page_number, index in enumerate(indices, 1):
            with _wrap_decode_errors(f"page {page_number}") if len(indices) > 1 else nullcontext():
                _seek_page(image, index)
                with _allow_image_size(image):
                    pixels = _decode_upright(image, mode)
            yield pixels


def read_single_page(source: EncodedImage, mode: str = "L") -> np.ndarray | None:
    """Decode a single-page file as `read_pages` does. Return None for a multi-page file."""
    with open_image(source) as image:
        return _decode_single_page(image, mode)


def read_page_and_capture_time(source: EncodedImage) -> tuple[np.ndarray | None, datetime | None]:
    """Return the gray result of `read_single_page`, and the EXIF time, if the file has one."""
    with open_image(source) as image:
        pixels, exif = _decode_single_page(image, "L"), read_exif(image)
        return pixels, parse_capture_time(exif) if exif else None


def _decode_single_page(image: Image.Image, mode: str) -> np.ndarray | None:
    return _decode_upright(image, mode) if len(list_page_indices(image)) == 1 else None


def list_page_indices(image: Image.Image) -> list[int]:
    """Return Pillow's frame index for each page, excluding thumbnails, masks and depth maps.

    Raises:
        ImageError: The headers declare more than `MAX_PAGES` pages or `MAX_TOTAL_PIXELS` pixels.
    """
    if not getattr(image, "is_animated", False):
        return [image.tell()]
    if image.format in ("TIFF", "HEIF"):
        return _scan_page_headers(image)
    frames = range(getattr(image, "n_frames", 1))
    if image.format == "MPO":  # stereo views are pages; a phone's auxiliary images are not
        entries = image.mpinfo[_MP_ENTRIES]  # type: ignore[attr-defined]
        views = [i for i in frames if entries[i]["Attribute"]["MPType"].startswith("Multi-Frame")]
        pages = views if 0 in views else [0]
        _check_total_size(len(pages), len(pages) * image.width * image.height)
        return pages
    _check_animation_size(image)
    return list(frames)


def _scan_page_headers(image: Image.Image) -> list[int]:
    """Implement `list_page_indices` for formats whose pages can differ in size."""
    current_index, pages, pixel_count = image.tell(), [], 0
    with suppress(EOFError):  # `n_frames` would read every header before a limit could apply
        for index in count():
            image.seek(index)
            is_tiff = image.format == "TIFF"
            if not (is_tiff and image.getexif().get(_SUBFILE_TYPE, 0) & (_THUMBNAIL | _MASK)):
                pages.append(index)
                pixel_count += image.width * image.height
            _check_total_size(index + 1, pixel_count)
    image.seek(current_index)
    return pages


def read_size(path: str | PathLike[str], page: int | None = None) -> tuple[int, int]:
    """Return the upright width and height from the header. `page` is 1-based."""
    with open_image(path, page) as image:
        return _get_upright_size(image)


def read_page_sizes(path: str | PathLike[str]) -> list[tuple[int, int]]:
    """Return each page's upright width and height, in one pass over the file."""
    sizes = []
    with open_image(path) as image:
        for index in list_page_indices(image):
            _seek_page(image, index)
            sizes.append(_get_upright_size(image))
    return sizes


def _get_upright_size(image: Image.Image) -> tuple[int, int]:
    is_transposed, _ = _get_orientation_transform(image)
    return (image.height, image.width) if is_transposed else image.size


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF tags of `image`. As in image viewers, a corrupt block is ignored."""
    try:
        return image.getexif()
    except (SyntaxError, ValueError, struct.error):
        return Image.Exif()


@contextmanager
def open_image(source: EncodedImage, page: int | None = None) -> Iterator[Image.Image]:
    """Open `source` and validate its header, without decoding or orienting its pixels.

    Args:
        source: The image to open.
        page: The 1-based page to seek to, or None for the current one.

    Yields:
        The Pillow image.

    Raises:
        ImageError: Opening failed, or the `with` block raised. The message names the file.
    """
    with _wrap_decode_errors(_get_display_name(source)), _open_unchecked(source) as image:
        _check_size(*image.size)
        if page is not None:
            indices = list_page_indices(image)
            if not 1 <= page <= len(indices):
                raise ImageError(f"page must be in [1, {len(indices)}], got {page}")
            _seek_page(image, indices[page - 1])
        with _allow_image_size(image):
            yield image


def _seek_page(image: Image.Image, index: int) -> None:
    if index != image.tell():
        image.seek(index)
        _check_size(*image.size)
        if image.format == "GIF":  # any frame may enlarge the canvas
            _check_animation_size(image)


def _allow_image_size(image: Image.Image) -> AbstractContextManager[None]:
    return _RAISED_PIXEL_LIMIT if image.width * image.height > _PILLOW_MAX_PIXELS else nullcontext()


def _get_display_name(source: EncodedImage) -> object:
    if isinstance(source, str | PathLike):
        return source
    return getattr(source, "filename", "") or getattr(source, "name", "") or "the image"


@contextmanager
def _open_unchecked(source: EncodedImage) -> Iterator[Image.Image]:
    """Open `source` without size checks. A caller's file object or Pillow image is not closed."""
    if isinstance(source, Image.Image):
        yield source
        return
    with _open_binary(source) as file, _identify_image(file) as image:
        if image.format == "TIFF" and image.getexif().get(_SUBFILE_TYPE, 0) & _THUMBNAIL:
            raise ImageError("only its thumbnail can be read; export camera raw as JPEG or TIFF")
        yield image


def _open_binary(source: Any) -> IO[bytes]:
    if isinstance(source, str | PathLike):
        return Path(source).open("rb")
    if isinstance(source, io.TextIOBase):
        raise ImageError('the file is open as text: use the mode "rb"')
    if not hasattr(source, "read"):
        return io.BytesIO(source)
    with suppress(AttributeError, OSError):  # a non-seekable stream is read from its position
        source.seek(0)
    return io.BytesIO(source.read())


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS or max(width, height) > MAX_IMAGE_SIDE:
        raise ImageError(f"too large at {width}x{height}: {_SIZE_LIMIT_MESSAGE}")


def _check_animation_size(image: Image.Image) -> None:
    frame_count = getattr(image, "n_frames", 1)
    _check_total_size(frame_count, frame_count * image.width * image.height)


def _check_total_size(page_count: int, pixel_count: int) -> None:
    if page_count > MAX_PAGES or pixel_count > MAX_TOTAL_PIXELS:
        raise ImageError(
            f"too large with {pixel_count // 10**6:,} megapixels in {page_count:,} pages or more: "
            f"the limit is {MAX_TOTAL_PIXELS // 10**6:,} megapixels and {MAX_PAGES:,} pages a file"
        )


@contextmanager
def _wrap_decode_errors(name: object) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ImageError(f"{name}: too large: {_SIZE_LIMIT_MESSAGE}") from error
    except Exception as error:  # decoders raise arbitrary exception types for corrupt files
        message = f"{name}: {_describe_error(error)}"
        if (sanitized := sanitize_message(message, [str(name)])) != message:
            raise ImageError(sanitized) from None  # `error` quotes the URL too
        raise ImageError(message) from error


def _describe_error(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    if isinstance(error, MemoryError):
        return "not enough memory"
    return getattr(error, "strerror", None) or f"damaged: {' '.join(str(error).split())}"


def _identify_image(file: IO[bytes]) -> Image.Image:
    try:
        with _RAISED_PIXEL_LIMIT:
            return Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        file.seek(0)
        header = file.read(12)
    if header[4:8] != b"ftyp" or header[8:] not in HEIC_BRANDS:
        raise ImageError("damaged, or not an image in a known format" if header else "empty file")
    try:
        import pillow_heif
    except ImportError:
        raise ImageError('HEIC needs the heic extra: pip install ".[heic]"') from None
    file.seek(0)
    return pillow_heif.HeifImageFile(file)


def _get_orientation_transform(image: Image.Image) -> tuple[bool, int | None]:
    """Return the transpose flag and `cv2.flip` code. TIFF decoders orient pixels themselves."""
    orientation = 1 if image.format == "TIFF" else read_exif(image).get(_ORIENTATION, 1)
    return _ORIENTATION_TRANSFORMS.get(orientation, (False, None))


def _decode_upright(image: Image.Image, mode: str) -> np.ndarray:
    """Decode and orient `image`: to gray if `mode` is "L", and to BGR if it is "RGB"."""
    pixels = _decode_with_opencv(image, mode)
    if pixels is None:
        pixels = _decode_with_pillow(image, mode)
    is_transposed, flip = _get_orientation_transform(image)
    if is_transposed:
        pixels = cv2.transpose(pixels)
    return pixels if flip is None else cv2.flip(pixels, flip)


def _decode_with_opencv(image: Image.Image, mode: str) -> np.ndarray | None:
    """Return None to fall back to Pillow, which also gives the error for a corrupt file."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.fp is None:
        return None  # already decoded, and possibly modified
    if (image.tell() and image.format != "TIFF") or image.decoderconfig:
        return None  # the caller selected another frame or draft mode
    if isinstance(image, JpegImageFile) and image.mode != "CMYK":
        flags = cv2.IMREAD_GRAYSCALE if mode == "L" else cv2.IMREAD_COLOR
    elif _is_16_bit_color(image):
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    else:
        return None
    image.fp.seek(0)
    data = image.fp.read()
    if isinstance(image, JpegImageFile) and not _has_end_marker(image, data):
        return None
    encoded, flags = np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
    if image.format == "TIFF":
        ifd_offset = image.tag_v2.offset  # type: ignore[attr-defined]
        pixels = decode_tiff_page(bytearray(data), ifd_offset, flags)
    else:
        pixels = cv2.imdecode(encoded, flags)
    if pixels is None or pixels.dtype == np.uint8:
        return pixels
    return _convert_to_array(Image.fromarray(_convert_to_uint8(pixels)[..., ::-1]), mode)


def _has_end_marker(image: JpegImageFile, data: bytes) -> bool:
    """Whether an EOI marker follows the metadata, whose thumbnail has a separate one.

    OpenCV 4.10 decodes a truncated file without reporting an error.
    """
    metadata_end = 2 + sum(4 + len(segment) for _, segment in image.applist)
    return data.rfind(_END_OF_IMAGE, metadata_end) >= 0


def starts_motion_jpeg(data: bytes) -> bool:
    """Whether a second JPEG of the same size directly follows the first, as in Motion JPEG.

    A first image with EXIF, XMP or an MPF index is a still image, whatever follows it.
    """
    stream = io.BytesIO(data)
    try:
        first = JpegImageFile(stream)  # reads up to the compressed data
        next_offset = data.index(_END_OF_IMAGE, stream.tell()) + len(_END_OF_IMAGE)
        second = JpegImageFile(io.BytesIO(data[next_offset:]))
    except (SyntaxError, OSError, ValueError):
        return False
    return first.size == second.size and not first.info.keys() & {"exif", "xmp", "mp"}


def _is_16_bit_color(image: ImageFile.ImageFile) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return np.max(image.getexif().get(_BITS_PER_SAMPLE, 8)) > 8
    return image.format == "PNG" and ";16" in str(image.tile[0].args)


def _decode_with_pillow(image: Image.Image, mode: str) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        image = Image.fromarray(_convert_to_uint8(np.asarray(image)))
    elif image.mode in ("P", "LAB"):
        image = image.convert("RGBA")
    return _convert_to_array(image, mode)


def _convert_to_array(image: Image.Image, mode: str) -> np.ndarray:
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return pixels if mode == "L" else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)


def _convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Keep the 8 most significant bits in use: cameras store 10, 12 or 14 bits in 16."""
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels)
        pixels = np.rint(pixels * (255 if pixels.max() <= 1 else 1)).astype(np.int64)
    excess_bits = max(int(pixels.max()).bit_length() - 8, 0)
    return (np.maximum(pixels, 0) >> (excess_bits + excess_bits % 2)).astype(np.uint8)
