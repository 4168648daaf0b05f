"""Write a redacted copy of a video: upright, re-encoded, with the original timing and audio.

Only pixels and audio are copied. Cover art, subtitles, telemetry and frame side data are dropped.
"""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.masking import Masker, MaskPatch
from gpu_lpd.media.metadata import is_safe_value
from gpu_lpd.media.video.audio import AudioCopier
from gpu_lpd.media.video.container import get_main_video_stream, list_video_streams, open_video
from gpu_lpd.media.video.frames import VideoFrame, view_plane
from gpu_lpd.media.video.reader import read_frames
from gpu_lpd.media.video.spherical import add_spherical_stream, build_spherical_boxes

_TIME_BASE = Fraction(1, 90_000)
_H264 = "libx264", {"crf": "20", "preset": "veryfast"}
_VP9 = "libvpx-vp9", {"crf": "28", "b": "0", "deadline": "realtime", "cpu-used": "6"}
_BLACK_YUV = (16, 128, 128)  # Y, U, V
_COLORSPACE_RGB, _COLORSPACE_BT601, _LIMITED_RANGE = 0, 5, 1  # AVColorSpace and AVColorRange values


@contextmanager
def open_masked_video_writer(
    source: str | Path, target: Path, *, container: str, masker: Masker, keep_metadata: bool = False
) -> Iterator["MaskedVideoWriter"]:
    """Open a writer for a masked copy of `source`, and finalize the file on exit.

    Args:
        source: The input video.
        target: The output path.
        container: FFmpeg's name for the output format.
        masker: Computes and applies the masks.
        keep_metadata: Whether to copy the container's tags.

    Yields:
        The writer.

    Raises:
        ImageError: `source` cannot be read, or encoding fails.
        OSError: `target` cannot be written.
    """
    try:
        with open_video(source) as original:
            if container == "mov" and any(map(build_spherical_boxes, list_video_streams(original))):
                container = "mp4"  # FFmpeg writes the spherical boxes only in its mp4 muxer
            options = _get_container_options(container, keep_metadata)
            with av.open(f"file:{target}", "w", container, container_options=options) as output:
                if keep_metadata:
                    tags = original.metadata.items()
                    output.metadata.update(
                        {key: value for key, value in tags if is_safe_value(value)}
                    )
                writer = MaskedVideoWriter(source, original, output, masker)
                yield writer
                writer.finish()
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise ImageError(f"cannot encode the video: {error.strerror}") from None


def _get_container_options(container: str, keep_metadata: bool) -> dict[str, str]:
    """Return the muxer options. `faststart` lets a browser play the file while it downloads."""
    flags = "faststart+use_metadata_tags" if keep_metadata else "faststart"
    return {
        "mp4": {"movflags": flags, "strict": "unofficial"},  # required for spherical boxes
        "mov": {"movflags": flags},
    }.get(container, {})


class MaskedVideoWriter:
    """Masks and encodes the frames of all video streams, in the order of `read_frames`."""

    def __init__(
        self, source: str | Path, original: InputContainer, output: OutputContainer, masker: Masker
    ) -> None:
        self._masker, self._stream_writers = masker, dict[int | None, _VideoStreamWriter]()
        origin = (original.start_time or 0) / av.time_base
        duration = (original.duration or 0) / av.time_base
        for stream_number, stream in enumerate(list_video_streams(original), 1):
            with closing(read_frames(source, video_track=stream_number)) as frames:
                first_frame = next(frames)
            input_stream = (
                get_main_video_stream(original) if first_frame.video_track is None else stream
            )
            if first_frame.video_track not in self._stream_writers:
                self._stream_writers[first_frame.video_track] = _VideoStreamWriter(
                    output, input_stream, first_frame, origin, duration
                )
        self._audio = AudioCopier(original, output, origin)

    def write_frame(self, frame: VideoFrame, plates: Sequence[Plate]) -> None:
        """Mask `plates` in `frame`, encode it, and mux the audio up to its time."""
        video = self._stream_writers[frame.video_track]
        video.write(
            frame,
            _mask_frame(frame, self._masker.compute_patches(plates, frame.size), self._masker),
        )
        self._audio.write(end_time=frame.time + video.delay)

    def finish(self) -> None:
        """Flush the encoders and mux the remaining audio."""
        for video in self._stream_writers.values():
            video.encode(None)
        self._audio.write(end_time=math.inf)


