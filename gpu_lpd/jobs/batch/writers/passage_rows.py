"""Parse an existing passage log for `--resume`, preserving each row's exact text."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.checkpoint.spans import is_truncated_json
from gpu_lpd.jobs.batch.records import PARSE_ERRORS, Passage
from gpu_lpd.jobs.batch.writers.csv_layout import (
    BYTE_ORDER_MARK,
    TEXT_MODE,
    CsvLayout,
    read_csv_rows,
)

COLUMNS = tuple(field.name for field in fields(Passage))

# An integer as a spreadsheet may format it: 7, 7.0, 7,00, 1,234 or 1 234.00.
_INTEGER = re.compile(r"(\d{1,18}(?:\D\d{3}){0,5})(?:[.,]0{1,2})?")


class LogRow(NamedTuple):
    """One row. A header, a blank line or a user's note has no `source`, or one that is no input."""

    text: str
    source: str | None = None
    track: int = 0
    is_fragment: bool = False  # the unusable remainder of an interrupted write
    plate_text: str = ""
    times: tuple[float, float] = (0, 0)  # `first_time` and `last_time`


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def read_log_rows(path: Path) -> Iterator[LogRow]:
    """Yield every row of a CSV or JSON Lines log.

    Raises:
        LpdError: The file is not a passage log, or new rows would not fit it. Names the line.
    """
    try:
        yield from _read_csv_log(path) if is_csv(path) else _read_jsonl_log(path)
    except LpdError as error:
        raise LpdError(f"cannot resume {path}: {error}") from None


def _parse_passage(values: Mapping[str, Any]) -> tuple[str, tuple[float, float]]:
    """Return a row's `plate_text` and `times`. A spreadsheet may have saved decimal commas."""
    try:
        first, last = (float(str(values[k]).replace(",", ".")) for k in ("first_time", "last_time"))
    except (KeyError, ValueError):
        first = last = 0
    return str(values.get("text") or ""), (first, last)


def _read_csv_log(path: Path) -> Iterator[LogRow]:
    header, first_foreign_row, in_table = None, None, False
    for row in read_csv_rows(path, CsvLayout(COLUMNS)):
        in_table = row.in_table
        is_fragment = row.has_open_quote and row.text[0] == '"' and row.text.count('"') == 1
        if row.is_header:
            header = row
        elif not (in_table or first_foreign_row) and row.text.lstrip(BYTE_ORDER_MARK).strip():
            first_foreign_row = row
        integer = _INTEGER.fullmatch(row.cells.get("track", "").strip())
        track = int(re.sub(r"\D", "", integer[1])) if integer else 0
        yield LogRow(
            row.text, row.cells.get("source"), track, is_fragment, *_parse_passage(row.cells)
        )
    if first_foreign_row and not in_table:
        raise LpdError(
            f"line {first_foreign_row.line_number} is not the header of a passage log: expected "
            f"UTF-8 CSV with the columns {', '.join(COLUMNS)}"
        )
    if header and (missing := [name for name in COLUMNS if name not in header.layout.columns]):
        raise LpdError(
            f"the header on line {header.line_number} lacks the columns {', '.join(missing)}: "
            "add them, in any position"
        )


def _read_jsonl_log(path: Path) -> Iterator[LogRow]:
    with path.open(**TEXT_MODE) as file:
        for line_number, line in enumerate(file, 1):
            if not (content := line.lstrip(BYTE_ORDER_MARK).strip()):
                yield LogRow(line)
                continue
            try:
                passage = json.loads(content)
                source, track = str(passage["source"]), int(passage["track"] or 0)
                yield LogRow(line, source, track, False, *_parse_passage(passage))
            except (*PARSE_ERRORS, OverflowError, RecursionError):
                if not is_truncated_json(line):
                    raise LpdError(
                        f"line {line_number} is not a passage: expected one JSON object in UTF-8, "
                        'with "source" and "track"'
                    ) from None
                yield LogRow(line, is_fragment=True)
