"""Detection across the seam of a 360° image, where the right edge wraps around to the left edge.

A plate on the seam is reported twice, once at each edge, with corners that extend past that edge.
Later stages can therefore treat it as two truncated plates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpu_lpd.backends import Device
from gpu_lpd.backends.frames import Frame
from gpu_lpd.geometry.boxes import Plate, box_area, box_intersection, box_iou
from gpu_lpd.geometry.quads import quad_to_plate
from gpu_lpd.methods import DetectionEngine, DetectionMethod
from gpu_lpd.modeling.pyramid_plan import ScanOptions

_STRIP_WIDTH_DIVISOR = 8  # the strip extends an eighth of the image width to each side of the seam
_MIN_STRIP_HALF_WIDTH_PIXELS = 480
# A detection at an edge duplicates a half of a plate on the seam if it reaches both of these.
_MIN_DUPLICATE_IOU = 0.5
_MIN_DUPLICATE_CONTAINMENT = 0.85  # fraction of the detection's area inside the half
_MIN_EDGE_CORRELATION = 0.5  # between the left and right columns of an image that wraps around


@dataclass(frozen=True)
class PanoramaMethod:
    """A `DetectionMethod` that also detects across the seam of each image that has one.

    Attributes:
        method: The wrapped method.
        digest: Identifies the model in a run's resume settings.
    """

    method: DetectionMethod
    digest: str

    @property
    def threshold(self) -> float:
        return self.method.threshold

    def create_engine(
        self, device: str, scan_options: ScanOptions, threshold: float
    ) -> DetectionEngine:
        """Return the wrapped method's engine, extended to scan the seam."""
        return _PanoramaEngine(self.method.create_engine(device, scan_options, threshold))


@dataclass(frozen=True)
class _PanoramaEngine:
    engine: DetectionEngine

    @property
    def backend(self) -> Device:
        return self.engine.backend

    def detect(self, frames: Sequence[Frame], areas: Sequence[int]) -> list[list[Plate]]:
        """Implement `DetectionEngine.detect` for grayscale frames in host memory."""
        strips = {
            i: _extract_seam_strip(frame) for i, frame in enumerate(frames) if has_seam(frame)
        }
        results = self.engine.detect(
            [*frames, *strips.values()], [*areas, *(areas[i] for i in strips)]
        )
        for (i, strip), strip_plates in zip(strips.items(), results[len(frames) :], strict=True):
            results[i] = _merge_seam_plates(
                results[i], strip_plates, strip.shape[1] // 2, frames[i]
            )
        return results[: len(frames)]


def has_seam(gray: np.ndarray) -> bool:
    """Return whether a (height, width) image has a 2:1 aspect ratio or continuous side edges.

    The projection metadata is not used, because editors and upload services remove it.
    """
    height, width = gray.shape
    if abs(width - 2 * height) <= width / 100:
        return True
    left, right = np.diff(gray[:, [0, -1]].T.astype(np.float32))
    # The square root keeps one large gradient, such as a letterbox border, from dominating.
    left, right = (np.sign(gradient) * np.sqrt(np.abs(gradient)) for gradient in (left, right))
    return bool(left @ right > _MIN_EDGE_CORRELATION * np.sqrt((left @ left) * (right @ right)))


def _extract_seam_strip(gray: np.ndarray) -> np.ndarray:
    """Return the rightmost columns of `gray` followed by as many of its leftmost columns."""
    width = gray.shape[1]
    half_width = max(width // _STRIP_WIDTH_DIVISOR, min(_MIN_STRIP_HALF_WIDTH_PIXELS, width // 2))
    return np.hstack([gray[:, width - half_width :], gray[:, :half_width]])


def _merge_seam_plates(
    plates: list[Plate], strip_plates: list[Plate], seam_x: int, gray: np.ndarray
) -> list[Plate]:
    """Merge `plates` with the `strip_plates` that cross `seam_x`, in descending score order."""
    size = gray.shape[1], gray.shape[0]
    for crossing in (plate for plate in strip_plates if plate.xyxy[0] < seam_x < plate.xyxy[2]):
        quads = (np.add(crossing.corners, (edge_x - seam_x, 0)) for edge_x in (0, size[0]))
        halves = [
            half for quad in quads if (half := quad_to_plate(quad, size, crossing.score, None))
        ]
        duplicates = [
            plate for plate in plates if any(_is_duplicate(plate, half) for half in halves)
        ]
        score = max(plate.score for plate in [crossing, *duplicates])
        plates = [plate for plate in plates if plate not in duplicates]
        plates += [replace(half, score=score) for half in halves]
    return sorted(plates, key=lambda plate: -plate.score)


def _is_duplicate(plate: Plate, half: Plate) -> bool:
    """Return whether `half` may replace `plate`.

    A `plate` that extends beyond `half` is kept. Otherwise a false seam detection in an ordinary
    image could leave part of it unmasked.
    """
    intersection = box_intersection(plate.box, half.box)
    is_contained = intersection >= _MIN_DUPLICATE_CONTAINMENT * box_area(plate.box)
    return bool(is_contained & (box_iou(plate.box, half.box) >= _MIN_DUPLICATE_IOU))
