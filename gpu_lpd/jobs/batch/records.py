"""The results of a run: a record per image or frame, passages, and the summary."""

import json
import reprlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from gpu_lpd.errors import RecordError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.utils.json_fields import get_integer, get_number, parse_json

PARSE_ERRORS = (AttributeError, KeyError, RecursionError, TypeError, ValueError)
"""The exceptions that parsing and indexing a malformed JSON line may raise."""


@dataclass(frozen=True)
class Record:
    """The plates in one image, page or frame, by descending score; or a source's `error`."""

    source: str
    width: int = 0
    height: int = 0
    plates: tuple[Plate, ...] = ()
    frame: int | None = None  # `frame` and `time` (seconds) are set only for videos
    time: float | None = None
    error: str | None = None
    page: int | None = None  # 1-based; set only for a multi-page image
    video_track: int | None = None  # 1-based; set only for a file with several video streams
    uncovered: tuple[Plate, ...] = ()  # low-score detections that `redact` did not mask
    clock: datetime | None = None  # as in `VideoFrame`, or an image's EXIF time
    skipped: int = 0  # `skipped` and `gap` are as in `VideoFrame`
    gap: float | None = None
    # These determine when a passage is emitted, and are not serialized.
    is_live: bool = field(default=False, compare=False)
    active_track_ids: frozenset[int] = field(default=frozenset(), compare=False)
    settled_track_ids: frozenset[int] = field(default=frozenset(), compare=False)

    @classmethod
    def from_frame(cls, source: str, frame: FrameResult) -> Self:
        """Build the record of a video `frame`; `source` is the video's name."""
        return cls(
            source,
            *frame.frame.size,
            frame.plates,
            frame.index,
            frame.time,
            video_track=frame.video_track,
            uncovered=frame.uncovered,
            clock=frame.clock,
            skipped=frame.frame.skipped,
            gap=frame.frame.gap,
            is_live=frame.frame.is_live,
            active_track_ids=frame.active_track_ids,
            settled_track_ids=frame.settled_track_ids,
        )

    @property
    def track_ids(self) -> tuple[int, ...]:
        """The track IDs of the plates in a video frame."""
        return tuple(plate.track for plate in self.plates if plate.track is not None)

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON data."""
        timing = {"clock": _format_clock(self.clock), "skipped": self.skipped, "gap": self.gap}
        timing = {key: value for key, value in timing.items() if value}
        if self.error is not None:
            return {"source": self.source, "error": self.error, **timing}
        part_numbers = {"page": self.page, "video_track": self.video_track}
        part = {key: number for key, number in part_numbers.items() if number is not None}
        position = {} if self.frame is None else {"frame": self.frame, "time": self.time}
        size = {"width": self.width, "height": self.height}
        plates = {"plates": [plate.to_dict() for plate in self.plates]}
        if self.uncovered:
            plates["uncovered"] = [plate.to_dict() for plate in self.uncovered]
        return {"source": self.source, **part, **position, **timing, **size, **plates}

    def to_json(self) -> str:
        """Return the record as one line of ASCII JSON, without a line terminator."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, line: str | bytes) -> Self:
        """Parse the result of `to_json`. Raises `ValueError` if `line` is not a valid record."""
        return cls.from_dict(parse_json(line))

    @classmethod
    def from_dict(cls, fields: Any) -> Self:
        """Parse the result of `to_dict`, or another program's record.

        `source` and either `plates` or `error` are required. Unknown keys are ignored.

        Raises:
            RecordError: A required field is missing, or a field that locates a plate is invalid.
        """
        if not (isinstance(fields, dict) and isinstance(source := fields.get("source"), str)):
            raise RecordError('not a record, which is a JSON object with a "source"')
        timing: dict[str, Any] = {
            "clock": _parse_clock(fields.get("clock")),
            "skipped": int(get_number(fields, "skipped") or 0),
            "gap": get_number(fields, "gap"),
        }
        if (error := fields.get("error")) is not None:
            message = error if isinstance(error, str) else reprlib.repr(error)
            return cls(source, error=message, **timing)
        return cls(
            source,
            get_integer(fields, "width") or 0,
            get_integer(fields, "height") or 0,
            plates=_parse_plates(fields.get("plates"), "plates"),
            uncovered=_parse_plates(fields.get("uncovered", []), "uncovered"),
            frame=get_integer(fields, "frame"),
            time=get_number(fields, "time"),
            page=get_integer(fields, "page", minimum=1),
            video_track=get_integer(fields, "video_track", minimum=1),
            **timing,
        )

    def add_to_totals(self, totals: Counter[str]) -> None:
        """Add this record to `totals`, whose keys are fields of `Summary`."""
        if self.error is not None:
            totals["errors"] += 1
        elif self.frame is not None:
            totals["frames"] += 1
        elif self.page is not None:
            totals["pages"] += 1
        else:
            totals["photos"] += 1
            totals["without_plates"] += not self.plates
        totals["plates"] += len(self.plates)
        totals["skipped"] += self.skipped


