"""The `texture` method: plate detection from texture and character geometry, without a model.

Based on Anoual, El Fkihi, Jilbab and Aboutajdine, "A Novel Texture-Based Algorithm for Localizing
Vehicle License Plates". docs/texture.md lists the stages, and the differences from the paper.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_lpd.backends.frames import Frame, to_host_gray
from gpu_lpd.backends.host import HostDevice
from gpu_lpd.errors import DeviceError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.methods.texture.pipeline import detect_plates
from gpu_lpd.modeling.pyramid_plan import ScanOptions
from gpu_lpd.utils.cpu_threads import CPU_SLOT

__all__ = ["DEFAULT_THRESHOLD", "TextureMethod", "detect_plates"]

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class TextureMethod:
    """The `DetectionMethod` that needs no model."""

    threshold = DEFAULT_THRESHOLD
    digest = "texture"

    def create_engine(
        self, device: str, scan_options: ScanOptions, threshold: float
    ) -> "TextureEngine":
        if device not in ("auto", "cpu"):
            raise DeviceError(f"the texture method runs on the CPU only, got device {device!r}")
        return TextureEngine(threshold)


@dataclass(frozen=True)
class TextureEngine:
    """The `DetectionEngine` of `TextureMethod`."""

    threshold: float
    backend = HostDevice()

    def detect(self, frames: Sequence[Frame], areas: Sequence[int]) -> list[list[Plate]]:
        return [self._detect_frame(frame) for frame in frames]

    def _detect_frame(self, frame: Frame) -> list[Plate]:
        with CPU_SLOT:
            plates = detect_plates(to_host_gray(frame))
        return [plate for plate in plates if plate.score >= self.threshold]
