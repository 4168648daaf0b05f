"""A video frame with its detections."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from gpu_lpd.geometry.boxes import TRUNCATION_MARGIN_HEIGHTS, Plate
from gpu_lpd.media.video.frames import VideoFrame


@dataclass(frozen=True)
class FrameResult:
    """A video frame and its plates, in descending score order. Each plate has a `track` ID."""

    frame: VideoFrame
    plates: tuple[Plate, ...]
    active_track_ids: frozenset[int]
    """The tracks that a later frame may continue. A track ends when it leaves this set."""
    uncovered: tuple[Plate, ...] = ()
    """Low-score detections that `redact` did not mask."""
    settled_track_ids: frozenset[int] = frozenset()
    """The active tracks whose passage is due: their text is final, or they are long occluded."""

    @property
    def index(self) -> int:
        """The 0-based frame index, which also counts skipped frames."""
        return self.frame.index

    @property
    def time(self) -> float:
        """Seconds since the first frame."""
        return self.frame.time

    @property
    def clock(self) -> datetime | None:
        """The wall-clock time, for a live stream or a file that has a creation time."""
        return self.frame.clock

    @property
    def video_track(self) -> int | None:
        """The 1-based number of the video stream, if the file has several."""
        return self.frame.video_track

    @property
    def plates_by_track(self) -> dict[int, Plate]:
        return {plate.track: plate for plate in self.plates if plate.track is not None}

    def is_inside_frame(self, plate: Plate) -> bool:
        """Whether the box of `plate` touches no edge of the frame."""
        (left, top, right, bottom), (width, height) = plate.xyxy, self.frame.size
        return min(left, top, width - right, height - bottom) > 0

    def is_fully_visible(self, plate: Plate) -> bool:
        """Whether both ends of `plate` are far enough from the edges to rule out truncation."""
        axis = int(plate.box[3] > plate.box[2])  # the long axis: 0 for x, 1 for y
        edge_distance = min(plate.xyxy[axis], self.frame.size[axis] - plate.xyxy[2 + axis])
        return self.is_inside_frame(plate) and edge_distance > TRUNCATION_MARGIN_HEIGHTS * min(
            plate.box[2:]
        )

    @cached_property
    def luma(self) -> np.ndarray:
        """The result of `VideoFrame.get_luma`, which all plates share."""
        return self.frame.get_luma()

    @cached_property
    def image(self) -> np.ndarray:
        """The upright frame as (h, w, 3) uint8 BGR, converted on first access."""
        return self.frame.to_bgr()
