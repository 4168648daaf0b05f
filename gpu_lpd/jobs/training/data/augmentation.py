"""Scene augmentation: random warps and crops, synthetic plates, distractors and photometry."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.geometry.quad_params import compute_corners
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.photometric import apply_photometric_augmentation, sample_viewpoint
from gpu_lpd.jobs.training.data.scenes import Scene
from gpu_lpd.jobs.training.data.synthetic.distractors import render_distractor
from gpu_lpd.jobs.training.data.synthetic.plates import render_plate, sample_plate_aspect
from gpu_lpd.jobs.training.data.synthetic.text import choose_one

_SCENE_SIZE = np.array([416, 288])
_PLATE_SIZE_RANGES = (10, 24), (24, 60), (60, 120)  # square root of the area, in pixels
_PLATE_SIZE_PROBABILITIES = 0.26, 0.56, 0.18
_MIN_LEGIBLE_SQRT_AREA = 22  # a smaller plate needs its vehicle as context
_TIGHT_CROP_PROBABILITY = 0.2
_OFF_VEHICLE_FRACTION = 0.2  # scales `synthetic_probability` in scenes without a plate
_UNBOUNDED_MARGIN = 99
_MIN_SCENE_SIDE = 8


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Probabilities of the optional augmentations. Only synthetic content needs fonts."""

    synthetic_probability: float = 0
    """Probability that a synthetic plate replaces the real one."""
    synthetic_coverage: float = 1
    """Minimum side lengths of the synthetic plate, relative to the real one's."""
    recolor_probability: float = 0
    """Probability that a real plate's gray levels are remapped."""
    mean_distractor_count: float = 0
    """Mean of the Poisson-distributed number of synthetic distractors."""


def augment_scene(rng: Generator, source_scene: Scene, augmentation: AugmentationConfig) -> Scene:
    """Generate a small augmented scene around a random plate, or anywhere if there is none.

    Args:
        rng: Random generator.
        source_scene: A decoded training image. It is not modified.
        augmentation: Probabilities of the optional augmentations.

    Returns:
        A scene of at most 416 × 288 pixels, with the selected plate first.
    """
    source_scene = (
        replace(source_scene, plates=rng.permutation(source_scene.plates))
        if source_scene.plates[1:].size
        else source_scene
    )
    scene = _apply_random_warp(rng, source_scene)
    if not len(scene.plates):
        if rng.random() < augmentation.synthetic_probability * _OFF_VEHICLE_FRACTION:
            scene = _add_off_vehicle_plate(rng, scene)
    elif rng.random() < augmentation.synthetic_probability:
        scene = _replace_with_synthetic_plate(rng, scene, augmentation.synthetic_coverage)
    elif rng.random() < augmentation.recolor_probability:
        scene = _recolor_plate(rng, scene)
    for _ in range(rng.poisson(augmentation.mean_distractor_count)):
        scene = _add_distractor(rng, scene)
    if (
        quad_ops.compute_areas(scene.plates[:1]) > _MIN_LEGIBLE_SQRT_AREA**2
    ).all() or rng.random() < 0.5:
        scene = apply_photometric_augmentation(rng, scene)
    if len(scene.plates) and rng.random() < _TIGHT_CROP_PROBABILITY:
        return crop_near_subject(rng, scene, scene.plates[0])
    return scene.crop(0, 0, *scene.size)


def crop_near_subject(rng: Generator, scene: Scene, subject: np.ndarray) -> Scene:
    """Crop so that the image border truncates the (8,) quad `subject`, or lies close to it."""
    if quad_ops.compute_areas(subject[None]) < _MIN_LEGIBLE_SQRT_AREA**2:
        return scene.crop(0, 0, *scene.size)
    # Left, top, right and bottom, as fractions of the subject's sides.
    margins = rng.uniform(-0.03, 0.04, 4)
    if rng.random() < 0.5:
        margins += rng.exponential(0.2) * rng.random(4)
    if (uniform := rng.random()) < 0.32:
        side = rng.choice(4, p=[0.38, 0.08, 0.38, 0.16])
        margins = np.where(
            np.arange(4) == side, -rng.uniform(0, 0.3 if side % 2 else 0.5), _UNBOUNDED_MARGIN
        )
    elif uniform < 0.5:
        margins[rng.random(4) < 0.5] = _UNBOUNDED_MARGIN
    box = quad_ops.to_boxes(subject[None])[0]
    before, after = margins.reshape(2, 2) * box[2:]
    return _crop_to_box(scene, np.concatenate([box[:2] - before, before + box[2:] + after]))


def _apply_random_warp(rng: Generator, source_scene: Scene) -> Scene:
    sqrt_area = rng.uniform(*rng.choice(_PLATE_SIZE_RANGES, p=_PLATE_SIZE_PROBABILITIES))
    if len(source_scene.plates):
        center = source_scene.plates[0, :2]
        zoom = min(
            sqrt_area / np.sqrt(quad_ops.compute_areas(source_scene.plates)[0]), rng.uniform(1, 1.5)
        )
    else:
        center = rng.uniform(0.15, 0.85, 2) * source_scene.size
        zoom = np.exp(rng.uniform(-1, 0.5)) * min(1000 / max(source_scene.size), 1)
    centered_transform = np.eye(3)
    centered_transform[:2, :2] = zoom * sample_viewpoint(rng)
    centered_transform[2, :2] = rng.normal(0, (6e-4, 3e-4)).clip(-1e-3, 1e-3) * zoom  # perspective
    target_center = _SCENE_SIZE * rng.uniform(0.35, 0.65, 2)
    homography = _make_translation(target_center) @ centered_transform @ _make_translation(-center)
    scene = source_scene.warp(rng, homography, (_SCENE_SIZE[0], _SCENE_SIZE[1]))

    # Crop to the warped image, unless the homography sends a corner close to infinity.
    image_quad = quad_ops.from_boxes(np.array([[0, 0, *source_scene.size]]))
    if (compute_corners(image_quad)[0] @ homography[2, :2] + homography[2, 2]).min() < 0.2:
        return scene.crop(0, 0, *_SCENE_SIZE)
    return _crop_to_box(
        scene, quad_ops.to_boxes(quad_ops.apply_homography(image_quad, homography))[0]
    )


