"""Classify files as images or videos, by suffix and content."""

# This runs for every file in a tree, and `os.path` is faster than `pathlib`.
# ruff: noqa: PTH110, PTH113, PTH119, PTH122, PTH123

import os
import re
from contextlib import suppress
from enum import Enum
from itertools import islice

from gpu_lpd.media.image_decoding import HEIC_BRANDS, starts_motion_jpeg
from gpu_lpd.media.video.container import detect_mpegts_framing, list_video_streams

OUTPUT_MARKER = ".gpu-lpd-output"
"""Marks a generated output directory, which recursive input discovery skips."""

# Includes unsupported formats, so that they are reported as errors instead of silently skipped.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".avif", ".bmp"}
    | {".heic", ".heif", ".hif", ".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k"}
    | {".jxl", ".psd", ".tga", ".exr", ".hdr"}
    | {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"}
)

# Other files are probed with FFmpeg. These are reported as errors if corrupt or if PyAV is missing.
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf"}
    | {".mpg", ".mpeg", ".m2v", ".vob", ".tod", ".m2t", ".m2ts", ".dv", ".ogv", ".mxf", ".dav"}
    | {".y4m", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)

_HEADER_BYTES = 400  # covers the sync bytes of three MPEG-TS packets
_MAX_MJPEG_FRAME_BYTES = 8 << 20  # the second frame must start within this offset
_PROBE_OPTIONS = {"protocol_whitelist": "none", "formatprobesize": "32768"}
_MAX_PROBE_PACKETS = 600  # a keyframe must occur within this many packets
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")
# FFmpeg also demuxes ANSI art, icons, playlists and the JPEGs embedded in a document.
_NON_VIDEO_FORMATS = re.compile(r"tty|x?bin|adf|idf|ico|hls|dash|concat|sdp|mjpeg|image2|.*_pipe")

_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM.{4}\0{4}|GIF8[79]a|\0\0\0\x0cjP  "
    rb"|.{4}ftyp(avi[fs]|" + b"|".join(HEIC_BRANDS) + b")",
    re.DOTALL,
)
_VIDEO_SIGNATURE = re.compile(
    rb".{4}ftyp(iso|mp4|avc1|qt  |3g|M4V)|\x1aE\xdf\xa3|RIFF.{4}AVI |\0\0\x01[\xba\xb3]|YUV4MPEG2",
    re.DOTALL,
)


class FileType(Enum):
    IMAGE = "image"
    VIDEO = "video"


def detect_file_type(path: str) -> FileType | None:
    """Return the type of the file at `path`, or None if it is neither an image nor a video.

    An image suffix is trusted. Any other file is classified by its content.
    """
    if os.path.basename(path).startswith("._"):  # macOS AppleDouble metadata
        return None
    is_regular_file = os.path.isfile(path)
    if not is_regular_file and os.path.exists(path):  # opening a pipe or a device could block
        return None
    suffix = os.path.splitext(path)[1].lower()
    if suffix in IMAGE_SUFFIXES:
        return FileType.IMAGE
    header = b""
    if is_regular_file:
        try:
            with open(path, "rb") as file:
                header = file.read(_HEADER_BYTES)
        except OSError:
            return FileType.IMAGE  # the decoder will report the error
    if _IMAGE_SIGNATURE.match(header):
        is_video = header.startswith(b"\xff\xd8") and _is_motion_jpeg(path)
        return FileType.VIDEO if is_video else FileType.IMAGE
    if suffix in VIDEO_SUFFIXES or _VIDEO_SIGNATURE.match(header) or detect_mpegts_framing(header):
        return FileType.VIDEO
    return FileType.VIDEO if _CONTROL_BYTE.search(header) and _contains_video(path) else None


def _is_motion_jpeg(path: str) -> bool:
    """Whether a file that starts with a JPEG continues with frames, as opposed to previews."""
    if path.lower().endswith((".mjpeg", ".mjpg")):
        return True
    with open(path, "rb") as file:
        data = file.read(_MAX_MJPEG_FRAME_BYTES)
    return starts_motion_jpeg(data)


def _contains_video(path: str) -> bool:
    """Probe `path` with FFmpeg, which is not allowed to open any resource that it references."""
    try:
        import av
    except ImportError:
        return False
    try:
        with open(path, "rb") as file, av.open(file, "r", options=_PROBE_OPTIONS) as container:
            streams = (
                []
                if _NON_VIDEO_FORMATS.fullmatch(container.format.name)
                else list_video_streams(container)
            )
            if not streams or streams[0].codec_context is None:
                return bool(streams)  # the reader will report the unsupported codec
            # Random data can match a container header, so require a decoded frame.
            for packet in islice(container.demux(streams[0]), _MAX_PROBE_PACKETS):
                with suppress(av.FFmpegError):
                    if any(not frame.is_corrupt for frame in packet.decode()):
                        return True
    except (av.FFmpegError, OSError, ValueError):
        pass
    return False
