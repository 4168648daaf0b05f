"""Parsing a request body into an image and its options, in memory."""

import binascii
import json
import math
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from multipart import MultipartSegment, PushMultipartParser, parse_options_header
from starlette.exceptions import HTTPException

IMAGE_FIELDS = ("upload", "image", "file")
DEFAULT_FILENAME = "upload"

_MAX_FIELD_COUNT = 256
_MAX_OPTION_BYTES = 1 << 16
# `curl --data-binary` labels any body as URL-encoded. Every image format fails this pattern.
_URL_ENCODED_START = re.compile(rb"[\w.%+\[\]-]{1,64}=")
_BASE64 = re.compile(rb"(?:data:[\w/+.;=-]{0,100},)?([A-Za-z0-9+/=\r\n]+)")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class _Part:
    name: str
    value: bytes
    filename: str | None = None


@dataclass(frozen=True)
class Form:
    """An encoded image, and the other fields of the query string and the body."""

    image: bytes
    filename: str
    options: dict[str, str]

    def get_boolean(self, name: str) -> bool:
        """Return an option that is false by default. Raise a 400 if it is not a boolean."""
        text = self.options.get(name) or "false"
        if text.lower() not in _BOOLEANS:
            raise HTTPException(400, f"{name} must be true or false, got {text!r}")
        return _BOOLEANS[text.lower()]

    def get_number(self, name: str, default: float, maximum: float) -> float:
        """Return a numeric option. Raise a 400 unless it is in [0, `maximum`]."""
        return parse_number(name, self.options.get(name) or default, maximum)


def parse_number(name: str, value: Any, maximum: float) -> float:
    """Return `value` as a float. Raise a 400 unless it is in [0, `maximum`]."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number <= maximum:
        raise HTTPException(400, f"{name} must be a number in [0, {maximum:g}], got {value!r}")
    return number


def parse_json_object(name: str, text: str | bytes) -> dict[str, Any]:
    """Return the JSON object in `text`. Raise a 400 if it holds anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise HTTPException(400, f"{name} must be a JSON object")
    return value


def parse_form(body: bytes, content_type: str, query: dict[str, str]) -> Form:
    """Parse a multipart, URL-encoded or JSON body. Any other body is the image itself.

    Raises:
        HTTPException: 400, for a malformed body, an `upload_url`, or not exactly one image.
    """
    images, options = [], dict(query)
    for part in _parse_parts(body, content_type):
        if part.name in IMAGE_FIELDS:
            images += [part] if part.value else []
        elif len(part.value) > _MAX_OPTION_BYTES or (part.filename and part.name != "config"):
            raise HTTPException(400, f"send the image in the field 'upload', not {part.name!r}")
        else:
            options[part.name] = part.value.decode(errors="replace")
    if options.pop("upload_url", None):
        raise HTTPException(
            400, "upload_url is not supported: this server fetches no URL. Send the file as upload"
        )
    if len(images) != 1:
        raise HTTPException(
            400, f"expected 1 image, as the field 'upload' or as the body, got {len(images)}"
        )
    return Form(_decode_image_field(images[0]), images[0].filename or DEFAULT_FILENAME, options)


def _parse_parts(body: bytes, content_type: str) -> list[_Part]:
    try:
        media_type, parameters = parse_options_header(content_type)
        match media_type.lower():
            case "multipart/form-data":
                return _parse_multipart(body, parameters.get("boundary", ""))
            case "application/x-www-form-urlencoded" if _URL_ENCODED_START.match(body):
                pairs = parse_qsl(body.decode(), max_num_fields=_MAX_FIELD_COUNT)
                return [_Part(name, value.encode()) for name, value in pairs]
            case "application/json":
                return _parse_json(body)
    except ValueError as error:  # includes `MultipartError`
        raise HTTPException(400, f"malformed request body: {error}") from None
    return [_Part(IMAGE_FIELDS[0], body)]


def _parse_multipart(body: bytes, boundary: str) -> list[_Part]:
    """Starlette's parser is several times slower, and writes a file of over 1 MB to disk."""
    if not boundary:
        raise ValueError("the Content-Type header has no boundary")
    segments: list[tuple[MultipartSegment, list[bytes | bytearray]]] = []
    with PushMultipartParser(boundary, max_segment_count=_MAX_FIELD_COUNT) as parser:
        for event in parser.parse(body):
            if isinstance(event, MultipartSegment):
                segments.append((event, []))
            elif event:
                segments[-1][1].append(event)
    return [_Part(header.name, b"".join(chunks), header.filename) for header, chunks in segments]


def _parse_json(body: bytes) -> list[_Part]:
    fields = parse_json_object("an application/json body", body)
    if len(fields) > _MAX_FIELD_COUNT:
        raise ValueError(f"more than {_MAX_FIELD_COUNT} fields")
    return [
        _Part(name, (value if isinstance(value, str) else json.dumps(value)).encode())
        for name, value in fields.items()
        if value is not None
    ]


def _decode_image_field(part: _Part) -> bytes:
    """Decode base64 text or a data URL. Return any other value unchanged."""
    if not (match := _BASE64.fullmatch(part.value)):
        return part.value
    try:
        return binascii.a2b_base64(match[1] + b"==")  # the padding is optional
    except binascii.Error:
        raise HTTPException(400, f"{part.name} is neither an image file nor base64") from None
