"""The pixels that the page embeds, up to `MAX_EMBEDDED_BYTES`.

Each displayed frame has a preview, which may be downscaled. Full-resolution tiles are added while
the limit allows: first those that contain a detection, then the rest. Where tiles are missing, the
page loads the original file if browsers can decode it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL.ExifTags import Base

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import box_intersection
from gpu_lpd.jobs.batch import Record
from gpu_lpd.jobs.redact.report.views import View, get_part_number
from gpu_lpd.media.data_urls import encode_jpeg_url
from gpu_lpd.media.image_decoding import open_image, read_exif, read_pages
from gpu_lpd.media.video.reader import read_frames

MAX_EMBEDDED_BYTES = 200_000_000
"""Browsers open a page of this size in seconds."""
TILE_SIZE = 512
"""The side of a full-resolution tile, in pixels."""

_JPEG_QUALITY = 75
_TYPICAL_BYTES_PER_PIXEL = 0.25  # of a base64 JPEG
_RESERVED_BYTES_PER_PIXEL = 0.35  # for previews not yet encoded, which tiles must not displace
_TYPICAL_DETECTION_TILE_BYTES = 2 * TILE_SIZE**2 * _TYPICAL_BYTES_PER_PIXEL  # for each frame
_MAX_PREVIEW_PIXELS, _MIN_PREVIEW_PIXELS, _THUMBNAIL_PIXELS = 2_100_000, 200_000, 60_000
_BROWSER_FORMATS = ("PNG", "WEBP", "BMP", "GIF")  # in addition to JPEG


class ImageEmbedder:
    """Encodes the displayed frames of `views` as JPEG URLs."""

    def __init__(self, views: Sequence[View]) -> None:
        self._views = views
        self._original_urls = [_get_original_url(view.records[0]) for view in views]
        self._pixel_aspects = [1.0] * len(views)
        self._remaining_bytes = MAX_EMBEDDED_BYTES
        self._pending_frame_count = sum(len(view.displayed_frames) for view in views)
        bytes_per_preview = MAX_EMBEDDED_BYTES / 2 / max(self._pending_frame_count, 1)
        self._preview_pixels = min(
            max(bytes_per_preview / _TYPICAL_BYTES_PER_PIXEL, _MIN_PREVIEW_PIXELS),
            _MAX_PREVIEW_PIXELS,
        )

    def encode_images(self) -> Iterator[tuple[str, str]]:
        """Yield each image's ID, `<view index>/<frame>/<name>`, and its URL.

        The name is `thumbnail`, `preview`, or a tile's top-left corner `<x>,<y>`.
        """
        indices_by_source: defaultdict[str, list[int]] = defaultdict(list)
        # Views that cannot fall back on their original file are encoded first.
        for index in sorted(range(len(self._views)), key=lambda i: bool(self._original_urls[i])):
            indices_by_source[self._views[index].records[0].source].append(index)
        for view_indices in indices_by_source.values():
            with suppress(ImageError):  # the source changed; the page shows an error
                if self._remaining_bytes > 0:
                    yield from self._encode_source(view_indices)

    def serialize_view(self, view_index: int) -> dict[str, Any]:
        """Describe how to display a view. Call this after `encode_images` has finished."""
        record = self._views[view_index].records[0]
        return {
            "pixelAspect": self._pixel_aspects[view_index],
            "previewScale": _compute_scale(record.width * record.height, self._preview_pixels),
            "originalUrl": self._original_urls[view_index],
        }

    def _encode_source(self, view_indices: Sequence[int]) -> Iterator[tuple[str, str]]:
        index_by_frame = {
            (get_part_number(self._views[index].records[0]), frame): index
            for index in view_indices
            for frame in self._views[index].displayed_frames
        }
        record = self._views[view_indices[0]].records[0]
        for page_or_stream_number, frame, image, pixel_aspect in _decode_frames(
            record, set(index_by_frame)
        ):
            view_index = index_by_frame[page_or_stream_number, frame]
            self._pixel_aspects[view_index] = pixel_aspect
            self._pending_frame_count -= 1
            for name, pixels in self._select_images(self._views[view_index], frame, image):
                url = encode_jpeg_url(pixels, _JPEG_QUALITY)
                self._remaining_bytes -= len(url)
                yield f"{view_index}/{frame}/{name}", url

    def _select_images(
        self, view: View, frame: int, image: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and the BGR pixels of each image to embed for one frame."""
        if self._remaining_bytes <= 0:
            return
        preview = _downscale(image, self._preview_pixels)
        yield "preview", preview
        if frame == view.initial_frame:
            yield "thumbnail", _downscale(preview, _THUMBNAIL_PIXELS)
        reserved_pixels = self._pending_frame_count * (self._preview_pixels + _THUMBNAIL_PIXELS)
        spare_bytes = self._remaining_bytes - reserved_pixels * _RESERVED_BYTES_PER_PIXEL
        if preview.shape == image.shape or spare_bytes <= 0:
            return
        height, width = image.shape[:2]
        spare_bytes -= self._pending_frame_count * _TYPICAL_DETECTION_TILE_BYTES
        all_tiles_fit = spare_bytes > width * height * _TYPICAL_BYTES_PER_PIXEL
        record = view.records[frame]
        boxes = [plate.box for plate in record.plates + record.uncovered]
        for x, y in product(range(0, width, TILE_SIZE), range(0, height, TILE_SIZE)):
            if all_tiles_fit or box_intersection((x, y, TILE_SIZE, TILE_SIZE), boxes).any():
                yield f"{x},{y}", image[y : y + TILE_SIZE, x : x + TILE_SIZE]


def _get_original_url(record: Record) -> str | None:
    """Return the source's `file:` URL if browsers display the pixels that `record` refers to."""
    if record.frame is not None or record.page is not None:
        return None
    with suppress(ImageError), open_image(record.source) as image:
        # Browsers agree on applying the EXIF orientation to JPEG only.
        if image.format in ("JPEG", "MPO") or (
            image.format in _BROWSER_FORMATS and read_exif(image).get(Base.Orientation, 1) == 1
        ):
            return Path(record.source).absolute().as_uri()
    return None


def _decode_frames(
    record: Record, requested: set[tuple[int, int]]
) -> Iterator[tuple[int, int, np.ndarray, float]]:
    """Decode the `requested` (part number, frame) pairs of the source of `record`.

    Yields:
        The part number, the frame index, (h, w, 3) uint8 BGR pixels, and the pixel aspect ratio.
    """
    if record.frame is None:
        for page_number, image in enumerate(read_pages(record.source, "RGB"), 1):
            if (page_number, 0) in requested:
                yield page_number, 0, image, 1.0
        return
    for frame in read_frames(record.source):
        if (key := (frame.video_track or 1, frame.index)) in requested:
            yield *key, frame.to_bgr(), frame.pixel_aspect


def _compute_scale(pixel_count: int, max_pixel_count: float) -> float:
    return min(math.sqrt(max_pixel_count / pixel_count), 1)


def _downscale(image: np.ndarray, max_pixel_count: float) -> np.ndarray:
    height, width = image.shape[:2]
    scale = _compute_scale(width * height, max_pixel_count)
    size = math.ceil(width * scale), math.ceil(height * scale)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
