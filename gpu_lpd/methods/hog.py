"""The `hog` method: plan the pyramids, run a backend, and decode its fixed-point detections."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from struct import Struct
from typing import Protocol

import numpy as np

from gpu_lpd.backends import Backend, open_backend
from gpu_lpd.backends.frames import Frame, get_frame_size
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.geometry.boxes import CORNER_DECIMALS, ImageSize, Plate, Point
from gpu_lpd.geometry.quad_params import CORNER_COEFFICIENTS, DETECTION_DTYPE, QUAD_FRACTION_BITS
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid
from gpu_lpd.modeling.recognizer import Recognizer
from gpu_lpd.utils.cpu_threads import SINGLE_BLAS_THREAD

_DETECTION_STRUCT = Struct(f"{DETECTION_DTYPE.itemsize // 4}i")
_CORNER_COEFFICIENTS = CORNER_COEFFICIENTS.tolist()
_UNITS_PER_PIXEL = 10**CORNER_DECIMALS  # corners are rounded to whole units
_FIXED_TO_UNITS = _UNITS_PER_PIXEL / (1 << QUAD_FRACTION_BITS)


class PlateTranscriber(Protocol):
    """Provides the recognizer that an engine runs, and decodes its logits to text."""

    @property
    def recognizer(self) -> Recognizer: ...

    def annotate(self, plate: Plate, logits: np.ndarray, image_size: ImageSize) -> Plate:
        """Return `plate` with the text of its int32 (steps, classes) `logits`."""


@dataclass(frozen=True)
class HogMethod:
    """The `DetectionMethod` that runs a `Model`: HOG + SVM proposals and their refinement."""

    model: Model
    transcriber: PlateTranscriber | None = None

    @property
    def threshold(self) -> float:
        return self.model.threshold

    @property
    def digest(self) -> str:
        return self.model.digest

    def create_engine(
        self, device: str, scan_options: ScanOptions, threshold: float
    ) -> "HogEngine":
        model, recognition = self.model, None
        if self.transcriber:
            recognition = Recognition.from_threshold(self.transcriber.recognizer, model, threshold)
        backend = open_backend(device, model, scan_options.stride or model.stride, recognition)
        return HogEngine(backend, model, scan_options, threshold, self.transcriber)


@dataclass(frozen=True)
class HogEngine:
    """The `DetectionEngine` of `HogMethod`, on either backend."""

    backend: Backend
    model: Model
    scan_options: ScanOptions
    threshold: float
    transcriber: PlateTranscriber | None = None

    def detect(self, frames: Sequence[Frame], areas: Sequence[int]) -> list[list[Plate]]:
        plans = [
            plan_pyramid(self.model, self.scan_options, *get_frame_size(frame), area)
            for frame, area in zip(frames, areas, strict=True)
        ]
        with self._limit_blas_threads(), closing(self.backend.detect(frames, plans)) as results:
            if not (transcriber := self.transcriber):
                return [self._decode_detections(detections) for detections in results]
            return [
                [
                    transcriber.annotate(plate, logits, (plan.width, plan.height))
                    for plate, logits in zip(
                        self._decode_detections(result["detection"]), result["logits"], strict=True
                    )
                ]
                for plan, result in zip(plans, results, strict=True)
            ]

    def _limit_blas_threads(self) -> AbstractContextManager[None]:
        """Use one BLAS thread on the CPU: the matrices are so small that others would only spin."""
        return SINGLE_BLAS_THREAD if self.backend.device == "cpu" else nullcontext()

    def _decode_detections(self, detections: np.ndarray) -> list[Plate]:
        """Convert sorted (n,) `DETECTION_DTYPE` detections to plates, down to `threshold`.

        Most detections are far below `threshold`. This is plain Python because a few NumPy calls
        take as long as the GPU takes for a whole frame.
        """
        plates = []
        rows = _DETECTION_STRUCT.iter_unpack(detections.tobytes())
        for left, top, right, bottom, logit, *quad_params in rows:
            score = self.model.compute_probability(logit)
            if score < self.threshold:
                break
            # Only the refinement stages regress corners.
            corners = _compute_rounded_corners(*quad_params) if self.model.stages else ()
            plates.append(Plate((left, top, right - left, bottom - top), score, corners))
        return plates


def _compute_rounded_corners(*quad_params: int) -> tuple[Point, ...]:
    """Return the corners in pixels, with the same rounding as `round_corners`."""
    cx, cy, ux, uy, vx, vy, wx, wy = quad_params
    return tuple(
        (
            round((cx + s * ux + t * vx + st * wx) * _FIXED_TO_UNITS) / _UNITS_PER_PIXEL,
            round((cy + s * uy + t * vy + st * wy) * _FIXED_TO_UNITS) / _UNITS_PER_PIXEL,
        )
        for _, s, t, st in _CORNER_COEFFICIENTS
    )
