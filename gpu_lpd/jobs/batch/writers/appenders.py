"""Append rows to an output file that other programs may edit, replace or rotate during a run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.writers.csv_layout import BYTE_ORDER_MARK, CsvLayout, read_csv_rows


class LineAppender:
    """Appends to whichever file is at `path` at the time of each write, and flushes it.

    Args:
        path: A regular file, which is created if it is missing, or a pipe or device.
        truncate: Discard the file's present content.
    """

    def __init__(self, path: Path, *, truncate: bool = False) -> None:
        self._path = path.absolute()
        if truncate and path.is_file():
            os.truncate(path, 0)
        self._open()

    def append_line(self, line: str) -> None:
        """Append `line` and a line feed."""
        self._reopen_if_changed()
        self._write(line + "\n")

    def close(self) -> None:
        self._file.close()

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab")
        self._is_regular = self._path.is_file()
        try:
            self._write(self._prepare_append())
        except OSError:
            with suppress(OSError):
                self.close()
            raise

    def _prepare_append(self) -> str:
        """Inspect the file just opened, and return the text that must precede the next row."""
        if not (self._is_regular and self._file.tell()):
            return ""
        with self._path.open("rb") as file:
            file.seek(max(self._file.tell() - 1, 0))
            return "" if file.read(1) in b"\r\n" else "\n"

    def _write(self, text: str) -> None:
        self._file.write(text.encode(errors="surrogateescape"))
        self._file.flush()
        self._fingerprint = _get_fingerprint(self._file.fileno())

    def _reopen_if_changed(self) -> None:
        if self._is_regular and _get_fingerprint(self._path) != self._fingerprint:
            self.close()
            self._open()


class CsvAppender(LineAppender):
    """Appends CSV rows with the delimiter, line terminator and column order that the file has.

    A new header is written if the file is empty, or if its header lacks one of `columns`.
    """

    def __init__(self, path: Path, columns: Sequence[str], *, truncate: bool = False) -> None:
        self._default_layout = self._layout = CsvLayout(tuple(columns))
        super().__init__(path, truncate=truncate)

    def append_rows(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Append each row's values under their column names. Other keys are ignored."""
        self._reopen_if_changed()
        self._write(self._layout.format_rows(rows))

    def _prepare_append(self) -> str:
        default = self._layout = self._default_layout
        if not (self._is_regular and self._file.tell()):
            return BYTE_ORDER_MARK + default.format_header()  # Excel needs it to read UTF-8
        has_table, suffix = False, ""
        try:
            for row in read_csv_rows(self._path, default):
                self._layout, suffix = row.layout, row.missing_terminator
                has_table |= row.in_table
        except LpdError:  # stopping the run here would lose every later row
            has_table, suffix = False, default.line_terminator
        if has_table and set(default.columns) <= set(self._layout.columns):
            return suffix
        self._layout = default
        return suffix + default.format_header()


def _get_fingerprint(file: Path | int) -> tuple[int, ...] | None:
    """Return the identity, size and mtime of a path or descriptor; None if it does not exist."""
    try:
        status = os.stat(file)  # noqa: PTH116 (`Path.stat` takes no descriptor)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
