"""Interpolation, smoothing and extrapolation of a plate's trajectory, for a mask in every frame."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpu_lpd.geometry.boxes import ImageSize
from gpu_lpd.geometry.quads import (
    Quad,
    align_corner_order,
    crosses_image_edge,
    expand_quad,
    interpolate_quads,
    quad_to_plate,
)
from gpu_lpd.tracking.motion import VELOCITY_WINDOW_SECONDS, LinearMotion, MotionState

INTERPOLATED_SCORE = 0.0  # the score of a mask in a frame where the plate was not detected

MAX_GAP_SECONDS = 1.0  # maximum time between consecutive observations of one trajectory
EXTRAPOLATION_SECONDS = 0.5  # masked before the first observation and after the last
EDGE_EXTRAPOLATION_SECONDS = 3.0  # the same, for a plate that is crossing the frame edge
_SMOOTHING_RADIUS_SECONDS = 0.12

_UNCERTAINTY_GROWTH = 1.0  # margin in plate heights, per second from the nearest observation
_MAX_UNCERTAINTY_MARGIN = 0.4  # plate heights
_SMOOTHING_TOLERANCE = 0.1  # plate heights by which an observed quad may exceed the smoothed one


class Observation(NamedTuple):
    """A plate's (4, 2) quad in pixels and its score, at `time` seconds."""

    time: float
    quad: Quad
    score: float


Trajectory = dict[int, Observation]
"""The observations of one plate, by frame index."""


def predict_quad(observations: Sequence[Observation], time: float) -> Quad:
    """Return the quad at `time` seconds, from the motion of the first to the last observation."""
    first, last = (
        MotionState.from_quad(o.time, o.quad) for o in (observations[0], observations[-1])
    )
    return LinearMotion(first, last).predict_quad(observations[-1].quad, time)


def complete_trajectory(
    trajectory: Trajectory, times: Sequence[float], size: ImageSize
) -> Trajectory:
    """Interpolate the gaps of a trajectory, smooth it, and extrapolate both of its ends.

    Args:
        trajectory: At least one observation, by frame index.
        times: The time of every frame of the video, in seconds.
        size: The frames' (width, height) in pixels.

    Returns:
        A trajectory without gaps. The added observations have `INTERPOLATED_SCORE`.
    """
    indices = sorted(trajectory)
    observations = list(interpolate_trajectory(trajectory, times).values())
    completed = dict(enumerate(_smooth_observations(observations), indices[0]))
    for observed, unobserved in (
        (indices[::-1], range(indices[0] - 1, -1, -1)),
        (indices, range(indices[-1] + 1, len(times))),
    ):
        end_time = times[observed[-1]]
        in_window = [
            i for i in observed[:-2] if abs(times[i] - end_time) <= VELOCITY_WINDOW_SECONDS
        ]
        recent = [completed[i] for i in in_window + observed[-2:]]
        predictions = _extrapolate_motion(recent, (times[i] for i in unobserved), size)
        completed |= zip(unobserved, predictions, strict=False)
    return completed


def interpolate_trajectory(trajectory: Trajectory, times: Sequence[float]) -> Trajectory:
    """Return `trajectory` in frame order, with its gaps filled as in `complete_trajectory`."""
    indices = sorted(trajectory)
    observations = [trajectory[indices[0]]]
    for start, end in pairwise(indices):
        observations += _interpolate_gap(observations[-1], trajectory[end], times[start + 1 : end])
    return dict(enumerate(observations, indices[0]))


def _interpolate_gap(
    start: Observation, end: Observation, times: Sequence[float]
) -> Iterator[Observation]:
    """Yield an estimate at each of `times`, then `end` in the corner order of `start`."""
    for time in times:
        weight = (time - start.time) / (end.time - start.time)
        quad = interpolate_quads(start.quad, end.quad, weight)
        yield _estimate_observation(time, quad, min(time - start.time, end.time - time))
    yield end._replace(quad=align_corner_order(end.quad, start.quad))


def _extrapolate_motion(
    recent: Sequence[Observation], times: Iterator[float], size: ImageSize
) -> Iterator[Observation]:
    """Yield predictions at `times` until the plate leaves the frame or the time limit passes."""
    max_seconds = None
    for time in times:
        elapsed = time - recent[-1].time
        if max_seconds is None:
            lookahead = predict_quad(recent, recent[-1].time + np.sign(elapsed) * MAX_GAP_SECONDS)
            is_leaving = crosses_image_edge(lookahead, size)
            max_seconds = EDGE_EXTRAPOLATION_SECONDS if is_leaving else EXTRAPOLATION_SECONDS
        observation = _estimate_observation(time, predict_quad(recent, time), abs(elapsed))
        is_outside = quad_to_plate(observation.quad, size, INTERPOLATED_SCORE, None) is None
        if is_outside or abs(elapsed) > max_seconds:
            return
        yield observation


def _estimate_observation(time: float, quad: Quad, unobserved_seconds: float) -> Observation:
    margin = min(_UNCERTAINTY_GROWTH * unobserved_seconds, _MAX_UNCERTAINTY_MARGIN)
    return Observation(time, expand_quad(quad, margin), INTERPOLATED_SCORE)


def _smooth_observations(observations: list[Observation]) -> list[Observation]:
    """Filter out detector jitter, but preserve abrupt camera motion."""
    if len(observations) < 3:
        return observations
    interval_count = len(observations) - 1
    duration = observations[-1].time - observations[0].time
    radius = round(_SMOOTHING_RADIUS_SECONDS * interval_count / duration)  # in frames
    radius = min(max(radius, 1), interval_count)
    padding = (radius,), (0,), (0,)
    quads = np.array([observation.quad for observation in observations])  # (n, 4, 2)
    centers = quads.mean(axis=1, keepdims=True)
    shapes = _compute_moving_average(np.pad(quads - centers, padding, "edge"), radius)
    padded_centers = np.pad(centers, padding, "reflect", reflect_type="odd")

    sides = np.roll(shapes, -1, axis=1) - shapes
    lengths = np.maximum(np.linalg.norm(sides, axis=2, keepdims=True), 1)  # (n, 4, 1)
    tolerance = _SMOOTHING_TOLERANCE * lengths.min(axis=1, keepdims=True)
    smoothed = shapes + _compute_moving_average(padded_centers, radius)

    # Restore the translation that all four corners have in common, where it exceeds the tolerance.
    residuals = quads - smoothed
    shift = np.clip(0, residuals.min(axis=1, keepdims=True), residuals.max(axis=1, keepdims=True))
    smoothed += shift - shift.clip(-tolerance, tolerance)

    # Move each corner outward along its two sides, until the observed corner is within tolerance.
    directions = sides / lengths
    for outward in (-directions, np.roll(directions, 1, axis=1)):
        excess = ((quads - smoothed) * outward).sum(axis=2, keepdims=True) - tolerance
        smoothed += outward * np.maximum(excess, 0)
    return [
        observation._replace(quad=quad)
        for observation, quad in zip(observations, smoothed, strict=True)
    ]


def _compute_moving_average(padded: np.ndarray, radius: int) -> np.ndarray:
    """Average along axis 0, with a triangular window that extends `radius` frames to each side."""
    weights = np.bartlett(2 * radius + 3)[1:-1]
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(weights), axis=0)
    return windows @ (weights / weights.sum())
