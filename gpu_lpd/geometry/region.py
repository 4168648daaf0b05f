"""Image regions: a region of interest for detection, or an always/never region for redaction."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np

from gpu_lpd.errors import LpdError
from gpu_lpd.geometry.boxes import Box, Plate

_CONTEXT_MARGIN_PIXELS = 32  # so that the crop includes all of a plate at the region's edge


class _ScanArea(ABC):
    """The part of each image in which plates are detected."""

    @abstractmethod
    def get_crop_slices(self, width: int, height: int) -> tuple[slice, slice]:
        """Return the row and column slices to scan in an image of this size."""

    @abstractmethod
    def contains_center(self, box: Box, width: int, height: int) -> bool:
        """Return whether the center of `box` is in the region, in an image of this size."""

    def filter_plates(self, plates: Sequence[Plate], width: int, height: int) -> list[Plate]:
        """Translate `plates` from crop to image coordinates, and keep those in the region."""
        rows, columns = self.get_crop_slices(width, height)
        translated = (plate.translate(columns.start, rows.start) for plate in plates)
        return [plate for plate in translated if self.contains_center(plate.box, width, height)]


class Region(_ScanArea):
    """A box in pixels, or a mask that is resized to each image.

    A plate is in the region if its center is in the box, or on a mask pixel above half of the
    mask's maximum.

    Args:
        area: A box (x, y, width, height), or an (h, w) mask.

    Raises:
        LpdError: `area` is neither a valid box nor a mask with a nonzero pixel.
    """

    def __init__(self, area: Sequence[int] | np.ndarray) -> None:
        values = np.asarray(area)
        self._mask: np.ndarray | None = None
        if values.ndim == 2 and values.any():
            self._mask = values > values.max() / 2
            self._box = tuple(cv2.boundingRect(self._mask.view(np.uint8)))
        elif values.ndim == 2:
            raise LpdError("a region mask must have a nonzero pixel, got an all-black mask")
        elif values.shape == (4,) and values[:2].min() >= 0 and values[2:].min() >= 1:
            self._box = tuple(round(value) for value in values.tolist())
        else:
            raise LpdError(
                "a region must be an (h, w) mask, or a box x,y,width,height with x, y >= 0 and "
                f"width, height >= 1, got {values.tolist() if values.ndim < 2 else values.shape}"
            )

    @property
    def digest(self) -> str:
        """A fingerprint of the box or mask."""
        if self._mask is None:
            return ",".join(map(str, self._box))
        return f"{self._mask.shape} {hashlib.sha256(self._mask.tobytes()).hexdigest()}"

    def get_crop_slices(self, width: int, height: int) -> tuple[slice, slice]:
        rows, columns = (height, width) if self._mask is None else self._mask.shape
        x, y, w, h = self._box
        scale_x, scale_y = width / max(columns, 1), height / max(rows, 1)
        return _expand_interval(y, h, scale_y), _expand_interval(x, w, scale_x)

    def rasterize(self, rows: slice, columns: slice, width: int, height: int) -> np.ndarray:
        """Return the region's (rows, columns) bool mask in a window of an image of this size."""
        ys, xs = np.arange(*rows.indices(height)), np.arange(*columns.indices(width))
        if self._mask is None:
            x, y, w, h = self._box
            return ((y <= ys) & (ys < y + h))[:, None] & ((x <= xs) & (xs < x + w))
        mask_height, mask_width = self._mask.shape
        mask_rows = self._mask[((2 * ys + 1) * mask_height) // (2 * height)]  # at pixel centers
        return mask_rows[:, ((2 * xs + 1) * mask_width) // (2 * width)]

    def contains_center(self, box: Box, width: int, height: int) -> bool:
        cx, cy = box[0] + box[2] / 2, box[1] + box[3] / 2
        if self._mask is None:
            x, y, w, h = self._box
            return x <= cx <= x + w and y <= cy <= y + h
        rows, columns = self._mask.shape
        return bool(self._mask[int(cy * rows / height), int(cx * columns / width)])


class RegionUnion(_ScanArea):
    """A union of regions, whose common bounding box is scanned once."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = tuple(regions)

    @property
    def digest(self) -> str:
        """A fingerprint that does not depend on the regions' order."""
        return " | ".join(sorted({region.digest for region in self._regions}))

    def get_crop_slices(self, width: int, height: int) -> tuple[slice, slice]:
        windows = (region.get_crop_slices(width, height) for region in self._regions)
        rows, columns = (
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*windows, strict=True)
        )
        return rows, columns

    def contains_center(self, box: Box, width: int, height: int) -> bool:
        return any(region.contains_center(box, width, height) for region in self._regions)


def _expand_interval(start: int, length: int, scale: float) -> slice:
    margin = _CONTEXT_MARGIN_PIXELS + length * scale / 8
    return slice(max(int(start * scale - margin), 0), math.ceil((start + length) * scale + margin))
