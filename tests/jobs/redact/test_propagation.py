"""Track propagation on synthetic detections. Frames are blank unless a test matches templates."""

import cv2
import numpy as np
import pytest
from support.scenes import render_scene

from gpu_lpd.geometry.boxes import Plate, box_area, box_intersection
from gpu_lpd.jobs.redact import propagation
from gpu_lpd.jobs.redact.propagation import TrackPropagator
from gpu_lpd.jobs.redact.thresholds import ScoreThresholds
from gpu_lpd.tracking.association import MotionAssociator
from gpu_lpd.tracking.interpolation import complete_trajectory

SIZE, FRAME_RATE = (640, 360), 25
THRESHOLDS = ScoreThresholds(high=0.5, sustained=0.35, low=0.2, minimum=0.05)
HIGH, SUSTAINED, LOW, WEAK = 0.9, 0.4, 0.3, 0.05
BLANK = np.zeros(SIZE[::-1], np.uint8)
STREET = cv2.cvtColor(render_scene(*SIZE, [(280, 170, 80, 20)]), cv2.COLOR_BGR2GRAY)


def propagate_masks(detections, frames=None):
    """Return each track's mask boxes by frame index, from per-frame (box, score) pairs."""
    propagator, tracker = TrackPropagator(THRESHOLDS), MotionAssociator()
    times = [index / FRAME_RATE for index in range(len(detections))]
    for time, pairs, gray in zip(times, detections, frames or [BLANK] * len(times), strict=True):
        track_ids = tracker.update(time, [Plate(*pair) for pair in pairs])
        plates = [Plate(*pair, track=i) for pair, i in zip(pairs, track_ids, strict=True)]
        propagator.add_frame(time, plates, gray)
    return [
        {
            index: np.r_[observation.quad.min(axis=0), np.ptp(observation.quad, axis=0)]
            for index, observation in complete_trajectory(trajectory, times, SIZE).items()
        }
        for trajectory in propagator.finish()
    ]


def make_detections(true_boxes, scores):
    return [[(box, scores[i])] if i in scores else [] for i, box in enumerate(true_boxes)]


def list_masked_frames(true_boxes, track, tolerance=3):
    """Return the frames whose mask contains the visible plate, to within `tolerance` pixels."""
    inner_boxes = np.add(true_boxes, (tolerance, tolerance, -2 * tolerance, -2 * tolerance))
    visible_areas = box_intersection(inner_boxes, (0, 0, *SIZE))[:, 0]
    return [
        i
        for i, inner_box in enumerate(inner_boxes)
        if box_intersection(inner_box, track.get(i, (0, 0, 0, 0))).item() >= visible_areas[i] - 1e-6
    ]


def render_shifted_frames(shifts):
    """Return `STREET` translated by each (dx, dy), and the plate's box in each frame."""
    transforms = [np.array([[1, 0, dx], [0, 1, dy]], float) for dx, dy in shifts]
    frames = [cv2.warpAffine(STREET, transform, SIZE, borderValue=110) for transform in transforms]
    return frames, [(280 + dx, 170 + dy, 80, 20) for dx, dy in shifts]


def test_propagation_ignores_track_without_confident_detection():
    assert propagate_masks([[((50, 50, 300, 200), WEAK), ((400, 300, 80, 20), LOW)]] * 50) == []


def test_propagation_masks_approaching_plate_with_sustained_score():
    true_boxes = [(300 - 2 * i, 170, 40 + 4 * i, 10 + i) for i in range(60)]
    (track,) = propagate_masks(make_detections(true_boxes, dict.fromkeys(range(60), SUSTAINED)))
    assert list_masked_frames(true_boxes, track) == list(range(60))


def test_propagation_ignores_sustained_score_if_intermittent_small_or_oversized():
    assert (
        propagate_masks(
            make_detections([(400, 300, 80, 20)] * 50, {i: SUSTAINED for i in range(50) if i % 8})
        )
        == []
    )
    assert (
        propagate_masks([[((500, 300, 24, 8), SUSTAINED), ((0, 0, 400, 200), SUSTAINED)]] * 50)
        == []
    )


@pytest.mark.parametrize("clear_at", [0, 150, 299])
def test_propagation_masks_whole_track_with_one_confident_detection(clear_at, monkeypatch):
    monkeypatch.setattr(propagation, "MAX_HISTORY_BYTES", 10 * BLANK.size)
    true_boxes = [(100 + i, 200, 80, 20) for i in range(300)]
    (track,) = propagate_masks(
        make_detections(true_boxes, dict.fromkeys(range(300), WEAK) | {clear_at: HIGH})
    )
    assert list_masked_frames(true_boxes, track) == list(range(300))


