"""`PlateTracker`: association by motion, corrected by re-identification.

Motion alone gives one ID to a car that replaces another, and two to a car that was occluded. So a
detection that starts a trajectory, or that does not match its track's features, starts a tentative
tracklet. That is merged into a lost track with matching features, or else becomes a new track.
Frames are delayed meanwhile, because a plate that emerges from an occlusion matches only later.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol, Self

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.tracking.appearance import AppearanceFeatures
from gpu_lpd.tracking.association import MotionAssociator
from gpu_lpd.tracking.config import DEFAULT_CONFIG, TrackerConfig
from gpu_lpd.tracking.motion import LinearMotion, MotionState


class ReidFeatures(Protocol):
    """The re-identification features of one track."""

    @property
    def timeout_seconds(self) -> float:
        """How long they can re-identify a lost plate; 0 if they cannot."""

    @property
    def is_settled(self) -> bool:
        """Whether the plate's text is final."""

    def add_observation(self, frame: FrameResult, plate: Plate) -> None:
        """Add a detection to a tentative tracklet."""

    def try_extend(self, frame: FrameResult, plate: Plate) -> bool:
        """Add a detection to a confirmed track, or return False if it may be another plate."""

    def is_same_plate(self, earlier: Self, *, is_nearby: bool) -> bool | None:
        """Compare a tentative tracklet with a lost track. None means inconclusive."""

    def merge(self, later: Self) -> None:
        """Add the features of a later tracklet of the same plate."""

    def annotate(self, frame: FrameResult, plate: Plate, track_id: int) -> Plate:
        """Return the output plate for one of the track's detections."""


FeaturesFactory = Callable[[TrackerConfig], ReidFeatures]


def assign_track_ids(
    detections: Iterable[tuple[VideoFrame, Sequence[Plate]]],
    make_features: FeaturesFactory = AppearanceFeatures,
    config: TrackerConfig = DEFAULT_CONFIG,
) -> Iterator[FrameResult]:
    """Track the plates of one video.

    Args:
        detections: Every frame in order, with its plates.
        make_features: Creates the re-identification features of a new track.
        config: The tracker's parameters.

    Yields:
        Every frame, with track IDs that count from 1.

    Raises:
        ImageError: From `detections`, after all earlier frames have been yielded.
    """
    tracker = PlateTracker(make_features, config)
    try:
        for frame, plates in detections:
            yield from tracker.update(frame, plates)
    except ImageError:
        yield from tracker.flush()
        raise
    yield from tracker.flush()


@dataclass(eq=False, slots=True)
class _Track:
    """A confirmed track, or a tentative tracklet."""

    features: Any  # `ReidFeatures`, of one type for all tracks
    video_track: int | None
    motion_id: int
    motion: LinearMotion
    plate: Plate  # the latest detection
    start: MotionState
    anchor: MotionState  # the first state at the current position
    first_step: int  # steps count the calls of `update`
    last_step: int
    predecessor: "_Track | None"  # of a tracklet: the track that had its motion ID
    resolved: "_Track | None" = None  # itself once confirmed, or the track that absorbed it
    track_id: int = 0  # assigned on first output


