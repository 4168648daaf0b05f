"""Forward and backward propagation of confident detections through a video.

A detection is confident if it reaches `ScoreThresholds.high`, or if its track has reached
`ScoreThresholds.sustained` for long enough. It starts a trajectory. The trajectory is extended by
matching detections of any score and, in frames that have none, by template matching. Weak
detections that match no trajectory remain unassigned.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

import numpy as np

from gpu_lpd.geometry.boxes import ImageSize, Plate
from gpu_lpd.geometry.quads import (
    Quad,
    align_corner_order,
    compute_overlap_fraction,
    compute_size_ratio,
    compute_sqrt_area,
    crosses_image_edge,
)
from gpu_lpd.jobs.redact.thresholds import ScoreThresholds, is_oversized, is_readable
from gpu_lpd.tracking.interpolation import (
    INTERPOLATED_SCORE,
    MAX_GAP_SECONDS,
    Observation,
    Trajectory,
    predict_quad,
)
from gpu_lpd.tracking.motion import VELOCITY_WINDOW_SECONDS, append_to_window
from gpu_lpd.tracking.template_matching import DownscaledFrame, PlateTemplate

MAX_HISTORY_BYTES = 200_000_000  # of past frames, retained for backward template matching
_MIN_SUSTAINED_SECONDS = 0.4  # of consecutive `sustained` scores that make a detection confident

# Association of a detection with a predicted quad. Overlaps are fractions of the smaller quad.
_MIN_MATCH_OVERLAP = 0.4
_MAX_CONFIDENT_SIZE_RATIO = 2.0  # the frame edge may truncate either quad
_MAX_WEAK_SIZE_RATIO = 1.4
_MAX_TOTAL_SIZE_RATIO = 2.0  # since the last confident detection: weak ones cannot inflate a mask
_MIN_DUPLICATE_OVERLAP = 0.7  # at which a quad duplicates that of another trajectory

# Template matching.
_MIN_CORRELATION = 0.6
_MIN_LONG_TERM_CORRELATION = 0.8  # after `_TEMPLATE_TRACKING_SECONDS` without a detection
_TEMPLATE_TRACKING_SECONDS = 2.0  # allowed per reliable detection: one that reaches `low`
_MIN_EDGE_TRACK_DETECTIONS = 3  # reliable detections that lift this limit at the frame edge
_SEARCH_RADIUS = 0.6  # plate lengths around the predicted quad
_INITIAL_SEARCH_RADIUS = 1.5  # plate lengths, while the velocity is unknown


@dataclass(slots=True)
class FrameState:
    """The tracking state of one frame.

    Attributes:
        index: The frame index, from 0.
        time: The presentation time in seconds.
        size: The frame's (width, height) in pixels.
        detections: The detections not yet assigned to a trajectory.
        confident_detections: All confident detections, assigned or not.
        image_masks: All detections that would be masked in a still image, assigned or not.
        downscaled: The pixels for template matching, or None once evicted from the history.
        tracked_quads: The quads of the trajectories in this frame.
    """

    index: int
    time: float
    size: ImageSize
    detections: list[Plate]
    confident_detections: list[Plate]
    image_masks: Sequence[Plate]
    downscaled: DownscaledFrame | None
    tracked_quads: list[Quad] = field(default_factory=list)


class TrackPropagator:
    """Builds the plate trajectories of one video stream, frame by frame."""

    def __init__(self, thresholds: ScoreThresholds) -> None:
        self.thresholds = thresholds
        self.frames: list[FrameState] = []
        self._sustained_since: dict[int | None, float] = {}  # start time by track ID
        self._trajectories: list[Trajectory] = []
        self._extenders: list[_TrajectoryExtender] = []
        self._pending_backward: deque[_TrajectoryExtender] = deque()  # not yet extended backward
        self._evicted_count = 0  # leading frames whose `downscaled` was released

    def add_frame(
        self,
        time: float,
        detections: Sequence[Plate],
        gray: np.ndarray,
        image_masks: Sequence[Plate] = (),
    ) -> None:
        """Extend the trajectories to the next frame, and start new ones.

        Args:
            time: The presentation time in seconds.
            detections: The frame's detections, with track IDs.
            gray: The (height, width) uint8 frame.
            image_masks: The `detections` that are masked in this frame, even if not confident.
        """
        downscaled, size = DownscaledFrame.from_gray(gray), (gray.shape[1], gray.shape[0])
        confident = self._select_confident(time, detections, size)
        frame = FrameState(
            len(self.frames), time, size, list(detections), confident, image_masks, downscaled
        )
        self.frames.append(frame)
        self._extenders.sort(key=lambda extender: -extender.last_detection_time)
        self._extenders = [
            extender for extender in self._extenders if extender.extend_forward(frame)
        ]
        for detection in [plate for plate in frame.detections if plate in confident]:
            extender = _TrajectoryExtender({}, self.thresholds.low)
            extender.assign_detection(frame, detection)
            self._trajectories.append(extender.trajectory)
            self._extenders.append(extender)
            self._pending_backward.append(extender)

        # Backward extension is delayed until the plate's velocity can be estimated.
        self._extend_pending_backward(max_start_time=time - VELOCITY_WINDOW_SECONDS)
        while (len(self.frames) - self._evicted_count) * downscaled.gray.size > MAX_HISTORY_BYTES:
            self.frames[self._evicted_count].downscaled = None
            self._evicted_count += 1

    def finish(self) -> list[Trajectory]:
        """Merge duplicate trajectories, and return one per plate, ordered by first frame."""
        self._extend_pending_backward(max_start_time=np.inf)
        merged: list[Trajectory] = []
        active: list[Trajectory] = []
        for trajectory in sorted(self._trajectories, key=min):
            start = min(trajectory)
            active = [other for other in active if max(other) >= start]
            if earlier := next(
                (other for other in active if _is_same_plate(other, trajectory)), None
            ):
                earlier |= {
                    index: observation
                    for index, observation in trajectory.items()
                    if index not in earlier or observation.score > earlier[index].score
                }
            else:
                merged.append(trajectory)
                active.append(trajectory)
        return merged

    def _select_confident(
        self, time: float, detections: Sequence[Plate], size: ImageSize
    ) -> list[Plate]:
        self._sustained_since = start_times = {
            plate.track: self._sustained_since.get(plate.track, time)
            for plate in detections
            if plate.score >= self.thresholds.sustained
            and is_readable(plate)
            and not is_oversized(plate, size)
        }
        return [
            plate
            for plate in detections
            if plate.score >= self.thresholds.high
            or time - start_times.get(plate.track, time) >= _MIN_SUSTAINED_SECONDS
        ]

    def _extend_pending_backward(self, max_start_time: float) -> None:
        pending = self._pending_backward
        while pending and pending[0].first_frame.time <= max_start_time:
            extender = pending.popleft().create_backward_extender()
            for index in reversed(range(extender.first_frame.index)):
                if not extender.extend_backward(self.frames[index]):
                    break


def _is_same_plate(earlier: Trajectory, later: Trajectory) -> bool:
    """Return whether the trajectories overlap in every frame that both span."""
    common_indices = range(min(later), min(max(earlier), max(later)) + 1)
    return all(
        i in earlier
        and i in later
        and compute_overlap_fraction(earlier[i].quad, later[i].quad) >= _MIN_DUPLICATE_OVERLAP
        for i in common_indices
    )


class _TrajectoryExtender:
    """Extends one trajectory forward or backward in time.

    The quad of a detection that reaches `reliable_score` takes precedence over a template match.
    """

    first_frame: FrameState
    last_detection_time: float
    _first_template: PlateTemplate | None
    _template: PlateTemplate | None
    _confident_size: float  # square root of the area of the last confident detection
    _track_id: int | None  # of the last assigned detection

    def __init__(self, trajectory: Trajectory, reliable_score: float) -> None:
        self.trajectory, self._reliable_score = trajectory, reliable_score
        self._recent: deque[Observation] = deque()  # in the order of extension
        self._reliable_count = 0

    def create_backward_extender(self) -> "_TrajectoryExtender":
        """Return an extender that continues the trajectory backward from `first_frame`."""
        backward = _TrajectoryExtender(self.trajectory, self._reliable_score)
        start, *rest = self.trajectory.values()
        in_window = takewhile(
            lambda observation: observation.time <= start.time + VELOCITY_WINDOW_SECONDS,
            islice(rest, 1, None),
        )
        backward._recent.extendleft([start, *rest[:1], *in_window])
        backward.first_frame, backward.last_detection_time = self.first_frame, start.time
        backward._template, backward._track_id = self._first_template, None
        backward._confident_size = compute_sqrt_area(start.quad)
        backward._reliable_count = self._reliable_count
        return backward

    def extend_forward(self, frame: FrameState) -> bool:
        """Extend to a later frame. Return False once the plate is lost."""
        quad, is_matched = self._locate_plate(frame)
        if is_matched and frame.index not in self.trajectory and not _is_tracked(quad, frame):
            self._add_observation(frame, quad, INTERPOLATED_SCORE)
        return frame.time - self._recent[-1].time <= MAX_GAP_SECONDS

    def extend_backward(self, frame: FrameState) -> bool:
        """Extend to an earlier frame. Return False once the plate is lost or already tracked."""
        quad, is_matched = self._locate_plate(frame)
        if frame.index not in self.trajectory:
            is_tracked = _is_tracked(quad, frame)
            if is_matched or is_tracked:
                self._add_observation(frame, quad, INTERPOLATED_SCORE)
            if is_tracked:
                return False
        return self._recent[-1].time - frame.time <= MAX_GAP_SECONDS

    def assign_detection(
        self, frame: FrameState, detection: Plate, quad: Quad | None = None
    ) -> None:
        """Assign `detection` to this trajectory. If given, `quad` replaces its corners."""
        frame.detections.remove(detection)
        if quad is None:
            quad = np.array(detection.corners)
            quad = align_corner_order(quad, self._recent[-1].quad) if self._recent else quad
            self._template = PlateTemplate(frame.downscaled, quad) if frame.downscaled else None
        if not self.trajectory:
            self.first_frame, self._first_template = frame, self._template
        if detection in frame.confident_detections:
            self._confident_size = compute_sqrt_area(quad)
        self._reliable_count += detection.score >= self._reliable_score
        self.last_detection_time, self._track_id = frame.time, detection.track
        self._add_observation(frame, quad, detection.score)

    def _locate_plate(self, frame: FrameState) -> tuple[Quad, bool]:
        """Assign the plate's detection in `frame`, if it has one.

        Returns:
            The template match and True, or else the predicted quad and False.
        """
        predicted = predict_quad(self._recent, frame.time)
        confident = [plate for plate in frame.detections if plate in frame.confident_detections]
        detection, quad = self._match_detection(confident, predicted, frame), None
        if detection is None:
            quad = self._match_template(frame, predicted)
            expected = predicted if quad is None else quad
            detection = self._match_detection(frame.detections, expected, frame)
        if detection is None and quad is None and self._track_id is not None:
            # A very fast plate does not overlap its prediction, but keeps its track ID.
            detection = next((plate for plate in confident if plate.track == self._track_id), None)
        if detection is not None:
            is_weak = detection.score < self._reliable_score
            self.assign_detection(frame, detection, quad if is_weak else None)
        return (predicted, False) if quad is None else (quad, True)

    def _match_detection(
        self, detections: list[Plate], expected: Quad, frame: FrameState
    ) -> Plate | None:
        """Return the detection that best matches `expected` in position and size, or None."""
        affinities = {}
        for detection in detections:
            quad = np.array(detection.corners)
            is_confident = detection in frame.confident_detections
            overlap = compute_overlap_fraction(quad, expected)
            size_ratio = compute_size_ratio(quad, expected)
            max_size_ratio = _MAX_CONFIDENT_SIZE_RATIO if is_confident else _MAX_WEAK_SIZE_RATIO
            if (
                overlap >= _MIN_MATCH_OVERLAP
                and size_ratio <= max_size_ratio
                and (is_confident or self._has_plausible_size(quad))
            ):
                affinities[detection] = overlap / size_ratio
        return max(affinities, key=affinities.__getitem__, default=None)

    def _match_template(self, frame: FrameState, predicted: Quad) -> Quad | None:
        """Return the template's match near `predicted`, or None.

        A static false positive would match indefinitely, so the time since the last detection is
        limited.
        """
        undetected_seconds = abs(frame.time - self.last_detection_time)
        is_truncated = self._reliable_count >= _MIN_EDGE_TRACK_DETECTIONS and crosses_image_edge(
            predicted, frame.size
        )
        is_within_limit = undetected_seconds <= _TEMPLATE_TRACKING_SECONDS * self._reliable_count
        if not (self._template and frame.downscaled and (is_truncated or is_within_limit)):
            return None
        search_radius = _SEARCH_RADIUS if len(self._recent) > 1 else _INITIAL_SEARCH_RADIUS
        is_recent = undetected_seconds <= _TEMPLATE_TRACKING_SECONDS
        min_correlation = _MIN_CORRELATION if is_recent else _MIN_LONG_TERM_CORRELATION
        match = self._template.find_match(frame.downscaled, predicted, search_radius)
        if match and match.correlation >= min_correlation and self._has_plausible_size(match.quad):
            return match.quad
        return None

    def _has_plausible_size(self, quad: Quad) -> bool:
        size_ratio = compute_sqrt_area(quad) / self._confident_size
        return 1 / _MAX_TOTAL_SIZE_RATIO**2 <= size_ratio <= _MAX_TOTAL_SIZE_RATIO

    def _add_observation(self, frame: FrameState, quad: Quad, score: float) -> None:
        self.trajectory[frame.index] = observation = Observation(frame.time, quad, score)
        frame.tracked_quads.append(quad)
        append_to_window(self._recent, observation)


def _is_tracked(quad: Quad, frame: FrameState) -> bool:
    """Return whether a trajectory already has an overlapping quad of similar or larger size."""
    return any(
        compute_overlap_fraction(quad, other) >= _MIN_DUPLICATE_OVERLAP
        and compute_sqrt_area(other) >= _MIN_DUPLICATE_OVERLAP * compute_sqrt_area(quad)
        for other in frame.tracked_quads
    )
