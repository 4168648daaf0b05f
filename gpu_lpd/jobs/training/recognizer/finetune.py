"""Fine-tune a recognizer on a user's labeled texts, and cross-validate the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from gpu_lpd.detector import Detector
from gpu_lpd.errors import LabelError
from gpu_lpd.jobs.training.comparison import ComparisonOutcome, compare_accuracies
from gpu_lpd.jobs.training.context import StepSeed, TrainingContext
from gpu_lpd.jobs.training.recognizer import real_plates
from gpu_lpd.jobs.training.recognizer.ctc_loss import compute_label_losses
from gpu_lpd.jobs.training.recognizer.network import FloatRecognizer
from gpu_lpd.jobs.training.recognizer.prediction import get_cpu_sampler, predict_text
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.replay import ReplaySamples, generate_replay_samples
from gpu_lpd.jobs.training.recognizer.samples import CROP_SIZE, encode_texts, normalize_label
from gpu_lpd.jobs.training.splits import FOLD_COUNT
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.recognizer import UNREADABLE, Recognizer
from gpu_lpd.reading import fold

_EPOCH_COUNT, _MAX_STEP_COUNT = 30, 600
_BATCH_SIZE = 12  # labeled plates, and as many replay samples
_LEARNING_RATE = 1.5e-4
_WARMUP_FRACTION = 0.1
_AUGMENTATION_STRENGTH = 1.5
_REPLAY_SAMPLE_COUNT = 1536
_CALIBRATION_SAMPLE_COUNT = 64  # labeled plates, and as many replay samples


@dataclass(frozen=True)
class FineTuningResult:
    """A fine-tuned recognizer, and its cross-validated comparison with the original.

    Attributes:
        recognizer: Fine-tuned on all the plates.
        plate_count: Plates that were trained on and tested.
        undetected_count: Plates with a text that were skipped because the detector missed them.
        unsupported_texts: Labels that were skipped because the recognizer cannot output them.
        trained_accuracy: The fraction of plates read correctly, with O as 0 and I as 1, each by a
            recognizer that was fine-tuned without any plate of the same text.
        default_accuracy: The same fraction for the original.
        outcome: How the former compares with the latter.
    """

    recognizer: Recognizer
    plate_count: int
    undetected_count: int
    unsupported_texts: tuple[str, ...]
    trained_accuracy: float
    default_accuracy: float
    outcome: ComparisonOutcome


def fine_tune_recognizer(
    context: TrainingContext, original: Recognizer, photos: Sequence[Photo]
) -> FineTuningResult:
    """Fine-tune `original` on the CPU, once for each fold and once on all the plates.

    Args:
        context: Gives the seed, and the device that detects the plates.
        original: The recognizer to start from.
        photos: Labeled images. Plates without a text are ignored.

    Returns:
        The new recognizer and the comparison.

    Raises:
        LabelError: Fewer than `FOLD_COUNT` different texts are usable.
    """
    rng = context.create_rng(StepSeed.FINE_TUNING)
    torch.manual_seed(context.seed)
    labels = [text for photo in photos for text in photo.texts if text]
    unsupported_texts = tuple(text for text in labels if not _is_supported(text))
    real_crops = _extract_labeled_crops(context, rng, photos)
    plates = real_crops.select("train")
    distinct_texts, groups = np.unique([fold(text) for text in plates.texts], return_inverse=True)
    if len(distinct_texts) < FOLD_COUNT:
        raise LabelError(
            f"fine-tuning the recognizer requires at least {FOLD_COUNT} detected plates with "
            f"different texts, got {len(distinct_texts)}; {len(labels)} labels have a text, of "
            f"which {len(unsupported_texts)} are outside the recognizer's alphabet or too long"
        )
    backgrounds = [*real_crops.select("background").crops, np.full(CROP_SIZE[::-1], 90, np.uint8)]
    replay = generate_replay_samples(rng, original, backgrounds, _REPLAY_SAMPLE_COUNT)

    folds = rng.permutation(len(distinct_texts))[groups] % FOLD_COUNT
    is_correct = np.empty(len(folds), bool)
    for index in context.track_progress(range(FOLD_COUNT), "Cross-validating", FOLD_COUNT):
        held_out = folds == index
        candidate = fit_recognizer(original, plates.take(~held_out), replay)
        is_correct[held_out] = _check_readings(candidate, plates.take(held_out))
    was_correct = _check_readings(original, plates)
    return FineTuningResult(
        recognizer=fit_recognizer(original, plates, replay),
        plate_count=len(folds),
        undetected_count=len(labels) - len(unsupported_texts) - len(folds),
        unsupported_texts=unsupported_texts,
        trained_accuracy=float(is_correct.mean()),
        default_accuracy=float(was_correct.mean()),
        outcome=compare_accuracies(is_correct, was_correct, groups),
    )


def fit_recognizer(original: Recognizer, plates: RealCrops, replay: ReplaySamples) -> Recognizer:
    """Minimize the CTC loss on `plates` plus the divergence from `original` on `replay`.

    The output layer and the normalization statistics are frozen, so that classes which `plates`
    lack are not suppressed.

    Args:
        original: The recognizer to start from. The result keeps its temperature.
        plates: Crops with encodable texts.
        replay: From `generate_replay_samples`.

    Returns:
        The quantized result.
    """
    crops = torch.from_numpy(plates.crops)
    targets = torch.from_numpy(encode_texts(plates.texts.tolist()))

    def draw_batch(count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        indices, replayed = (torch.randint(len(x), (count,)) for x in (crops, replay.patches))
        strength = torch.tensor(_AUGMENTATION_STRENGTH)
        patches = get_cpu_sampler().sample_augmented(crops[indices], strength)
        patches = torch.cat([patches, replay.patches[replayed]])
        return patches, targets[indices], replay.probabilities[replayed]

    calibration_patches = draw_batch(_CALIBRATION_SAMPLE_COUNT)[0]
    network = FloatRecognizer().eval()
    network.load_quantized(original, calibration_patches)
    network.convolutions[-1].requires_grad_(False)
    network.output_biases.requires_grad_(False)
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    step_count = min(math.ceil(_EPOCH_COUNT * len(crops) / _BATCH_SIZE), _MAX_STEP_COUNT)
    for step in range(step_count):
        factor = min((step + 1) / (_WARMUP_FRACTION * step_count), 1 - step / step_count)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * factor
        patches, labels, probabilities = draw_batch(_BATCH_SIZE)
        label_logits, replay_logits = network(patches).chunk(2)
        cross_entropies = -(probabilities * replay_logits.log_softmax(2)).sum((1, 2))
        optimizer.zero_grad()
        (compute_label_losses(label_logits, labels) + cross_entropies).mean().backward()
        optimizer.step()
    return replace(network.quantize(calibration_patches), temperature=original.temperature)


def _is_supported(text: str) -> bool:
    return UNREADABLE not in text and bool(normalize_label(text))


def _extract_labeled_crops(
    context: TrainingContext, rng: Generator, photos: Sequence[Photo]
) -> RealCrops:
    detector = Detector(device=context.device, threshold=real_plates.DETECTION_THRESHOLD)
    plates = [
        real_plates.RealPlate("", str(photo.path), plate.corners, text, 1.0)
        for photo in context.track_progress(photos, "Detecting", len(photos))
        for plate, _, text in real_plates.match_labels(photo, detector.detect(photo.path))
        if text and _is_supported(text)
    ]
    return real_plates.extract_real_crops(rng, plates, ["train"] * len(plates))


def _check_readings(recognizer: Recognizer, plates: RealCrops) -> np.ndarray:
    """Return whether `recognizer` reads each plate correctly: bool (n,)."""
    pairs = zip(plates.crops, plates.texts.tolist(), strict=True)
    return np.array(
        [fold(predict_text(recognizer, crop, text).text) == fold(text) for crop, text in pairs]
    )
