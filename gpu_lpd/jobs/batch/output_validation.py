"""Validate output paths before anything is written, to protect inputs and earlier results."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.hooks import Action
from gpu_lpd.jobs.batch.inputs import Inputs
from gpu_lpd.media.file_types import OUTPUT_MARKER, VIDEO_SUFFIXES

# A suffix of this form names a file format. A date, a number or `mktemp`'s ten characters do not.
_FORMAT_SUFFIX = re.compile(r"\.\d?[a-z][a-z\d]{0,7}")
_SUPPORTED_SUFFIXES = {".csv", ".json", ".jsonl", ".jsonlines", ".ndjson", ".ldjson", ".jl"}
# These imply no particular format, and get JSON Lines.
_GENERIC_SUFFIXES = frozenset(
    {".txt", ".text", ".log", ".out", ".output", ".dat", ".data", ".records", ".results"}
    | {".tmp", ".temp", ".part", ".partial", ".new"}
)
_JSON_LINES_PREFIX = b'{"source": '


def validate_output_paths(inputs: Inputs, action: Action, files: Sequence[Path]) -> None:
    """Check that the outputs can be written to the requested paths.

    Args:
        inputs: The job's inputs.
        action: Provides the output directories.
        files: The records file and the passage log, if they are files.

    Raises:
        LpdError: A file is a directory, has an unsupported suffix or is named twice, or an output
            directory contains inputs.
    """
    for file in files:
        if file.is_dir():
            raise LpdError(f"{file} is a directory: expected a .jsonl, .csv or .json file")
        if _has_unsupported_suffix(file) and not _accepts_json_lines(file):
            raise LpdError(
                f"{file}: cannot write the {file.suffix} format; "
                "expected .jsonl, .csv or .json for records, and .jsonl or .csv for passages"
            )
    if len(set(map(Path.resolve, files))) < len(files):
        raise LpdError(f"{files[0]} cannot hold both the records and the passages")
    for directory in action.media_directories:
        real_path = directory.resolve()
        if real_path in inputs.directories or (
            _is_under_input_directory(real_path, inputs) and _contains_input(real_path, inputs)
        ):
            raise LpdError(f"{directory} holds input files: choose another output directory")


def validate_overwrites(
    inputs: Inputs, results: Iterable[Path], may_replace: Callable[[Path], bool], error_message: str
) -> None:
    """Check that every existing file in `results` may be replaced.

    Args:
        inputs: The job's inputs, which are never replaced.
        results: The paths that the job would write.
        may_replace: Returns whether an existing file may be replaced.
        error_message: Follows the path in the error if `may_replace` returns False.

    Raises:
        LpdError: A result is an input, or exists and may not be replaced.
    """
    input_identities = None
    for result in results:
        if (identity := _get_file_identity(result)) is None:
            continue
        input_identities = input_identities or {
            _get_file_identity(source.location) for source in inputs.sources
        }
        if identity in input_identities:
            raise LpdError(f"{result} is an input, and inputs are never overwritten")
        if not may_replace(result):
            raise LpdError(f"{result} {error_message}")


def list_output_markers(inputs: Inputs, action: Action) -> list[Path]:
    """Return a marker path for each output directory that a later run could mistake for input.

    Call this before the directories are created.
    """
    return [
        directory / OUTPUT_MARKER
        for directory in map(Path.resolve, action.media_directories)
        if _is_under_input_directory(directory, inputs)
        or (
            not directory.exists()
            and (inputs.from_iterator or _is_beside_inputs(directory, inputs))
        )
    ]


def _has_unsupported_suffix(file: Path) -> bool:
    suffix = file.suffix.lower()
    is_format_suffix = _FORMAT_SUFFIX.fullmatch(suffix) or suffix in VIDEO_SUFFIXES
    return bool(is_format_suffix) and suffix not in _SUPPORTED_SUFFIXES | _GENERIC_SUFFIXES


def _accepts_json_lines(file: Path) -> bool:
    """Whether `file` is a pipe or device, or already holds an earlier run's JSON Lines."""
    if not file.is_file():
        return file.exists()
    with file.open("rb") as content:
        return content.read(len(_JSON_LINES_PREFIX)) == _JSON_LINES_PREFIX


def _is_under_input_directory(directory: Path, inputs: Inputs) -> bool:
    return any(directory.is_relative_to(input_directory) for input_directory in inputs.directories)


def _is_beside_inputs(directory: Path, inputs: Inputs) -> bool:
    """Whether the wildcard that matched the input files would also match `directory`."""
    if len(inputs.sources) < 2 or not directory.is_relative_to(inputs.root.resolve()):
        return False
    return any(len(source.relative_path.parts) == 1 for source in inputs.sources)


def _contains_input(directory: Path, inputs: Inputs) -> bool:
    if not directory.exists():
        return False
    parents = {Path(source.location).parent for source in inputs.sources}
    return any(parent.resolve().is_relative_to(directory) for parent in parents)


def _get_file_identity(path: str | Path) -> tuple[int, int] | None:
    """Return the device and inode, which all links to a file share; None if it does not exist."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
