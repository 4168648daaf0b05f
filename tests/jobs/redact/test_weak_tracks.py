"""Masks in a video for detections that only the still-image policy selects."""

import numpy as np

from gpu_lpd import Plate
from gpu_lpd.jobs.redact.propagation import FrameState
from gpu_lpd.jobs.redact.weak_tracks import extract_weak_trajectories

FRAME_RATE = 10


def make_frames(masked_indices, frame_count=30):
    """Return frames that detect tracks 1 and 2, and mask track 1 at `masked_indices`."""
    frames = []
    for index in range(frame_count):
        plates = [
            Plate((10 + index, 20, 80, 20), 0.01, track=1),
            Plate((9, 99, 80, 20), 0, track=2),
        ]
        masks = plates[:1] if index in masked_indices else []
        frames.append(FrameState(index, index / FRAME_RATE, (320, 180), plates, [], masks, None))
    return frames


def test_single_mask_is_kept_without_extrapolation():
    (trajectory,) = extract_weak_trajectories(make_frames({7}))
    assert list(trajectory) == [7]
    np.testing.assert_array_equal(trajectory[7].quad, [(17, 20), (97, 20), (97, 40), (17, 40)])


def test_detections_between_masks_are_masked_across_short_gap_only():
    frames = make_frames({2, 8, 25, 27})
    trajectories = extract_weak_trajectories(frames)
    assert [list(trajectory) for trajectory in trajectories] == [[*range(2, 9)], [25, 26, 27]]
    unassigned = [[plate.track for plate in frame.detections] for frame in frames]
    assert unassigned == [[2] if 2 <= i <= 8 or 25 <= i <= 27 else [1, 2] for i in range(30)]
