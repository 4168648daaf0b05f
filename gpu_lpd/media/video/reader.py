"""Read indexed, timestamped frames from video files and live streams."""

import errno
import heapq
import os
import re
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_lpd.errors import ImageError, LpdError
from gpu_lpd.media.video.container import (
    ADAPTIVE_FORMATS,
    DEFAULT_TIMEOUT_SECONDS,
    discard_other_streams,
    get_creation_time,
    get_main_video_stream,
    has_known_length,
    is_truncated,
    list_video_streams,
    open_video,
)
from gpu_lpd.media.video.decoding import PacketReader, decode_packets
from gpu_lpd.media.video.deinterlace import deinterlace_frames
from gpu_lpd.media.video.frames import Orientation, VideoFrame
from gpu_lpd.media.video.packet_buffer import PacketBuffer
from gpu_lpd.media.video.urls import is_stream_url

if TYPE_CHECKING:
    import av
    from av import Packet, VideoStream

_UNTIMED_FORMATS = ("mpjpeg", "mjpeg")  # FFmpeg synthesizes their timestamps
_IMAGE_FORMAT = re.compile(r"image2(pipe)?|mjpeg|.*_pipe")
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"


@dataclass(frozen=True)
class ReadOptions:
    """Frame sampling and connection options. See `read_frames` for the fields."""

    every: int = 1
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    ca_file: str | None = None

    def __post_init__(self) -> None:
        if self.every < 1:
            raise LpdError(f"every must be at least 1, got {self.every}")
        if not self.timeout > 0:
            raise LpdError(f"timeout must be more than 0 seconds, got {self.timeout}")

    def read_frames(self, source: str | Path, *, is_camera: bool = False) -> Iterator[VideoFrame]:
        return read_frames(
            source,
            every=self.every,
            timeout=self.timeout,
            ca_file=self.ca_file,
            is_camera=is_camera,
        )


def read_frames(
    source: str | Path,
    *,
    every: int = 1,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ca_file: str | None = None,
    video_track: int | None = None,
    is_camera: bool = False,
) -> Generator[VideoFrame, None, None]:
    """Decode a video file or stream in constant memory.

    A stream of unknown length is treated as live, and its stale frames are skipped, unless it is
    served over HTTP much faster than real time.

    Args:
        source: A path or a stream URL.
        every: The sampling step: frames 0, `every`, 2 × `every`, ... are yielded.
        timeout: Seconds without data after which a stream fails.
        ca_file: A PEM file of the TLS certificates to trust, instead of the system's.
        video_track: The 1-based video stream to read. None merges all of them by time.
        is_camera: Whether a stream is known to be live, which overrides the detection above.

    Yields:
        The sampled frames, in time order.

    Raises:
        ImageError: After the decodable frames, if a file is truncated or corrupt, or if a live
            stream ends, fails or times out. The message omits `source`: callers add it with
            `sanitize_url`.
    """
    options, errors = ReadOptions(every, timeout, ca_file), list[str]()

    def iter_stream_frames(reader: _StreamReader, stream_number: int) -> Generator[VideoFrame]:
        try:
            yield from reader.iter_frames(stream_number)
        except ImageError as error:  # continue with the other streams
            errors.append(f"video track {stream_number}: {error}")

    with ExitStack() as stack:
        reader = stack.enter_context(closing(_StreamReader(source, options, is_camera)))
        stream_count = len(list_video_streams(reader.container))
        if stream_count <= 1 or reader.container.format.name in ADAPTIVE_FORMATS:
            yield from reader.iter_frames(None)
            return
        # One reader per stream: with a shared one, the order would depend on decoder threading.
        iterators: list[Iterator[VideoFrame]] = []
        for stream_number in [video_track] if video_track else range(1, stream_count + 1):
            if iterators:
                reader = stack.enter_context(closing(_StreamReader(source, options, is_camera)))
            iterators.append(
                stack.enter_context(closing(iter_stream_frames(reader, stream_number)))
            )
        yield from heapq.merge(*iterators, key=lambda frame: frame.time)
    if errors:
        raise ImageError("; ".join(errors))


