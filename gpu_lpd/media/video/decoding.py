"""Demux and decode one video stream. All intact frames are yielded before an error is raised."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpu_lpd.errors import ImageError
from gpu_lpd.media.video.container import FORMATS_WITH_DURATION, describe_ffmpeg_error
from gpu_lpd.media.video.cropping import ContainerCrop

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_DURATION_TOLERANCE_SECONDS = 0.2  # by which a complete file may be shorter than it declares


@dataclass
class PacketReader:
    """Iterates over the intact packets of `stream`, then yields None to flush the decoder.

    If the packets end prematurely, `error` holds the reason.
    """

    container: "InputContainer"
    stream: "VideoStream"
    timeout: float
    error: str | None = None

    def __iter__(self) -> Iterator["Packet | None"]:
        import av

        format_name = self.container.format.name
        end_time = 0.0
        try:
            for packet in self.container.demux():
                # MPEG-TS also flags the harmless discontinuities between segments.
                if packet.is_corrupt and format_name != "mpegts":
                    self.error = "the file is truncated"
                elif packet.size and packet.stream_index == self.stream.index:
                    yield packet
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    end_time = max(end_time, float(end))
        except av.FFmpegError as error:
            self.error = describe_ffmpeg_error(error, self.timeout)
        duration = (self.container.duration or 0) / av.time_base
        tolerance = _DURATION_TOLERANCE_SECONDS + 1 / float(self.stream.average_rate or 25)
        if (
            not self.error
            and format_name.startswith(FORMATS_WITH_DURATION)
            and end_time + tolerance < duration
        ):
            self.error = f"the file is truncated, at {end_time:.1f} s of {duration:.1f} s"
        yield None


def decode_packets(
    reader: PacketReader, packets: Iterable["Packet | None"], is_live: bool
) -> Iterator["VideoFrame"]:
    """Decode `packets` to cropped frames.

    Args:
        reader: Provides the stream, and any demuxing error.
        packets: The packets of `reader`, possibly buffered.
        is_live: Whether to minimize latency and tolerate corrupt frames.

    Yields:
        Every frame that decodes.

    Raises:
        ImageError: After the last frame, if any frame is missing or none decoded.
    """
    import av

    container, stream = reader.container, reader.stream
    frame_count, is_corrupt, crop = 0, False, ContainerCrop(stream)
    # Otherwise FFmpeg rounds the codec's left crop down to keep rows aligned in memory.
    stream.codec_context.flags |= av.codec.context.Flags.unaligned
    if not is_live:  # frame threading would add latency to a live stream
        stream.codec_context.thread_type = "AUTO"
    for packet in packets:
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            is_corrupt |= frame_count > 0  # a recording may start between keyframes
            continue
        for frame in frames:
            frame.time_base = stream.time_base
            # AVI stores no presentation timestamps, only the frame order.
            frame.pts = frame.dts if container.format.name == "avi" else frame.best_effort_timestamp
            if frame.is_corrupt:
                is_corrupt = True
            else:
                frame_count += 1
                yield crop.apply(frame)
    if reader.error:
        raise ImageError(f"the video was interrupted after {frame_count} frames: {reader.error}")
    if is_corrupt and not is_live:  # live streams recover from occasional packet loss
        raise ImageError(f"the video is truncated or corrupt: {frame_count} frames were read")
    if not frame_count:
        raise ImageError("the video has no decodable frame")
