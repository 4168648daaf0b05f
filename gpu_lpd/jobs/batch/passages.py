"""Aggregate a run's records into passages: one for each plate that passes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import Passage, Record
from gpu_lpd.jobs.batch.writers.images import get_crop_path
from gpu_lpd.reading.texts import CONFIDENT_SCORE, fold, is_fragment
from gpu_lpd.tracking.config import DEFAULT_CONFIG
from gpu_lpd.tracking.motion import MotionState

_MIN_PASSAGE_SECONDS = 0.1  # a shorter track without a confident text is a false positive
_INTERRUPTION_WINDOW_SECONDS = 2.0  # a plate seen this soon before and after one has waited


class PassageBuilder:
    """Consumes every record in order, and yields each passage when it is due.

    Args:
        sources: The run's sources.
        crop_directory: Where crops are saved, or None.
        waiting_texts: By source name, the logged texts of the plates that may have been in view
            when the previous run stopped.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        crop_directory: Path | None,
        waiting_texts: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        self._sources = {source.name: source for source in sources}
        self._crop_directory, self._waiting_texts = crop_directory, waiting_texts or {}
        self._videos: dict[str, _VideoPassages] = {}
        self._plate_counts = Counter[str]()  # on the earlier pages of the current image

    def add(self, record: Record) -> Iterator[Passage]:
        """Yield the passages that are due after `record`."""
        source = record.source
        if not record.is_live:  # the records of other sources are consecutive
            for name in [n for n, v in self._videos.items() if n != source and not v.is_live]:
                yield from map(self._make_passage, self._videos.pop(name).close_tracks())
        if record.error is not None:
            if source in self._videos:
                yield from map(self._make_passage, self._videos[source].close_tracks())
        elif record.frame is not None:
            if source not in self._videos:
                self._videos[source] = _VideoPassages(self._waiting_texts.get(source, ()))
            yield from map(self._make_passage, self._videos[source].add(record))
        else:
            yield from self._iter_image_passages(record)

    def flush(self) -> Iterator[Passage]:
        """Yield the passages of the tracks that have not ended."""
        for video in self._videos.values():
            yield from map(self._make_passage, video.close_tracks())

    def _iter_image_passages(self, record: Record) -> Iterator[Passage]:
        earlier_count = self._plate_counts[record.source]
        self._plate_counts = Counter({record.source: earlier_count + len(record.plates)})
        for crop_number, plate in enumerate(record.plates, earlier_count + 1):
            yield Passage(
                record.source,
                first_clock=record.clock,
                last_clock=record.clock,
                text=plate.text,
                text_score=plate.text_score,
                crop=self._get_crop_path(record.source, crop_number),
            )

    def _make_passage(self, track: "_TrackSummary") -> Passage:
        first, last, plate = track.first_record, track.last_record, track.plate
        return Passage(
            first.source,
            plate.track,
            first.time,
            last.time,
            first.clock,
            last.clock,
            track.frame_count,
            plate.text,
            plate.text_score,
            self._get_crop_path(first.source, plate.track or 0),
        )

    def _get_crop_path(self, source_name: str, number: int) -> str | None:
        if self._crop_directory is None:
            return None
        return str(get_crop_path(self._crop_directory, self._sources[source_name], number))


@dataclass(eq=False, slots=True)
class _TrackSummary:
    """The records of one track so far."""

    first_record: Record
    last_record: Record
    plate: Plate  # the latest, which has the track's text
    frame_count: int = 0
    max_width: int = 0
    logged_plate: Plate | None = None  # `plate` when the passage was due
    # The tracks beside this one when either started: an occluder can split a plate in two.
    adjacent: list["_TrackSummary"] = field(default_factory=list)

    @property
    def key(self) -> str:
        return fold(self.plate.text or "")

    @property
    def is_part_of_adjacent(self) -> bool:
        key, is_uncertain = self.key, not _is_confident(self.plate)
        return any(
            (is_uncertain and is_fragment(key, other.key))
            or (key and key == other.key and other.logged_plate)
            for other in self.adjacent
        )

    @property
    def corrects_logged_text(self) -> bool:
        """Whether a confident text has replaced a logged one that was uncertain or truncated."""
        logged = self.logged_plate
        if logged is None or logged.text == self.plate.text or not _is_confident(self.plate):
            return False
        logged_key = fold(logged.text or "")
        return is_fragment(logged_key, self.key) or (
            logged_key != self.key and not _is_confident(logged)
        )


