"""Parse stream URLs as users type them, and remove their secrets for output.

Output shows only what an allow list knows to be harmless, because a secret can be in any part of a
URL: the login, a path segment, a query key or a query value.
"""

import hashlib
import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

_SCHEME = r"(?:rtsps?|rtmps?|https?|srt|rtp|udp|tcp)://"
_STREAM = re.compile(_SCHEME, re.IGNORECASE)
_NAMED_STREAM = re.compile(rf"(\w[^=/\\]*?)\s*=\s*({_SCHEME}.*)", re.IGNORECASE | re.DOTALL)
# Also matches a mistyped URL: a wrong scheme, one slash, or a login or query with no scheme.
_URL_PREFIX = re.compile(r".*?://|[^/]*?\w\w:/|(?=[^/]*:.*@|.*\?.*=)", re.DOTALL)
_HOST = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?")
_QUALIFIED_HOST = re.compile(r"\[|localhost\b|[\w-]+\.\w")
_PASSWORD_FIELD = re.compile(  # recorders also separate fields with `_`
    r"(?<![a-z])(pass(?:word|wd)?|pwd|psw)=(?:(?!_[a-z]+=)[^&;/])*", re.IGNORECASE
)

# The words of camera vendors' stream paths, and of common camera locations.
_HARMLESS_WORDS = """
    api av avc avi axis back bin cam camera cameras cgi ch channel channels clip clips cmaf dash
    door driveway east entrance entry exit feed flv front garage gate h264 h265 hd hevc high hls
    image img index isapi jpeg jpg lane live low m3u8 main master media mjpeg mjpg mkv mov mp4 mpd
    mpeg mpeg4 north onvif parking picture play playlist png preview profile realmonitor rear rtsp
    sd sdp smp snap snapshot south stream streaming sub track ts unicast video videos webm west amp
"""
_HARMLESS_WORD = re.compile(
    "|".join([*sorted(_HARMLESS_WORDS.split(), key=len, reverse=True), "[-_.]"]), re.IGNORECASE
)
_HARMLESS_PARAMETER = re.compile(
    r"(?:action|camera|ch|channel|chn|codec|fps|profile|resolution|stream|subtype|videocodec)=(.*)",
    re.IGNORECASE,
)
_SHORT_INDEX = re.compile(r"[a-z]?|\d{1,4}|\d{3,4}x\d{3,4}", re.IGNORECASE)
_MASK = "***"
_FINGERPRINT_BYTES = 5


class UrlParts(NamedTuple):
    """A URL in four parts, which concatenate to the original string."""

    prefix: str  # "rtsp://"
    login: str  # "user:password@", or empty
    host: str  # with its port, if the URL has one
    resource: str  # the path, query and fragment


def is_stream_url(source: str | Path) -> bool:
    """Whether `source` is a stream's URL. Keep URLs as `str`: a `Path` collapses their `//`."""
    return bool(_STREAM.match(str(source)))


def parse_stream_argument(argument: str) -> tuple[str | None, str] | None:
    """Return `(None, URL)` for `URL`, `(NAME, URL)` for `NAME=URL`, and None for anything else."""
    if is_stream_url(argument):
        return None, argument
    match = _NAMED_STREAM.fullmatch(argument)
    return (match[1], match[2]) if match else None


def split_url(url: str) -> UrlParts:
    """Split `url`, whose password may contain an unescaped `#`, `/`, `?` or `@`.

    RFC 3986 ends the authority at the first `#`, `/` or `?`. If an `@` follows, that delimiter is
    taken as part of the password unless the text before it is a plausible host.
    """
    match = _URL_PREFIX.match(url)
    login_start = host_start = match.end() if match else 0
    while True:
        host_end = host_start + len(re.split("[#/?]", url[host_start:], maxsplit=1)[0])
        host_start = max(host_start, url.rfind("@", host_start, host_end) + 1)
        host, resource = url[host_start:host_end], url[host_end:]
        before_at_sign, at_sign, _ = resource.partition("@")
        may_have_password = ":" in url[login_start:host_end]
        if not (at_sign and may_have_password) or _is_plausible_host(host, before_at_sign):
            return UrlParts(url[:login_start], url[login_start:host_start], host, resource)
        host_start = host_end + len(before_at_sign) + 1


