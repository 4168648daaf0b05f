"""Add Spherical Video V1 metadata, as 360° cameras and Google's injector write it."""

import struct

_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_XML = b"""<rdf:SphericalVideo xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">
<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true</GSpherical:Stitched>
<GSpherical:StitchingSoftware>none</GSpherical:StitchingSoftware>
<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>
<GSpherical:StereoMode>top-bottom</GSpherical:StereoMode>
<GSpherical:InitialViewHeadingDegrees>90</GSpherical:InitialViewHeadingDegrees>
</rdf:SphericalVideo>"""


def add_spherical_tag(path):
    """Tag the first track of an MP4 whose `moov` box is last, and return `path`."""
    data, box = bytearray(path.read_bytes()), b"uuid" + _UUID + _XML
    moov_offset = data.rindex(b"moov") - 4
    for start in (moov_offset, data.index(b"trak", moov_offset) - 4):
        (size,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, size + 4 + len(box))
    data[start + size : start + size] = struct.pack(">I", 4 + len(box)) + box
    path.write_bytes(data)
    return path