class _StreamReader:
    """Reads one video stream from a file or a connection."""

    def __init__(self, source: str | Path, options: ReadOptions, is_camera: bool) -> None:
        self._start_time = time.monotonic()
        self.container = open_video(source, timeout=options.timeout, ca_file=options.ca_file)
        self._source, self._options, self._is_camera = source, options, is_camera
        self._packet_buffer: PacketBuffer | None = None

    def close(self) -> None:
        (self._packet_buffer or self.container).close()

    def iter_frames(self, stream_number: int | None) -> Iterator[VideoFrame]:
        container, source = self.container, self._source
        stream = (
            get_main_video_stream(container)
            if stream_number is None
            else list_video_streams(container)[stream_number - 1]
        )
        if stream.codec_context is None:
            raise ImageError("the video's codec is not supported")
        format_name = container.format.name
        reader = PacketReader(container, stream, self._options.timeout)
        is_incomplete = not is_stream_url(source) and is_truncated(Path(source), format_name)
        interval = 1 / float(stream.guessed_rate or 25)
        is_live = is_stream_url(source) and (self._is_camera or not has_known_length(container))
        packets: Iterable[Packet | None] = reader
        if is_live and not self._is_camera and _IMAGE_FORMAT.fullmatch(format_name):
            packets, is_live = _probe_image_stream(reader)
        if is_live:
            discard_other_streams(container, stream)
            is_download = (
                str(source).lower().startswith("http") and format_name not in _UNTIMED_FORMATS
            )
            self._packet_buffer = PacketBuffer(
                packets,
                interval,
                start_time=self._start_time,
                paced=format_name in ADAPTIVE_FORMATS,
                may_be_file=is_download and not self._is_camera,
                release=container.close,
            )
        decoded = decode_packets(reader, self._packet_buffer or packets, is_stream_url(source))
        frame_count = yield from self._sample_frames(
            deinterlace_frames(decoded), stream, stream_number, interval
        )
        if is_incomplete:
            raise ImageError(f"the file is truncated after {frame_count} frames")
        if self._packet_buffer and not self._packet_buffer.is_file:
            raise ImageError("the stream ended")

    def _sample_frames(
        self,
        decoded: Iterable["av.VideoFrame"],
        stream: "VideoStream",
        stream_number: int | None,
        interval: float,
    ) -> Generator[VideoFrame, None, int]:
        """Yield the sampled frames, and return the number of decoded frames."""
        buffer, every = self._packet_buffer, self._options.every
        created_at = get_creation_time(self.container, stream)
        aspect = float(stream.sample_aspect_ratio or 1)
        orientation, timeline = None, _Timeline(interval)
        frame_count = next_index = 0
        for frame_count, av_frame in enumerate(decoded, 1):
            if orientation is None:
                orientation = Orientation.from_frame(av_frame)
                aspect = 1 / aspect if orientation.transpose else aspect
            index, timestamp = (
                frame_count - 1 + (buffer.dropped_count if buffer else 0),
                av_frame.time,
            )
            if buffer and (timestamp is None or self.container.format.name in _UNTIMED_FORMATS):
                timestamp = buffer.arrival_time
            seconds = timeline.advance(timestamp)
            if index < next_index or (buffer and buffer.is_stale(every)):
                continue
            frame = VideoFrame(index, seconds, av_frame, orientation, stream_number, aspect)
            if buffer and not buffer.is_file:
                age = timedelta(seconds=time.monotonic() - buffer.arrival_time)
                skipped = (index - next_index) // every
                clock = datetime.now().astimezone() - age
                yield replace(frame, clock=clock, is_live=True, skipped=skipped)
            else:
                yield (
                    replace(frame, clock=created_at + timedelta(seconds=seconds))
                    if created_at
                    else frame
                )
            next_index = (index // every + 1) * every
        return frame_count


def _probe_image_stream(reader: PacketReader) -> tuple[Iterator["Packet | None"], bool]:
    """Return all of `reader`'s packets, and True for a live stream or False for a snapshot."""
    remaining = iter(reader)
    first, *following = islice(remaining, 2)
    is_snapshot = following == [None]
    # FFmpeg reports EIO at the end of every response that states no length, complete or not.
    if first is not None and is_snapshot and reader.error == os.strerror(errno.EIO):
        data = bytes(first)
        is_truncated_jpeg = data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN) and data[0] == 0xFF
        reader.error = "the image is truncated" if is_truncated_jpeg else None
    return chain([first], following, remaining), not is_snapshot


class _Timeline:
    """Converts timestamps to monotonic seconds since the first frame."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._start: float | None = None
        self._time = -interval

    def advance(self, timestamp: float | None) -> float:
        """Return the time of the next frame, given its `timestamp` in seconds."""
        if self._start is None:
            self._start, self._time = timestamp or 0.0, 0.0
        elif timestamp is None:  # raw H.264 has no timestamps
            self._time += self._interval
        elif timestamp - self._start <= self._time:  # concatenated recordings reset theirs
            self._time += self._interval
            self._start = timestamp - self._time
        else:
            self._time = timestamp - self._start
        return round(self._time, 6)
