"""Matching imported records to a run's inputs, so that no box and no input is silently skipped."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch import Record, Source
from gpu_lpd.jobs.batch.saved_records import get_source_key, normalize_source_name
from gpu_lpd.jobs.redact.imported_records import ImportedFile


def match_inputs(file: ImportedFile, sources: Sequence[Source]) -> ImportedFile:
    """Return `file` with each record that reaches an input through a symlink renamed to it.

    Records of other existing files are allowed, so that a run can redact a subset.

    Args:
        file: The records of one `--from` or `--add` path.
        sources: The inputs of the run.

    Raises:
        LpdError: No record matches an input; or a record has boxes for a nonexistent file while
            some input has no record, which suggests a wrong path.
    """
    input_keys = set(map(get_source_key, sources))
    other_names = {
        r.source for r in file.records if normalize_source_name(r.source) not in input_keys
    }
    aliases = _find_aliases(other_names, input_keys)
    records = [
        replace(record, source=name) if name != record.source else record
        for record in file.records
        for name in aliases.get(record.source, [record.source])
    ]
    matched_keys = input_keys & {normalize_source_name(record.source) for record in records}
    hint = '"source" is a path from the working directory'
    if not records:
        raise LpdError(f"{file.path} has no records")
    if not matched_keys:
        raise LpdError(f"{file.path} matches no input: it names {records[0].source}; {hint}")
    if matched_keys != input_keys:
        for name in sorted(other_names & {record.source for record in records if record.plates}):
            if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on a long name)
                raise LpdError(f"{file.path} has boxes for {name}, which does not exist; {hint}")
    return replace(file, records=records)


def _find_aliases(names: set[str], input_keys: set[str]) -> dict[str, list[str]]:
    """Map each of `names` that resolves to the same file as some inputs to those inputs."""
    if not (existing_names := list(filter(os.path.exists, names))):
        return {}
    by_real_path = defaultdict(list)
    for key in sorted(input_keys):
        by_real_path[os.path.realpath(key)].append(key)
    return {
        name: keys for name in existing_names if (keys := by_real_path.get(os.path.realpath(name)))
    }


def find_missing_detections(files: Sequence[ImportedFile]) -> Iterator[Record]:
    """Yield an error record for each page or video track that only files of extra boxes name.

    If an interrupted run's records omit an input, a face box for it must not count as a complete
    record: the output would show the plates.
    """
    if not (run_outputs := [file for file in files if file.is_run_output]):
        return
    recorded_parts = {_get_part_key(record) for file in run_outputs for record in file.records}
    run_names = " or ".join(str(file.path) for file in run_outputs)
    for file in files:
        for record in () if file.is_run_output else file.records:
            if _get_part_key(record) not in recorded_parts:
                cause = f"it has boxes in {file.path} but no plate record in {run_names}"
                yield Record(record.source, error=cause)


def _get_part_key(record: Record) -> tuple[str, int]:
    return normalize_source_name(record.source), record.page or record.video_track or 1
