"""Open a video file or stream, and query its streams, duration and creation time.

PyAV is imported on first use, so the package works without the `video` extra.
"""

import errno
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_lpd.errors import ImageError
from gpu_lpd.media.video.urls import escape_password, is_stream_url

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

DEFAULT_TIMEOUT_SECONDS = 10.0  # without data, after which a connection fails
FORMATS_WITH_DURATION = ("mov", "matroska", "flv")  # other formats estimate it from the data
ADAPTIVE_FORMATS = ("hls", "dash")  # their streams are renditions of one video
_STREAM_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets on a busy network and stops at most firewalls
    "allowed_media_types": "video",  # RTSP: audio packets would reset the timeout of stalled video
    "tls_verify": "1",
    "analyzeduration": "500000",  # µs; by default FFmpeg probes for 5 s before the first frame
}
_UNBOUNDED_STREAM_SIZE = 2**31 - 1  # the Content-Length that some cameras send for a live stream
# In priority order: exporting a video resets `creation_time`.
_CREATION_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"  # the root element of a Matroska file's content


def open_video(
    source: str | Path, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, ca_file: str | None = None
) -> "InputContainer":
    """Open a file or stream with PyAV.

    Args:
        source: A path or a stream's URL.
        timeout: Seconds without data after which opening or reading a stream fails.
        ca_file: A PEM file of the certificates to trust, in place of the system's.

    Raises:
        ImageError: `source` cannot be opened. The message omits it: it may hold a password.
    """
    try:
        import av
    except ImportError:
        raise ImageError('video needs the video extra: pip install ".[video]"') from None
    try:
        if is_stream_url(source):
            return _open_stream(escape_password(str(source)), timeout, ca_file)
        return av.open(f"file:{os.fspath(source)}")  # or FFmpeg reads 12:30.mp4 as a URL
    except av.ProtocolNotFoundError:
        scheme = str(source).partition(":")[0].lower()
        raise ImageError(
            f"cannot open the video: PyAV's FFmpeg was built without {scheme}:// support; "
            "relay the stream over RTSP or HTTP"
        ) from None
    except av.FFmpegError as error:
        raise ImageError(
            f"cannot open the video: {describe_ffmpeg_error(error, timeout)}"
        ) from None


def _open_stream(url: str, timeout: float, ca_file: str | None) -> "InputContainer":
    import av

    from gpu_lpd.media.video import tls

    scheme, _, rest = url.partition(":")
    url = f"{scheme.lower()}:{rest}"  # FFmpeg's protocol names are case-sensitive
    ca_file = ca_file or tls.get_default_ca_file()
    options = _STREAM_OPTIONS | ({"ca_file": ca_file} if ca_file else {})
    try:
        try:
            container = av.open(url, timeout=timeout, options=options)
        except av.FFmpegError as error:
            host_name = error.errno == errno.EIO and tls.diagnose_certificate(url, ca_file, timeout)
            if not host_name:
                raise
            options["verifyhost"] = host_name
            container = av.open(url, timeout=timeout, options=options)
    except av.InvalidDataError:  # also FFmpeg's error for a segment whose certificate it rejects
        if not url.startswith("http"):
            raise
        from gpu_lpd.media.video.hls import HlsClient

        client = HlsClient(url, timeout, ca_file, check_hostname="verifyhost" not in options)
        if (playlist := client.open_playlist(options)) is None:
            raise
        return playlist
    if container.format.name == "image2" and (container.size or 0) <= 0:
        container.close()  # FFmpeg chose this demuxer by the URL's suffix, and it needs a length
        return av.open(url, format="image2pipe", timeout=timeout, options=options)
    return container


def describe_ffmpeg_error(error: Exception, timeout: float) -> str:
    """Return only FFmpeg's reason: the full message would contain the URL and its password."""
    import av

    if isinstance(error, av.ExitError):
        return f"timed out after {timeout:g} s"
    return str(getattr(error, "strerror", "unknown error"))


def list_video_streams(container: "InputContainer") -> list["VideoStream"]:
    """Return the video streams in file order, excluding cover art and chapter thumbnails."""
    from av.stream import Disposition

    still_flags = Disposition.attached_pic | Disposition.timed_thumbnails
    return [stream for stream in container.streams.video if not stream.disposition & still_flags]


def get_main_video_stream(container: "InputContainer") -> "VideoStream":
    """Return the video stream that a player would select. Raise `ImageError` if there is none."""
    from av.stream import Disposition

    if not (streams := list_video_streams(container)):
        raise ImageError("the source has no video stream")
    return max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))


def discard_other_streams(container: "InputContainer", stream: "VideoStream") -> None:
    """Demux only `stream`. The timeout applies to each packet, so audio would keep resetting it."""
    from av.stream import Discard

    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all


def is_recording(
    url: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, ca_file: str | None = None
) -> bool:
    """Whether `url` serves a file of known length, from its start on every connection."""
    if not url.lower().startswith("http"):
        return False
    try:
        with open_video(url, timeout=timeout, ca_file=ca_file) as container:
            return (
                (container.size or 0) > 0
                and bool(container.duration)
                and container.format.name.startswith(FORMATS_WITH_DURATION)
            )
    except ImageError:
        return False


def has_known_length(container: "InputContainer") -> bool:
    """Whether a network source declares a size or a duration, which a live stream cannot."""
    format_name = container.format.name
    if format_name in ADAPTIVE_FORMATS:  # the size is the playlist's
        return bool(container.duration)
    if 0 < (container.size or 0) < _UNBOUNDED_STREAM_SIZE and format_name != "mpjpeg":
        return True
    # A live MP4 is fragmented, and reports the duration of its first fragment.
    is_fragmented = format_name.startswith("mov") and not get_main_video_stream(container).frames
    return bool(container.duration) and not is_fragmented


def get_creation_time(container: "InputContainer", stream: "VideoStream") -> datetime | None:
    """Return the recording's start time, or None. Ignores 1904 and 1970, from unset clocks."""
    tags = {key.lower(): value for key, value in (stream.metadata | container.metadata).items()}
    for key in _CREATION_TIME_TAGS:
        with suppress(KeyError, ValueError):
            if (
                1970
                < (creation_time := datetime.fromisoformat(tags[key].partition(";")[0])).year
                < 9999
            ):
                return creation_time
    return None


def detect_mpegts_framing(header: bytes) -> tuple[int, int] | None:
    """Return the MPEG-TS packet size and sync byte offset, or None if `header` is not MPEG-TS."""
    framings = ((188, 0), (192, 4))
    return next(
        (
            (packet_size, sync_offset)
            for packet_size, sync_offset in framings
            if header[sync_offset::packet_size] == b"GGG"
        ),
        None,
    )


def is_truncated(path: Path, format_name: str) -> bool:
    """Whether the file is shorter than its framing declares. FFmpeg ignores a small truncation."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(400)
        if format_name == "mpegts" and (framing := detect_mpegts_framing(header)):
            packet_size, sync_offset = framing
            file.seek(size - size % packet_size + sync_offset)
            return file.read(1) == b"G"  # a partial packet, as opposed to a dashcam's trailer
    if format_name.startswith("matroska") and (body := header.partition(_MATROSKA_SEGMENT_ID)[2]):
        size_bytes = 9 - body[0].bit_length()  # EBML: the first set bit encodes the length
        unknown_size = (1 << 7 * size_bytes) - 1  # the size that a live recording declares
        declared_size = int.from_bytes(body[:size_bytes]) & unknown_size
        return (
            declared_size != unknown_size
            and len(header) - len(body) + size_bytes + declared_size > size
        )
    return False
