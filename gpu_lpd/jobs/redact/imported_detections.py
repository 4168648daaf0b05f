"""Replay of imported detections: an earlier run's records, edited records, or external boxes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import ImageSize, Plate
from gpu_lpd.geometry.quads import interpolate_quads, quad_to_plate
from gpu_lpd.jobs.batch import Record, SavedRecords, Source
from gpu_lpd.jobs.batch.saved_records import get_source_key, normalize_source_name
from gpu_lpd.media.masking import Masker
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.tracking.interpolation import INTERPOLATED_SCORE

_INCOMPLETE_HINT = 'detect in every frame, or remove "time" to mask only the listed frames'


class ImportedDetections(SavedRecords):
    """Saved records that are validated against their sources, with track gaps interpolated.

    Args:
        files: The records of each file. A file's per-frame records must span the whole video.
        masker: If given, a box that its `never` regions would exclude is made `explicit`.
        partial: As for `SavedRecords`.
    """

    def __init__(
        self,
        files: Iterable[Iterable[Record]],
        *,
        masker: Masker | None = None,
        partial: bool = False,
    ) -> None:
        record_lists = [list(records) for records in files]
        super().__init__(chain.from_iterable(record_lists), partial=partial)
        self._masker = masker
        # By source and video track: the sorted frame indices of each file's per-frame records.
        self._recorded_frames: defaultdict[tuple[str, int], list[list[int]]] = defaultdict(list)
        for records in record_lists:
            for key, indices in _group_recorded_frames(records).items():
                self._recorded_frames[key].append(sorted(indices))

    def replay_image(self, source: Source) -> list[Record]:
        """Return one record per page of `source`, with its boxes clipped to the page.

        Raises:
            ImageError: If the records do not match the image's size or pages.
        """
        pages = super().replay_image(source)
        for record in self.get_records(source):
            if record.frame:
                raise ImageError(
                    'the record has a "frame", but an image has "page" numbers, from 1'
                )
            if record.plates and record.page is None and len(pages) > 1:
                raise ImageError(
                    f'the image has {len(pages)} pages, but a record has boxes and no "page"'
                )
        return [
            replace(page, plates=self._fit_plates(page.plates, (page.width, page.height)))
            for page in pages
        ]

    def replay_video(self, source: Source, frames: Iterable[VideoFrame]) -> Iterator[FrameResult]:
        """Yield each of `frames` with its imported and interpolated boxes.

        Raises:
            ImageError: If the records do not match the video's size, frame count or video tracks.
        """
        by_video_track: defaultdict[int, list[Record]] = defaultdict(list)
        for record in self.get_records(source):
            by_video_track[record.video_track or 1].append(record)
        recorded_frames = {
            video_track: self._recorded_frames.get((get_source_key(source), video_track), [])
            for video_track in by_video_track
        }
        for indices in chain.from_iterable(recorded_frames.values()):
            _check_contiguous(indices)
        lacks_video_track = any(
            r.plates and r.video_track is None for r in self.get_records(source)
        )
        gaps = {video_track: _TrackGaps(records) for video_track, records in by_video_track.items()}
        frame_counts = dict.fromkeys(gaps, 0)
        for frame in super().replay_video(source, frames):
            if lacks_video_track and frame.video_track is not None:
                raise ImageError(
                    'the file has several video tracks, but a record has no "video_track"'
                )
            video_track, size = frame.video_track or 1, frame.frame.size
            frame_counts[video_track] = frame.index + 1
            plates = self._fit_plates(frame.plates, size, f" in frame {frame.index}")
            interpolated = (
                gaps[video_track].interpolate_plates(frame.index, size)
                if video_track in gaps
                else ()
            )
            yield replace(frame, plates=(*plates, *interpolated))
        for video_track, records in by_video_track.items():
            _check_length(records, recorded_frames[video_track], frame_counts[video_track])

    def _fit_plates(
        self, plates: Iterable[Plate], size: ImageSize, location: str = ""
    ) -> tuple[Plate, ...]:
        """Clip the boxes to the image, and keep `never` regions from excluding any.

        An `INTERPOLATED_SCORE` box was extrapolated by `redact`, and stays excluded as in the
        original run.
        """
        return tuple(
            replace(plate, explicit=True)
            if self._masker
            and plate.score != INTERPOLATED_SCORE
            and self._masker.is_excluded(plate, size)
            else plate
            for plate in _clip_boxes(plates, size, location)
        )


class _TrackGaps:
    """Interpolates boxes in the frames between consecutive boxes of each track."""

    def __init__(self, records: Sequence[Record]) -> None:
        previous_by_track: dict[int, tuple[int, Plate]] = {}
        # Each gap is (start index, start plate, end index, end plate).
        self._pending: list[tuple[int, Plate, int, Plate]] = []
        self._active: list[tuple[int, Plate, int, Plate]] = []
        for record in sorted(records, key=lambda record: record.frame or 0):
            index = record.frame or 0
            for plate in record.plates:
                if plate.track is not None:
                    start, start_plate = previous_by_track.get(plate.track, (index, plate))
                    if index > start + 1:
                        self._pending.append((start, start_plate, index, plate))
                    previous_by_track[plate.track] = index, plate
        self._pending.sort(key=lambda gap: gap[0])

    def interpolate_plates(self, index: int, size: ImageSize) -> Iterator[Plate]:
        """Yield the interpolated plates of frame `index`, which must increase between calls."""
        started_count = bisect_left(self._pending, index, key=lambda gap: gap[0])
        started = self._active + self._pending[:started_count]
        self._active = [gap for gap in started if index < gap[2]]
        del self._pending[:started_count]
        for start, first, end, last in self._active:
            weight = (index - start) / (end - start)
            quad = interpolate_quads(np.array(first.corners), np.array(last.corners), weight)
            if plate := quad_to_plate(quad, size, INTERPOLATED_SCORE, first.track):
                yield replace(plate, explicit=first.explicit or last.explicit)


def _clip_boxes(plates: Iterable[Plate], size: ImageSize, location: str = "") -> tuple[Plate, ...]:
    """Clip each box, but not its corners, to `size`. Raise if a box lies entirely outside."""
    clipped = []
    for plate in plates:
        left, top, right, bottom = plate.xyxy
        left, top, right, bottom = max(left, 0), max(top, 0), *map(min, (right, bottom), size)
        if left >= right or top >= bottom:
            raise ImageError(
                f"the box {list(plate.box)}{location} lies outside the {size[0]}×{size[1]} image"
            )
        box = left, top, right - left, bottom - top
        clipped.append(replace(plate, box=box, corners=tuple(plate.corners)))
    return tuple(clipped)


def _group_recorded_frames(records: Iterable[Record]) -> dict[tuple[str, int], set[int]]:
    """Group the frames of per-frame records, which have a time and a size, by source and track.

    Such records are a detector's log: a frame that they omit was not examined.
    """
    groups = defaultdict(set)
    for record in records:
        if record.frame is not None and record.time is not None and record.width:
            groups[normalize_source_name(record.source), record.video_track or 1].add(record.frame)
    return groups


def _check_contiguous(indices: Sequence[int]) -> None:
    if indices[-1] >= len(indices):
        missing = next(expected for expected, index in enumerate(indices) if index != expected)
        raise ImageError(f"the records skip frame {missing}, as with --every: {_INCOMPLETE_HINT}")


def _check_length(
    records: Sequence[Record], recorded_frames: Iterable[Sequence[int]], frame_count: int
) -> None:
    """Reject the records of a longer video, and those of an interrupted run."""
    last = max(record.frame or 0 for record in records)
    if last >= frame_count:
        raise ImageError(
            f"a record is for frame {last}, but the video has only {frame_count} frames, "
            "numbered from 0"
        )
    if (record_count := min(map(len, recorded_frames), default=frame_count)) < frame_count:
        raise ImageError(
            f"the records stop after {record_count} of {frame_count} frames, "
            f"as if a run was interrupted: {_INCOMPLETE_HINT}"
        )
