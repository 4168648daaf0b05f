"""Preserve the projection metadata of a 360° video.

PyAV cannot set it on a new stream, but copies it from a template stream. So the Spherical Video V2
boxes are inserted into the header of an empty MP4, whose stream then serves as the template.
"""

import io
import struct

import av
from av.container import OutputContainer

# FFmpeg's AVSphericalMapping: projection, yaw, pitch, roll, four bounds, padding.
_SPHERICAL_MAPPING = struct.Struct("=4i5I")
_EQUIRECTANGULAR, _CUBE, _TILE, _HALF = range(4)
_QUARTER = 1 << 30  # of the sphere's width, in 0.32 fixed point
_STEREO_MODES = {1: 2, 2: 1}  # AVStereo3DType to `st3d` mode: side-by-side and top-bottom
_PARENT_BOX_TYPES = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")  # outermost first
_NO_FLAGS = bytes(4)


def build_spherical_boxes(stream: av.VideoStream) -> bytes:
    """Return the MP4 boxes that describe the projection of `stream`, or b"" if it is flat."""
    side_data = stream.codec_context.coded_side_data if stream.codec_context else {}
    if "spherical" not in side_data:
        return b""
    projection_type, yaw, pitch, roll, left, top, right, bottom, padding = (
        _SPHERICAL_MAPPING.unpack_from(side_data["spherical"])
    )
    if projection_type == _CUBE:
        projection = _build_box(b"cbmp", _NO_FLAGS, struct.pack(">2I", 0, padding))
    elif projection_type in (_EQUIRECTANGULAR, _TILE, _HALF):
        bounds = (
            (0, 0, _QUARTER, _QUARTER) if projection_type == _HALF else (top, bottom, left, right)
        )
        projection = _build_box(b"equi", _NO_FLAGS, struct.pack(">4I", *bounds))
    else:
        return b""
    projection_header = _build_box(b"prhd", _NO_FLAGS, struct.pack(">3i", yaw, pitch, roll))
    sphere = _build_box(
        b"sv3d",
        _build_box(b"svhd", _NO_FLAGS, b"\0"),
        _build_box(b"proj", projection_header, projection),
    )
    (stereo,) = struct.unpack_from("=i", side_data.get("stereo_3d", bytes(4)))
    mode = _STEREO_MODES.get(stereo)
    return (_build_box(b"st3d", _NO_FLAGS, bytes([mode])) if mode else b"") + sphere


def add_spherical_stream(output: OutputContainer, header: bytes, boxes: bytes) -> av.VideoStream:
    """Add the only stream of the MP4 `header` to `output`, with `boxes` in its sample entry."""
    starts = [0]
    for box_type in _PARENT_BOX_TYPES:
        starts.append(header.index(box_type, starts[-1]) - 4)
    starts.append(starts[-1] + 16)  # the sample entry follows the `stsd` header
    end = starts[-1] + struct.unpack_from(">I", header, starts[-1])[0]
    tagged = bytearray(header[:end] + boxes + header[end:])
    for start in starts[1:]:
        (size,) = struct.unpack_from(">I", header, start)
        struct.pack_into(">I", tagged, start, size + len(boxes))
    with av.open(io.BytesIO(tagged), "r", "mp4") as template:
        return output.add_stream_from_template(template.streams.video[0], opaque=True)


def _build_box(box_type: bytes, *parts: bytes) -> bytes:
    return struct.pack(">I", 8 + sum(map(len, parts))) + box_type + b"".join(parts)