def _is_plausible_host(host: str, before_at_sign: str) -> bool:
    """Whether `host` is a host name, given the text between it and the next `@`."""
    if not _HOST.fullmatch(host):
        return False
    if re.search(r"[?&_]\w+=[^=]", before_at_sign):  # the `@` is in a parameter's value
        return True
    return "#" not in before_at_sign and bool(_QUALIFIED_HOST.match(host))


def escape_password(url: str) -> str:
    """Percent-encode the delimiters in the password of `url`. Existing escapes are kept."""
    prefix, login, host, resource = split_url(url)
    if login:
        login = quote(login[:-1], safe="%:!$&'()*+,;=", errors="surrogateescape") + "@"
    if prefix.lower().startswith("http"):  # a fragment is not sent to the server
        resource = _PASSWORD_FIELD.sub(lambda field: field[0].replace("#", "%23"), resource)
    return prefix + login + host + resource


def sanitize_url(source: str | Path) -> str:
    """Return the name of `source` for output. A string that is not like a URL is unchanged.

    The login is dropped, and the path and the query are each masked from their first part that is
    not on the allow list. A masked URL ends in `#` and a fingerprint, which keeps it distinct. The
    fingerprint excludes the login and password fields: it cannot be used to test guesses of a
    password, and it stays the same when the password changes.
    """
    if not _URL_PREFIX.match(url := str(source)):
        return url
    prefix, _, host, resource = parts = split_url(url)
    if not prefix:  # without its login, it could be the path of some other file
        return f"{_MASK}@{_mask_url(parts)}" if parts.login else _mask_url(parts)
    visible = _mask_url(parts)
    if visible == prefix + host + resource:
        return visible
    identity = prefix + host + _PASSWORD_FIELD.sub(r"\1=", resource)
    return f"{visible}#{_compute_fingerprint(identity)}"


def sanitize_url_uniquely(url: str) -> str:
    """As `sanitize_url`, with a fingerprint of all of `url`: for URLs that would share a name."""
    return f"{_mask_url(split_url(url))}#{_compute_fingerprint(url)}"


def sanitize_message(message: str, arguments: Iterable[str]) -> str:
    """Sanitize each URL of `arguments` that `message` quotes, as typed or converted to a path."""
    for argument in sorted(arguments, key=len, reverse=True):
        if match := re.search(r"\w+://.*", argument, re.DOTALL):
            for quoted in (match[0], str(Path(match[0]))):
                message = message.replace(quoted, sanitize_url(match[0]))
    return message


def _mask_url(parts: UrlParts) -> str:
    prefix, login, host, resource = parts
    may_be_password = "@" in resource and ":" in login + host and not re.match(r"(\d+\.){3}", host)
    if may_be_password or not _HOST.fullmatch(host):
        return prefix + _MASK
    path, question_mark, query = resource.partition("?")
    visible_path = _mask_tail(path, "/", _is_harmless_value)
    if visible_path != path or not query:
        return prefix + host + visible_path
    return prefix + host + path + question_mark + _mask_tail(query, "&", _is_harmless_parameter)


def _mask_tail(text: str, separator: str, is_harmless: Callable[[str], bool]) -> str:
    """Mask from the first unknown item on: what follows it may be its value, as in `/pin/1234`."""
    items = text.split(separator)
    visible = list(takewhile(is_harmless, items))
    return text if visible == items else separator.join([*visible, _MASK])


def _is_harmless_value(text: str) -> bool:
    """Whether `text` is only allow-listed words and one short index, as in `h264Preview_01`."""
    return bool(_SHORT_INDEX.fullmatch(_HARMLESS_WORD.sub("", text)))


def _is_harmless_parameter(parameter: str) -> bool:
    match = _HARMLESS_PARAMETER.fullmatch(parameter)
    return match is not None and _is_harmless_value(match[1])


def _compute_fingerprint(text: str) -> str:
    """Hash with scrypt, which makes guessing `text` expensive. Saved results hold these values."""
    data = text.encode(errors="surrogateescape")
    return hashlib.scrypt(data, salt=b"gpu-lpd", n=4096, r=8, p=1, dklen=_FINGERPRINT_BYTES).hex()
