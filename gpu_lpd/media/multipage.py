"""Encode multi-page images and animations."""

import io
import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from PIL import Image
from PIL.TiffImagePlugin import AppendingTiffWriter

from gpu_lpd.errors import ImageError
from gpu_lpd.media.image_encoding import DEFAULT_LOSSY_QUALITY, ImageEncoder

MAX_BUFFERED_PIXELS = 500_000_000  # in a HEIC or MPO file, whose encoders take all pages at once

_DISPOSE_TO_BACKGROUND = 2  # the GIF disposal method that clears the canvas after a frame
_MP_ENTRIES_OFFSET = 54  # bytes from "MPF" to the entry list, as Pillow writes it
_MP_ENTRY_BYTES = 16
_MP_TYPE_STEREO_VIEW = 0x020002


class Page(NamedTuple):
    pixels: Image.Image
    encoder: ImageEncoder
    duration_ms: float


class _LinearTiffWriter(AppendingTiffWriter):
    """Searches for the last IFD from the previous page, whereas Pillow restarts at page 1."""

    whereToWriteNewIFDOffset: int | None
    _last_link_offset: int | None = None

    def skipIFDs(self) -> None:
        if self._last_link_offset is not None:
            self.f.seek(self._last_link_offset)
        super().skipIFDs()
        self._last_link_offset = self.whereToWriteNewIFDOffset


def concatenate_tiffs(files: Iterable[bytes]) -> bytes:
    """Join single-page TIFFs into one file. Each page keeps its size, depth and compression."""
    output = io.BytesIO()
    writer = _LinearTiffWriter(output)
    for file in files:
        writer.write(file)
        writer.newFrame()
    return output.getvalue()


def encode_collection(pages: Iterable[Page], image_format: str) -> bytes:
    """Encode the pages of a HEIF collection, or the views of an MPO file.

    Raises:
        ImageError: The pages have more than `MAX_BUFFERED_PIXELS` pixels in total.
    """
    buffered, pixel_count, file = [], 0, io.BytesIO()
    for page in pages:
        pixel_count += page.pixels.width * page.pixels.height
        if pixel_count > MAX_BUFFERED_PIXELS:
            raise ImageError(
                f"too large: the limit for all pages of a {image_format} file is "
                f"{MAX_BUFFERED_PIXELS // 10**6} megapixels"
            )
        buffered.append(page)
    if image_format == "HEIF":
        import pillow_heif

        collection = pillow_heif.HeifFile()
        for page in buffered:
            page.pixels.info.update(page.encoder.options.items())
            collection.add_from_pillow(page.pixels)
        collection.save(file, quality=DEFAULT_LOSSY_QUALITY)
        return file.getvalue()
    first, *remaining_frames = (page.pixels for page in buffered)
    first.save(
        file, "MPO", save_all=True, append_images=remaining_frames, **buffered[0].encoder.options
    )
    return _mark_stereo_views(file.getvalue(), len(buffered))


def encode_animation(render_page: Callable[[int], Page], count: int, source: Image.Image) -> bytes:
    """Encode a GIF, APNG, WebP or AVIF animation without buffering its frames.

    Each frame is rendered twice: encoders need the common mode and the durations in advance.

    Args:
        render_page: Seeks `source` to the frame with this index and returns its redacted copy.
        count: The number of frames, at least 2.
        source: The open input image.
    """
    modes, durations, is_opaque = set(), [], True
    for page in map(render_page, range(count)):
        modes.add(page.pixels.mode)
        durations.append(round(page.duration_ms))
        is_opaque = is_opaque and _is_opaque(page.pixels)
    # Palette frames are converted to color, because each may have its own palette.
    keeps_mode = modes in ({"L"}, {"RGB"}, {"I;16"})

    def convert_frame(frame: Image.Image) -> Image.Image:
        if keeps_mode:
            return frame
        return frame.convert("RGBA").convert("RGB") if is_opaque else frame.convert("RGBA")

    first_page = render_page(0)
    first_frame = convert_frame(first_page.pixels)
    has_default_image = bool(source.info.get("default_image"))  # an APNG's, for old viewers
    options: dict[str, Any] = dict(first_page.encoder.options)
    options |= {"duration": durations[has_default_image:], "default_image": has_default_image}
    options |= {"loop": source.info["loop"]} if "loop" in source.info else {}
    if source.format == "GIF" and first_frame.has_transparency_data:
        options["disposal"] = _DISPOSE_TO_BACKGROUND
    remaining_frames = _LazyFrames(
        lambda index: convert_frame(render_page(index + 1).pixels), count - 1
    )
    file = io.BytesIO()
    first_frame.save(
        file, source.format, save_all=True, append_images=[remaining_frames], **options
    )
    return file.getvalue()


def _is_opaque(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return True
    return image.convert("RGBA").getchannel("A").getextrema() == (255, 255)


class _LazyFrames(Image.Image):
    """A multi-frame image that renders a frame when an encoder seeks to it."""

    def __init__(self, render_frame: Callable[[int], Image.Image], frame_count: int) -> None:
        super().__init__()
        self.n_frames, self.is_animated = frame_count, frame_count > 1
        self._render_frame, self._index = render_frame, -1
        self.seek(0)

    def seek(self, frame: int) -> None:
        if not 0 <= frame < self.n_frames:
            raise EOFError(f"frame must be in [0, {self.n_frames}), got {frame}")
        if frame != self._index:
            rendered = self._render_frame(frame)
            self.im, self._mode, self._size = rendered.im, rendered.mode, rendered.size
            self.info, self._index = rendered.info, frame

    def tell(self) -> int:
        return self._index


def _mark_stereo_views(mpo: bytes, count: int) -> bytes:
    """Mark every image as a stereo view. Viewers ignore Pillow's default MP type."""
    marked, start = bytearray(mpo), mpo.index(b"MPF\0II") + _MP_ENTRIES_OFFSET
    for index in range(count):
        struct.pack_into("<I", marked, start + index * _MP_ENTRY_BYTES, _MP_TYPE_STEREO_VIEW)
    return bytes(marked)
