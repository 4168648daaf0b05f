"""The parameter study of Prates et al. (2013), used to tune a HOG template for one camera."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpu_lpd.detector import Detector
from gpu_lpd.jobs.evaluation.detection_metrics import DetectionMetrics, ImageResult, measure
from gpu_lpd.jobs.progress_bar import create_progress_bar
from gpu_lpd.jobs.training.hog_svm.trainer import (
    DEFAULT_SVM_COSTS,
    PAPER_GEOMETRY,
    TrainingBudget,
    fit_template_model,
    train_hog_svm,
)
from gpu_lpd.jobs.training.hog_svm.windows import TemplateGeometry
from gpu_lpd.jobs.training.splits import require_plates, sample_photos, split_folds
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.labels import Photo, read_datasets
from gpu_lpd.modeling.model import Model

PADDINGS = (0.0, 0.1, 0.2, 0.3)
CELL_SIZES, CELLS_PER_BLOCK = (4, 6, 9, 12), (1, 2, 3)
SCALE_COUNTS = (3, 5, 7, 11, 15)
RECALL_TOLERANCE = 0.005
"""Trials whose recall is within this difference of the best are ranked by speed."""
MAX_VALIDATION_IMAGES = 200
TRIAL_BUDGET = TrainingBudget(
    max_positives=500,
    max_negative_images=20,
    min_negatives=400,
    max_mined_images=8,
    max_hard_negatives=300,
    svm_costs=DEFAULT_SVM_COSTS,
)
_MAX_ASPECT, _MIN_PLATE_AREA = 8, 600


@dataclass(frozen=True)
class Trial:
    """The cross-validated metrics and speed of one template geometry."""

    geometry: TemplateGeometry
    metrics: DetectionMetrics
    seconds: float
    """Median detection time per image, excluding decoding."""

    @property
    def recall(self) -> float:
        return self.metrics.recall_at_1_fppi or 0


@dataclass(frozen=True)
class TuningResult:
    """The trials of each tuned parameter, and the model trained with the best geometry."""

    plate_sizes: np.ndarray = field(repr=False)
    """float (n, 2): width and height of each labeled plate, in pixels."""
    stages: dict[str, list[Trial]]
    best_trial: Trial
    model: Model = field(repr=False)

    def describe_plates(self) -> str:
        """Format the mean and standard deviation of the plates' width, height and aspect ratio."""
        widths, heights = self.plate_sizes.T
        return (
            f"{len(widths)} plates: {widths.mean():.1f} ± {widths.std():.1f} px wide, "
            f"{heights.mean():.1f} ± {heights.std():.1f} px tall, "
            f"aspect {np.mean(widths / heights):.2f} ± {np.std(widths / heights):.2f}"
        )

    def format_rows(self) -> list[dict[str, str]]:
        """Format the trials as table rows, with an asterisk on `best_trial`."""
        return [
            {
                "": "*" if trial is self.best_trial else "",
                "varying": stage,
                "window": "{}×{}".format(*trial.geometry.window_size),
                "padding": f"{trial.geometry.padding:.0%}",
                "cell": str(trial.geometry.cell_size),
                "block": str(trial.geometry.cells_per_block),
                "scales": str(trial.geometry.scale_count),
                "stride": str(trial.geometry.stride),
                **{
                    column: trial.metrics.format_row()[column]
                    for column in ("recall@1FPPI", "AP50", "mean IoU")
                },
                "ms/image": f"{1000 * trial.seconds:.1f}",
            }
            for stage, trials in self.stages.items()
            for trial in trials
        ]


