"""Train or fine-tune a detection model or the recognizer on labeled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from gpu_lpd.detector import Detector
from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.evaluation import DetectionMetrics, detect_labeled_images, measure
from gpu_lpd.jobs.evaluation.detection_metrics import ImageResult
from gpu_lpd.jobs.training.comparison import ComparisonOutcome, compare_results
from gpu_lpd.jobs.training.context import StepSeed, TrainingContext
from gpu_lpd.jobs.training.finetune import fine_tune_model, generate_fine_tuning_samples
from gpu_lpd.jobs.training.hog_svm.trainer import train_hog_svm
from gpu_lpd.jobs.training.splits import FOLD_COUNT, require_plates, sample_photos, split_folds
from gpu_lpd.media.labels import Photo, read_datasets, read_photos_per_dataset
from gpu_lpd.modeling.model import Model, load_model
from gpu_lpd.modeling.recognizer import Recognizer
from gpu_lpd.utils.cpu_threads import count_usable_cores

if TYPE_CHECKING:
    from gpu_lpd.jobs.training.recognizer.finetune import FineTuningResult

__all__ = ["ComparisonOutcome", "TrainingResult", "train", "train_recognizer"]

MAX_FINE_TUNING_IMAGES = 2000
"""Fine-tuning uses a random sample of a larger dataset."""


@dataclass(frozen=True)
class TrainingResult:
    """A trained model and, for the `default` preset, its comparison with the `default` model.

    Attributes:
        model: The trained model.
        trained_metrics: Cross-validated metrics of the fine-tuned model. None for other presets.
        default_metrics: Metrics of the `default` model on the same images. None for other presets.
        verdict: Outcome of the bootstrap comparison of the two. None for other presets.
    """

    model: Model
    trained_metrics: DetectionMetrics | None = None
    default_metrics: DetectionMetrics | None = None
    verdict: ComparisonOutcome | None = None

    def format_conclusion(self, name: str) -> str:
        """Format `verdict` as a sentence about the model `name`; empty if `verdict` is None."""
        return self.verdict.format_conclusion(name) if self.verdict else ""


def train(
    datasets: Sequence[str | Path],
    *,
    preset: str = "default",
    seed: int = 0,
    device: str = "auto",
    classes: Sequence[str] = (),
    progress: bool = False,
) -> TrainingResult:
    """Train a detection model.

    Args:
        datasets: Paths of labeled datasets. The training split is read where there is one.
        preset: `default` fine-tunes the shipped model, `full` trains the same architecture from
            scratch, and `paper` trains the HOG + SVM detector of Prates et al. (2013).
        seed: Random seed.
        device: Device that runs detection on whole images.
        classes: Names of the label classes that are license plates.
        progress: Whether to show progress bars.

    Returns:
        The model, with cross-validated metrics for the `default` preset.

    Raises:
        LpdError: `preset` is unknown, or `full` lacks the `train` extra or a font.
        LabelError: A dataset is invalid or has too few images with a plate.
        DeviceError: `device` is unavailable.
    """
    if preset not in ("default", "full", "paper"):
        raise LpdError(f"unknown preset {preset!r}: use default, full or paper")
    device = Detector("paper", device=device).device  # validate before training starts
    context = TrainingContext(seed, progress, device)
    if preset == "full":
        if not (find_spec("torch") and find_spec("loky")):
            raise LpdError('--preset full needs PyTorch: run pip install ".[train]" in the project')
        from gpu_lpd.jobs.training.cascade.trainer import TrainingSchedule, train_cascade

        photos_per_dataset = read_photos_per_dataset(
            datasets, classes=classes, split="train", verbose=progress
        )
        with context.with_workers(count_usable_cores()) as pooled_context:
            return TrainingResult(
                train_cascade(photos_per_dataset, pooled_context, TrainingSchedule())
            )

    photos = read_datasets(datasets, classes=classes, split="train", verbose=progress)
    if preset == "paper":
        return TrainingResult(train_hog_svm(photos, seed=seed, device=device, progress=progress))
    require_plates(photos)
    with threadpool_limits(1):  # makes the result independent of the core count
        return _fine_tune_and_cross_validate(
            context,
            sample_photos(
                photos, MAX_FINE_TUNING_IMAGES, context.create_rng(StepSeed.IMAGE_SAMPLING)
            ),
        )


def train_recognizer(
    datasets: Sequence[str | Path],
    *,
    seed: int = 0,
    device: str = "auto",
    classes: Sequence[str] = (),
    progress: bool = False,
) -> "FineTuningResult":
    """Fine-tune the built-in recognizer on labeled plate texts.

    Args:
        datasets: Paths of labeled datasets. The training split is read where there is one.
        seed: Random seed.
        device: Device that detects the plates. Training runs on the CPU.
        classes: Names of the label classes that are license plates.
        progress: Whether to show progress bars.

    Returns:
        The recognizer, and its cross-validated comparison with the built-in one.

    Raises:
        LpdError: The `train` extra is not installed.
        LabelError: A dataset is invalid or has too few different texts.
        DeviceError: `device` is unavailable.
    """
    if not find_spec("torch"):
        raise LpdError('--recognizer needs PyTorch: run pip install ".[train]" in the project')
    from gpu_lpd.jobs.training.recognizer.finetune import fine_tune_recognizer

    context = TrainingContext(seed, progress, device)
    photos = read_datasets(datasets, classes=classes, split="train", verbose=progress)
    sampled_photos = sample_photos(
        [photo for photo in photos if any(photo.texts)],
        MAX_FINE_TUNING_IMAGES,
        context.create_rng(StepSeed.IMAGE_SAMPLING),
    )
    return fine_tune_recognizer(context, Recognizer.load(), sampled_photos)


def _fine_tune_and_cross_validate(
    context: TrainingContext, photos: Sequence[Photo]
) -> TrainingResult:
    """Fine-tune `default` on all images, and evaluate the procedure by cross-validation."""
    default_model = load_model("default")
    samples_by_photo = dict(
        zip(photos, generate_fine_tuning_samples(context, default_model, photos), strict=True)
    )

    def fine_tune_on(subset: Sequence[Photo]) -> Model:
        return fine_tune_model(
            default_model,
            context.create_rng(StepSeed.FINE_TUNING),
            [samples_by_photo[photo] for photo in subset],
        )

    def detect_on(model: Model, subset: Sequence[Photo]) -> list[ImageResult]:
        return detect_labeled_images(Detector(model, device=context.device, threshold=0), subset)

    tuned_results: list[ImageResult] = []
    for training_photos, validation_photos in context.track_progress(
        split_folds(photos, seed=context.seed), "Cross-validating", FOLD_COUNT
    ):
        tuned_results += detect_on(fine_tune_on(training_photos), validation_photos)
    default_results = detect_on(default_model, [photo for photo, _ in tuned_results])
    trained_metrics, default_metrics = (
        measure(results, threshold=default_model.threshold)
        for results in (tuned_results, default_results)
    )
    return TrainingResult(
        fine_tune_on(photos),
        trained_metrics,
        default_metrics,
        compare_results(tuned_results, default_results, default_model.threshold),
    )
