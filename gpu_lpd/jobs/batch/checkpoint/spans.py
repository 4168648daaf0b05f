"""Index an existing JSON Lines records file by source, and compact it."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.records import PARSE_ERRORS, Record
from gpu_lpd.utils.atomic_write import replacing

_COPY_CHUNK_BYTES = 1 << 20
_BYTE_ORDER_MARK = "\xef\xbb\xbf"  # UTF-8's, read as Latin-1
_SOURCE_FIELD = re.compile(r'"source": *("(?:[^"\\]|\\.)*")')


@dataclass(slots=True)
class SourceSpans:
    """The byte ranges and totals of one source's records."""

    spans: list[range] = field(default_factory=list)
    record_count: int = 0
    totals: Counter[str] = field(default_factory=Counter)
    next_frame: int = 0
    last_track_id: int = 0

    def add(self, record: Record, span: range) -> None:
        if self.spans and self.spans[-1].stop == span.start:
            span = range(self.spans.pop().start, span.stop)
        self.spans.append(span)
        self.record_count += 1
        record.add_to_totals(self.totals)
        if record.frame is not None:
            self.next_frame = max(self.next_frame, record.frame + 1)
            self.last_track_id = max((self.last_track_id, *record.track_ids))


def read_source_spans(output: Path) -> dict[str, SourceSpans]:
    """Index the records in `output` by source name.

    Blank lines, a truncated line and the corrupt records of existing files are skipped.

    Raises:
        LpdError: Any other line is not a record. It may be a camera's, which cannot be recomputed.
    """
    spans_by_source: dict[str, SourceSpans] = {}
    for record, span in _iter_complete_records(output):
        if record.source not in spans_by_source:
            spans_by_source[record.source] = SourceSpans()
        spans_by_source[record.source].add(record, span)
    return spans_by_source


def compact_records(
    output: Path, spans_by_source: dict[str, SourceSpans], kept_names: Container[str]
) -> None:
    """Rewrite `output` with only the records of `kept_names`, sorted by source, byte for byte."""
    spans = [
        span
        for name in sorted(spans_by_source)
        if name in kept_names
        for span in spans_by_source[name].spans
    ]
    *starts, size = accumulate(map(len, spans), initial=0)
    if starts == [span.start for span in spans]:
        with output.open("ab") as file:
            if file.tell() != size:
                file.truncate(size)
        return
    real_path = output.resolve()
    with replacing(real_path) as path, path.open("wb") as copy, real_path.open("rb") as file:
        for span in spans:
            file.seek(span.start)
            for start in span[::_COPY_CHUNK_BYTES]:
                copy.write(chunk := file.read(min(_COPY_CHUNK_BYTES, span.stop - start)))
            if not chunk.endswith((b"\r", b"\n")):  # an editor has removed the final line feed
                copy.write(b"\n")


def is_truncated_json(line: str) -> bool:
    """Whether an unparsable line is consistent with a kill, a full disk or a power failure."""
    content = line.rstrip("\0")
    return not content or (content[0] in '{"' and content[-1] not in "}\r\n")


def _iter_complete_records(output: Path) -> Iterator[tuple[Record, range]]:
    if not output.is_file():
        return
    with output.open(encoding="latin-1", newline="") as file:  # one character for each byte
        offset = 0
        for line_number, stored_line in enumerate(file, 1):
            line = stored_line.removeprefix(_BYTE_ORDER_MARK)
            offset += len(stored_line)
            try:
                record = Record.from_json(line.encode("latin-1"))
            except (*PARSE_ERRORS, RecursionError):
                if line.strip() and not (is_truncated_json(line) or _names_existing_file(line)):
                    raise LpdError(
                        f"cannot resume {output}: line {line_number} is not a record (one JSON "
                        "object in UTF-8): correct or delete it"
                    ) from None
            else:
                yield record, range(offset - len(line), offset)


def _names_existing_file(line: str) -> bool:
    """Whether a corrupt record's source is a file, so that the record can be computed again."""
    match = _SOURCE_FIELD.search(line)
    with suppress(OSError, ValueError):
        return bool(match and Path(json.loads(match[1])).is_file())
    return False