def tune(
    datasets: Sequence[str | Path],
    *,
    seed: int = 0,
    device: str = "auto",
    classes: Sequence[str] = (),
    progress: bool = False,
) -> TuningResult:
    """Tune the template geometry by coordinate search, then train a model with the best one.

    Args:
        datasets: Paths of labeled datasets. The training split is read where there is one.
        seed: Random seed.
        device: Device that runs and times detection.
        classes: Names of the label classes that are license plates.
        progress: Whether to show progress bars.

    Returns:
        Every trial and the trained model.

    Raises:
        LabelError: A dataset is invalid or has too few images with a plate.
        DeviceError: `device` is unavailable.
    """
    device = Detector("paper", device=device).device  # validate before training starts
    photos = read_datasets(datasets, classes=classes, split="train", verbose=progress)
    require_plates(photos)
    sizes = np.vstack([photo.boxes[:, 2:] for photo in photos])
    validator = _CrossValidator(photos, seed, device)
    stages: dict[str, list[Trial]] = {}

    def run_stage(name: str, geometries: list[TemplateGeometry]) -> list[Trial]:
        progress_bar = create_progress_bar(
            geometries, f"Varying {name}", unit=" trials", enabled=progress
        )
        stages[name] = [validator.run_trial(geometry) for geometry in progress_bar]
        return [trial for trials in stages.values() for trial in trials]

    # Until it is tuned, the stride equals the cell size, which is the fastest to evaluate.
    base = TemplateGeometry(plate_size=choose_plate_size(sizes), stride=PAPER_GEOMETRY.cell_size)
    trials = run_stage("padding", [replace(base, padding=padding) for padding in PADDINGS])
    # Padding barely affects speed, so it is selected on accuracy alone.
    base = max(trials, key=lambda trial: (trial.recall, trial.metrics.ap50)).geometry
    grid = [
        replace(base, cell_size=cell_size, cells_per_block=cells_per_block, stride=cell_size)
        for cell_size in CELL_SIZES
        for cells_per_block in CELLS_PER_BLOCK
    ]
    base = select_best_trial(run_stage("cell and block", grid)).geometry
    base = select_best_trial(
        run_stage(
            "scales", [replace(base, scale_count=scale_count) for scale_count in SCALE_COUNTS]
        )
    ).geometry
    strides = sorted(
        {
            (base.cell_size + 1) // 2,
            base.cell_size,
            2 * base.cell_size,
            3 * base.cell_size,
            PAPER_GEOMETRY.stride,
        }
    )
    best_trial = select_best_trial(
        run_stage("stride", [replace(base, stride=stride) for stride in strides])
    )

    model = train_hog_svm(
        photos, geometry=best_trial.geometry, seed=seed, device=device, progress=progress
    )
    return TuningResult(sizes, stages, best_trial, model)


def choose_plate_size(sizes: np.ndarray) -> tuple[int, int]:
    """Choose the template's plate size from the labeled plates.

    Args:
        sizes: (n, 2) widths and heights, in pixels.

    Returns:
        Width and height with the median aspect ratio and area, the area capped at the paper's.
    """
    aspect = np.clip(np.median(sizes[:, 0] / sizes[:, 1]), 1 / _MAX_ASPECT, _MAX_ASPECT)
    area = np.clip(
        np.median(sizes.prod(axis=1)), _MIN_PLATE_AREA, math.prod(PAPER_GEOMETRY.plate_size)
    )
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


def select_best_trial(trials: Sequence[Trial]) -> Trial:
    """Select the fastest trial whose recall is within `RECALL_TOLERANCE` of the best."""
    min_recall = max(trial.recall for trial in trials) - RECALL_TOLERANCE - 1e-9
    return min(
        (trial for trial in trials if trial.recall >= min_recall), key=lambda trial: trial.seconds
    )


class _CrossValidator:
    """Five-fold cross-validation that caches models and trials by geometry."""

    def __init__(self, photos: Sequence[Photo], seed: int, device: str) -> None:
        self._seed, self._device = seed, device
        rng = np.random.default_rng(seed)
        folds = split_folds(photos, seed=seed)
        self._folds = [
            (
                training_photos,
                sample_photos(validation_photos, MAX_VALIDATION_IMAGES // len(folds), rng),
            )
            for training_photos, validation_photos in folds
        ]
        self._models: dict[TemplateGeometry, list[Model]] = {}
        self._trials: dict[TemplateGeometry, Trial] = {}

    def run_trial(self, geometry: TemplateGeometry) -> Trial:
        if geometry not in self._trials:
            results: list[ImageResult] = []
            seconds = []
            for (training_photos, validation_photos), model in zip(
                self._folds, self._fit_fold_models(geometry), strict=True
            ):
                model = replace(
                    model,
                    scales=geometry.compute_scale_factors(training_photos),
                    stride=geometry.stride,
                )
                detector = Detector(model, device=self._device, threshold=0)
                # Process time is unaffected by other load, but excludes time on the GPU.
                clock = time.process_time if detector.device == "cpu" else time.perf_counter
                for photo in validation_photos:
                    gray = read_gray(photo.path)
                    start = clock()
                    results.append((photo, detector.detect(gray)))
                    seconds.append(clock() - start)
            self._trials[geometry] = Trial(geometry, measure(results), float(np.median(seconds)))
        return self._trials[geometry]

    def _fit_fold_models(self, geometry: TemplateGeometry) -> list[Model]:
        """Fit each fold's model. Geometries that differ only in scales or stride share it."""
        geometry = replace(
            geometry, scale_count=PAPER_GEOMETRY.scale_count, stride=geometry.cell_size
        )
        if geometry not in self._models:
            self._models[geometry] = [
                fit_template_model(
                    training_photos,
                    geometry,
                    geometry.compute_scale_factors(training_photos),
                    np.random.default_rng(self._seed),
                    mining_photos=training_photos,
                    budget=TRIAL_BUDGET,
                    device=self._device,
                )
                for training_photos, _ in self._folds
            ]
        return self._models[geometry]
