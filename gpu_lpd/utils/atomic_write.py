"""Atomic file writes: a crash never leaves a partial file under its final name."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from gpu_lpd.errors import ImageError

PathName = str | os.PathLike[str]

PARTIAL_SUFFIX, LOCK_SUFFIX = ".gpu-lpd-partial", ".gpu-lpd-lock"

_MANIFEST_PATH: ContextVar[Path | None] = ContextVar("manifest_path", default=None)


def get_sidecar_path(file: Path, suffix: str) -> Path:
    """Return the path of a metadata file beside `file`, after resolving symbolic links."""
    resolved = file.resolve()
    return resolved.with_name(f"{resolved.name}.{suffix}")


def get_hidden_sibling_path(file: Path, suffix: str) -> Path:
    """Return a short hidden path derived from `file`, whose name may have the maximum length."""
    return file.with_name(f".{hashlib.sha256(os.fsencode(file.name)).hexdigest()[:16]}{suffix}")


def compute_file_digest(file: Path) -> str:
    """Return the first 32 hexadecimal digits of the file's SHA-256 digest."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


def format_write_entry(file: str, digest: str) -> str:
    """Return the manifest line which records that `file` was written with `digest`."""
    return json.dumps({"file": file, "digest": digest}) + "\n"


@contextmanager
def record_writes(manifest_path: Path | None) -> Iterator[None]:
    """Make `replacing` append each write to `manifest_path`, within this block and thread."""
    previous_path = _MANIFEST_PATH.get()
    _MANIFEST_PATH.set(manifest_path)
    try:
        yield
    finally:
        _MANIFEST_PATH.set(previous_path)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Write a file atomically, creating its parent directories.

    Args:
        target: The final path.

    Yields:
        A temporary path, which is renamed to `target` if the block succeeds. Its suffix identifies
        no format, so pass the format to the encoder. It depends only on `target`, so a retry
        overwrites the partial file of a killed run.

    Raises:
        ImageError: The file name is too long.
        OSError: The file cannot be written.
    """
    temporary_path = get_hidden_sibling_path(target, PARTIAL_SUFFIX)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        if (manifest_path := _MANIFEST_PATH.get()) is not None:
            # A cluster worker may have no access to the manifest.
            with suppress(FileNotFoundError, PermissionError), manifest_path.open("a") as manifest:
                manifest.write(format_write_entry(str(target), compute_file_digest(temporary_path)))
        temporary_path.replace(target)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:  # fails only this source, not the run
            raise ImageError("the output file name is too long") from error
        raise OSError(error.errno, error.strerror or str(error), str(target)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
