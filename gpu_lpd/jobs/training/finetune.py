"""The `default` preset: fine-tune the linear layers of the shipped refinement network."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from gpu_lpd.backends.cpu.cascade import conv_branches_forward, linear_forward
from gpu_lpd.errors import LabelError
from gpu_lpd.jobs.training.cascade.proposals import SampleGenerator
from gpu_lpd.jobs.training.cascade.pseudo_labels import generate_pseudo_labels
from gpu_lpd.jobs.training.cascade.quantization import (
    OUTPUT_SCALES,
    dequantize_layer,
    quantize_layer,
)
from gpu_lpd.jobs.training.context import StepSeed, TrainingContext
from gpu_lpd.jobs.training.data.augmentation import AugmentationConfig
from gpu_lpd.jobs.training.data.scenes import MIN_PLATE_SQRT_AREA, AnnotatedImage
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.cascade import (
    DELTAS,
    LOGIT_FRACTION_BITS,
    OUTPUT_COUNT,
    CascadeStage,
    RefinementNetwork,
)
from gpu_lpd.modeling.model import Model

_SCENE_COUNT, _MAX_SCENES_PER_IMAGE = 2000, 20
_STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 500, 256, 2e-4
_ACTIVATION_SCALE = 1 / 64  # scale of features and hidden activations in the optimizer
# Balances the logits and the regression deltas in the squared error.
_OUTPUT_GAINS = np.where(np.arange(OUTPUT_COUNT) < DELTAS, 0.25, 5.0)
_LOGIT_MARGIN = 3.0  # a positive's target above the model's threshold, which is not changed


class FineTuningSamples(NamedTuple):
    """One image's inputs and regression targets for the linear layers."""

    features: np.ndarray
    """uint8 (n, feature count): the outputs of the convolutional branches."""
    outputs: np.ndarray
    """float32 (n, OUTPUT_COUNT): target logits, then regression deltas."""


def generate_fine_tuning_samples(
    context: TrainingContext, model: Model, photos: Sequence[Photo]
) -> list[FineTuningSamples]:
    """Generate augmented samples from each image, assuming tight and complete labels.

    Args:
        context: The training run.
        model: The cascade model to fine-tune.
        photos: Labeled images.

    Returns:
        The samples of each image, in the order of `photos`.

    Raises:
        LabelError: No plate is large enough to train on.
    """
    annotated_images = generate_pseudo_labels(
        context, photos, _get_last_network(model), trust_labels=True
    )
    if not any(len(annotated_image.plates) for annotated_image in annotated_images):
        raise LabelError(
            f"no plate is large enough to train on: the minimum area is "
            f"{MIN_PLATE_SQRT_AREA**2} pixels"
        )
    scene_count = min(_SCENE_COUNT // (2 * len(photos)) + 1, _MAX_SCENES_PER_IMAGE)
    sample_generator = SampleGenerator(
        model=model,
        augmentation=AugmentationConfig(),
        scanned_scene_count=scene_count,
        unscanned_scene_count=scene_count,
        labels_complete=True,
    )
    return context.map(
        StepSeed.FINE_TUNING_SAMPLES,
        "Generating samples",
        partial(_generate_image_samples, sample_generator),
        annotated_images,
    )


def fine_tune_model(model: Model, rng: Generator, samples: Sequence[FineTuningSamples]) -> Model:
    """Fine-tune the last network's linear layers. Templates and convolutions are frozen.

    Args:
        model: The cascade model to start from.
        rng: Draws the minibatches.
        samples: The output of `generate_fine_tuning_samples` for the training images.

    Returns:
        A copy of `model` with the new layers.
    """
    network = _get_last_network(model)
    features, outputs = map(np.concatenate, zip(*samples, strict=True))
    hidden_scales = (
        np.full(features.shape[1], _ACTIVATION_SCALE),
        np.full(len(network.hidden.biases), _ACTIVATION_SCALE),
    )
    output_scales = hidden_scales[1], OUTPUT_SCALES * _OUTPUT_GAINS
    initial_layers = (
        dequantize_layer(network.hidden, hidden_scales),
        dequantize_layer(network.output, output_scales),
    )

    def sample_batch() -> tuple[np.ndarray, np.ndarray]:
        indices = rng.integers(len(features), size=_BATCH_SIZE)
        return features[indices] * np.float32(_ACTIVATION_SCALE), (
            outputs[indices] * _OUTPUT_GAINS
        ).astype(np.float32)

    mlp = MLPRegressor(
        hidden_layer_sizes=len(network.hidden.biases),
        alpha=0,
        batch_size=_BATCH_SIZE,
        learning_rate_init=_LEARNING_RATE,
        shuffle=False,
        max_iter=1,
        warm_start=True,
    )
    mlp.partial_fit(*sample_batch())  # allocates the estimator's parameters
    for layer_index, (weights, biases) in enumerate(initial_layers):
        mlp.coefs_[layer_index][:], mlp.intercepts_[layer_index][:] = weights, biases
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mlp.fit(*sample_batch())  # resets the optimizer state, keeping these weights
    for _ in range(_STEP_COUNT):
        mlp.partial_fit(*sample_batch())

    tuned_network = replace(
        network,
        hidden=quantize_layer(mlp.coefs_[0], mlp.intercepts_[0], hidden_scales),
        output=quantize_layer(mlp.coefs_[1], mlp.intercepts_[1], output_scales),
    )
    stages = (
        replace(stage, network=tuned_network) if stage.network is network else stage
        for stage in _get_cascade_stages(model)
    )
    return replace(model, stages=tuple(stages))


def _generate_image_samples(
    sample_generator: SampleGenerator, rng: Generator, annotated_image: AnnotatedImage
) -> FineTuningSamples:
    """Use the network's outputs as targets, corrected where the labels contradict them.

    Logits inside the margin are also corrected. Leaving the others unchanged preserves the
    network's behavior on other plates and on samples that it already classifies correctly.
    """
    network, (_, samples) = (
        _get_last_network(sample_generator.model),
        sample_generator(rng, annotated_image),
    )
    samples.flip_randomly(rng, mirror_probability=0.3, rotate_probability=0.1)
    features = conv_branches_forward(list(samples.patches.swapaxes(0, 1)), network)
    outputs, targets = linear_forward(features, network) * OUTPUT_SCALES, samples.targets
    logits, class_targets = outputs[:, :DELTAS], targets[:, :DELTAS]
    np.maximum(
        logits,
        _compute_threshold_logit(sample_generator.model) + _LOGIT_MARGIN,
        out=logits,
        where=class_targets == 1,
    )
    np.minimum(logits, -_LOGIT_MARGIN, out=logits, where=class_targets == 0)
    np.copyto(outputs[:, DELTAS:], targets[:, DELTAS:], where=~np.isnan(targets[:, DELTAS:]))
    return FineTuningSamples(features.astype(np.uint8), outputs.astype(np.float32))


def _compute_threshold_logit(model: Model) -> float:
    """Compute the uncalibrated network logit that corresponds to `model.threshold`."""
    slope, offset = model.calibration
    return (
        (math.log(model.threshold / (1 - model.threshold)) - offset)
        / slope
        / (1 << LOGIT_FRACTION_BITS)
    )


def _get_cascade_stages(model: Model) -> list[CascadeStage]:
    return [stage for stage in model.stages if isinstance(stage, CascadeStage)]


def _get_last_network(model: Model) -> RefinementNetwork:
    return _get_cascade_stages(model)[-1].network
