"""Re-identification by appearance: the pattern of a plate's characters."""

import math
from collections import deque
from dataclasses import replace
from typing import Self

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.tracking.config import TrackerConfig
from gpu_lpd.tracking.templates import MIN_TRUNCATION_RATIO, PlateView

_MAX_TRUNCATED_HEIGHT_RATIO = 1.15  # occluding one end of a plate hardly changes its height


class AppearanceFeatures:
    """The `ReidFeatures` of a gallery of recent views, since the latest may be half occluded."""

    is_settled = False

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._gallery: deque[PlateView] = deque(maxlen=config.max_template_count)
        self._latest: PlateView | None = None
        self._widest: PlateView | None = None  # the least likely to be truncated
        self._gallery_time = self._end_time = -math.inf
        # Of a tentative tracklet:
        self._start_time = math.inf
        self._stable_count = 0  # the number of views, or 0 if any differs from the one before
        self._compared: PlateView | None = None  # its near duplicates are not compared again
        self._mismatched_ids: set[int] = set()  # the `id` of each track that it did not match

    @property
    def timeout_seconds(self) -> float:
        return self._config.appearance_timeout_seconds if self._latest else 0

    def add_observation(self, frame: FrameResult, plate: Plate) -> None:
        view, is_first = self._make_view(frame, plate), self._start_time == math.inf
        is_stable = is_first or (
            self._stable_count and view and self._latest and _is_match(view, self._latest)
        )
        self._stable_count = self._stable_count + 1 if is_stable else 0
        if view and not (self._compared and view.is_near_duplicate(self._compared)):
            self._compared = view
            self._mismatched_ids.clear()
        self._start_time = min(self._start_time, frame.time)
        self._store_view(frame.time, view)

    def try_extend(self, frame: FrameResult, plate: Plate) -> bool:
        view, latest, time = self._make_view(frame, plate), self._latest, frame.time
        if latest is None:
            is_match = True
        elif view is None:
            is_match = time - self._end_time < self._config.min_absence_seconds
        else:
            is_match = _is_match(view, latest) or self._has_unchanged_pixels(frame, latest)
        if is_match:
            self._store_view(time, view)
        return is_match

    def extend(self, frame: FrameResult, plate: Plate) -> None:
        """Add a detection that other features identified. Only the gallery needs its pixels."""
        self._end_time = time = frame.time
        if time - self._gallery_time >= self._config.template_interval_seconds:
            self._store_view(time, self._make_view(frame, plate))

    def is_same_plate(self, earlier: Self, *, is_nearby: bool) -> bool | None:
        view, latest = self._compared, earlier._latest
        if view is None or latest is None:
            return None
        if id(earlier) not in self._mismatched_ids:
            widest = earlier._widest or latest
            others = dict.fromkeys([latest, widest, *earlier._gallery])
            if any(map(view.matches, others)) or (is_nearby and view.matches_part(widest)):
                return True
            self._mismatched_ids.add(id(earlier))
        if self._start_time - earlier._end_time >= self._config.min_absence_seconds:
            return False
        # A passing occluder changes the view too, but it keeps changing it or truncates it.
        is_stable = self._stable_count >= self._config.min_split_observations
        return False if is_stable and not _differs_only_in_width(view.plate, latest.plate) else None

    def merge(self, later: Self) -> None:
        self._store_view(later._end_time, later._latest)

    def annotate(self, frame: FrameResult, plate: Plate, track_id: int) -> Plate:
        return replace(plate, track=track_id)

    def _has_unchanged_pixels(self, frame: FrameResult, latest: PlateView) -> bool:
        """Whether `frame` still shows `latest` at its position, so that only the quad changed."""
        view = self._make_view(frame, latest.plate)
        return view is not None and _is_match(view, latest)

    def _make_view(self, frame: FrameResult, plate: Plate) -> PlateView | None:
        is_usable = (
            plate.box[2] >= self._config.min_template_width_px
            and plate.score >= self._config.min_template_score
            and frame.is_inside_frame(plate)
        )
        return PlateView(frame.luma, plate) if is_usable else None

    def _store_view(self, time: float, view: PlateView | None) -> None:
        self._end_time = time
        if view is None:
            return
        self._latest = view
        if time - self._gallery_time >= self._config.template_interval_seconds:
            self._gallery_time = time
            if not (self._gallery and view.is_near_duplicate(self._gallery[-1])):
                self._gallery.append(view)
                if self._widest is None or view.aspect_ratio > self._widest.aspect_ratio:
                    self._widest = view


def _is_match(view: PlateView, previous: PlateView) -> bool:
    return view.is_near_duplicate(previous) or view.matches(previous)


def _differs_only_in_width(first: Plate, second: Plate) -> bool:
    (narrow, wide), (short, tall) = map(sorted, zip(first.box[2:], second.box[2:], strict=True))
    height_ratio = tall / short
    return (
        height_ratio <= _MAX_TRUNCATED_HEIGHT_RATIO
        and wide / narrow >= MIN_TRUNCATION_RATIO * height_ratio
    )
