"""Training samples for the cascade networks: RoI patches of proposals, and their targets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from gpu_lpd.backends.cpu.cascade import extract_roi_patches
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.scenes import Scene
from gpu_lpd.modeling.cascade import DELTAS, FLIP, IOU_QUALITY, OBJECTNESS, OUTPUT_COUNT
from gpu_lpd.modeling.fixed_point import DELTA_FRACTION_BITS, MAX_DELTA

NEGATIVE_IOU, POSITIVE_IOU = 0.1, 0.22
"""A proposal is negative below the first IoU with a plate, and positive from the second."""
# The IoU-quality target rises linearly from 0 to 1 between these IoUs.
_MIN_QUALITY_IOU, _MAX_QUALITY_IOU = (0.45, 0.8)
# A proposal at a larger angle to its plate is a negative.
_MIN_ANGLE_COSINE = np.cos(np.radians(55))
_MIN_PLATE_CONTRAST = 1.5  # minimum standard deviation inside a plate, in gray levels

# The sign change of each target when a patch is mirrored, and when it is rotated by 180°.
_MIRROR_SIGNS = np.array([1, 1, 1, -1, 1, 1, -1, -1, 1, 1, -1], np.float32)
_ROTATE_180_SIGNS = np.array([1, 1, 1, -1, -1, 1, 1, 1, 1, -1, -1], np.float32)


class RoiSamples(NamedTuple):
    """The RoI patches and targets of n proposals."""

    patches: np.ndarray
    """uint8 (n, branches, rows, columns)."""
    targets: np.ndarray
    """float32 (n, OUTPUT_COUNT): three probabilities, then the deltas. NaN is ignored."""

    @classmethod
    def from_proposals(
        cls, scene: Scene, quads: np.ndarray, plate_sizes: Sequence[tuple[int, int]]
    ) -> Self:
        """Extract patches and compute targets, dropping degenerate and ignored proposals.

        Args:
            scene: The image and its annotations.
            quads: (n, 8) proposals, in pixels.
            plate_sizes: Width and height of a proposal in each branch's patch, in pixels.
        """
        quads = quads[quad_ops.compute_areas(quads) > 4]
        targets = compute_targets(scene, quads)
        has_target = ~np.isnan(targets[:, IOU_QUALITY])
        fixed_quads = quad_ops.to_fixed(quads[has_target])
        return cls(
            np.stack(
                [extract_roi_patches(scene.octaves, fixed_quads, size) for size in plate_sizes], 1
            ),
            targets[has_target],
        )

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Concatenate `parts` along the sample axis."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, indices: np.ndarray) -> Self:
        """Copy the samples at `indices`."""
        return type(self)(self.patches[indices], self.targets[indices])

    def flip_randomly(
        self, rng: Generator, *, mirror_probability: float, rotate_probability: float
    ) -> None:
        """Randomly mirror samples and rotate them by 180°, in place, updating their targets."""
        selected = rng.random(len(self.patches)) < mirror_probability
        self.patches[selected] = self.patches[selected, :, :, ::-1]
        self.targets[selected] *= _MIRROR_SIGNS
        selected = rng.random(len(self.patches)) < rotate_probability
        self.patches[selected] = self.patches[selected, :, ::-1, ::-1]
        self.targets[selected] *= _ROTATE_180_SIGNS
        self.targets[selected, FLIP] = 1 - self.targets[selected, FLIP]


def compute_targets(scene: Scene, quads: np.ndarray) -> np.ndarray:
    """Compute `RoiSamples.targets` for the (n, 8) proposals `quads` in `scene`."""
    targets = np.full((len(quads), OUTPUT_COUNT), np.nan, np.float32)
    is_outside_ignored = (
        quad_ops.compute_iou(quads, scene.ignore_regions).max(axis=1, initial=0) < NEGATIVE_IOU / 2
    )
    targets[is_outside_ignored, OBJECTNESS] = targets[is_outside_ignored, IOU_QUALITY] = 0
    if not len(scene.plates):
        return targets

    ious = quad_ops.compute_iou(quads, scene.plates)
    matched = np.flatnonzero(ious.max(axis=1) >= NEGATIVE_IOU)
    best_ious, plate_indices = ious[matched].max(axis=1), ious[matched].argmax(axis=1)
    proposals, target_quads = quads[matched], scene.plates[plate_indices]
    cosines = np.cos(
        np.angle(quad_ops.to_vectors(target_quads)[1] / quad_ops.to_vectors(proposals)[1])
    )
    target_quads[cosines < 0] *= quad_ops.ROTATE_180
    deltas, max_delta = (
        quad_ops.compute_deltas(proposals, target_quads),
        MAX_DELTA / (1 << DELTA_FRACTION_BITS),
    )

    targets[matched, OBJECTNESS] = np.where(best_ious >= POSITIVE_IOU, 1, np.nan)
    targets[matched, IOU_QUALITY] = (
        (best_ious - _MIN_QUALITY_IOU) / (_MAX_QUALITY_IOU - _MIN_QUALITY_IOU)
    ).clip(0, 1)
    targets[matched, FLIP] = np.where(best_ious >= POSITIVE_IOU, cosines < 0, np.nan)
    targets[matched, DELTAS:] = deltas.clip(-max_delta, max_delta)
    misrotated = matched[np.abs(cosines) < _MIN_ANGLE_COSINE]
    targets[misrotated] = np.nan
    targets[misrotated, OBJECTNESS] = targets[misrotated, IOU_QUALITY] = 0
    targets[matched[_find_low_contrast_plates(scene)[plate_indices]]] = np.nan
    return targets


def _find_low_contrast_plates(scene: Scene) -> np.ndarray:
    """Return a bool mask of the plates whose contrast is too low to train on."""
    boxes = np.rint(quad_ops.to_boxes(scene.plates)).clip(0).astype(int)
    crops = (scene.image[y : y + height + 1, x : x + width + 1] for x, y, width, height in boxes)
    return np.array([not crop.size or crop.std() < _MIN_PLATE_CONTRAST for crop in crops])