def _parse_plates(items: Any, key: str) -> tuple[Plate, ...]:
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise RecordError(f'"{key}" must be a list of objects, each with a "box"')
    return tuple(map(Plate.from_dict, items))


def _parse_clock(value: Any) -> datetime | None:
    """Return None unless `value` is an ISO 8601 string: other programs may use the key too."""
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    return None


@dataclass(frozen=True)
class Passage:
    """One plate's continuous appearance in a video. In an image it has no track and no `*_time`."""

    source: str
    track: int | None = None
    first_time: float | None = None  # seconds, as in the frames' records
    last_time: float | None = None
    first_clock: datetime | None = None
    last_clock: datetime | None = None
    frames: int = 1  # the number of frames in which it was detected
    text: str | None = None
    text_score: float | None = None  # None without OCR
    crop: str | None = None  # the crop's path, if crops are saved

    def to_dict(self) -> dict[str, Any]:
        """Return the passage as JSON data."""
        clocks = {
            "first_clock": _format_clock(self.first_clock),
            "last_clock": _format_clock(self.last_clock),
        }
        return vars(self) | clocks


def _format_clock(clock: datetime | None) -> str | None:
    """Format as ISO 8601 with millisecond precision."""
    return clock.isoformat(timespec="milliseconds") if clock else None


@dataclass(frozen=True)
class Summary:
    """The totals of a run. After resuming, the counts include the earlier records."""

    device: str
    seconds: float
    photos: int = 0  # single-page images that were decoded
    without_plates: int = 0  # images only, not frames
    frames: int = 0
    plates: int = 0
    errors: int = 0
    skipped_files: int = 0  # files that are neither images nor videos
    pages: int = 0  # pages of multi-page images, which `photos` excludes
    skipped_suffixes: tuple[str, ...] = ()  # of the skipped files, most frequent first
    excluded_directories: tuple[str, ...] = ()  # other jobs' output directories
    skipped: int = 0  # frames dropped to keep up with cameras
    passages: int = 0  # excludes earlier runs
    detection_skipped: bool = False  # whether `redact --from` replaced plate detection

    def __str__(self) -> str:
        processed = [
            _format_count(count, noun)
            for count, noun in ((self.pages, "page"), (self.frames, "frame"))
            if count
        ]
        if self.photos or not processed:
            processed.insert(
                0, f"{_format_count(self.photos, 'image')} ({self.without_plates:,} with no plate)"
            )
        if self.skipped:
            processed[-1] += f" ({self.skipped:,} more skipped)"
        passages = f"{_format_count(self.passages, 'passage')}, " if self.passages else ""
        details = f" ({', '.join(self.skipped_suffixes)})" if self.skipped_suffixes else ""
        if self.excluded_directories:
            count = len(self.excluded_directories)
            noun = "output directory" if count == 1 else "output directories"
            details += f", {count:,} {noun} excluded ({', '.join(self.excluded_directories)})"
        notice = "; no plate detection was run, because --from replaces it (--add does not)"
        return (
            f"{passages}{_format_count(self.plates, 'plate')} in {' and '.join(processed)}, "
            f"{_format_count(self.errors, 'error')}, "
            f"{_format_count(self.skipped_files, 'other file')} skipped{details}, "
            f"{self.seconds:.1f} s"
            f"{notice if self.detection_skipped else ''}"
        )


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
