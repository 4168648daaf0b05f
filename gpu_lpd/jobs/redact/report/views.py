"""Grouping records into views, choosing the frames to display, and ordering by uncertainty."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_lpd.jobs.batch import Record

_MIN_SAMPLE_INTERVAL_SECONDS = 0.2
_MAX_SAMPLES_PER_VIDEO, _MIN_SAMPLES_PER_VIDEO = 600, 20
_MAX_SAMPLES_PER_REPORT = 1500


@dataclass(frozen=True)
class View:
    """The unit of review: an image, a page of a multi-page image, or a video stream.

    Attributes:
        records: One for each frame, indexed by frame. An image has one frame.
        displayed_frames: The ascending indices of the frames that the page displays.
        initial_frame: The displayed frame on which the most uncertain track scores highest.
        priority: A sort key, lowest for the view that is most likely to expose a plate.
    """

    records: list[Record]
    displayed_frames: list[int]
    initial_frame: int
    priority: tuple[int, float]

    def compute_storage_key(self) -> str:
        """Compute the key of this view's corrections in the browser.

        It depends on the file and its records only, so that corrections outlive the page when a
        job is resumed or repeated.
        """
        path = Path(self.records[0].source).absolute()
        status = path.stat() if path.exists() else None
        fingerprint = [str(path), status and (status.st_size, status.st_mtime_ns)]
        digest = hashlib.sha256(json.dumps(fingerprint).encode())
        for record in self.records:
            digest.update(record.to_json().encode())
        return digest.hexdigest()[:24]


class _TrackPeak(NamedTuple):
    """The highest score of a track, or the score of a detection in an image."""

    is_masked: bool
    score: float
    frame: int


def get_part_number(record: Record) -> int:
    """Return the 1-based number of the record's page or video stream."""
    return record.page or record.video_track or 1


def build_views(records: Sequence[Record]) -> list[View]:
    """Build the views of the sources that have no error record, in order of priority."""
    failed_sources = {record.source for record in records if record.error is not None}
    groups: defaultdict[tuple[str, int], list[Record]] = defaultdict(list)
    for record in records:
        if record.source not in failed_sources:
            groups[record.source, get_part_number(record)].append(record)
    video_count = sum(group[0].frame is not None for group in groups.values())
    max_sample_count = _MAX_SAMPLES_PER_REPORT // max(video_count, 1)
    max_sample_count = min(max(max_sample_count, _MIN_SAMPLES_PER_VIDEO), _MAX_SAMPLES_PER_VIDEO)
    views = [_build_view(group, max_sample_count) for group in groups.values()]
    return sorted(views, key=lambda view: view.priority)


def _build_view(records: list[Record], max_sample_count: int) -> View:
    peaks = _find_track_peaks(records)
    frames = _sample_frames(records, max_sample_count) | {peak.frame for peak in peaks}
    if unmasked_peaks := [peak for peak in peaks if not peak.is_masked]:
        peak = max(unmasked_peaks)
        return View(records, sorted(frames), peak.frame, priority=(0, -peak.score))
    if not peaks:
        return View(records, sorted(frames), 0, priority=(1, 0))
    peak = min(peaks)
    return View(records, sorted(frames), peak.frame, priority=(2, peak.score))


def _find_track_peaks(records: Sequence[Record]) -> list[_TrackPeak]:
    peaks: dict[object, _TrackPeak] = {}
    for frame, record in enumerate(records):
        for is_masked, plates in ((True, record.plates), (False, record.uncovered)):
            for plate in plates:
                is_tracked = record.frame is not None and plate.track is not None
                key = (is_masked, plate.track) if is_tracked else object()
                if key not in peaks or plate.score > peaks[key].score:
                    peaks[key] = _TrackPeak(is_masked, plate.score, frame)
    return list(peaks.values())


def _sample_frames(records: Sequence[Record], max_sample_count: int) -> set[int]:
    """Select frames at regular time intervals, and the last frame."""
    times = np.array([record.time or 0 for record in records])
    interval_seconds = max(_MIN_SAMPLE_INTERVAL_SECONDS, times[-1] / max_sample_count)
    _, frames = np.unique(np.floor(times / interval_seconds + 1e-6), return_index=True)
    return {*frames.tolist(), len(records) - 1}
