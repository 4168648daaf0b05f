"""The score thresholds at which a detection is masked."""

import math
from dataclasses import dataclass
from typing import Self

from gpu_lpd.errors import LpdError
from gpu_lpd.geometry.boxes import ImageSize, Plate
from gpu_lpd.media.characters import MIN_CHARACTER_COUNT
from gpu_lpd.modeling.model import Model

MIN_READABLE_WIDTH = 32  # pixels along the plate's longer side

_TRACKING_SCORE_FRACTION = 0.25  # of `ScoreThresholds.low`
_MAX_AREA_FRACTION = 0.1  # of the image; 2% of the plates in the validation split are larger
_MIN_IMAGE_PIXELS = 640 * 480  # lower bound on the image area: a smaller image may be a plate crop

# (minimum character count, score weight). Among the detections in the validation split, six or more
# characters are three times as strong evidence of a plate as four or five.
_CHARACTER_COUNT_WEIGHTS = (6, 6), (MIN_CHARACTER_COUNT, 2), (0, 1)


@dataclass(frozen=True, kw_only=True)
class ScoreThresholds:
    """The minimum scores for masking a detection, in descending order.

    Attributes:
        high: Masked at any size; in a video, for as long as the plate can be tracked.
        sustained: Masked in a video, if consecutive frames reach it.
        low: Masked in an image, if the detection is small.
        minimum: Masked in an image, if the detection is small and has a long character row.
    """

    high: float
    sustained: float
    low: float
    minimum: float

    @classmethod
    def from_model(cls, model: Model, threshold: float | None) -> Self:
        """Derive the thresholds from `model.threshold` and `model.cautious_threshold`.

        Args:
            model: The detection model.
            threshold: If not None, the value of all four thresholds.

        Raises:
            LpdError: If `threshold` is outside [0, 1].
        """
        if threshold is None:
            high, low = model.threshold, model.cautious_threshold
            sustained, minimum = math.sqrt(high * low), low / _CHARACTER_COUNT_WEIGHTS[0][1]
            return cls(high=high, sustained=sustained, low=low, minimum=minimum)
        if not 0 <= threshold <= 1:
            raise LpdError(f"threshold must be between 0 and 1, got {threshold}")
        return cls(high=threshold, sustained=threshold, low=threshold, minimum=threshold)

    @property
    def tracking(self) -> float:
        """The minimum score of a detection that may extend an existing track."""
        return _TRACKING_SCORE_FRACTION * self.low

    def compute_image_threshold(
        self, detection: Plate, size: ImageSize, character_count: float
    ) -> float:
        """Return the minimum score for masking a detection in a still image.

        Args:
            detection: The detection. The threshold rises with the area that its mask would hide.
            size: The image's (width, height) in pixels.
            character_count: The number of characters in the detection. More lower the threshold.

        Returns:
            A score in [`minimum`, `high`].
        """
        weight = next(
            weight for min_count, weight in _CHARACTER_COUNT_WEIGHTS if character_count >= min_count
        )
        threshold = max(self.low, _compute_area_fraction(detection, size)) / weight
        return min(max(threshold, self.minimum), self.high)


def is_readable(detection: Plate) -> bool:
    """Return whether the longer side of `detection` is at least `MIN_READABLE_WIDTH` pixels."""
    return max(detection.box[2:]) >= MIN_READABLE_WIDTH


def is_oversized(detection: Plate, size: ImageSize) -> bool:
    """Return whether `detection` exceeds `_MAX_AREA_FRACTION` of an image of `size`.

    With a low score, such a detection is nearly always a sign, and masking it is costly.
    """
    return _compute_area_fraction(detection, size) > _MAX_AREA_FRACTION


def _compute_area_fraction(detection: Plate, size: ImageSize) -> float:
    return math.prod(detection.box[2:]) / max(math.prod(size), _MIN_IMAGE_PIXELS)