class _VideoPassages:
    """Selects a file's tracks in order of appearance, and a camera's as early as possible."""

    def __init__(self, waiting_texts: Iterable[str]) -> None:
        self.is_live = False
        self._tracks: dict[int, _TrackSummary] = {}  # by track ID, in order of appearance
        self._time: float | None = None
        self._frame_interval = _MIN_PASSAGE_SECONDS
        self._waiting_keys = set(map(fold, waiting_texts))  # in view at the last interruption
        self._resume_time: float | None = None  # of the first frame after it

    def add(self, record: Record) -> Iterator[_TrackSummary]:
        time, self.is_live = record.time or 0.0, record.is_live
        if self._resume_time is None or record.gap is not None:
            self._resume_time = time
        elif self._time is not None and time > self._time:
            self._frame_interval = time - self._time
        self._time = time
        for plate in record.plates:
            if plate.track is not None:
                track = self._tracks.get(plate.track) or self._open_track(record, plate.track)
                track.last_record, track.plate = record, plate
                track.frame_count += 1
                track.max_width = max(track.max_width, plate.box[2])
        ended_ids = []
        for track_id, track in self._tracks.items():
            if track_id not in record.active_track_ids:
                ended_ids.append(track_id)
            elif not self.is_live:
                break
            elif track_id in record.settled_track_ids and self._mark_if_due(track):
                yield track
        yield from self._close_tracks(ended_ids)

    def close_tracks(self) -> Iterator[_TrackSummary]:
        """End every track, at the end of the video or at an interruption."""
        if self._resume_time is None:  # there was no frame since the previous interruption
            return
        min_time = (self._time or 0) - _INTERRUPTION_WINDOW_SECONDS
        in_view = {t.key for t in self._tracks.values() if (t.last_record.time or 0) > min_time}
        yield from self._close_tracks(list(self._tracks))
        if min_time < self._resume_time:  # the connection was too short to show that they left
            in_view |= self._waiting_keys
        self._waiting_keys, self._resume_time = in_view, None

    def _open_track(self, record: Record, track_id: int) -> _TrackSummary:
        plate = next(plate for plate in record.plates if plate.track == track_id)
        self._tracks[track_id] = track = _TrackSummary(record, record, plate)
        state = MotionState.from_plate(0, plate)
        for other_plate in record.plates:
            other = self._tracks.get(other_plate.track or 0, track)
            distance = state.measure_distance(MotionState.from_plate(0, other_plate))
            if other is not track and distance <= DEFAULT_CONFIG.nearby_radius_widths:
                track.adjacent.append(other)
                other.adjacent.append(track)
        return track

    def _close_tracks(self, track_ids: list[int]) -> Iterator[_TrackSummary]:
        for track_id in track_ids:
            track = self._tracks[track_id]
            if self._mark_if_due(track):
                yield track
            del self._tracks[track_id]
            track.adjacent.clear()  # or a stream's tracks would reference each other in a chain

    def _mark_if_due(self, track: _TrackSummary) -> bool:
        """Return whether `track` must be logged now, and if so, not again with the same text."""
        if track.logged_plate and not track.corrects_logged_text:
            return False
        has_passed = _is_confident(track.plate) or (
            track.max_width >= DEFAULT_CONFIG.min_template_width_px
            and track.frame_count * self._frame_interval >= _MIN_PASSAGE_SECONDS
        )
        if not has_passed or track.is_part_of_adjacent:
            return False
        track.logged_plate = track.plate
        return not self._has_waited(track)

    def _has_waited(self, track: _TrackSummary) -> bool:
        """Whether the plate was logged before the last interruption, and stayed in view."""
        delay, key = (track.first_record.time or 0) - (self._resume_time or 0), track.key
        return delay < _INTERRUPTION_WINDOW_SECONDS and any(
            key and (key == waiting or is_fragment(key, waiting)) for waiting in self._waiting_keys
        )


def _is_confident(plate: Plate) -> bool:
    return (plate.text_score or 0) >= CONFIDENT_SCORE
