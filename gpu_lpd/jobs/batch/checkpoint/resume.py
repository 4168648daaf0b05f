"""Resume earlier runs: decide which records are kept and which sources remain."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os.path import lexists
from pathlib import Path
from typing import Any

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.checkpoint import migrate_v0_1
from gpu_lpd.jobs.batch.checkpoint.manifest import Manifest, get_fingerprint
from gpu_lpd.jobs.batch.checkpoint.spans import SourceSpans, compact_records, read_source_spans
from gpu_lpd.jobs.batch.hooks import Action
from gpu_lpd.jobs.batch.inputs import ResumeOffset, Source
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.stream_names import list_previous_names
from gpu_lpd.media.video.container import is_recording
from gpu_lpd.media.video.reader import ReadOptions
from gpu_lpd.media.video.urls import is_stream_url, sanitize_url, sanitize_url_uniquely
from gpu_lpd.utils.atomic_write import get_sidecar_path, replacing

RECORDS_REQUIRED_MESSAGE = (
    "--resume requires the records to be in a JSON Lines file, such as plates.jsonl"
)

_IMPLICIT_SETTINGS = {"every": 1, "straighten": False, "label_class": 0}
"""Defaults for keys that a settings file of version 0.1 may omit."""


class Checkpoint:
    """A JSON Lines records file, with the settings and manifest sidecars needed to resume it."""

    def __init__(self, output: Path, action: Action, settings: dict[str, Any]) -> None:
        self._output, self._action, self._settings = output, action, settings
        self.manifest = Manifest.from_output(output)
        self._spans_by_source: dict[str, SourceSpans] = {}
        self._kept_names: set[str] = set()

    def resume(
        self, sources: list[Source], read_options: ReadOptions
    ) -> tuple[list[Source], Counter[str]]:
        """Determine the remaining work, without writing anything.

        The records of a URL that is no longer an input are kept, because a camera's name changes
        when its token is renewed.

        Args:
            sources: All inputs of the job.
            read_options: Used to probe whether a stream is a recording.

        Returns:
            The sources that remain, and the totals of the records that are kept.

        Raises:
            LpdError: The earlier run had other settings, or an input file that is now missing.
        """
        output = self._output
        if output.exists() and output.stat().st_size:
            _validate_settings(output, self._settings, has_manifest=self.manifest.path.exists())
        self._spans_by_source = read_source_spans(output)
        streams = _continue_streams(sources, self._spans_by_source, self._action, read_options)
        self._kept_names = set(filter(is_stream_url, self._spans_by_source)) | {
            stream.name for stream in streams
        }
        input_names = {source.name for source in sources}
        if missing := self._spans_by_source.keys() - self._kept_names - input_names:
            name = sanitize_url(min(missing))
            raise LpdError(f"cannot resume {output}: {name} is no longer among the inputs")
        if (
            output.exists()
            and get_sidecar_path(output, "settings").exists()
            and not self.manifest.path.exists()
        ):
            migrate_v0_1.reconstruct_manifest(
                self.manifest, output, self._spans_by_source, sources, self._action
            )

        remaining, totals = list(streams), Counter[str]()
        for name in self._kept_names & self._spans_by_source.keys():
            totals.update(self._spans_by_source[name].totals)
        del totals["errors"]  # a stream's past outages do not fail this run
        for source in (source for source in sources if not source.is_stream):
            spans = self._spans_by_source.get(source.name) or SourceSpans()
            if self._is_up_to_date(source, spans):
                self._kept_names.add(source.name)
                totals.update(spans.totals)
            else:
                remaining.append(source)
        return sorted(remaining, key=lambda source: source.name), totals

    @contextmanager
    def open_for_append(self, sources: Sequence[Source]) -> Iterator[Callable[[Record], None]]:
        """Remove the outdated records and save the settings; restore sorted order at the end.

        Args:
            sources: The sources that this run will process.

        Yields:
            A callback for each record, to be called after the record is written.
        """
        for name in (
            self.manifest.completed.keys() - self._kept_names - {source.name for source in sources}
        ):
            del self.manifest.completed[name]
        with self.manifest.track_progress(sources, self._action) as track_record:
            # Compact first, so that no outdated record is ever paired with the new settings.
            compact_records(self._output, self._spans_by_source, self._kept_names)
            with replacing(get_sidecar_path(self._output, "settings")) as path:
                path.write_text(json.dumps(self._settings, indent=2) + "\n")
            self._spans_by_source = {}
            yield track_record
        if sources and self._kept_names and sources[0].name < max(self._kept_names):
            spans_by_source = read_source_spans(self._output)
            compact_records(self._output, spans_by_source, spans_by_source)

    def _is_up_to_date(self, source: Source, spans: SourceSpans) -> bool:
        """A source that gave only an error is retried: the cause may be outside the file."""
        entry = self.manifest.completed.get(source.name)
        return (
            entry is not None
            and entry.record_count == spans.record_count > spans.totals["errors"]
            and entry.fingerprint == get_fingerprint(source, self._action)
            and all(map(lexists, entry.output_paths))
        )


def resume_cameras(
    sources: list[Source], action: Action, last_track_ids: Counter[str], read_options: ReadOptions
) -> list[Source]:
    """Resume cameras from a passage log, without a records file.

    Args:
        sources: The job's inputs.
        action: Reports the numbering of the saved files.
        last_track_ids: The highest track ID of each source in the log.
        read_options: Used to probe whether a stream is a recording.

    Returns:
        `sources`, each with its `resume_offset`.

    Raises:
        LpdError: A source is a file or a recording.
    """
    for source in sources:
        if not source.is_stream or _is_recording(source, read_options):
            raise LpdError(RECORDS_REQUIRED_MESSAGE)
    spans_by_source = {
        name: SourceSpans(last_track_id=track_id) for name, track_id in last_track_ids.items()
    }
    return _continue_streams(sources, spans_by_source, action, read_options)


def _continue_streams(
    sources: list[Source],
    spans_by_source: dict[str, SourceSpans],
    action: Action,
    read_options: ReadOptions,
) -> list[Source]:
    """Return the streams in `sources`, with a `resume_offset` past their records and files.

    A stream also continues from the records under a previous name that only it can have had.
    """
    streams = [
        _restore_unique_name(source, spans_by_source) for source in sources if source.is_stream
    ]
    names = [list_previous_names(stream.location) | {stream.name} for stream in streams]
    claim_counts = Counter(name for candidates in names for name in candidates)
    continued = []
    for stream, candidates in zip(streams, names, strict=True):
        stream_names = {name for name in candidates if claim_counts[name] == 1} | {stream.name}
        stream_spans = [spans_by_source.get(name) or SourceSpans() for name in stream_names]
        next_frame = max(spans.next_frame for spans in stream_spans)
        saved = action.get_resume_offset(stream)
        track_id = max(saved.last_track_id, *(spans.last_track_id for spans in stream_spans))
        if next_frame and _is_recording(stream, read_options):
            start = ResumeOffset(next_frame, track_id, is_recording=True)
        else:
            start = ResumeOffset(max(next_frame, saved.next_frame), track_id)
        continued.append(replace(stream, resume_offset=start))
    return continued


def _restore_unique_name(stream: Source, saved_names: Collection[str]) -> Source:
    """Keep the name that `stream` had beside another one that differed only in its login."""
    name = sanitize_url_uniquely(stream.location)
    if name in saved_names and stream.name == sanitize_url(stream.location):
        return replace(stream, stream_name=name)
    return stream


def _is_recording(stream: Source, read_options: ReadOptions) -> bool:
    return is_recording(stream.location, timeout=read_options.timeout, ca_file=read_options.ca_file)


def _validate_settings(output: Path, settings: dict[str, Any], *, has_manifest: bool) -> None:
    file = get_sidecar_path(output, "settings")
    try:
        previous = dict(json.loads(file.read_bytes()))
    except (OSError, RecursionError, TypeError, ValueError):
        raise LpdError(f"cannot resume {output}: {file.name} is missing or invalid") from None
    previous, current = (
        _IMPLICIT_SETTINGS | previous,
        _IMPLICIT_SETTINGS | json.loads(json.dumps(settings)),
    )
    if previous.get("model") == migrate_v0_1.DEFAULT_MODEL_DIGEST != current.get("model"):
        raise LpdError(
            f"cannot resume {output} with another model: it was started with the default model of "
            "gpu-lpd 0.1.0. To finish it, pass --model that version's gpu_lpd/models/default.npz. "
            "To start again, use --overwrite instead of --resume"
        )
    margins = previous.get("margin"), current.get("margin")
    if margins == migrate_v0_1.DEFAULT_MASK_MARGINS and not has_manifest:
        previous["margin"] = current["margin"]
    changes = [
        f"{key} was {json.dumps(previous.get(key))} and is now {json.dumps(current.get(key))}"
        for key in previous | current
        if previous.get(key) != current.get(key)
    ]
    if changes:
        raise LpdError(f"cannot resume {output} with other settings: {'; '.join(changes)}")
