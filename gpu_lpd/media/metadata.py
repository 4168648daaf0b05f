"""Rebuild EXIF and XMP metadata from allow lists, for a redacted copy.

Cameras and editors embed previews in many fields, some of them proprietary. No block is therefore
copied whole, and no field is copied unless it is listed.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base, Interop
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from gpu_lpd.media.image_decoding import read_exif

# Always kept: the tags that affect rendering, and the attribution.
_BASE_IFD0_TAGS = {Base.WhitePoint, Base.PrimaryChromaticities, Base.Artist, Base.Copyright}
_BASE_EXIF_TAGS = {Base.ColorSpace, Base.Gamma}
_BASE_XMP_NAMESPACES = {"GPano": "http://ns.google.com/photos/1.0/panorama/"}  # marks a 360° image

# Kept with `keep_metadata`, as are the GPS tags.
_ALL_IFD0_TAGS = _BASE_IFD0_TAGS | {
    *(Base.Make, Base.Model, Base.Software, Base.DateTime, Base.ImageDescription, Base.Rating),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
}
_ALL_EXIF_TAGS = {tag for tag in Base if Base.ExposureTime <= tag <= Base.Gamma} - {
    *(Base.MakerNote, Base.ImageResources, Base.IPTCNAA),  # may hold previews
    *(Base.ExifOffset, Base.GPSInfo, Base.ExifInteroperabilityOffset),  # source file offsets
    *(Base.ExifImageWidth, Base.ExifImageHeight),  # invalid after applying the orientation
}
_ALL_XMP_NAMESPACES = _BASE_XMP_NAMESPACES | {
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "drone-dji": "http://www.dji.com/drone-dji/1.0/",
}

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_MAX_VALUE_LENGTH = 4000
_MAX_XMP_DEPTH = 100
_EMBEDDED_IMAGE = re.compile(r"\xff\xd8\xff|\x89PNG|[A-Za-z0-9+/\r\n]{200}")

for _prefix, _namespace in {"x": "adobe:ns:meta/", **_ALL_XMP_NAMESPACES}.items():
    ElementTree.register_namespace(_prefix, _namespace)


def is_safe_value(value: object) -> bool:
    """Whether `value` is short and contains neither an embedded image nor a long base64 run."""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return len(text) <= _MAX_VALUE_LENGTH and not _EMBEDDED_IMAGE.search(text)


def sanitize_exif(image: Image.Image, *, keep_metadata: bool) -> Image.Exif:
    """Return the EXIF for an upright copy. `keep_metadata` adds camera, time and GPS tags."""
    source, exif = read_exif(image), Image.Exif()
    exif.update(_filter_tags(source, _ALL_IFD0_TAGS if keep_metadata else _BASE_IFD0_TAGS))
    exif_ifd = _filter_tags(
        source.get_ifd(IFD.Exif), _ALL_EXIF_TAGS if keep_metadata else _BASE_EXIF_TAGS, IFD.Exif
    )
    if IFD.Interop in source.get_ifd(IFD.Exif):  # cameras signal Adobe RGB here
        interop_ifd = _filter_tags(source.get_ifd(IFD.Interop), {Interop.InteropIndex}, IFD.Interop)
        exif_ifd |= {IFD.Interop: interop_ifd} if interop_ifd else {}
    gps_ifd = (
        _filter_tags(source.get_ifd(IFD.GPSInfo), set(GPS), IFD.GPSInfo) if keep_metadata else {}
    )
    exif.update(
        {tag: group for tag, group in ((IFD.Exif, exif_ifd), (IFD.GPSInfo, gps_ifd)) if group}
    )
    return exif


def _filter_tags(
    tags: Mapping[int, Any], allowed_tags: Collection[int], group: int | None = None
) -> dict[int, Any]:
    kept = {}
    for tag in sorted(tags.keys() & allowed_tags):
        with suppress(Exception):  # cameras store some values in types that cannot be written
            test_ifd = ImageFileDirectory_v2(group=group)
            test_ifd[tag] = tags[tag]
            if test_ifd.tobytes() and is_safe_value(tags[tag]):
                kept[tag] = tags[tag]
    return kept


def sanitize_xmp(image: Image.Image, *, keep_metadata: bool) -> bytes:
    """Return the XMP for a copy, or b"". `keep_metadata` adds captions, rights and location."""
    try:
        source = ElementTree.fromstring(bytes(image.info.get("xmp") or b"").rstrip(b"\0"))
    except (ElementTree.ParseError, LookupError, ValueError):  # includes unknown encodings
        return b""
    allowed_prefixes = tuple(
        f"{{{namespace}}}"
        for namespace in (_ALL_XMP_NAMESPACES if keep_metadata else _BASE_XMP_NAMESPACES).values()
    )
    packet = ElementTree.Element("{adobe:ns:meta/}xmpmeta")
    sanitized = ElementTree.SubElement(
        ElementTree.SubElement(packet, f"{_RDF}RDF"), f"{_RDF}Description", {f"{_RDF}about": ""}
    )
    for description in source.iterfind(f".//{_RDF}RDF/{_RDF}Description"):
        for name, value in description.items():
            if name.startswith(allowed_prefixes) and is_safe_value(value):
                sanitized.set(name, value)
        sanitized.extend(
            field
            for field in description
            if field.tag.startswith(allowed_prefixes)
            and not field.tag.endswith("}Thumbnails")
            and _is_plain_element(field)
        )
    return ElementTree.tostring(packet) if len(sanitized) or len(sanitized.attrib) > 1 else b""


def _is_plain_element(element: ElementTree.Element) -> bool:
    """The depth is checked first, because `tostring` recurses once per nesting level."""
    depth, level = 0, [element]
    while level and depth < _MAX_XMP_DEPTH:
        depth, level = depth + 1, [child for parent in level for child in parent]
    return not level and is_safe_value(ElementTree.tostring(element))
