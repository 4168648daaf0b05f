"""Assign each stream a unique name for records and output directories."""

import re
from collections import Counter
from collections.abc import Collection

from gpu_lpd.errors import LpdError
from gpu_lpd.media.video.urls import sanitize_url, sanitize_url_uniquely

_MAX_FILE_NAME_BYTES = 200
_TAIL_BYTES = 16  # kept from the end of a longer name, where its fingerprint is

# Version 0.2 dropped the login and masked these fields, and showed the rest of a URL.
_V0_2_SECRET_FIELD = re.compile(
    r"([?&;/_][a-z]*(?:pass|pas|pw|psw|token|secret|key|auth|sig|credential)\w*=)[^&]*",
    re.IGNORECASE,
)


def assign_stream_names(
    streams: Collection[tuple[str | None, str]], file_names: Collection[str]
) -> dict[str, str]:
    """Name each stream. The names do not depend on the order of `streams`.

    Args:
        streams: Distinct pairs of the user's name for a stream, or None, and its URL.
        file_names: The names and relative output paths of the job's files.

    Returns:
        Each stream's URL, by name.

    Raises:
        LpdError: A name that the user gave is not unique.
    """
    defaults = [(sanitize_url(url), url) for name, url in streams if name is None]
    counts = Counter(make_file_name(name).casefold() for name, _ in defaults)
    named = [
        (name if counts[make_file_name(name).casefold()] == 1 else sanitize_url_uniquely(url), url)
        for name, url in defaults
    ] + [(name, url) for name, url in streams if name is not None]

    used = {name.casefold() for name in file_names}
    for name, _ in named:
        if (key := make_file_name(name).casefold()) in used or name.casefold() in used:
            raise LpdError(f"two inputs are named {name}: give each stream its own NAME=URL")
        used.add(key)
    return dict(named)


def make_file_name(stream_name: str) -> str:
    """Return the name under which a stream's crops and annotated frames are saved."""
    data = re.sub(r"[^\w.-]+", "_", stream_name).encode()
    if len(data) > _MAX_FILE_NAME_BYTES:
        data = data[: _MAX_FILE_NAME_BYTES - _TAIL_BYTES] + data[-_TAIL_BYTES:]
    return data.decode(errors="ignore")


def list_previous_names(url: str) -> set[str]:
    """Return the names that an earlier run, of this version or of 0.2, may have given to `url`."""
    v0_2_name = re.sub(r"://.*@", "://", _V0_2_SECRET_FIELD.sub(r"\1***", url), count=1)
    return {sanitize_url(url), sanitize_url_uniquely(url), v0_2_name}
