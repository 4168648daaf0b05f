"""Saved detections that a job can use instead of running a detector."""

import hashlib
import io
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from gpu_lpd.errors import ImageError, RecordError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.image_decoding import read_page_sizes
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.utils.atomic_write import PathName
from gpu_lpd.utils.json_fields import parse_json


class SavedRecords:
    """Records indexed by source. Names are matched as paths relative to the working directory.

    Replaying a source raises `ImageError` if no saved record, an error record, or a record with
    another image size.

    Args:
        records: The records, in any order.
        partial: Treat a page or video stream that has no record as having no plates.
    """

    def __init__(self, records: Iterable[Record], *, partial: bool = False) -> None:
        self._partial = partial
        self._records_by_source: defaultdict[str, list[Record]] = defaultdict(list)
        digest = hashlib.sha256()
        for record in records:
            self._records_by_source[normalize_source_name(record.source)].append(record)
            digest.update(record.to_json().encode())
        self._digest = digest.hexdigest()

    @classmethod
    def read(cls, path: PathName) -> Self:
        """Load the records in the JSON Lines file at `path`.

        Raises:
            RecordError: A line is not valid JSON, or names no source.
        """
        return cls(parse_record(*line) for line in read_json_lines(Path(path)))

    def to_dict(self) -> dict[str, Any]:
        """Return the records' digest for the resume settings, like `Settings.to_dict`."""
        return {"records": self._digest}

    def replay_image(self, source: Source) -> list[Record]:
        """Return one record per page of `source`, merging all saved records of that page."""
        by_page: defaultdict[int, list[Record]] = defaultdict(list)
        for record in self.get_records(source):
            by_page[record.page or 1].append(record)
        sizes = read_page_sizes(source.location)
        if max(by_page) > len(sizes):
            raise ImageError(
                f"saved record is for page {max(by_page)}, but the last page is {len(sizes)}"
            )
        merged = []
        for page, size in enumerate(sizes, 1):
            if not (records := by_page[page]) and not self._partial:
                raise ImageError(f"no saved record for page {page}")
            merged.append(
                Record(
                    source.name,
                    *size,
                    _merge_plates(records, size),
                    page=page if len(sizes) > 1 else None,
                    uncovered=_merge_uncovered(records),
                )
            )
        return merged

    def replay_video(self, source: Source, frames: Iterable[VideoFrame]) -> Iterator[FrameResult]:
        """Yield each of `frames` with its saved plates. An untracked plate gets a new track ID."""
        by_frame: defaultdict[tuple[int, int], list[Record]] = defaultdict(list)
        remaining_counts = Counter[int]()  # observations left in each track
        for record in self.get_records(source):
            if record.frame is None:
                raise ImageError('saved record has no "frame"')
            by_frame[record.video_track or 1, record.frame].append(record)
            remaining_counts.update(record.track_ids)

        recorded_streams = {video_track for video_track, _ in by_frame}
        uncovered_ids = [plate.track or 0 for plate in _merge_uncovered(self.get_records(source))]
        unused_ids, active_ids = (
            count(max([0, *remaining_counts, *uncovered_ids]) + 1),
            frozenset[int](),
        )
        for frame in frames:
            if (
                video_track := frame.video_track or 1
            ) not in recorded_streams and not self._partial:
                raise ImageError(f"no saved record for video track {video_track}")
            frame_records = by_frame.get((video_track, frame.index), ())
            plates = tuple(
                replace(plate, track=next(unused_ids)) if plate.track is None else plate
                for plate in _merge_plates(frame_records, frame.size)
            )
            track_ids = [plate.track for plate in plates if plate.track is not None]
            remaining_counts.subtract(track_ids)
            active_ids = frozenset(
                track for track in active_ids.union(track_ids) if remaining_counts[track] > 0
            )
            yield FrameResult(frame, plates, active_ids, _merge_uncovered(frame_records))

    def __contains__(self, source: Source) -> bool:
        return get_source_key(source) in self._records_by_source

    def get_records(self, source: Source) -> list[Record]:
        """Return the saved records of `source`.

        Raises:
            ImageError: It has no record, or an error record.
        """
        if not (records := self._records_by_source.get(get_source_key(source))):
            raise ImageError("no saved record")
        for record in records:
            if record.error is not None:
                raise ImageError(f"saved record is an error: {record.error}")
        return records


def normalize_source_name(name: str) -> str:
    """Return the absolute path by which a record's `source` is matched to an input."""
    return os.path.abspath(name)  # noqa: PTH100 (`resolve` would merge a link with its target)


def get_source_key(source: Source) -> str:
    """Return the normalized name of `source`, also in a worker with another working directory."""
    return normalize_source_name(source.name if source.is_stream else source.location)


def _merge_plates(records: Sequence[Record], size: tuple[int, int]) -> tuple[Plate, ...]:
    for record in records:
        if record.width and (record.width, record.height) != size:
            raise ImageError(
                f"saved record is for {record.width}×{record.height} pixels, "
                f"but the source is {size[0]}×{size[1]}"
            )
    return tuple(plate for record in records for plate in record.plates)


def _merge_uncovered(records: Sequence[Record]) -> tuple[Plate, ...]:
    return tuple(plate for record in records for plate in record.uncovered)


def read_json_lines(path: Path) -> Iterator[tuple[Any, str]]:
    """Yield the JSON value of each non-blank line, and its location for error messages.

    Raises:
        RecordError: A line is not valid JSON.
    """
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        try:
            for line_number, line in enumerate(
                io.TextIOWrapper(file, encoding, "surrogateescape"), 1
            ):
                if line.strip():
                    yield _parse_line(line, f"{path}, line {line_number}")
        except UnicodeError as error:
            raise RecordError(f"{path}: not valid {encoding} text: {error}") from None


def _parse_line(line: str, location: str) -> tuple[Any, str]:
    try:
        return parse_json(line), location
    except ValueError as error:
        raise RecordError(f"{location}: not a record: {getattr(error, 'msg', error)}") from None


def parse_record(fields: Any, location: str) -> Record:
    """Parse one record. An invalid field gives an error record, which fails only that source.

    Raises:
        RecordError: `fields` names no source.
    """
    try:
        return Record.from_dict(fields)
    except RecordError as error:
        if isinstance(fields, dict) and isinstance(fields.get("source"), str):
            return Record(fields["source"], error=f"{location}: {error}")
        raise RecordError(f"{location}: {error}") from None