def test_propagation_fills_gap_and_extrapolates_half_second():
    true_boxes = [(100 + 4 * i, 100 + i, 80, 20) for i in range(100)]
    (track,) = propagate_masks(
        make_detections(true_boxes, dict.fromkeys([*range(30, 40), *range(60, 70)], HIGH))
    )
    assert list_masked_frames(true_boxes, track) == sorted(track) == list(range(18, 82))
    assert box_area(list(track.values())).max() < 2.2 * 80 * 20


def test_propagation_extrapolates_to_frame_edge():
    entering = [(-200 + 3 * i, 300, 180, 40) for i in range(100)]
    for true_boxes, frames in ((entering, range(77, 100)), (entering[::-1], range(23))):
        (track,) = propagate_masks(make_detections(true_boxes, dict.fromkeys(frames, HIGH)))
        assert list_masked_frames(true_boxes, track) == list(range(100))


def test_propagation_keeps_one_track_without_overlap_between_frames():
    true_boxes = [(-150 + 100 * i, 200, 80, 20) for i in range(10)]
    (track,) = propagate_masks(make_detections(true_boxes, dict.fromkeys(range(3, 7), HIGH)))
    assert list_masked_frames(true_boxes, track) == list(range(10))


def test_propagation_limits_mask_growth_from_weak_detections():
    growing_boxes = [(300 - 4 * i, 170 - i, 40 + 8 * i, 10 + 2 * i) for i in range(60)]
    (track,) = propagate_masks(
        make_detections(growing_boxes, dict.fromkeys(range(60), WEAK) | {0: HIGH})
    )
    assert max(box[2] for box in track.values()) < 130


def test_smoothing_reduces_jitter_and_corrects_short_detection():
    true_boxes = np.array([(100 + 3 * i, 200, 80, 20) for i in range(60)])
    noisy_boxes = true_boxes + np.random.default_rng(0).integers(-1, 2, true_boxes.shape)
    noisy_boxes[30, 2] = 64
    (track,) = propagate_masks([[(tuple(box), HIGH)] for box in noisy_boxes.tolist()])
    boxes = np.array([track[i] for i in range(60)])
    assert (
        np.abs(np.diff(boxes[:, :2], 2, axis=0)).mean()
        < np.abs(np.diff(noisy_boxes[:, :2], 2, axis=0)).mean() / 4
    )
    assert list_masked_frames(true_boxes, track, tolerance=6) == list(range(60))


def test_propagation_aligns_rotated_corner_order():
    corners = ((100, 200), (180, 200), (180, 220), (100, 220))
    detections = [
        [((100, 200, 80, 20), HIGH, corners[i % 4 :] + corners[: i % 4])] for i in range(12)
    ]
    detections[5] = []
    assert list_masked_frames([(100, 200, 80, 20)] * 12, *propagate_masks(detections)) == list(
        range(12)
    )


def test_propagation_masks_both_crossing_plates():
    rightward, leftward = (
        [(260 + sign * (6 * i - 180), 200 + 4 * sign, 80, 20) for i in range(60)]
        for sign in (1, -1)
    )
    tracks = propagate_masks(
        [[(a, HIGH), (b, HIGH)] for a, b in zip(rightward, leftward, strict=True)]
    )
    masked_frames = [
        list_masked_frames(*pair) for pair in zip((rightward, leftward), tracks, strict=True)
    ]
    assert masked_frames == [list(range(60))] * 2


def test_template_matching_tracks_camera_shake_in_both_directions():
    frames, true_boxes = render_shifted_frames(
        np.random.default_rng(0).integers(-9, 10, (80, 2)).cumsum(axis=0).tolist()
    )
    (track,) = propagate_masks(make_detections(true_boxes, {40: HIGH}), frames)
    assert list_masked_frames(true_boxes, track) == list(range(80))
    assert box_area(list(track.values())).max() < 1.8 * 80 * 20


def test_template_matching_tracks_plate_stopped_at_frame_edge():
    frames, true_boxes = render_shifted_frames([(min(200 + 8 * i, 320), 0) for i in range(150)])
    (track,) = propagate_masks(make_detections(true_boxes, dict.fromkeys(range(8), HIGH)), frames)
    assert list_masked_frames(true_boxes, track) == list(range(150))


def test_template_matching_stops_at_scene_cut():
    frames, true_boxes = render_shifted_frames([(0, 0)] * 10)
    other_scene = cv2.cvtColor(render_scene(*SIZE, [], seed=2), cv2.COLOR_BGR2GRAY)
    (track,) = propagate_masks(
        make_detections(true_boxes, dict.fromkeys(range(10), HIGH)) + [[]] * 40,
        frames + [other_scene] * 40,
    )
    assert max(track) == 9 + FRAME_RATE // 2


def test_template_matching_expires_for_static_false_positive():
    frames, true_boxes = render_shifted_frames([(0, 0)])
    (track,) = propagate_masks(make_detections(true_boxes * 200, {100: HIGH}), frames * 200)
    assert len(track) <= 5 * FRAME_RATE + 1
