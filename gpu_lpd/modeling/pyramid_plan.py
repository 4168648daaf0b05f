"""Pyramid planning: the levels and proposal limits for an image size, shared by both backends."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gpu_lpd.errors import ImageError, LpdError
from gpu_lpd.geometry.boxes import MAX_IMAGE_SIDE
from gpu_lpd.modeling.cascade import CascadeStage
from gpu_lpd.modeling.model import Model

MAX_LEVEL_PIXELS = 1_000_000_000
MIN_LEVEL_SIDE = 8
STEP_FRACTION_BITS = 16
MEGAPIXEL_FRACTION_BITS = 4
MIN_PRE_NMS_TOP_K, MAX_PRE_NMS_TOP_K = 1024, 4096

_REFINEMENT_WIDTH_RATIO = 1.25
"""With box regression, a template also detects plates that are narrower by this factor."""
_DEFAULT_SCALE_RATIO = 2**0.25


class NmsThresholds(NamedTuple):
    """A box suppresses a lower-scoring one if their overlap exceeds either threshold."""

    iou_percent: int
    containment_percent: int
    """The intersection over the area of the smaller box."""


PROPOSAL_NMS = NmsThresholds(50, 100)
DETECTION_NMS = NmsThresholds(30, 60)
VOTING_NMS = NmsThresholds(30, 100)
"""For models with box voting. Without rescoring, a few characters can outscore their plate."""


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """Overrides of a model's plate width range and stride, in pixels. See `Settings.of`."""

    min_width: float | None = None
    max_width: float | None = None
    down_to: float | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 1 <= value <= MAX_IMAGE_SIDE:
                raise LpdError(f"{name} must be between 1 and {MAX_IMAGE_SIDE} px, got {value}")
        if self.stride is not None and not isinstance(self.stride, int):
            raise LpdError(f"stride must be an integer number of pixels, got {self.stride}")
        if self.min_width and self.max_width and self.min_width > self.max_width:
            raise LpdError(f"min_width {self.min_width:g} exceeds max_width {self.max_width:g}")

    def to_dict(self) -> dict[str, float | None]:
        """Return the options under their keys in a resume settings file. The keys are fixed."""
        return {
            "min_width": self.min_width,
            "max_width": self.max_width,
            "down_to": self.down_to,
            "stride": self.stride,
        }

    def accepts_width(self, width: int) -> bool:
        """Return whether `width` is between `min_width` and `max_width`."""
        return (self.min_width or 0) <= width <= (self.max_width or math.inf)


class PyramidLevel(NamedTuple):
    """One pyramid level: the image downsampled 2× `octave` times, then resized and padded."""

    octave: int
    width: int
    height: int
    column_count: int
    """The number of windows per row."""
    row_count: int
    step_x: int
    """Image pixels per level pixel, in 1/65536."""
    step_y: int
    score_bonus: int
    """Added to every window's score."""


class PyramidPlan(NamedTuple):
    """All scan parameters that depend on the image size."""

    width: int
    height: int
    octave_count: int
    """Includes the full resolution. Each 2× downsampling drops an odd last row or column."""
    levels: tuple[PyramidLevel, ...]
    """Finest first. Empty if the image is too small for one window."""
    pre_nms_top_k: int
    """The maximum number of peaks that become proposals."""
    top_k: int
    """The maximum number of proposals below `Model.keep_score` that reach the MLP stages."""
    megapixels_fixed: int
    """The area of the finest level in 1/16 megapixel, and at least one megapixel."""

    def compute_stage_top_k(self, stage: CascadeStage) -> int:
        """Return how many proposals below `stage.keep_score` the stage refines at most."""
        return (stage.top_k * self.megapixels_fixed) >> MEGAPIXEL_FRACTION_BITS


