"""The interface of the detection methods, `hog` and `texture`.

A `DetectionMethod` is a picklable value, which creates a `DetectionEngine` for a given device.
"""

from collections.abc import Sequence
from typing import Protocol

from gpu_lpd.backends import Device
from gpu_lpd.backends.frames import Frame
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.modeling.pyramid_plan import ScanOptions


class DetectionEngine(Protocol):
    """A detection method bound to one device."""

    @property
    def backend(self) -> Device:
        """The device that processes the frames."""

    def detect(self, frames: Sequence[Frame], areas: Sequence[int]) -> list[list[Plate]]:
        """Return each frame's plates in descending score order.

        Args:
            frames: The images, or their crops to a region of interest.
            areas: The pixel count of each frame's uncropped image.
        """


class DetectionMethod(Protocol):
    """A detection algorithm and its parameters, independent of the device."""

    @property
    def threshold(self) -> float:
        """The default minimum score of a reported plate."""

    @property
    def digest(self) -> str:
        """A fingerprint of all parameters that affect the results."""

    def create_engine(
        self, device: str, scan_options: ScanOptions, threshold: float
    ) -> DetectionEngine:
        """Create an engine on `device` that reports plates with `score >= threshold`.

        Raises:
            DeviceError: `device` is unknown, unavailable or not supported by this method.
        """
