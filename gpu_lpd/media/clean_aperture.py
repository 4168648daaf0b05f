"""An AVIF's clean aperture: the crop in its `clap` property, which Pillow does not apply."""

import math
import struct
from collections.abc import Iterator

_FULL_BOX_HEADER_SIZE = 4  # version and flags


def read_clean_aperture(
    data: bytes | bytearray, size: tuple[int, int]
) -> tuple[int, int, int, int] | None:
    """Return the primary image's visible left, top, right and bottom, before any rotation.

    Args:
        data: An AVIF file.
        size: The stored image's width and height.

    Returns:
        None if the file declares no crop.
    """
    clap = dict(_iter_primary_properties(memoryview(data))).get(b"clap")
    if clap is None:
        return None
    terms = struct.unpack_from(">4IiIiI", clap)  # four fractions; offsets are from the center
    width, height, dx, dy = (terms[i] / terms[i + 1] for i in range(0, 8, 2))
    left = math.floor((size[0] - width) / 2 + dx)
    top = math.floor((size[1] - height) / 2 + dy)
    return left, top, left + round(width), top + round(height)


def _iter_primary_properties(file: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    meta = dict(_iter_boxes(file)).get(b"meta", file[:0])
    children = dict(_iter_boxes(meta[_FULL_BOX_HEADER_SIZE:]))
    if not children.keys() >= {b"pitm", b"iprp"}:
        return
    primary_id = int.from_bytes(children[b"pitm"][_FULL_BOX_HEADER_SIZE:])
    tables = dict(_iter_boxes(children[b"iprp"]))
    properties, associations = list(_iter_boxes(tables[b"ipco"])), tables[b"ipma"]
    id_size, index_size = 4 if associations[0] else 2, 2 if associations[3] & 1 else 1
    index_mask = (1 << 8 * index_size - 1) - 1  # the top bit marks an essential property
    offset = _FULL_BOX_HEADER_SIZE + 4  # past the entry count
    while offset < len(associations):
        item_id = int.from_bytes(associations[offset : offset + id_size])
        start = offset + id_size + 1
        offset = start + associations[start - 1] * index_size
        for position in range(start, offset, index_size) if item_id == primary_id else ():
            if index := int.from_bytes(associations[position : position + index_size]) & index_mask:
                yield properties[index - 1]


def _iter_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the payload of each ISO BMFF box in `data`."""
    while len(data) >= 8:
        (size, box_type), header_size = struct.unpack_from(">I4s", data), 8
        if size == 1:
            size, header_size = int.from_bytes(data[8:16]), 16
        size = size or len(data)
        yield box_type, data[header_size:size]
        data = data[size:]
