"""Incremental passage writers for JSON Lines and CSV."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import Passage, Record
from gpu_lpd.jobs.batch.writers.appenders import CsvAppender, LineAppender
from gpu_lpd.jobs.batch.writers.csv_cells import escape_path_cell, escape_text_cell
from gpu_lpd.jobs.batch.writers.csv_layout import TEXT_MODE
from gpu_lpd.jobs.batch.writers.passage_rows import COLUMNS, LogRow, is_csv, read_log_rows
from gpu_lpd.utils.atomic_write import replacing

_WritePassage = Callable[[Passage], object]


@dataclass(frozen=True)
class PassageLog:
    """The destinations of a job's passages: a file or text stream, and a callback."""

    target: Path | TextIO | None
    on_passage: Callable[[Passage], object] | None
    crop_directory: Path | None  # unresolved, because it appears in the passages

    def __post_init__(self) -> None:
        if self.file and self.file.suffix.lower() == ".json":
            raise LpdError(f"{self.file}: passages must be a .jsonl or .csv file")

    @property
    def file(self) -> Path | None:
        return self.target if isinstance(self.target, Path) else None

    def read_last_track_ids(self) -> Counter[str]:
        """Return the highest track ID of each source in the file.

        Raises:
            LpdError: The file is not a passage log.
        """
        last_track_ids = Counter[str]()
        for row in read_log_rows(self.file) if self.file and self.file.is_file() else ():
            if row.source:
                name = _normalize_source(row.source)
                last_track_ids[name] = max(last_track_ids[name], row.track)
        return last_track_ids

    @contextmanager
    def open_writer(
        self, sources: Sequence[Source], totals: Counter[str], *, resume: bool
    ) -> Iterator[Callable[[Record], None]]:
        """Open the log. Pending passages are flushed even if the block raises.

        Args:
            sources: The sources that this run will process.
            totals: Its "passages" count is incremented for each passage.
            resume: Append to the file instead of truncating it.

        Yields:
            A callback for each record.
        """
        from gpu_lpd.jobs.batch.passages import PassageBuilder  # it imports the tracker

        waiting_texts = _read_waiting_texts(self.file, sources) if resume and self.file else {}
        builder = PassageBuilder(sources, self.crop_directory, waiting_texts)
        with ExitStack() as stack:
            listeners: list[_WritePassage] = [lambda _: totals.update(["passages"])]
            if self.file:
                listeners.append(stack.enter_context(_open_log(self.file, sources, resume)))
            elif self.target is not None and not isinstance(self.target, Path):
                listeners.append(_make_stream_writer(self.target))
            if self.on_passage:
                listeners.append(self.on_passage)

            def emit_passages(passages: Iterator[Passage]) -> None:
                for passage in passages:
                    for listener in listeners:
                        listener(passage)

            stack.callback(lambda: emit_passages(builder.flush()))
            yield lambda record: emit_passages(builder.add(record))


@contextmanager
def _open_log(path: Path, sources: Sequence[Source], resume: bool) -> Iterator[_WritePassage]:
    if resume and path.is_file():
        _remove_rows(path, [source.name for source in sources if not source.is_stream])
    if is_csv(path):
        with closing(CsvAppender(path, COLUMNS, truncate=not resume)) as table:
            yield lambda passage: table.append_rows([_make_csv_row(passage)])
    else:
        with closing(LineAppender(path, truncate=not resume)) as file:
            yield lambda passage: file.append_line(json.dumps(passage.to_dict()))


def _read_waiting_texts(path: Path, sources: Sequence[Source]) -> dict[str, list[str]]:
    """Return the texts of each stream's last passage, and of those that were in view with it."""
    names = {_normalize_source(source.name): source.name for source in sources if source.is_stream}
    last_rows: dict[str, list[LogRow]] = {}
    for row in read_log_rows(path) if names and path.is_file() else ():
        if row.plate_text and (name := names.get(_normalize_source(row.source or ""))):
            start, end = row.times
            earlier = last_rows.get(name, ())
            last_rows[name] = [
                *(r for r in earlier if r.times[0] <= end and start <= r.times[1]),
                row,
            ]
    return {name: [row.plate_text for row in rows] for name, rows in last_rows.items()}


def _remove_rows(path: Path, source_names: Sequence[str]) -> None:
    """Remove the passages of the files that will be processed again, and a trailing fragment."""
    names = set(map(_normalize_source, source_names))
    rows = list(read_log_rows(path))
    kept = [
        row.text
        for row in rows
        if not (row.is_fragment or (row.source and _normalize_source(row.source) in names))
    ]
    if len(kept) < len(rows):
        with (
            replacing(path.resolve()) as temporary_path,
            temporary_path.open("w", **TEXT_MODE) as file,
        ):
            file.writelines(kept)


def _normalize_source(name: str) -> str:
    """Map a source's name and its escaped CSV cell to the same string."""
    return name.removeprefix("./")


def _make_csv_row(passage: Passage) -> dict[str, Any]:
    return passage.to_dict() | {
        "source": escape_path_cell(passage.source),
        "text": escape_text_cell(passage.text),
        "crop": passage.crop and escape_path_cell(passage.crop),
    }


def _make_stream_writer(file: TextIO) -> _WritePassage:
    def write(passage: Passage) -> None:
        file.write(json.dumps(passage.to_dict()) + "\n")
        file.flush()

    return write
