"""Decoding one page of a TIFF with OpenCV, in time independent of the number of pages."""

import struct

import cv2
import numpy as np

_BIGTIFF_VERSION = 43


def decode_tiff_page(data: bytearray, ifd_offset: int, flags: int) -> np.ndarray | None:
    """Decode the page whose image file directory (IFD) is at `ifd_offset`.

    `cv2.imdecodemulti` parses every earlier IFD on each call, so this relinks the file instead.

    Args:
        data: The TIFF file. Its IFD links are overwritten; other pages stay decodable by offset.
        ifd_offset: In bytes, as in Pillow's `tag_v2.offset`.
        flags: As for `cv2.imdecode`.

    Returns:
        The pixels, or None if the page is corrupt.
    """
    byte_order = "<" if data.startswith(b"II") else ">"
    is_bigtiff = struct.unpack_from(f"{byte_order}H", data, 2)[0] == _BIGTIFF_VERSION
    link = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
    count = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
    entries_size = count.unpack_from(data, ifd_offset)[0] * (20 if is_bigtiff else 12)
    link.pack_into(data, 8 if is_bigtiff else 4, ifd_offset)
    link.pack_into(data, ifd_offset + count.size + entries_size, 0)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
