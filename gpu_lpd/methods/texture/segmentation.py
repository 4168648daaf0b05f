"""Segment a gray image into binary masks in which characters are separate components."""

from collections.abc import Iterator

import cv2
import numpy as np

from gpu_lpd.methods.texture.mixture import fit_mixture

BLOCK_SIZE = 64
TEXTURE_RATIO = 0.75  # of the mean gradient magnitude over all blocks


def enhance_contrast(gray: np.ndarray) -> np.ndarray:
    """Sharpen the thin strokes of a uint8 (h, w) image, and stretch its range to [0, 255]."""
    sharpened = cv2.addWeighted(gray, 2.5, cv2.GaussianBlur(gray, (9, 9), 2), -1.5, 0)
    return cv2.normalize(sharpened, sharpened, 0, 255, cv2.NORM_MINMAX)


def find_textured_blocks(gray: np.ndarray) -> np.ndarray:
    """Return which blocks have a high mean gradient magnitude: bool (rows, columns).

    The sides of `gray` must be multiples of `BLOCK_SIZE`.
    """
    magnitude = cv2.magnitude(
        cv2.Sobel(gray, cv2.CV_32F, 1, 0, ksize=1), cv2.Sobel(gray, cv2.CV_32F, 0, 1, ksize=1)
    )
    texture = cv2.resize(
        magnitude, None, fx=1 / BLOCK_SIZE, fy=1 / BLOCK_SIZE, interpolation=cv2.INTER_AREA
    )
    return texture > TEXTURE_RATIO * texture.mean()


def compute_block_histograms(gray: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """Return the (n, 256) gray-level histograms of the n `selected` blocks, in raster order."""
    rows, columns = selected.shape
    blocks = gray.reshape(rows, BLOCK_SIZE, columns, BLOCK_SIZE).swapaxes(1, 2)[selected]
    bins = blocks + 256 * np.arange(len(blocks))[:, None, None]
    return np.bincount(bins.ravel(), minlength=256 * len(blocks)).reshape(-1, 256)


def iter_class_masks(gray: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield uint8 (h, w) masks of 0 and 1, each with whether it selects the darker pixels.

    A mixture is fitted to every textured block. The image is thresholded between the dark and the
    middle component, and between the middle and the light one. Each threshold gives two masks.
    """
    height, width = gray.shape
    padded = cv2.copyMakeBorder(
        gray, 0, -height % BLOCK_SIZE, 0, -width % BLOCK_SIZE, cv2.BORDER_REFLECT
    )
    textured = find_textured_blocks(padded)
    if not textured.any():
        return
    mixture = fit_mixture(compute_block_histograms(padded, textured))
    dark, middle, light = np.sort(mixture.means, axis=0)
    near_texture = cv2.dilate(textured.view(np.uint8), np.ones((3, 3), np.uint8))
    roi_mask = _upsample_block_grid(near_texture, cv2.INTER_NEAREST)[:height, :width]
    for block_thresholds in (dark + middle) / 2, (middle + light) / 2:
        grid = _fill_block_grid(block_thresholds, textured)
        thresholds = _upsample_block_grid(grid, cv2.INTER_LINEAR_EXACT)[:height, :width]
        darker = (gray < thresholds) & roi_mask
        yield darker, True
        yield darker ^ roi_mask, False


def _fill_block_grid(values: np.ndarray, textured: np.ndarray) -> np.ndarray:
    """Return a uint8 grid of the textured blocks' `values`; other blocks get the local mean."""
    grid = np.zeros(textured.shape, np.float32)
    grid[textured] = values
    neighbor_fraction = cv2.blur(textured.astype(np.float32), (5, 5))
    local_mean = cv2.blur(grid, (5, 5)) / np.maximum(neighbor_fraction, 1e-3)
    return np.where(textured, grid, local_mean).round().astype(np.uint8)


def _upsample_block_grid(grid: np.ndarray, interpolation: int) -> np.ndarray:
    return cv2.resize(grid, None, fx=BLOCK_SIZE, fy=BLOCK_SIZE, interpolation=interpolation)
