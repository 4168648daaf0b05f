"""Read back a CSV output that a spreadsheet or an editor has saved, and format rows to match it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpu_lpd.errors import LpdError

BYTE_ORDER_MARK = "\ufeff"
TEXT_MODE: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
"""Arguments of `open` with which any bytes are read and written back unchanged."""

_DELIMITERS = ",;\t|"
_KEY_COLUMNS = {"source", "track"}  # a row that has these names is a header
_FLOAT_COLUMNS = ("first_time", "last_time", "text_score", "time", "score")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")


@dataclass(frozen=True)
class CsvLayout:
    """The column order and dialect of a table."""

    columns: tuple[str, ...]
    delimiter: str = ","
    line_terminator: str = "\r\n"
    decimal_comma: bool = False

    def format_header(self) -> str:
        return self.format_rows([{name: name for name in self.columns}])

    def format_rows(self, rows: Iterable[Mapping[str, Any]]) -> str:
        """Format `rows` as CSV text, with an empty cell for each missing key."""
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=self.delimiter,
            lineterminator=self.line_terminator,
            quoting=csv.QUOTE_NONNUMERIC,
        )
        for row in rows:
            values = [row.get(name) for name in self.columns]
            if self.decimal_comma:
                values = [str(v).replace(".", ",") if isinstance(v, float) else v for v in values]
            writer.writerow(values)
        return text.getvalue()


class CsvRow(NamedTuple):
    """One row of a file, which spans several lines if a quoted cell has a line break."""

    line_number: int  # of its first line, from 1
    text: str  # exactly as stored
    layout: CsvLayout  # from the latest header
    cells: dict[str, str]  # by column name; empty for a header and for a title above the table
    is_header: bool
    in_table: bool
    has_open_quote: bool  # an interrupted write ended the file inside a quoted cell

    @property
    def missing_terminator(self) -> str:
        """The text that must follow this row before another can be appended."""
        if self.has_open_quote:
            return '"' + self.layout.line_terminator
        return "" if self.text.endswith(("\r", "\n")) else self.layout.line_terminator


def read_csv_rows(path: Path, layout: CsvLayout) -> Iterator[CsvRow]:
    """Yield every row of the file, blank lines and titles included.

    Args:
        path: The file, in UTF-8 or another superset of ASCII.
        layout: Applies until the first header.

    Raises:
        LpdError: An unbalanced quote makes the row boundaries ambiguous.
    """
    line_number, in_table = 1, False
    with path.open(**TEXT_MODE) as file:
        for line in file:
            lines, cells, has_open_quote = [line], {}, False
            header = _parse_header(line)
            if header is None:
                try:
                    values, has_open_quote = _parse_row(lines, file, layout.delimiter)
                except csv.Error as error:
                    raise LpdError(f"line {line_number} is not valid CSV: {error}") from None
                cells = dict(zip(layout.columns, values, strict=False))
                if not (in_table or _is_data_row(cells, layout)):
                    cells = {}
            in_table = in_table or bool(header or cells)
            layout = _refine_layout(header or layout, lines[-1], cells)
            text = "".join(lines)
            yield CsvRow(line_number, text, layout, cells, bool(header), in_table, has_open_quote)
            line_number += len(lines)


def _parse_header(line: str) -> CsvLayout | None:
    lowercase = line.lstrip(BYTE_ORDER_MARK).lower()
    if len(line) < csv.field_size_limit() and all(name in lowercase for name in _KEY_COLUMNS):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([lowercase], delimiter=delimiter, skipinitialspace=True))
            columns = tuple(re.sub(r"[\s-]+", "_", name.strip()) for name in names)
            if _KEY_COLUMNS.issubset(columns):
                return CsvLayout(columns, delimiter)
    return None


def _is_data_row(cells: dict[str, str], layout: CsvLayout) -> bool:
    """Whether a row above any header has the default columns: the header may have been deleted."""
    is_complete = len(cells) == len(layout.columns) and bool(cells["source"])
    return is_complete and (cells["track"] or "0").isdigit()


def _parse_row(lines: list[str], file: Iterator[str], delimiter: str) -> tuple[list[str], bool]:
    """Parse the row that begins with `lines[0]`, and move its other lines from `file` to `lines`.

    Returns:
        Its cells, and whether the file ends inside a quoted cell.
    """
    has_open_quote = False

    def iter_lines() -> Iterator[str]:
        nonlocal has_open_quote
        yield lines[0].lstrip(BYTE_ORDER_MARK)
        for line in file:
            lines.append(line)
            yield line
        has_open_quote = True

    values = next(csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=True))
    if len(lines) > 1:  # a stray quote must not merge the following rows into this one
        next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    return values, has_open_quote


def _refine_layout(layout: CsvLayout, line: str, cells: dict[str, str]) -> CsvLayout:
    """Adopt the line terminator and the decimal separator that a row uses."""
    terminator = line[len(line.rstrip("\r\n")) :]
    if terminator and terminator != layout.line_terminator:
        layout = replace(layout, line_terminator=terminator)
    if not layout.decimal_comma and layout.delimiter != ",":
        numbers = (cells.get(name, "") for name in _FLOAT_COLUMNS)
        if any(map(_DECIMAL_COMMA.fullmatch, numbers)):
            layout = replace(layout, decimal_comma=True)
    return layout