def count_octaves(width: int, height: int) -> int:
    """Return the number of octaves of an image, including the full resolution."""
    return max((min(width, height) // MIN_LEVEL_SIDE).bit_length(), 1)


def compute_zoom(model: Model, pixel_count: int) -> float:
    """Return the initial resize factor of `model` for an image of `pixel_count` pixels."""
    target_pixel_count = min(max(pixel_count, model.min_image_pixels), model.max_image_pixels)
    return min(math.sqrt(target_pixel_count / pixel_count), 2.0)


def compute_scale_factors(model: Model, scan_options: ScanOptions, pixel_count: int) -> list[float]:
    """Return the model's descending scale factors, extended or trimmed to the requested widths."""
    factors = [compute_zoom(model, pixel_count) * scale for scale in model.scales]
    ratio = (
        (factors[0] / factors[-1]) ** (1 / (len(factors) - 1))
        if factors[1:]
        else _DEFAULT_SCALE_RATIO
    )
    half_step = math.sqrt(ratio)
    widest = model.plate_widths.max() / (_REFINEMENT_WIDTH_RATIO if model.stages else 1)
    narrowest = model.plate_widths.min()

    requested_widths = [
        width
        for width in (scan_options.min_width, scan_options.max_width, scan_options.down_to)
        if width
    ]
    while requested_widths and factors[0] * half_step < widest / min(requested_widths):
        factors.insert(0, factors[0] * ratio)
    while requested_widths and factors[-1] / half_step > narrowest / max(requested_widths):
        factors.append(factors[-1] / ratio)
    finest = widest * half_step / scan_options.min_width if scan_options.min_width else math.inf
    coarsest = narrowest / half_step / scan_options.max_width if scan_options.max_width else 0
    return [scale for scale in factors if coarsest <= scale <= finest]


@lru_cache(maxsize=512)
def plan_pyramid(
    model: Model, scan_options: ScanOptions, width: int, height: int, pixel_count: int | None = None
) -> PyramidPlan:
    """Plan the scan of an image, or of a crop of an image.

    Args:
        model: The model whose window and scales define the levels.
        scan_options: The requested plate widths and stride.
        width, height: The size of the scanned image or crop, in pixels.
        pixel_count: The area of the uncropped image. Defaults to `width * height`.

    Returns:
        The plan, which is cached.

    Raises:
        ImageError: A side exceeds `MAX_IMAGE_SIDE`, or a level exceeds `MAX_LEVEL_PIXELS`.
    """
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ImageError(
            f"image size {width}×{height} exceeds the limit of {MAX_IMAGE_SIDE} px per side"
        )
    pixel_count = pixel_count or max(width * height, 1)
    stride = scan_options.stride or model.stride
    window_width, window_height = model.window_size
    octave_count = count_octaves(width, height)
    base_scale = compute_zoom(model, pixel_count) * model.scales[0]

    levels = []
    for scale in compute_scale_factors(model, scan_options, pixel_count):
        octave = min(max(math.floor(1e-9 - math.log2(scale)), 0), octave_count - 1)
        covered_x, covered_y = (width >> octave) << octave, (height >> octave) << octave
        w, h = round(covered_x * scale), round(covered_y * scale)
        column_count = (w + 2 * model.pad - window_width) // stride + 1
        row_count = (h + 2 * model.pad - window_height) // stride + 1
        if min(column_count, row_count) < 1 or min(w, h) < MIN_LEVEL_SIDE:
            break
        if w * h > MAX_LEVEL_PIXELS:
            raise ImageError(
                f"the requested plate width needs a pyramid level of {w}×{h}, which exceeds the "
                f"limit of {MAX_LEVEL_PIXELS // 10**6} megapixels; raise the minimum width"
            )
        steps = (covered_x << STEP_FRACTION_BITS) // w, (covered_y << STEP_FRACTION_BITS) // h
        bonus = round(model.octave_bonus * max(math.log2(base_scale / scale), 0))
        levels.append(PyramidLevel(octave, w, h, column_count, row_count, *steps, bonus))

    megapixels = levels[0].width * levels[0].height / 1e6 if levels else 0
    pre_nms_top_k = min(
        max(round(MIN_PRE_NMS_TOP_K * megapixels), MIN_PRE_NMS_TOP_K), MAX_PRE_NMS_TOP_K
    )
    top_k = min(round(model.top_k * max(megapixels, 1)), pre_nms_top_k)
    megapixels_fixed = round(max(megapixels, 1) * (1 << MEGAPIXEL_FRACTION_BITS))
    return PyramidPlan(
        width, height, octave_count, tuple(levels), pre_nms_top_k, top_k, megapixels_fixed
    )
