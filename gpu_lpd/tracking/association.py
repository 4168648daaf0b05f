"""Frame-to-frame association of detections, by gated greedy nearest-neighbor matching."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, KeysView, Sequence
from itertools import count

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.tracking.config import DEFAULT_CONFIG, TrackerConfig
from gpu_lpd.tracking.motion import LinearMotion, MotionState, append_to_window


class MotionAssociator:
    """Links the detections of one video stream by motion alone.

    Args:
        config: The gates and the timeout.
        new_ids: The motion IDs to assign. Associators that share it never assign the same one.
    """

    def __init__(
        self, config: TrackerConfig = DEFAULT_CONFIG, new_ids: Iterator[int] | None = None
    ) -> None:
        self._config, self._new_ids = config, new_ids or count(1)
        self._windows: dict[int, deque[MotionState]] = {}

    @property
    def active_ids(self) -> KeysView[int]:
        """The motion IDs that a later detection may get, other than new ones."""
        return self._windows.keys()

    def get_motion(self, motion_id: int) -> LinearMotion:
        window = self._windows[motion_id]
        return LinearMotion(window[0], window[-1])

    def update(self, time: float, plates: Sequence[Plate]) -> list[int]:
        """Return each plate's motion ID in the frame at `time` seconds, which may have no plate."""
        states = [MotionState.from_plate(time, plate) for plate in plates]
        motion_ids = self._match_states(time, states)
        for index, state in enumerate(states):
            if motion_ids[index]:
                append_to_window(self._windows[motion_ids[index]], state)
            else:
                motion_ids[index] = next(self._new_ids)
                self._windows[motion_ids[index]] = deque([state])
        if len(self._windows) > len(states):
            timeout = self._config.motion_timeout_seconds
            self._windows = {i: w for i, w in self._windows.items() if time - w[-1].time <= timeout}
        return motion_ids

    def _match_states(self, time: float, states: list[MotionState]) -> list[int]:
        """Return the motion ID that each state continues, or 0. The cheapest pairs match first."""
        motion_ids, matched_ids = [0] * len(states), set()
        for _, motion_id, index in sorted(self._iter_gated_pairs(time, states)) if states else ():
            if not motion_ids[index] and motion_id not in matched_ids:
                motion_ids[index] = motion_id
                matched_ids.add(motion_id)
        return motion_ids

    def _iter_gated_pairs(
        self, time: float, states: list[MotionState]
    ) -> Iterator[tuple[float, int, int]]:
        """Yield (cost, motion ID, state index). A sweep along x avoids testing every pair."""
        config = self._config
        by_x = sorted([(state.x, index) for index, state in enumerate(states)])
        for motion_id, window in self._windows.items():
            predicted, age = self.get_motion(motion_id).predict_state(time), time - window[-1].time
            growth = (
                config.gate_growth_widths_per_second
                if len(window) > 1
                else config.initial_gate_growth_widths_per_second
            )
            gate = min(config.base_gate_widths + growth * age, config.max_gate_widths)
            radius_px = gate * predicted.size * config.max_width_ratio
            start = bisect_left(by_x, (predicted.x - radius_px,))
            for _, index in by_x[start : bisect_left(by_x, (predicted.x + radius_px,), start)]:
                state = states[index]
                if abs(state.y - predicted.y) > radius_px:
                    continue
                if (distance := predicted.measure_distance(state)) > gate:
                    continue
                log_ratio = abs(math.log(state.size / predicted.size))
                if log_ratio <= math.log(config.max_width_ratio) and (
                    distance <= config.base_gate_widths
                    or log_ratio <= math.log(config.max_distant_width_ratio) + math.log(2) * age
                ):
                    cost = distance + log_ratio + age / config.motion_timeout_seconds
                    yield cost, motion_id, index
