"""Read a live stream across disconnections, reconnecting with exponential backoff."""

import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_lpd.errors import ImageError
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.media.video.reader import ReadOptions

MIN_RECONNECT_DELAY_SECONDS = 0.5  # doubles after each attempt
MAX_RECONNECT_DELAY_SECONDS = 10.0


class _FramePosition(NamedTuple):
    frame_index: int
    time: float  # seconds since the first frame
    arrival_time: float  # by `time.monotonic`


class ReconnectingReader:
    """Yields one frame iterator per connection. Indices and times continue across connections.

    A file has one connection. A live stream that fails before its first frame raises `ImageError`,
    as a file does. After its first frame, it is reopened until `stop_event` is set.
    """

    def __init__(
        self, source: str, options: ReadOptions, stop_event: threading.Event | None = None
    ) -> None:
        self.disconnect_reason: str | None = None  # set when a reconnection will follow
        self._source, self._options = source, options
        self._stop_event = stop_event or threading.Event()
        self._last_position: _FramePosition | None = None
        self._delay_seconds = MIN_RECONNECT_DELAY_SECONDS

    def __iter__(self) -> Iterator[Generator[VideoFrame]]:
        yield self._read_connection()
        while self.disconnect_reason and not self._stop_event.is_set():
            self.disconnect_reason = None
            yield self._read_after_reconnect()

    def _read_after_reconnect(self) -> Generator[VideoFrame]:
        while self.disconnect_reason is None and not self._stop_event.wait(self._delay_seconds):
            self._delay_seconds = min(2 * self._delay_seconds, MAX_RECONNECT_DELAY_SECONDS)
            yield from self._read_connection()

    def _read_connection(self) -> Generator[VideoFrame]:
        previous, start_time = self._last_position, time.monotonic()
        index_offset, time_offset = 0, 0.0
        frame, reason = None, "the stream ended"
        try:
            for decoded in self._options.read_frames(self._source, is_camera=previous is not None):
                gap = None
                if previous and frame is None:
                    gap = round(time.monotonic() - previous.arrival_time, 3)
                    index_offset = previous.frame_index + self._options.every
                    time_offset = previous.time + gap - decoded.time
                index, seconds = index_offset + decoded.index, round(time_offset + decoded.time, 6)
                frame = replace(decoded, index=index, time=seconds, gap=gap)
                self._last_position = _FramePosition(index, seconds, time.monotonic())
                yield frame
        except ImageError as error:
            if previous is None and not (frame and frame.is_live):
                raise
            reason = str(error)
        else:
            if previous is None:  # not live: `read_frames` always ends a live stream with an error
                return
        if frame is not None:
            self.disconnect_reason = reason
            if time.monotonic() - start_time > MAX_RECONNECT_DELAY_SECONDS:
                self._delay_seconds = MIN_RECONNECT_DELAY_SECONDS