def _replace_with_synthetic_plate(rng: Generator, scene: Scene, coverage: float) -> Scene:
    """Paste a plate over the first one, usually in its shape, or elsewhere as on a motorcycle."""
    if rng.random() < 0.18:
        return _add_off_vehicle_plate(rng, scene)
    plate_quad = scene.plates[:1]
    width, height = quad_ops.compute_side_lengths(plate_quad)[0]
    aspect = width / height
    if rng.random() < 0.35:
        aspect = sample_plate_aspect(rng) * np.exp(rng.normal(-0.05, 0.12))
        _erase_plate(scene, plate_quad)
        stretch = np.sqrt(aspect * height / width)
        plate_quad = plate_quad * np.repeat([1, stretch, 1 / stretch, 1], 2)
    else:
        plate_quad = plate_quad * np.repeat([1, *(coverage * (1 + rng.exponential(0.05, 2))), 1], 2)
    plate_quad[0, 6:] += rng.normal(0, (0.008, 0.03)) @ plate_quad[0, 2:6].reshape(2, 2)
    scene.paste(rng, render_plate(rng, aspect), plate_quad[0])
    return replace(scene, plates=np.vstack([plate_quad, scene.plates[1:]]))


def _add_off_vehicle_plate(rng: Generator, scene: Scene) -> Scene:
    """Paste a plate where distractors go, so that position does not identify a distractor."""
    aspect = sample_plate_aspect(rng)
    quads = _sample_free_quad(rng, scene, aspect)
    for quad in quads:
        scene.paste(rng, render_plate(rng, aspect), quad)
    return replace(scene, plates=np.vstack([quads, scene.plates]))


def _erase_plate(scene: Scene, plate: np.ndarray) -> None:
    """Fill `plate` with the median gray level around it, in place."""
    inner, outer = (scene.rasterize(plate * np.repeat([1, k, k * 1.1, 1], 2)) for k in (1.08, 1.3))
    border_pixels = scene.image[outer > inner]
    if border_pixels.size:
        scene.image[:] = scene.image + (np.float32(np.median(border_pixels)) - scene.image) * inner


def _recolor_plate(rng: Generator, scene: Scene) -> Scene:
    """Remap the first plate's gray levels, because few real plates are dark or washed out."""
    mask = scene.rasterize(scene.plates[:1])
    inside = scene.image[mask > 0.5]
    if not inside.size:
        return scene
    foreground, background = np.percentile(inside, (5, 90))
    dark, light = rng.uniform(0, 60), rng.uniform(110, 240)
    inverted, colored = (light, dark), (dark / 2, dark / 2 + rng.uniform(35, 90))
    gray_levels = choose_one(rng, (inverted, inverted, colored, (rng.uniform(130, 230), 255)))
    curve = np.interp(np.arange(256), (foreground, background + 1), gray_levels).astype(np.float32)
    image = scene.image + (cv2.LUT(scene.image, curve) - scene.image) * mask
    return replace(scene, image=image.astype(np.uint8))


def _add_distractor(rng: Generator, scene: Scene) -> Scene:
    sprite = render_distractor(rng, on_vehicle=len(scene.plates) > 0)
    quads = _sample_free_quad(
        rng, scene, sprite.box[2] / sprite.box[3] * np.exp(rng.normal(-0.1, 0.2))
    )
    for quad in quads:
        scene.paste(rng, sprite, quad)
    return replace(scene, distractors=np.vstack([scene.distractors, quads]))


def _sample_free_quad(rng: Generator, scene: Scene, aspect: float) -> np.ndarray:
    """Sample a quad of about `aspect` that overlaps no annotation: (1, 8), or (0, 8)."""
    half_size = np.exp(rng.uniform(2.3, 3.8))
    axes = sample_viewpoint(rng).T * [[half_size * aspect**0.5], [half_size / aspect**0.5]]
    occupied_quads = np.vstack([scene.plates, scene.ignore_regions, scene.distractors])
    for center in rng.uniform(0.1, 0.9, (4, 2)) * scene.size:
        quad = np.array([[*center, *axes.flat, 0, 0]])
        if not quad_ops.compute_iou(quad * np.repeat([1, 1.5, 1.9, 1], 2), occupied_quads).any():
            return quad
    return quad_ops.EMPTY


def _crop_to_box(scene: Scene, box: np.ndarray) -> Scene:
    low = np.rint(box[:2]).clip(0, np.subtract(scene.size, _MIN_SCENE_SIDE))
    high = np.rint(box[:2] + box[2:]).clip(low + _MIN_SCENE_SIDE, scene.size)
    return scene.crop(*low.astype(int), *high.astype(int))


def _make_translation(offset: np.ndarray) -> np.ndarray:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]])
