"""The manifest of a records file: the completed sources, and the files that the runs wrote.

It is a JSON Lines sidecar with the suffix `.ledger`. In any process, `replacing` appends a file's
digest before renaming the file into place, so even a killed run's outputs can be told from other
files.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import lexists
from pathlib import Path
from typing import Any, NamedTuple, Self

from gpu_lpd.jobs.batch.hooks import Action
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import PARSE_ERRORS, Record
from gpu_lpd.utils.atomic_write import (
    compute_file_digest,
    format_write_entry,
    get_sidecar_path,
    replacing,
)


class CompletedSource(NamedTuple):
    """The manifest entry of a fully processed source."""

    source: str
    fingerprint: str  # of the input, taken before it was read
    record_count: int
    output_paths: list[str]

    def to_json(self) -> str:
        """Return the entry as one JSON line. The keys are stored, and never change."""
        return json.dumps(
            {
                "source": self.source,
                "stamp": self.fingerprint,
                "records": self.record_count,
                "results": self.output_paths,
            }
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Build an entry from a parsed `to_json` line."""
        return cls(fields["source"], fields["stamp"], fields["records"], fields["results"])


def get_fingerprint(source: Source, action: Action) -> str:
    """Return a string that changes when the file or the names of its outputs change."""
    try:
        status = Path(source.location).stat()
    except OSError:
        return ""
    naming_state = (
        f" {source.root} {source.has_stem_collision}" if action.output_directories else ""
    )
    return f"{status.st_size} {status.st_mtime_ns}{naming_state}"


class Manifest:
    """The completed sources and output digests stored at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.completed: dict[str, CompletedSource] = {}
        self._digests: defaultdict[str, list[str]] = defaultdict(list)  # by file, oldest first

    @classmethod
    def from_output(cls, output: Path) -> Self:
        """Load the manifest of the records file `output`; an empty one if there is none."""
        manifest = cls(get_sidecar_path(output, "ledger"))
        manifest._read()
        return manifest

    def owns_file(self, file: Path) -> bool:
        """Whether `file` is unmodified since one of these runs wrote it."""
        digests = self._digests.get(str(file))
        return digests is not None and file.is_file() and compute_file_digest(file) in digests

    def register_file(self, file: Path) -> None:
        """Record the current content of `file` as this job's output."""
        self._digests[str(file)].append(compute_file_digest(file))

    @contextmanager
    def track_progress(
        self, sources: Sequence[Source], action: Action
    ) -> Iterator[Callable[[Record], None]]:
        """Add an entry for each of `sources` as it completes, and compact the manifest at the end.

        Yields:
            A callback for each record, to be called after the record is written.
        """
        by_name = {source.name: source for source in sources if not source.is_stream}
        fingerprints = {name: get_fingerprint(source, action) for name, source in by_name.items()}
        outdated = {
            name: self.completed.pop(name) for name in by_name.keys() & self.completed.keys()
        }
        self._save()
        last_record: Record | None = None
        record_count = 0

        def complete_source() -> None:
            nonlocal last_record, record_count
            if last_record is not None and (source := by_name.get(last_record.source)):
                results = sorted(str(path) for path in action.results(source) if lexists(path))
                entry = self.completed[last_record.source] = CompletedSource(
                    last_record.source, fingerprints[last_record.source], record_count, results
                )
                file.write(entry.to_json() + "\n")
                if last_record.error is None and last_record.source in outdated:
                    self._delete_owned_files(
                        set(outdated[last_record.source].output_paths) - set(results)
                    )
            last_record, record_count = None, 0

        def track_record(record: Record) -> None:
            nonlocal last_record, record_count
            if last_record is not None and record.source != last_record.source:
                complete_source()
            last_record, record_count = record, record_count + 1
            # A single-page image or an error is a source's last record.
            if record.frame is None and record.page is None:
                complete_source()

        with self.path.open("a", buffering=1, encoding="ascii", newline="\n") as file:
            yield track_record
            complete_source()
        self._read()  # load the digests that the workers appended
        for name in by_name.keys() & self.completed.keys():
            for unregistered in (
                output_path
                for output_path in self.completed[name].output_paths
                if output_path not in self._digests
            ):
                with suppress(OSError):
                    self.register_file(Path(unregistered))
        self._digests = defaultdict(
            list,
            {
                output_path: digests[-1:]
                for output_path, digests in self._digests.items()
                if lexists(output_path)
            },
        )
        self._save()

    def _delete_owned_files(self, files: set[str]) -> None:
        for file in filter(self.owns_file, map(Path, files)):
            file.unlink()

    def _read(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(*PARSE_ERRORS):  # a line truncated by a kill or a full disk
                    fields = json.loads(line)
                    if "digest" in fields:
                        self._digests[fields["file"]].append(fields["digest"])
                    else:
                        self.completed[fields["source"]] = CompletedSource.from_dict(fields)

    def _save(self) -> None:
        """Write in sorted order, so that the file does not depend on workers or interruptions."""
        with replacing(self.path) as path, path.open("w", encoding="ascii", newline="\n") as file:
            file.writelines(
                self.completed[name].to_json() + "\n" for name in sorted(self.completed)
            )
            for name, digests in sorted(self._digests.items()):
                file.writelines(format_write_entry(name, digest) for digest in digests)
