"""Operations on quads: a plate's four corners as a (4, 2) float array, in pixels."""

import math

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import ImageSize, Plate, round_corners

Quad = np.ndarray


def quad_to_plate(quad: Quad, size: ImageSize, score: float, track: int | None) -> Plate | None:
    """Return the plate with corners `quad`, or None if it is outside an image of `size`."""
    left, top = np.maximum(quad.min(axis=0), 0).round().astype(int).tolist()
    right, bottom = np.minimum(quad.max(axis=0), size).round().astype(int).tolist()
    if left >= right or top >= bottom:
        return None
    return Plate((left, top, right - left, bottom - top), score, round_corners(quad), track)


def compute_center(quad: Quad) -> np.ndarray:
    """Return the (2,) mean of the corners."""
    return quad.sum(axis=0) / 4


def compute_sqrt_area(quad: Quad) -> float:
    """Return the square root of the area, and at least 1 px."""
    return math.sqrt(max(cv2.contourArea(quad.astype(np.float32)), 1))


def compute_side_lengths(quad: Quad) -> np.ndarray:
    """Return the mean width and mean height as a (2,) array, each at least 1 px."""
    edges = np.linalg.norm(np.roll(quad, -1, axis=0) - quad, axis=1)
    return np.maximum(edges.reshape(2, 2).mean(axis=0), 1)


def measure_sides(plate: Plate) -> tuple[float, float]:
    """Return the mean width and the mean height of the plate's quadrilateral, in pixels."""
    a, b, c, d = plate.corners
    return (math.dist(a, b) + math.dist(d, c)) / 2, (math.dist(a, d) + math.dist(b, c)) / 2


def scale_quad(quad: Quad, factor: float) -> Quad:
    """Scale `quad` by `factor` about its center."""
    return compute_center(quad) + (quad - compute_center(quad)) * factor


def expand_quad(quad: Quad, margin_heights: float) -> Quad:
    """Add a margin of `margin_heights` plate heights on every side."""
    to_next, to_previous = np.roll(quad, -1, axis=0) - quad, np.roll(quad, 1, axis=0) - quad
    lengths = np.maximum(
        np.linalg.norm([to_next, to_previous], axis=2, keepdims=True), 1
    )  # (2, 4, 1)
    return quad - margin_heights * lengths.min() * (to_next / lengths[0] + to_previous / lengths[1])


def extend_quad(quad: Quad, left: float, right: float) -> Quad:
    """Extend the two ends by the fractions `left` and `right` of the width."""
    opposite = quad[[1, 0, 3, 2]]
    return quad + (quad - opposite) * np.array([[left], [right], [right], [left]])


def compute_overlap_fraction(a: Quad, b: Quad) -> float:
    """Return the intersection area divided by the area of the smaller quad."""
    intersection, _ = cv2.intersectConvexConvex(a.astype(np.float32), b.astype(np.float32))
    return intersection / min(compute_sqrt_area(a), compute_sqrt_area(b)) ** 2


def compute_size_ratio(a: Quad, b: Quad) -> float:
    """Return the linear size of the larger quad divided by that of the smaller."""
    ratio = compute_sqrt_area(a) / compute_sqrt_area(b)
    return max(ratio, 1 / ratio)


def align_corner_order(quad: Quad, reference: Quad) -> Quad:
    """Reorder the corners to match `reference`, since a plate may be detected upside down."""
    orders = (np.arange(4)[:, None] + np.arange(4)) % 4
    permutations = quad[np.vstack([orders, orders[:, ::-1]])]  # (8, 4, 2)
    return permutations[np.square(permutations - reference).sum(axis=(1, 2)).argmin()]


def interpolate_quads(a: Quad, b: Quad, fraction: float) -> Quad:
    """Interpolate linearly from `a` at `fraction=0` to `b` at `fraction=1`."""
    return a + (align_corner_order(b, a) - a) * fraction


def crosses_image_edge(quad: Quad, size: ImageSize) -> bool:
    """Return whether any corner is outside an image of `size`."""
    return bool((quad < 0).any() or (quad > size).any())
