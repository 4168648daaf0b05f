"""Operations on (n, 8) float quad parameters in pixels (see `geometry/quad_params.py`)."""

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.geometry.quad_params import (
    CORNER_COEFFICIENTS,
    QUAD_FRACTION_BITS,
    QUAD_PARAM_COUNT,
    compute_corners,
)

EMPTY = np.empty((0, QUAD_PARAM_COUNT))
ROTATE_180 = np.array([1, 1, -1, -1, -1, -1, 1, 1])
"""Multiplying by this gives the same quad, starting from its opposite corner."""


def to_fixed(quads: np.ndarray) -> np.ndarray:
    """Convert pixels to the backends' int64 fixed-point format."""
    return np.rint(quads * (1 << QUAD_FRACTION_BITS)).astype(np.int64)


def from_fixed(quads: np.ndarray) -> np.ndarray:
    """Convert the backends' fixed-point format to pixels."""
    return quads / (1 << QUAD_FRACTION_BITS)


def from_corners(points: np.ndarray) -> np.ndarray:
    """Convert (n, 4, 2) corners, clockwise from the plate's top left, to quads."""
    return (CORNER_COEFFICIENTS.T @ points / 4).reshape(-1, QUAD_PARAM_COUNT)


def from_boxes(boxes: np.ndarray) -> np.ndarray:
    """Convert (n, 4) boxes of x, y, width, height to axis-aligned quads."""
    quads = np.zeros((len(boxes), QUAD_PARAM_COUNT))
    quads[:, :2] = boxes[:, :2] + boxes[:, 2:] / 2
    quads[:, [2, 5]] = boxes[:, 2:] / 2
    return quads


def to_boxes(quads: np.ndarray) -> np.ndarray:
    """Compute the bounding boxes of quads: (n, 4) of x, y, width, height."""
    points = compute_corners(quads)
    top_left = points.min(axis=1)
    return np.hstack([top_left, points.max(axis=1) - top_left])


def from_vectors(center: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Build parallelograms from (n,) complex centers and half-axes, each as x + iy."""
    return np.column_stack([center, u, v, np.zeros(len(center), complex)]).view(float)


def to_vectors(quads: np.ndarray) -> np.ndarray:
    """Return the centers, u axes, v axes and tapers as a complex (4, n) array of x + iy."""
    return (quads[:, 0::2] + 1j * quads[:, 1::2]).T


def compute_side_lengths(quads: np.ndarray) -> np.ndarray:
    """Compute each quad's width and height: (n, 2)."""
    return 2 * np.hypot(quads[:, 2:6:2], quads[:, 3:6:2])


def compute_areas(quads: np.ndarray) -> np.ndarray:
    """Compute each quad's signed area, which is negative if it is mirrored: (n,)."""
    return 4 * (quads[:, 2] * quads[:, 5] - quads[:, 3] * quads[:, 4])


def apply_homography(quads: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Transform quads by an orientation-preserving (3, 3) homography."""
    points = compute_corners(quads) @ homography[:, :2].T + homography[:, 2]  # (n, 4, 3)
    return from_corners(points[..., :2] / points[..., 2:])


def extract_subquads(quads: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Extract a part of each quad.

    Args:
        quads: (n, 8).
        edges: (n, 4) left, top, right and bottom in quad coordinates, where the quad spans [-1, 1].

    Returns:
        (n, 8) quads.
    """
    s, t = edges[:, [0, 2, 2, 0]], edges[:, [1, 1, 3, 3]]
    terms = np.stack([np.ones_like(s), s, t, s * t], axis=2)  # (n, corner, term)
    return from_corners(terms @ quads.reshape(-1, 4, 2))


def compute_iou(first_quads: np.ndarray, second_quads: np.ndarray) -> np.ndarray:
    """Compute the pairwise IoU of (n, 8) and (m, 8) quads: (n, m)."""
    extent_sums = compute_side_lengths(first_quads).sum(axis=1)[:, None] + compute_side_lengths(
        second_quads
    ).sum(axis=1)
    may_overlap = (
        np.linalg.norm(first_quads[:, None, :2] - second_quads[:, :2], axis=2) < extent_sums / 2
    )
    first_corners, second_corners = (
        compute_corners(first_quads).astype(np.float32),
        compute_corners(second_quads).astype(np.float32),
    )
    intersection = np.zeros(may_overlap.shape)
    for i, j in np.argwhere(may_overlap):
        intersection[i, j] = cv2.intersectConvexConvex(first_corners[i], second_corners[j])[0]
    union = (
        np.abs(compute_areas(first_quads))[:, None]
        + np.abs(compute_areas(second_quads))
        - intersection
    )
    return np.clip(intersection / np.maximum(union, 1e-6), 0, 1)


def compute_deltas(proposals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Compute the (n, 8) deltas with which `apply_deltas` maps `proposals` to `targets`."""
    differences = targets.copy()
    differences[:, :6] -= proposals[:, :6]
    axes = proposals[:, 2:6].reshape(-1, 2, 2)
    return (differences.reshape(-1, 4, 2) @ np.linalg.inv(axes)).reshape(-1, QUAD_PARAM_COUNT)


def add_jitter(rng: Generator, quads: np.ndarray, amount: float | np.ndarray) -> np.ndarray:
    """Perturb quads into parallelograms, by `amount` times the typical proposal error."""
    noise = rng.standard_normal((7, len(quads))).clip(-2.5, 2.5) * amount
    center, u, v, _ = to_vectors(quads)
    return from_vectors(
        center + 0.2 * noise[0] * u + 0.24 * noise[1] * v,
        u * np.exp(0.17 * noise[2] + 0.1 * noise[4] + 0.11j * noise[5]),
        v * np.exp(0.18 * noise[3] + 0.1 * noise[4] + 0.08j * noise[5] + 0.13j * noise[6]),
    )
