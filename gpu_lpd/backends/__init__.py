"""The interface of the bit-identical CUDA and NumPy backends, and device selection.

`cuda` is imported only when a GPU is requested, which reduces start-up time on the CPU.
"""

import logging
import os
import re
from collections.abc import Generator, Sequence
from typing import Protocol

import numpy as np

from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.backends.frames import Frame
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.errors import DeviceError
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import PyramidPlan

_log = logging.getLogger(__name__)
_cuda_process_ids: set[int] = set()  # of the process that opened a GPU; a forked child inherits it


class Device(Protocol):
    """A compute device, with its preferred batch size and frame allocation."""

    device: str
    """The device name: `cpu` or `cuda:N`."""
    batch_pixels: int
    """The preferred total pixel count of a batch."""

    def copy_frame(self, frame: Frame) -> Frame:
        """Return a frame that stays valid if the caller reuses its buffer during batching."""

    def allocate_frame(self, shape: tuple[int, ...]) -> np.ndarray:
        """Allocate a uint8 buffer for a decoder, which the device reads without a staging copy."""


class Backend(Device, Protocol):
    """Runs one model at one stride on one device."""

    def detect(
        self, frames: Sequence[Frame], plans: Sequence[PyramidPlan]
    ) -> Generator[np.ndarray]:
        """Yield each frame's detections in descending score order.

        They are (n,) of `DETECTION_DTYPE`, or of `RECOGNIZED_DTYPE` if the backend reads plates.
        """


def check_cuda_not_forked() -> None:
    """Raise `DeviceError` if this process was forked from one that had opened a GPU."""
    if _cuda_process_ids and os.getpid() not in _cuda_process_ids:
        raise DeviceError(
            "CUDA cannot be used in a process that was forked after a GPU was opened: use the "
            '"spawn" start method, create the first Detector after the fork, or call '
            'detector.on("cpu")'
        )


def open_backend(
    device: str, model: Model, stride: int, recognition: Recognition | None = None
) -> Backend:
    """Create the backend for `device`.

    Args:
        device: `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU.
        model: The model to run.
        stride: The sliding-window stride in pixels.
        recognition: If given, the backend also reads the plates that it detects.

    Returns:
        A CUDA or CPU backend.

    Raises:
        DeviceError: `device` is unknown, or names a GPU that cannot be used.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise DeviceError(f"unknown device {device!r}: use auto, cpu, cuda or cuda:N")
    if device == "cpu":
        return CpuBackend(model, stride, recognition)
    from gpu_lpd.backends import cuda

    try:
        check_cuda_not_forked()
        name = device if ":" in device else cuda.list_supported_devices()[0]
        backend = cuda.open_cuda_backend(
            int(name.removeprefix("cuda:")), model, stride, recognition
        )
        _cuda_process_ids.add(os.getpid())
        return backend
    except DeviceError as error:
        if device != "auto":
            raise
        if not isinstance(error, cuda.NoGpuError):
            _log.warning("gpu-lpd: using the CPU: %s", error)
    return CpuBackend(model, stride, recognition)
