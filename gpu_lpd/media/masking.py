"""Mask plates and fixed regions in an image."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from gpu_lpd.errors import ImageError, LpdError
from gpu_lpd.geometry.boxes import ImageSize, Plate, box_intersection
from gpu_lpd.geometry.region import Region
from gpu_lpd.media.alpha import blend_with_black, make_seekable, read_alpha
from gpu_lpd.media.image_inputs import ImageLike, apply_transform, is_array

MASK_STYLES = ("fill", "blur", "pixelate")
DEFAULT_MASK_MARGIN = 0.5  # plate heights: about one character, which a quad may miss
MOSAIC_CELL_COUNT = 4  # along a mask's longer side, so that a cell spans at least two characters
_MAX_NEVER_OVERLAP = 2 / 3  # a detection with a larger fraction in `never` regions is excluded
_MAX_BOX_OVERHANG = 0.25  # box heights by which a detection's box may extend past its corners

CropSlices = tuple[slice, slice]  # rows, columns


def cover(
    image: ImageLike,
    plates: Iterable[Plate],
    *,
    style: str = "fill",
    margin: float = DEFAULT_MASK_MARGIN,
) -> Any:
    """Return a copy of `image` with `plates` masked, as `redact` masks them.

    Args:
        image: A path, encoded bytes, a binary file, a Pillow image or a uint8 array.
        plates: The plates to mask, in the pixel coordinates of the upright image.
        style: `fill`, `blur` or `pixelate`.
        margin: Padding on each side of a plate, in plate heights.

    Returns:
        For an array, an array with the same channels. For a file, a BGR array with transparent
        pixels blended with black. For a Pillow image, a Pillow image that keeps its transparency.

    Raises:
        LpdError: `style` or `margin` is invalid.
        ImageError: A box is not finite, is not in pixels, or lies outside the image.
    """
    masker = Masker(style=style, margin=margin)

    image = make_seekable(image)

    def mask_plates(pixels: np.ndarray) -> np.ndarray:
        output, size = pixels.copy(), (pixels.shape[1], pixels.shape[0])
        if not (is_array(image) or isinstance(image, Image.Image)):
            blend_with_black(output, read_alpha(image))
        shapes = [shape for plate in plates for shape in _list_valid_shapes(plate, size)]
        for window, mask in masker.compute_patches(shapes, size):
            masker.apply_mask(output[window], mask, has_alpha=output.shape[2:] == (4,))
        return output

    return apply_transform(image, mask_plates)


def _list_valid_shapes(plate: Plate, size: ImageSize) -> list[Plate]:
    """Validate `plate`, and add its box as a second shape if its corners lie elsewhere."""
    box = np.asarray(plate.box, float)
    if not np.isfinite(box).all() or box[2:].min() < 1 or box.max() <= 1:
        raise ImageError(
            f"box must be finite (x, y, width, height) in pixels, not normalized, got {plate.box}"
        )
    if not box_intersection(box, (0, 0, *size)).item():
        raise ImageError(f"box {plate.box} lies outside the {size[0]}×{size[1]} image")
    if not np.isfinite(plate.corners).all():
        raise ImageError(f"corners must be finite, got {plate.corners}")
    if plate.measure_box_overhang() > _MAX_BOX_OVERHANG * box[2:].min() + 1:
        return [plate, replace(plate, corners=())]
    return [plate]


class MaskPatch(NamedTuple):
    """A rectangular window of an image, and the (rows, columns) bool mask to apply within it."""

    slices: CropSlices
    mask: np.ndarray

    def downsample(self) -> "MaskPatch":
        """Return the patch for a half-resolution plane, rounded outward."""
        padded = np.pad(self.mask, [(side.start % 2, side.stop % 2) for side in self.slices])
        rows, columns = (slice(side.start // 2, (side.stop + 1) // 2) for side in self.slices)
        row_pairs = padded[::2] | padded[1::2]
        return MaskPatch((rows, columns), row_pairs[:, ::2] | row_pairs[:, 1::2])


@dataclass(frozen=True, kw_only=True)
class Masker:
    """Computes and applies redaction masks.

    Attributes:
        style: One of `MASK_STYLES`.
        margin: Padding on each side of a plate's quad, in plate heights.
        always: Regions that are masked in every image.
        never: Regions that are masked only by `always` regions and `explicit` plates.
    """

    style: str = "fill"
    margin: float = DEFAULT_MASK_MARGIN
    always: tuple[Region, ...] = ()
    never: tuple[Region, ...] = ()

    def __post_init__(self) -> None:
        if self.style not in MASK_STYLES:
            raise LpdError(f"style must be one of {', '.join(MASK_STYLES)}, got {self.style!r}")
        if not 0 <= self.margin < math.inf:
            raise LpdError(f"margin must be finite and at least 0, got {self.margin}")

    def compute_patches(self, plates: Iterable[Plate], size: ImageSize) -> list[MaskPatch]:
        """Return the patches for `plates` and the `always` regions in an image of `size`."""
        patches = []
        for plate in plates:
            patch = _rasterize_quad(plate.corners, self.margin, size)
            if patch and not self.is_excluded(plate, size):
                if self.never and not plate.explicit:
                    patch.mask[self._rasterize_never_regions(patch.slices, size)] = False
                patches.append(patch)
        return patches + [_rasterize_region(region, size) for region in self.always]

    def is_excluded(self, plate: Plate, size: ImageSize) -> bool:
        """Whether `plate` lies mostly in `never` regions, like a sign or a timestamp overlay."""
        patch = (
            _rasterize_quad(plate.corners, 0, size) if self.never and not plate.explicit else None
        )
        return bool(
            patch
            and self._rasterize_never_regions(patch.slices, size)[patch.mask].mean()
            > _MAX_NEVER_OVERLAP
        )

    def apply_mask(
        self,
        pixels: np.ndarray,
        mask: np.ndarray,
        fill_value: ArrayLike = 0,
        *,
        has_alpha: bool = False,
    ) -> None:
        """Obscure `pixels` in place where `mask` is true.

        Args:
            pixels: (h, w) or (h, w, channels) array.
            mask: (h, w) bool array.
            fill_value: The pixel value for the `fill` style.
            has_alpha: Whether the last channel is alpha. Masked pixels become opaque.
        """
        obscured = self.obscure_pixels(pixels, fill_value).reshape(pixels.shape)
        if has_alpha:  # the alpha channel alone could reveal the characters
            obscured[..., -1] = np.iinfo(pixels.dtype).max
        np.copyto(pixels, obscured, where=mask if pixels.ndim == 2 else mask[..., None])

    def obscure_pixels(self, pixels: np.ndarray, fill_value: ArrayLike = 0) -> np.ndarray:
        """Return an obscured copy of (h, w) or (h, w, channels) `pixels`, of the same dtype.

        The blur interpolates the mosaic's few cell averages. A true convolution would retain enough
        detail to recover the characters by deconvolution.
        """
        if self.style == "fill":
            return np.full_like(pixels, fill_value)
        height, width = pixels.shape[:2]
        grid = [max(MOSAIC_CELL_COUNT * side // max(width, height), 1) for side in (width, height)]
        cells = cv2.resize(pixels.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
        interpolation = cv2.INTER_LINEAR if self.style == "blur" else cv2.INTER_NEAREST
        return cv2.resize(cells, (width, height), interpolation=interpolation).astype(pixels.dtype)

    def _rasterize_never_regions(self, window: CropSlices, size: ImageSize) -> np.ndarray:
        return np.any([region.rasterize(*window, *size) for region in self.never], axis=0)


def _rasterize_quad(corners: ArrayLike, margin: float, size: ImageSize) -> MaskPatch | None:
    """Mask the pixels within `margin` plate heights of the convex hull of `corners`."""
    hull = cv2.convexHull(np.array(corners, np.float32)).reshape(-1, 2)  # clockwise, with y down
    padding = margin * min(cv2.minAreaRect(hull)[1])
    left, top = np.floor(np.maximum(hull.min(axis=0) - padding, 0)).astype(int).tolist()
    right, bottom = np.ceil(np.minimum(hull.max(axis=0) + padding, size)).astype(int).tolist()
    if left >= right or top >= bottom:
        return None
    xs = np.arange(left, right, dtype=np.float32) + 0.5
    ys = np.arange(top, bottom, dtype=np.float32)[:, None] + 0.5
    mask = np.ones((bottom - top, right - left), bool)
    for (x, y), (dx, dy) in zip(hull, np.roll(hull, -1, axis=0) - hull, strict=True):
        edge_offset = (
            padding * math.hypot(dx, dy) + (abs(dx) + abs(dy)) / 2
        )  # include partial pixels
        mask &= (xs - x) * dy <= (ys - y) * dx + edge_offset
    return MaskPatch((slice(top, bottom), slice(left, right)), mask) if mask.any() else None


@lru_cache(maxsize=8)  # called for every frame of a video
def _rasterize_region(region: Region, size: ImageSize) -> MaskPatch:
    mask = region.rasterize(slice(None), slice(None), *size)
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        raise ImageError(f"an always-masked region lies outside the {size[0]}×{size[1]} image")
    window = slice(y, y + height), slice(x, x + width)
    return MaskPatch(window, mask[window].copy())
