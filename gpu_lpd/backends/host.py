"""The CPU implementation of `Device`."""

import numpy as np

from gpu_lpd.backends.frames import Frame


class HostDevice:
    """A `Device` that processes one frame at a time, without copying it."""

    device = "cpu"
    batch_pixels = 1

    def copy_frame(self, frame: Frame) -> Frame:
        return frame  # it is processed before the next frame is requested

    def allocate_frame(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.empty(shape, np.uint8)