class PlateTracker:
    """Tracks the plates of one video. See `assign_track_ids` for the arguments."""

    def __init__(self, make_features: FeaturesFactory, config: TrackerConfig) -> None:
        self._make_features, self._config = make_features, config
        motion_ids = count(1)
        self._associators: dict[int | None, MotionAssociator] = defaultdict(
            lambda: MotionAssociator(config, motion_ids)
        )
        self._by_motion_id: dict[int, _Track] = {}
        self._confirmed: list[_Track] = []
        self._tentative: list[_Track] = []
        self._delayed: deque[tuple[FrameResult, list[_Track]]] = deque()
        self._track_ids = count(1)
        self._step, self._time = 0, 0.0

    def update(self, video_frame: VideoFrame, plates: Sequence[Plate]) -> Iterator[FrameResult]:
        """Process the next frame, and return the frames whose track IDs are now final."""
        frame, time = FrameResult(video_frame, tuple(plates), frozenset()), video_frame.time
        if self._tentative:
            self._resolve_overdue(time)
        self._step += 1
        associator = self._associators[video_frame.video_track]
        tracks = [
            self._extend_track(frame, plate, motion_id, associator.get_motion(motion_id))
            for plate, motion_id in zip(plates, associator.update(time, plates), strict=True)
        ]
        if self._tentative:
            for tracklet in [track for track in tracks if track.resolved is None]:
                self._reidentify(tracklet)
            self._resolve_overdue(2 * time - self._time)  # the next frame's expected time
        self._time = time
        self._delayed.append((frame, tracks))
        return self._release_frames()

    def flush(self) -> Iterator[FrameResult]:
        """Resolve every tentative tracklet, and return the remaining frames."""
        for tracklet in list(self._tentative):
            self._resolve_unmatched(tracklet)
        return self._release_frames()

    def _extend_track(
        self, frame: FrameResult, plate: Plate, motion_id: int, motion: LinearMotion
    ) -> _Track:
        """Return the track or tracklet of a detection, which may be a new tracklet."""
        track, state, step = self._by_motion_id.get(motion_id), motion.last, self._step
        if track is None or (track.resolved and not track.features.try_extend(frame, plate)):
            features, stream = self._make_features(self._config), frame.video_track
            track = _Track(
                features, stream, motion_id, motion, plate, state, state, step, step, track
            )
            self._by_motion_id[motion_id] = track
            self._tentative.append(track)
        if track.resolved is None:
            track.features.add_observation(frame, plate)
        self._move_track(track, motion, plate, step)
        return track

    def _move_track(self, track: _Track, motion: LinearMotion, plate: Plate, step: int) -> None:
        track.motion, track.plate, track.last_step = motion, plate, step
        if track.anchor.measure_distance(motion.last) > self._config.stationary_radius_widths:
            track.anchor = motion.last

    def _reidentify(self, tracklet: _Track) -> None:
        candidates = self._find_candidates(tracklet)
        for track in candidates:
            if self._compare_features(tracklet, track):
                self._resolve_tracklet(tracklet, track)
                return
        if not candidates:
            self._resolve_unmatched(tracklet)

    def _find_candidates(self, tracklet: _Track) -> list[_Track]:
        """Return the lost tracks that `tracklet` may continue, the most likely first."""
        start = tracklet.start
        candidates = [
            track
            for track in self._confirmed
            if track.last_step < tracklet.first_step
            and track.video_track == tracklet.video_track
            and (timeout := track.features.timeout_seconds)
            and (
                start.time - track.motion.last.time <= timeout
                or track is tracklet.predecessor
                or (self._is_stationary(track) and self._is_nearby(tracklet, track))
            )
        ]
        candidates.sort(
            key=lambda t: (t is not tracklet.predecessor, start.measure_distance(t.motion.last))
        )
        return candidates[: self._config.max_candidate_count]

    def _compare_features(self, tracklet: _Track, track: _Track) -> bool | None:
        is_nearby = track is tracklet.predecessor or self._is_nearby(tracklet, track)
        return tracklet.features.is_same_plate(track.features, is_nearby=is_nearby)

    def _is_nearby(self, tracklet: _Track, track: _Track) -> bool:
        start = tracklet.start
        positions = track.motion.last, track.motion.predict_state(start.time)
        return min(map(start.measure_distance, positions)) <= self._config.nearby_radius_widths

    def _is_stationary(self, track: _Track) -> bool:
        return track.motion.last.time - track.anchor.time >= self._config.min_stationary_seconds

    def _resolve_overdue(self, time: float) -> None:
        config = self._config
        for tracklet in list(self._tentative):
            if abs(time - tracklet.start.time) <= config.max_delay_seconds:
                continue
            needs_observations = (
                tracklet.predecessor is not None
                and tracklet.last_step == self._step
                and self._step - tracklet.first_step + 1 < config.min_split_observations
                and self._compare_features(tracklet, tracklet.predecessor) is None
            )
            if not needs_observations:
                self._resolve_unmatched(tracklet)

    def _resolve_unmatched(self, tracklet: _Track) -> None:
        """Keep the association by motion, unless the features contradict it."""
        track = tracklet.predecessor
        if (
            track is None
            or track.last_step >= tracklet.first_step
            or track not in self._confirmed
            or self._compare_features(tracklet, track) is False
        ):
            track = tracklet
        self._resolve_tracklet(tracklet, track)

    def _resolve_tracklet(self, tracklet: _Track, track: _Track) -> None:
        """Merge `tracklet` into `track`, or confirm it if they are the same object."""
        self._tentative.remove(tracklet)
        tracklet.resolved, tracklet.predecessor = track, None
        if track is tracklet:
            self._confirmed.append(track)
            return
        track.features.merge(tracklet.features)
        self._move_track(track, tracklet.motion, tracklet.plate, tracklet.last_step)
        self._unlink_motion_id(track)
        track.motion_id = tracklet.motion_id
        self._by_motion_id[track.motion_id] = track

    def _unlink_motion_id(self, track: _Track) -> None:
        if self._by_motion_id.get(track.motion_id) is track:
            del self._by_motion_id[track.motion_id]

    def _release_frames(self) -> Iterator[FrameResult]:
        while self._delayed:
            frame, tracklets = self._delayed[0]
            tracks = [tracklet.resolved for tracklet in tracklets if tracklet.resolved]
            if len(tracks) < len(tracklets):
                return
            self._delayed.popleft()
            plates = []
            for track, plate in zip(tracks, frame.plates, strict=True):
                track.track_id = track.track_id or next(self._track_ids)
                plates.append(track.features.annotate(frame, plate, track.track_id))
            settled_ids = [track.track_id for track in tracks if track.features.is_settled]
            if len(self._confirmed) > len(tracks):
                settled_ids += self._remove_expired(frame)
            active_ids = frozenset([track.track_id for track in self._confirmed if track.track_id])
            yield FrameResult(frame.frame, tuple(plates), active_ids, (), frozenset(settled_ids))

    def _remove_expired(self, frame: FrameResult) -> list[int]:
        """Remove the tracks that cannot continue. Return the IDs of those kept as occluded."""
        time, occluded_ids = frame.time, []
        for track in list(self._confirmed):
            age = time - track.motion.last.time
            if age <= self._config.motion_timeout_seconds or age <= track.features.timeout_seconds:
                continue
            if age <= self._config.stationary_timeout_seconds and self._is_occluded(track, frame):
                occluded_ids.append(track.track_id)
            else:
                self._confirmed.remove(track)
                self._unlink_motion_id(track)
        return occluded_ids

    def _is_occluded(self, track: _Track, frame: FrameResult) -> bool:
        """Whether a lost plate was stationary, and no other plate has stopped at its position."""
        radius = self._config.stationary_radius_widths
        return (
            track.features.timeout_seconds > 0
            and self._is_stationary(track)
            and (track.video_track != frame.video_track or frame.is_fully_visible(track.plate))
            and not any(
                other.first_step > track.last_step
                and other.video_track == track.video_track
                and other.anchor.measure_distance(track.anchor) <= radius
                and self._is_stationary(other)
                for other in self._confirmed
            )
        )
