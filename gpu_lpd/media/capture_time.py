"""The time at which an image was taken, from its EXIF tags."""

import re
import struct
from contextlib import suppress
from datetime import datetime

from PIL import Image
from PIL.ExifTags import IFD, Base

_DATE_TIME = re.compile(r"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d):(\d\d):(\d\d)")


def parse_capture_time(exif: Image.Exif) -> datetime | None:
    """Return `DateTimeOriginal` with its subseconds, or None if it is missing or invalid.

    The result is naive, in the camera's local time, unless `OffsetTimeOriginal` is valid.
    """
    try:
        tags = exif.get_ifd(IFD.Exif) if IFD.Exif in exif else {}
        date_time, subseconds, offset = (
            str(tags.get(tag) or exif.get(tag, "")).strip("\0 ")  # TIFF/EP uses the main IFD
            for tag in (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal)
        )
        if not (match := _DATE_TIME.match(date_time)):
            return None
        fraction = f".{subseconds}" if subseconds.isascii() and subseconds.isdigit() else ""
        clock = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*match.groups()) + fraction)
    except (OSError, OverflowError, SyntaxError, TypeError, ValueError, struct.error):
        return None
    with suppress(ValueError):
        return clock.replace(tzinfo=datetime.strptime(offset, "%z").tzinfo)
    return clock
