"""Selection of the detections to mask: in each image or frame, and by tracking in videos."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.geometry.quads import quad_to_plate
from gpu_lpd.jobs.batch import Record, Source, Step
from gpu_lpd.jobs.redact.image_policy import make_high_recall_model, select_mask_plate
from gpu_lpd.jobs.redact.imported_detections import ImportedDetections
from gpu_lpd.jobs.redact.panorama import PanoramaMethod
from gpu_lpd.jobs.redact.propagation import TrackPropagator
from gpu_lpd.jobs.redact.thresholds import MIN_READABLE_WIDTH, ScoreThresholds
from gpu_lpd.jobs.redact.weak_tracks import extract_weak_trajectories
from gpu_lpd.media.image_decoding import read_pages
from gpu_lpd.media.masking import Masker
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.reader import read_frames
from gpu_lpd.modeling.model import Model
from gpu_lpd.settings import Settings
from gpu_lpd.tracking.interpolation import complete_trajectory, interpolate_trajectory

# An unmasked detection or track is listed in `uncovered` if it reaches this fraction of
# `ScoreThresholds.low`.
_NEAR_MISS_FRACTION = 0.5


@dataclass(frozen=True)
class RedactionPolicy(Step):
    """Sets each record's `plates` to the regions to mask, and `uncovered` to the near misses.

    Attributes:
        thresholds: The score thresholds.
        masker: Supplies the `never` regions, in which detections are dropped.
        detector_settings: The settings of the detector that supplies the plates.
    """

    thresholds: ScoreThresholds
    masker: Masker
    detector_settings: Settings

    @classmethod
    def from_model(
        cls,
        model: Model,
        masker: Masker,
        threshold: float | None = None,
        min_width: float = MIN_READABLE_WIDTH,
    ) -> Self:
        """Return the policy for these arguments of `redact_folder`."""
        thresholds = ScoreThresholds.from_model(model, threshold)
        min_score = min(thresholds.tracking, thresholds.minimum)
        settings = Settings.of(
            make_high_recall_model(model), threshold=min_score, down_to=min_width
        )
        method = PanoramaMethod(settings.method, model.digest)
        return cls(thresholds, masker, replace(settings, method=method))

    @property
    def settings(self) -> dict[str, float]:
        return {"threshold": self.thresholds.low}

    def pages(self, source: Source, records: Sequence[Record]) -> list[Record]:
        if not any(record.plates for record in records):
            return list(records)
        return list(map(self.select_page_plates, read_pages(source.location), records))

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[FrameResult]:
        """Yield the frames with their masks, in a second decoding pass.

        The first pass tracks the whole video, because a plate's only confident detection may be in
        the last frame.
        """
        propagators: defaultdict[int | None, TrackPropagator] = defaultdict(
            lambda: TrackPropagator(self.thresholds)
        )
        for frame in frames:
            gray = frame.frame.to_gray()
            masked, unmasked = self._select_masks(frame.plates, gray)
            propagators[frame.video_track].add_frame(frame.time, masked + unmasked, gray, masked)
        track_ids = count(1)
        records = (
            record
            for video_track in list(propagators)
            for record in _build_frame_records(
                source.location, video_track, propagators.pop(video_track), track_ids
            )
        )
        selected = ImportedDetections([records])
        with closing(read_frames(source.location)) as second_pass:
            yield from selected.replay_video(source, second_pass)

    def select_page_plates(self, gray: np.ndarray, record: Record) -> Record:
        """Return the record of a (height, width) uint8 page, with `plates` set to its masks."""
        masked, unmasked = self._select_masks(record.plates, gray)
        min_score = _NEAR_MISS_FRACTION * self.thresholds.low
        near_misses = (plate for plate in unmasked if plate.score >= min_score)
        return replace(record, plates=tuple(masked), uncovered=tuple(near_misses))

    def _select_masks(
        self, detections: Sequence[Plate], gray: np.ndarray
    ) -> tuple[list[Plate], list[Plate]]:
        """Return the masks of an image or frame, and its other detections outside `never`."""
        size = gray.shape[1], gray.shape[0]
        masked, unmasked = [], []
        for detection in detections:
            if self.masker.is_excluded(detection, size):
                continue
            if plate := select_mask_plate(detection, gray, self.thresholds):
                # The enlarged plate may overlap a `never` region enough to be excluded entirely.
                masked.append(detection if self.masker.is_excluded(plate, size) else plate)
            else:
                unmasked.append(detection)
        return masked, unmasked


def _build_frame_records(
    name: str, video_track: int | None, propagator: TrackPropagator, track_ids: Iterator[int]
) -> Iterator[Record]:
    """Yield one record per frame. Masked tracks draw from `track_ids` before near misses do."""
    frames = propagator.frames
    times = [frame.time for frame in frames]
    masked: defaultdict[int, list[Plate]] = defaultdict(list)
    trajectories = [
        *(complete_trajectory(t, times, frames[min(t)].size) for t in propagator.finish()),
        *(interpolate_trajectory(t, times) for t in extract_weak_trajectories(frames)),
    ]
    for trajectory, track_id in zip(trajectories, track_ids, strict=False):
        for index, (_, quad, score) in trajectory.items():
            if plate := quad_to_plate(quad, frames[index].size, score, track_id):
                masked[index].append(plate)

    # A minute of video has hundreds of weaker tracks, which would obscure the relevant ones.
    min_score = _NEAR_MISS_FRACTION * propagator.thresholds.low
    unassigned = (plate for frame in frames for plate in frame.detections)
    near_miss_ids = {plate.track for plate in unassigned if plate.score >= min_score}
    new_ids: defaultdict[int | None, int] = defaultdict(track_ids.__next__)
    for frame in frames:
        near_misses = [plate for plate in frame.detections if plate.track in near_miss_ids]
        yield Record(
            name,
            *frame.size,
            plates=tuple(sorted(masked[frame.index], key=lambda plate: -plate.score)),
            uncovered=tuple(replace(plate, track=new_ids[plate.track]) for plate in near_misses),
            frame=frame.index,
            time=frame.time,
            video_track=video_track,
        )
