"""The destinations of a run's records, and delivery of each record to them."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TextIO

from gpu_lpd.jobs.batch.checkpoint.resume import Checkpoint
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.progress import show_progress
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.signals import ShutdownHandler
from gpu_lpd.jobs.batch.writers import WriteRecord, is_json_lines, open_writer
from gpu_lpd.utils.atomic_write import PathName

if TYPE_CHECKING:
    from gpu_lpd.jobs.batch.writers.passage_log import PassageLog


class ReportRecord(Protocol):
    """Writes a record, counts it and notifies the listeners."""

    def __call__(self, record: Record, *, is_drained: bool = False) -> None:
        """`is_drained` marks a record of an interrupted source, which stays out of the manifest."""


@dataclass(frozen=True)
class Outputs:
    """Where a run's records, passages and progress go."""

    records: Path | TextIO | None
    passage_log: "PassageLog | None"
    on_record: Callable[[Record], object] | None
    progress: bool

    @property
    def records_file(self) -> Path | None:
        return self.records if isinstance(self.records, Path) else None

    @property
    def files(self) -> list[Path]:
        return [target for target in self._targets if isinstance(target, Path)]

    @property
    def text_streams(self) -> list[TextIO]:
        return [target for target in self._targets if not isinstance(target, Path | None)]

    @property
    def is_resumable(self) -> bool:
        """Whether the records are in a JSON Lines file, or the passage log is the only file."""
        return is_json_lines(self.records_file) if self.records_file else bool(self.files)

    @property
    def _targets(self) -> tuple[Path | TextIO | None, ...]:
        return self.records, self.passage_log.target if self.passage_log else None

    @contextmanager
    def open(
        self,
        sources: Sequence[Source],
        totals: Counter[str],
        checkpoint: Checkpoint | None,
        shutdown: ShutdownHandler,
        *,
        device: str,
        resume: bool,
    ) -> Iterator[ReportRecord]:
        """Open every destination. Reported records are saved even if the block raises.

        Args:
            sources: The sources that this run will process.
            totals: Updated in place with each record.
            checkpoint: Tracks the completed sources, if the records file is resumable.
            shutdown: Its signals are deferred while a record is written to files.
            device: The engine's description, for the progress output.
            resume: Append to the passage log instead of truncating it.

        Yields:
            The function to call with each record, in order.
        """
        with ExitStack() as stack:
            trackers: list[WriteRecord] = []
            if checkpoint:
                trackers.append(stack.enter_context(checkpoint.open_for_append(sources)))
            writers = [stack.enter_context(open_writer(self.records))]
            if log := self.passage_log:
                writers.append(stack.enter_context(log.open_writer(sources, totals, resume=resume)))
            listeners: list[WriteRecord] = [lambda record: record.add_to_totals(totals)]
            if self.progress:
                bar = not any(stream.isatty() for stream in self.text_streams)
                listeners.append(stack.enter_context(show_progress(device, sources, bar=bar)))
            if self.on_record is not None:
                listeners.append(self.on_record)
            # A write to a pipe may block forever, so it must stay interruptible.
            critical_section = nullcontext if self.text_streams else shutdown.defer_signals

            def report_record(record: Record, *, is_drained: bool = False) -> None:
                with critical_section():
                    for write in writers if is_drained else writers + trackers:
                        write(record)
                for listener in listeners:
                    listener(record)

            yield report_record


def normalize_output(output: PathName | TextIO | None) -> Path | TextIO | None:
    """Convert a path-like `output` to a `Path`; return a stream or None unchanged."""
    return Path(output) if isinstance(output, str | os.PathLike) else output