class _VideoStreamWriter:
    """Encodes one video stream of an input that starts at `origin` and lasts `duration` seconds."""

    def __init__(
        self,
        output: OutputContainer,
        original: av.VideoStream,
        first_frame: VideoFrame,
        origin: float,
        duration: float,
    ) -> None:
        self.delay = max((first_frame.av_frame.time or 0) - origin, 0)  # the audio may start first
        self._output, self._duration = output, duration
        self._durations: dict[int | None, int] = {}  # by PTS: encoders discard them
        codec = _VP9 if output.format.name == "webm" else _H264
        if boxes := build_spherical_boxes(original):
            header = io.BytesIO()
            self._template = av.open(
                header, "w", "mp4", container_options={"movflags": "empty_moov"}
            )
            self._encoder = _add_video_stream(self._template, codec, original, first_frame)
            if codec is _H264:  # a stream created from a template needs length-prefixed NAL units
                self._encoder.codec_context.options["x264-params"] = "annexb=0"
            self._template.start_encoding()
            self._stream = add_spherical_stream(output, header.getvalue(), boxes)
        else:
            self._stream = self._encoder = _add_video_stream(output, codec, original, first_frame)
        self._stream.disposition = original.disposition & Disposition.default

    def write(self, frame: VideoFrame, pixels: av.VideoFrame) -> None:
        """Encode `pixels` with the timestamp and duration of `frame`."""
        time, av_frame = frame.time + self.delay, frame.av_frame
        pixels.pts, pixels.time_base = round(time / _TIME_BASE), _TIME_BASE
        pixels.duration = round((av_frame.duration or 0) * (av_frame.time_base or 0) / _TIME_BASE)
        # MP4 stores durations in decoding order, so the last frame's may belong to another frame.
        remaining = round((self._duration - time) / _TIME_BASE)
        self._durations[pixels.pts] = (
            remaining if 0 < remaining < pixels.duration else pixels.duration
        )
        self.encode(pixels)

    def encode(self, pixels: av.VideoFrame | None) -> None:
        for packet in self._encoder.encode(pixels):
            packet.duration, packet.stream = self._durations.pop(packet.pts, 0), self._stream
            self._output.mux(packet)


def _add_video_stream(
    file: OutputContainer,
    codec: tuple[str, dict[str, str]],
    original: av.VideoStream,
    first_frame: VideoFrame,
) -> av.VideoStream:
    """Add an 8-bit 4:2:0 stream, the only pixel format that every browser plays."""
    name, options = codec
    video = file.add_stream(name, original.guessed_rate or 25, options, time_base=_TIME_BASE)
    assert isinstance(video, av.VideoStream)
    encoder = video.codec_context
    encoder.height, encoder.width = (side + side % 2 for side in first_frame.size[::-1])
    encoder.pix_fmt, encoder.time_base, encoder.thread_type = "yuv420p", _TIME_BASE, "AUTO"
    encoder.color_range = _LIMITED_RANGE
    encoder.colorspace = (
        _COLORSPACE_BT601
        if first_frame.av_frame.colorspace == _COLORSPACE_RGB
        else first_frame.av_frame.colorspace
    )
    encoder.color_primaries = original.codec_context.color_primaries
    encoder.color_trc = original.codec_context.color_trc
    if aspect := original.sample_aspect_ratio:
        encoder.sample_aspect_ratio = 1 / aspect if first_frame.orientation.transpose else aspect
    return video


def _mask_frame(frame: VideoFrame, patches: Sequence[MaskPatch], masker: Masker) -> av.VideoFrame:
    """Return an upright copy of `frame`, masked per YUV plane to avoid a color conversion."""
    av_frame = frame.av_frame.reformat(format="yuv420p", dst_color_range="MPEG")
    planes = [frame.orientation.apply(view_plane(plane)) for plane in av_frame.planes]
    height, width = planes[1].shape
    output = av.VideoFrame(2 * width, 2 * height, "yuv420p")
    chroma_patches = [patch.downsample() for patch in patches]
    for source, plane, black, plane_patches in zip(
        planes, output.planes, _BLACK_YUV, (patches, chroma_patches, chroma_patches), strict=True
    ):
        pixels = view_plane(plane)
        rows, columns = source.shape
        pixels[:rows, :columns] = source
        for window, mask in plane_patches:
            masker.apply_mask(pixels[window], mask, black)
        pixels[rows:] = pixels[rows - 1]  # 4:2:0 needs even dimensions: replicate the edge
        pixels[:, columns:] = pixels[:, columns - 1, None]
    return output
