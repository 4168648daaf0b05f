"""Train the proposal stage: one linear SVM template per plate size, aspect ratio and angle."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.linear_model import SGDClassifier

from gpu_lpd.backends.cpu.hog import compute_window_descriptor
from gpu_lpd.backends.cpu.nms import find_peaks
from gpu_lpd.backends.cpu.pyramid import build_level
from gpu_lpd.backends.cpu.roi_align import roi_align
from gpu_lpd.backends.cpu.window_scores import score_windows
from gpu_lpd.jobs.training.context import StepSeed, TrainingContext
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.augmentation import AugmentationConfig, augment_scene
from gpu_lpd.jobs.training.data.scenes import AnnotatedImage
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import MAX_LEVEL_PIXELS, ScanOptions, plan_pyramid

HOG_CONFIG = HogConfig(
    block_stride=2,
    bins=4,
    centered_bins=True,
    sqrt_normalize=True,
    epsilon=32,
    split_gradients=True,
)
WINDOW_SIZE = 48, 48
SVM_MARGIN = 20_000
"""The SVM margin, in integer score units."""


class TemplateSpec(NamedTuple):
    """The plate distribution of one template. Each field is a (center, spread) pair."""

    size: tuple[float, float]
    """Square root of the area in pixels, and the maximum deviation of its logarithm."""
    aspect: tuple[float, float]
    """Width / height, and the standard deviation of its logarithm."""
    angle: tuple[float, float]
    """Rotation, in degrees."""
    y_offset: tuple[float, float] = (0, 4)
    """Downward offset from the window's center, in pixels."""


_OCTAVE_SIZE_RANGE, _TINY_SIZE_RANGE = (22, 0.37), (13.5, 0.24)
TEMPLATE_SPECS = (
    TemplateSpec(_OCTAVE_SIZE_RANGE, (4.2, 0.25), (0, 11)),
    TemplateSpec(_OCTAVE_SIZE_RANGE, (2.5, 0.25), (0, 11)),
    TemplateSpec(_OCTAVE_SIZE_RANGE, (1.45, 0.25), (0, 13)),
    # A tiny plate is no taller than the stride, so it needs a template for each vertical offset.
    TemplateSpec(_TINY_SIZE_RANGE, (2.9, 0.5), (0, 8), y_offset=(-2, 2)),
    TemplateSpec(_TINY_SIZE_RANGE, (2.9, 0.5), (0, 8), y_offset=(2, 2)),
    *(
        TemplateSpec(_OCTAVE_SIZE_RANGE, (2.8, 0.5), (angle, 17))
        for angle in (27, -27, 58, -58, 90)
    ),
)

_SIZES, _SIZE_SPREADS = np.transpose([spec.size for spec in TEMPLATE_SPECS])
_ASPECTS, _ASPECT_SPREADS = np.transpose([spec.aspect for spec in TEMPLATE_SPECS])
_ANGLES, _ANGLE_SPREADS = np.radians([spec.angle for spec in TEMPLATE_SPECS]).T
_Y_OFFSETS, _Y_OFFSET_SPREADS = np.transpose([spec.y_offset for spec in TEMPLATE_SPECS])
_ROTATED_TEMPLATE_PENALTY = SVM_MARGIN // 4  # most plates are upright
_TEMPLATE_QUADS = quad_ops.from_vectors(
    np.zeros(len(TEMPLATE_SPECS)),
    _SIZES / 2 * np.sqrt(_ASPECTS) * np.exp(1j * _ANGLES),
    _SIZES / 2 / np.sqrt(_ASPECTS) * np.exp(1j * (_ANGLES + np.pi / 2)),
)


