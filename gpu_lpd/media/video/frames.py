"""Decoded video frames, and their conversion to upright arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    import av
    from av.video.plane import VideoPlane

_PLANAR_FORMATS = ("yuv420p", "yuv422p", "yuv444p")
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG: luma runs from 0 to 255, not from 16 to 235


@dataclass(frozen=True)
class Orientation:
    """The transform from stored to displayed pixels: a transpose, then flips."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def from_frame(cls, frame: "av.VideoFrame") -> "Orientation":
        """Read the display matrix of `frame`, rounded to a multiple of 90°."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Return an upright view of (h, w) or (h, w, channels) `pixels`."""
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]


def _allocate_frame(shape: tuple[int, int]) -> np.ndarray:
    return np.empty(shape, np.uint8)


@dataclass(frozen=True, eq=False)
class VideoFrame:
    """A decoded frame and its timing. Pixels are converted on demand."""

    index: int  # 0-based; also counts skipped frames
    time: float  # seconds since the first frame, to the microsecond
    av_frame: "av.VideoFrame"
    orientation: Orientation
    video_track: int | None = None  # 1-based stream number, if the file has several
    pixel_aspect: float = 1.0  # width / height of an upright pixel
    clock: datetime | None = None  # arrival time if live; otherwise from the file's creation time
    is_live: bool = False  # whether the source is a live stream
    skipped: int = 0  # frames dropped just before this one, to keep up with a live stream
    gap: float | None = None  # seconds since the previous frame, after a reconnection

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height, in pixels."""
        width, height = self.av_frame.width, self.av_frame.height
        return (height, width) if self.orientation.transpose else (width, height)

    def to_gray(
        self, allocate: Callable[[tuple[int, int]], np.ndarray] = _allocate_frame
    ) -> np.ndarray:
        """Return the upright frame as full-range (h, w) uint8, in an array from `allocate`."""
        gray = allocate(self.size[::-1])
        if self.av_frame.format.name not in _PLANAR_FORMATS:
            gray[:] = self._convert_pixels("gray")
            return gray
        # Rescaling the luma plane's range is much faster than a format conversion.
        luma = self.get_luma()
        if self.av_frame.color_range == _FULL_RANGE:
            gray[:] = luma
            return gray
        if self.orientation != Orientation():
            gray[:] = luma
            luma = gray
        return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219, dst=gray)

    def get_luma(self) -> np.ndarray:
        """Return the upright (h, w) uint8 luma. For planar YUV, a view in the video's range."""
        if self.av_frame.format.name not in (*_PLANAR_FORMATS, "yuvj420p", "yuvj422p"):
            return self._convert_pixels("gray")
        return self.orientation.apply(view_plane(self.av_frame.planes[0]))

    def to_bgr(self) -> np.ndarray:
        """Return the upright frame as (h, w, 3) uint8 BGR."""
        return self._convert_pixels("bgr24")

    def _convert_pixels(self, pixel_format: str) -> np.ndarray:
        converted = self.av_frame.reformat(format=pixel_format, dst_color_range="JPEG")
        return np.ascontiguousarray(self.orientation.apply(converted.to_ndarray()))


def view_plane(plane: "VideoPlane") -> np.ndarray:
    """Return an (h, w) uint8 view of an 8-bit `plane`."""
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
    return rows[:, : plane.width]
