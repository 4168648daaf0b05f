"""`Settings`: all parameters that determine detection results, independent of the device."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np

from gpu_lpd.errors import ImageError, LpdError
from gpu_lpd.geometry.region import Region, RegionUnion
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.methods import DetectionMethod
from gpu_lpd.methods.hog import HogMethod
from gpu_lpd.modeling.model import Model, load_model
from gpu_lpd.modeling.pyramid_plan import ScanOptions

RegionLike = Sequence[int] | np.ndarray | str | Path
"""A box (x, y, width, height), a mask, or the path of a mask."""


class ScanKeywords(TypedDict, total=False):
    """The keywords of `Settings.of` that select the plate sizes and the region of interest."""

    min_width: float | None
    max_width: float | None
    down_to: float | None
    stride: int | None
    region: RegionLike | Sequence[RegionLike] | None


class SettingsKeywords(ScanKeywords, total=False):
    """All keywords of `Settings.of`."""

    method: str
    threshold: float | None


@dataclass(frozen=True)
class Settings:
    """Immutable detector settings. They initialize no device, and are cheap to pickle."""

    method: DetectionMethod
    threshold: float
    scan_options: ScanOptions
    region: Region | RegionUnion | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise LpdError(f"threshold must be between 0 and 1, got {self.threshold}")

    @classmethod
    def of(
        cls,
        model: str | Path | Model = "default",
        *,
        method: str = "hog",
        threshold: float | None = None,
        min_width: float | None = None,
        max_width: float | None = None,
        down_to: float | None = None,
        stride: int | None = None,
        region: RegionLike | Sequence[RegionLike] | None = None,
    ) -> Self:
        """Validate the options, and load the model and any region masks.

        Args:
            model: `default`, `paper`, the path of a model file, or a `Model`.
            method: `hog`, or `texture`, which needs no model and runs on the CPU.
            threshold: The minimum score to report, in [0, 1]. Defaults to the model's.
            min_width, max_width: The range of plate widths to scan for and report, in pixels.
            down_to: Extend the scan down to at least this plate width, in pixels. Unlike
                `min_width`, it does not discard narrower detections.
            stride: The sliding-window stride in pixels. Defaults to the model's.
            region: The region of interest: a box (x, y, width, height), a mask, the path of a
                mask, or a list of these for their union.

        Returns:
            The settings.

        Raises:
            LpdError: An option is invalid, or a mask cannot be read.
            ModelError: The model cannot be loaded.
        """
        detection_method = _create_method(method, model, stride)
        return cls(
            detection_method,
            detection_method.threshold if threshold is None else threshold,
            ScanOptions(min_width=min_width, max_width=max_width, down_to=down_to, stride=stride),
            None if region is None else _parse_region(region),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON data, which a resumed run compares with the saved ones."""
        return {
            "model": self.method.digest,
            "threshold": self.threshold,
            **self.scan_options.to_dict(),
            "region": self.region.digest if self.region else None,
        }


def _create_method(name: str, model: str | Path | Model, stride: int | None) -> DetectionMethod:
    if name == "hog":
        return HogMethod(model if isinstance(model, Model) else load_model(model))
    if name != "texture":
        raise LpdError(f"unknown method {name!r}: use hog or texture")
    if model != "default" or stride:
        raise LpdError("the texture method takes neither a model nor a stride")
    from gpu_lpd.methods.texture import TextureMethod  # imported lazily to reduce start-up time

    return TextureMethod()


def _parse_region(region: Any) -> Region | RegionUnion:
    """Convert one `RegionLike` to a `Region`, or a list of them to a `RegionUnion`."""
    if isinstance(region, list | tuple) and region and all(map(_is_region_like, region)):
        return RegionUnion([load_region(area) for area in region])
    return load_region(region)


def _is_region_like(value: object) -> bool:
    if isinstance(value, str | os.PathLike | np.ndarray):
        return True
    return isinstance(value, Sequence) and len(value) == 4


def load_region(area: RegionLike) -> Region:
    """Create a `Region` from a box, a mask or the path of a mask.

    Raises:
        LpdError: `area` is invalid, or the mask file cannot be read.
    """
    try:
        return Region(read_gray(area) if isinstance(area, str | os.PathLike) else area)
    except ImageError as error:
        raise LpdError(f"cannot read the mask {error}") from None
