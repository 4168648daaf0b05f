"""The pixels that plates are read from. Each form is decoded only when it is first needed."""

import io
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.backends.frames import to_host, to_host_gray
from gpu_lpd.geometry.boxes import ImageSize, Plate
from gpu_lpd.media.image_decoding import EncodedImage, read_color, read_pages
from gpu_lpd.media.image_inputs import ImageLike, as_frame, is_array
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.pixel_aspect import correct_pixel_aspect
from gpu_lpd.modeling.pyramid_plan import count_octaves

_Load = Callable[[], np.ndarray]


class PlateImage:
    """One image, as the detector's gray octaves and as the BGR pixels for a line OCR model."""

    def __init__(self, load_gray: _Load, load_color: _Load, pixel_aspect: float = 1) -> None:
        self._load_gray, self._load_color = load_gray, load_color
        self._pixel_aspect = pixel_aspect

    @classmethod
    def from_image(cls, image: ImageLike) -> Self:
        """Wrap anything that `Detector.detect` accepts."""
        if is_array(image):
            load = cache(lambda: to_host(as_frame(image)))
            return cls(lambda: to_host_gray(load()), load)
        if isinstance(image, io.BufferedIOBase | io.RawIOBase) and not image.seekable():
            image = image.read()  # a pipe can be consumed only once
        return cls(partial(as_frame, image), partial(read_color, image))

    @classmethod
    def from_frame(cls, result: FrameResult) -> Self:
        """Wrap a video frame."""
        return cls(result.frame.to_gray, lambda: result.image, result.frame.pixel_aspect)

    @classmethod
    def iter_pages(cls, image: EncodedImage, page_count: int) -> Iterator[Self]:
        """Wrap each page of a file. The pages must be used in order."""
        gray, color = _PageReader(image, "L"), _PageReader(image, "RGB")
        return (cls(partial(gray.read, i), partial(color.read, i)) for i in range(page_count))

    @cached_property
    def octaves(self) -> list[np.ndarray]:
        gray = self._load_gray()
        return build_octaves(gray, count_octaves(*gray.shape[::-1]))

    @property
    def size(self) -> ImageSize:
        height, width = self.octaves[0].shape
        return width, height

    def locate_in_color(self, plate: Plate) -> tuple[np.ndarray, Plate]:
        """Return the color image with square pixels, and `plate` in its coordinates."""
        color, (plate,) = correct_pixel_aspect(self._color, [plate], self._pixel_aspect)
        return color, plate

    @cached_property
    def _color(self) -> np.ndarray:
        return self._load_color()


class _PageReader:
    """Decodes a file's pages in one forward pass."""

    def __init__(self, image: EncodedImage, mode: str) -> None:
        self._pages = enumerate(read_pages(image, mode))

    def read(self, page_index: int) -> np.ndarray:
        return next(page for index, page in self._pages if index == page_index)