def create_untrained_model() -> Model:
    """Create a model with the proposal stage's geometry, zero weights and no cascade."""
    stride = HOG_CONFIG.cells_per_block * HOG_CONFIG.cell_size
    column_count, row_count = (side // stride for side in WINDOW_SIZE)
    return Model(
        hog_config=HOG_CONFIG,
        weights=np.zeros(
            (len(_TEMPLATE_QUADS), row_count, column_count, HOG_CONFIG.channels), np.int8
        ),
        biases=np.zeros(len(_TEMPLATE_QUADS), np.int32),
        template_axes=quad_ops.to_fixed(_TEMPLATE_QUADS)[:, 2:6].astype(np.int32),
        stride=stride,
        scales=tuple(0.5**octave for octave in range(12)),
        pad=min(WINDOW_SIZE) // 2 - stride // 2,
        min_image_pixels=900_000,
        max_image_pixels=MAX_LEVEL_PIXELS,
        min_score=-2 * SVM_MARGIN,
        octave_bonus=SVM_MARGIN * 3 // 20,
        calibration=(1 / SVM_MARGIN, 0.0),
        threshold=0.5,
        cautious_threshold=0.5,
    )


def simulate_proposals(rng: Generator, plates: np.ndarray) -> np.ndarray:
    """Simulate a sliding-window proposal for each of the (n, 8) `plates`.

    Each proposal has the shape of a similar template, with noise in its size and position.
    """
    center, u, _, _ = quad_ops.to_vectors(plates)
    angle_errors = np.angle((u[:, None] / np.exp(1j * _ANGLES)) ** 2) / 2  # modulo 180°
    log_aspect_errors = np.log(
        np.divide(*quad_ops.compute_side_lengths(plates).T)[:, None] / _ASPECTS
    )
    mismatch = (angle_errors / 0.2) ** 2 + (log_aspect_errors / 0.4) ** 2
    template_indices = (rng.gumbel(size=mismatch.shape) - mismatch / 2).argmax(axis=1)
    sizes = np.sqrt(quad_ops.compute_areas(plates)) * np.exp(rng.normal(0, 0.28, len(plates)))
    quads = _TEMPLATE_QUADS[template_indices] * (sizes / _SIZES[template_indices])[:, None]
    offsets = rng.normal(0, 0.16, (len(plates), 2)) * sizes[:, None]
    quads[:, :2] = np.column_stack([center.real, center.imag]) + offsets
    return quads


def fit_templates(
    context: TrainingContext,
    annotated_images: Sequence[AnnotatedImage],
    augmentation: AugmentationConfig,
    *,
    scene_count: int,
) -> Model:
    """Fit the templates, with three rounds of negative mining.

    Args:
        context: The training run.
        annotated_images: The training images.
        augmentation: Applied to the scenes that provide positives.
        scene_count: Number of those scenes.

    Returns:
        A model with a trained proposal stage and no cascade.
    """
    rng, model = context.create_rng(StepSeed.TEMPLATE_IMAGES), create_untrained_model()
    images_with_plates = [
        annotated_image for annotated_image in annotated_images if len(annotated_image.plates)
    ]
    images = [
        images_with_plates[i] for i in rng.integers(len(images_with_plates), size=scene_count)
    ]
    positives_per_scene = context.map(
        StepSeed.TEMPLATE_POSITIVES,
        "Sampling positives",
        partial(_sample_positives, augmentation),
        images,
    )
    positives = [
        np.concatenate(descriptors) for descriptors in zip(*positives_per_scene, strict=True)
    ]
    negatives: list[np.ndarray] = []
    for i, fraction in enumerate((0.05, 0.15, 0.2)):
        images = [
            annotated_images[k]
            for k in rng.integers(len(annotated_images), size=int(fraction * scene_count) + 1)
        ]
        seed = StepSeed.TEMPLATE_NEGATIVES.for_round(i + 1)
        negatives += context.map(
            seed, f"Mining negatives {i + 1}", partial(_mine_negatives, model), images
        )
        model = _fit_svms(context, model, positives, np.concatenate(negatives))
    return replace(
        model, biases=model.biases - np.int32(_ROTATED_TEMPLATE_PENALTY) * (_ANGLES != 0)
    )


def _sample_positives(
    augmentation: AugmentationConfig, rng: Generator, annotated_image: AnnotatedImage
) -> list[np.ndarray]:
    """For each template, return one augmented plate's descriptor, or none if its shape differs.

    The plate keeps its aspect ratio, and is misaligned in the window as much as at inference.
    """
    scene, template_count = (
        augment_scene(rng, annotated_image.load_scene(), augmentation),
        len(TEMPLATE_SPECS),
    )
    plate = scene.plates[:1]
    if not len(plate):
        return [_compute_descriptors([])] * template_count
    center, u, _, _ = quad_ops.to_vectors(plate)
    mismatch = (
        np.log(np.divide(*quad_ops.compute_side_lengths(plate)[0]) / _ASPECTS) / _ASPECT_SPREADS
    )
    is_selected = rng.random(template_count) < np.exp(-(mismatch**2) / 2)
    angles = np.angle(u) - _ANGLES + rng.uniform(-1, 1, template_count) * _ANGLE_SPREADS
    angles += np.pi * (rng.random(template_count) < np.where(np.abs(_ANGLES) > 1, 0.5, 0.1))
    scale = (
        np.sqrt(quad_ops.compute_areas(plate))
        / _SIZES
        * np.exp(rng.uniform(-1, 1, template_count) * _SIZE_SPREADS)
    )
    step = scale * np.exp(1j * angles)  # one window pixel, as a vector in the scene
    dx, dy = rng.uniform(-1, 1, (2, template_count))
    center = center - step * (4 * dx + 1j * (_Y_OFFSETS + _Y_OFFSET_SPREADS * dy))
    windows = quad_ops.from_vectors(
        center, step * WINDOW_SIZE[0] / 2, 1j * step * WINDOW_SIZE[1] / 2
    )
    patches = roi_align(scene.octaves, quad_ops.to_fixed(windows), WINDOW_SIZE, WINDOW_SIZE)
    return [
        _compute_descriptors([patch] * int(selected))
        for patch, selected in zip(patches, is_selected, strict=True)
    ]


def _mine_negatives(
    model: Model, rng: Generator, annotated_image: AnnotatedImage, max_count: int = 20
) -> np.ndarray:
    """Describe the top-scoring background windows, or random ones if `model` is untrained."""
    scene = augment_scene(rng, annotated_image.load_scene(), AugmentationConfig())
    annotated_quads = np.vstack([scene.plates, scene.ignore_regions])
    scored_windows: list[tuple[int, np.ndarray]] = []
    for level in plan_pyramid(model, ScanOptions(), *scene.size).levels:
        pixels = build_level(scene.octaves, level, model.pad)
        if model.weights.any():
            scores = score_windows(pixels, model, model.stride)
        else:
            scores = rng.integers(SVM_MARGIN, size=(level.row_count, 1, level.column_count)).astype(
                np.float32
            )
        peaks = find_peaks(scores, 0, model.min_score)  # (n, 4): score, row, column, template
        peaks = peaks[np.argsort(-peaks[:, 0], kind="stable")[:max_count]]
        corners, quads = peaks[:, [2, 1]] * model.stride, _TEMPLATE_QUADS[peaks[:, 3]]
        quads[:, :2] = corners - model.pad + np.divide(WINDOW_SIZE, 2)
        is_background = ~quad_ops.compute_iou(
            quads * scene.size[0] / level.width, annotated_quads
        ).any(axis=1)
        for score, (x, y) in zip(peaks[is_background, 0], corners[is_background], strict=True):
            scored_windows.append(
                (score, pixels[y : y + WINDOW_SIZE[1] + 2, x : x + WINDOW_SIZE[0] + 2])
            )
    scored_windows.sort(key=lambda item: -item[0])
    return _compute_descriptors([window for _, window in scored_windows[:max_count]])


def _compute_descriptors(windows: Sequence[np.ndarray]) -> np.ndarray:
    length = WINDOW_SIZE[0] * WINDOW_SIZE[1] * HOG_CONFIG.bins // HOG_CONFIG.cell_size**2
    return np.array(
        [compute_window_descriptor(window, HOG_CONFIG) for window in windows], np.uint8
    ).reshape(-1, length)


def _fit_svms(
    context: TrainingContext, model: Model, positives: Sequence[np.ndarray], negatives: np.ndarray
) -> Model:
    """Fit one SVM for each array in `positives`, all against the same `negatives`."""
    mean = negatives.mean(axis=0, dtype=np.float32)
    weights, biases = np.zeros_like(model.weights), np.zeros_like(model.biases)
    for i, template_positives in enumerate(
        context.track_progress(positives, "Fitting templates", len(positives))
    ):
        if not len(template_positives):
            biases[i] = 2 * model.min_score  # no positives: disable the template
            continue
        inputs = np.concatenate([template_positives, negatives]) - mean
        inputs /= 255
        svm = SGDClassifier(
            alpha=7e-4,
            learning_rate="constant",
            eta0=1e-3,
            average=len(inputs),
            max_iter=5,
            tol=None,
            class_weight={True: 0.25 * len(negatives) / len(template_positives), False: 1},
            random_state=context.seed,
        )
        previous_weights = model.weights[i].ravel().astype(np.float32)
        initial_parameters = (
            previous_weights * 255 / SVM_MARGIN,
            (model.biases[i] + previous_weights @ mean) / SVM_MARGIN,
        )
        svm.fit(inputs, np.arange(len(inputs)) < len(template_positives), *initial_parameters)
        quantized = np.rint(svm.coef_[0] * SVM_MARGIN / 255).clip(-127, 127)
        weights[i].flat = quantized
        biases[i] = round(svm.intercept_[0] * SVM_MARGIN - quantized @ mean)
    return replace(model, weights=weights, biases=biases)
