"""Staging host frames in pinned memory, from which the GPU uploads them asynchronously.

Bytes are copied in memory order, and the first kernel follows the frame's strides. A view such as
reversed RGB, or BGRA without its last channel, therefore costs no more than a contiguous array.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpu_lpd.backends.cuda.device import CudaDevice
from gpu_lpd.backends.cuda.parallel_copy import CopyPair, ParallelCopier


class StagedFrame(NamedTuple):
    """The location of a frame that is in device memory or in pinned host memory."""

    frame: Any
    """The array, which must stay referenced while the GPU reads it."""
    address: int
    """The address of its first element."""
    origin_offset: int
    """Bytes from its lowest address to `address`. Only negative strides make this nonzero."""
    upload_size: int
    """Bytes to upload: 0 if it is in device memory."""


class FrameStager:
    """Copies pageable frames to pinned memory. Its methods raise `MemoryError` if there is none."""

    def __init__(self, gpu: CudaDevice) -> None:
        self._gpu, self._copier = gpu, ParallelCopier()

    def copy_to_pinned(self, frame: np.ndarray) -> np.ndarray:
        """Return a copy of `frame` in pinned memory."""
        pinned, pair = self._allocate_copy(frame)
        self._copier.copy([pair])
        return pinned

    def stage_frames(self, frames: Sequence[Any]) -> list[StagedFrame]:
        """Copy the pageable `frames` to pinned memory, and return the location of every frame."""
        staged, pairs = [], []
        for frame in frames:
            if isinstance(frame, np.ndarray) and not self._gpu.is_pinned(frame.ctypes.data):
                pinned, pair = self._allocate_copy(frame)
                staged.append(locate_frame(pinned))
                pairs.append(pair)
            else:
                staged.append(locate_frame(frame))
        self._copier.copy(pairs)
        return staged

    def _allocate_copy(self, frame: np.ndarray) -> tuple[np.ndarray, CopyPair]:
        """Return a pinned array with the shape of `frame`, and the copy that will fill it."""
        if not frame.flags.c_contiguous and (allocated := self._allocate_strided_copy(frame)):
            return allocated
        destination = self._gpu.allocate_pinned(frame.size).reshape(frame.shape)
        return destination, (destination, frame)

    def _allocate_strided_copy(self, frame: np.ndarray) -> tuple[np.ndarray, CopyPair] | None:
        """Copy each slice along the largest stride as one byte range, unless most are gaps."""
        flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in frame.strides)
        ascending = frame[flips]
        strides = list(ascending.strides)
        axis = strides.index(max(strides))
        slice_count, slice_stride = ascending.shape[axis], strides[axis]
        slice_bytes = _compute_extent(ascending) - (slice_count - 1) * slice_stride
        if slice_count * slice_bytes > 2 * frame.size:
            return None
        destination = self._gpu.allocate_pinned(slice_count * slice_bytes)
        strides[axis] = slice_bytes
        view = np.ndarray(frame.shape, np.uint8, destination.data, strides=strides)[flips]
        source = as_strided(ascending, (slice_count, slice_bytes), (slice_stride, 1))
        return view, (destination.reshape(slice_count, slice_bytes), source)


def locate_frame(frame: Any) -> StagedFrame:
    """Describe a CuPy array, or a NumPy array that is in pinned memory."""
    if not isinstance(frame, np.ndarray):
        return StagedFrame(frame, frame.data.ptr, 0, 0)
    if frame.flags.c_contiguous:
        return StagedFrame(frame, frame.ctypes.data, 0, frame.size)
    axes = zip(frame.shape, frame.strides, strict=True)
    origin_offset = sum((size - 1) * -stride for size, stride in axes if stride < 0)
    return StagedFrame(frame, frame.ctypes.data, origin_offset, _compute_extent(frame))


def _compute_extent(frame: np.ndarray) -> int:
    """Return the number of bytes from the frame's lowest address to its highest, inclusive."""
    axes = zip(frame.shape, frame.strides, strict=True)
    return 1 + sum((size - 1) * abs(stride) for size, stride in axes)
