"""The constant-velocity motion model, which the tracker and redaction share."""

import math
from collections import deque
from typing import NamedTuple, Self, TypeVar

import numpy as np

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.geometry.quads import Quad, compute_center, compute_sqrt_area, scale_quad

VELOCITY_WINDOW_SECONDS = 0.2
"""Velocity is the finite difference over the observations of this period."""

_MAX_LOG_GROWTH = math.log(1.3)  # of a predicted quad, relative to the last observed one


class MotionState(NamedTuple):
    """A plate's center and linear size in pixels, at `time` seconds."""

    time: float
    x: float
    y: float
    size: float

    @classmethod
    def from_plate(cls, time: float, plate: Plate) -> Self:
        """Use the box's width as the size."""
        x, y, width, height = plate.box
        return cls(time, x + width / 2, y + height / 2, width)

    @classmethod
    def from_quad(cls, time: float, quad: Quad) -> Self:
        """Use the square root of the quad's area as the size."""
        x, y = compute_center(quad)
        return cls(time, x, y, compute_sqrt_area(quad))

    def measure_distance(self, other: "MotionState") -> float:
        """Return the distance between the centers, in units of the larger size."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.size, other.size)


class LinearMotion(NamedTuple):
    """The motion through two states, in either direction of time."""

    first: MotionState
    last: MotionState

    def predict_state(self, time: float) -> MotionState:
        """Extrapolate the center to `time`, and keep the size."""
        last, (dx, dy) = self.last, self._predict_shift(time)
        return MotionState(time, last.x + dx, last.y + dy, last.size)

    def predict_quad(self, last_quad: Quad, time: float) -> Quad:
        """Extrapolate the quad of the last state to `time`. It may grow, but never shrinks."""
        first, last = self
        log_growth_rate = math.log(last.size / first.size) / (last.time - first.time or math.inf)
        log_growth = min(max(log_growth_rate * (time - last.time), 0), _MAX_LOG_GROWTH)
        return scale_quad(last_quad, math.exp(log_growth)) + np.array(self._predict_shift(time))

    def _predict_shift(self, time: float) -> tuple[float, float]:
        first, last = self
        duration, elapsed = last.time - first.time or math.inf, time - last.time
        return (last.x - first.x) / duration * elapsed, (last.y - first.y) / duration * elapsed


_Timed = TypeVar("_Timed", bound=tuple)


def append_to_window(window: deque[_Timed], item: _Timed) -> None:
    """Append a tuple that starts with its time, and keep the velocity window or two items."""
    window.append(item)
    while len(window) > 2 and abs(item[0] - window[0][0]) > VELOCITY_WINDOW_SECONDS:
        window.popleft()
