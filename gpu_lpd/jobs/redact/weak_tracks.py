"""Trajectories of the detections that a still image would mask, but that no confident track owns.

Most are false positives, and a video has many frames in which to produce one. They are therefore
interpolated, so that a weak plate's mask does not flicker, but not propagated or extrapolated.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.redact.propagation import FrameState
from gpu_lpd.tracking.interpolation import MAX_GAP_SECONDS, Observation, Trajectory


def extract_weak_trajectories(frames: Sequence[FrameState]) -> list[Trajectory]:
    """Move each frame's unassigned `image_masks` from its `detections` into trajectories.

    Masks with one track ID share a trajectory if they are at most `MAX_GAP_SECONDS` apart. The
    track's lower-scoring detections between them are moved too.

    Returns:
        The trajectories, ordered by first frame.
    """
    trajectories: list[Trajectory] = []
    latest: dict[int | None, tuple[float, Trajectory]] = {}  # by track ID, with its last time
    pending: defaultdict[int | None, list[tuple[FrameState, Plate]]] = defaultdict(list)
    for frame in frames:
        for detection in list(frame.detections):
            pending[detection.track].append((frame, detection))
            if detection not in frame.image_masks:
                continue
            members = pending.pop(detection.track)
            last_time, trajectory = latest.get(detection.track, (-np.inf, {}))
            if frame.time - last_time > MAX_GAP_SECONDS or frame.index in trajectory:
                members, trajectory = members[-1:], {}
                trajectories.append(trajectory)
            latest[detection.track] = frame.time, trajectory
            for member_frame, plate in members:
                member_frame.detections.remove(plate)
                observation = Observation(member_frame.time, np.array(plate.corners), plate.score)
                trajectory[member_frame.index] = observation
    return trajectories
