"""Evaluation of detectors on labeled images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

from gpu_lpd.detector import Detector
from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch import detect_folder
from gpu_lpd.jobs.batch.ocr_step import resolve_plate_reader
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.evaluation.detection_metrics import (
    DetectionMetrics,
    ImageResult,
    match_detections,
    measure,
)
from gpu_lpd.jobs.evaluation.text_metrics import TextMetrics, measure_texts
from gpu_lpd.jobs.progress_bar import create_progress_bar
from gpu_lpd.media.labels import Photo, read_photos_per_dataset
from gpu_lpd.reading import PlateReader
from gpu_lpd.settings import ScanKeywords, Settings

__all__ = [
    "DetectionMetrics",
    "Evaluation",
    "detect_labeled_images",
    "evaluate",
    "match_detections",
    "measure",
]


@dataclass(frozen=True)
class Evaluation:
    """The result of one detector on one dataset.

    Attributes:
        dataset: The dataset path, as passed to `evaluate`.
        detector: The model or method name, as passed to `evaluate`.
        metrics: The detection metrics.
        results: Each labeled image with all its detections, including those below the threshold.
        texts: The recognition metrics, or None if no text was read.
    """

    dataset: str
    detector: str
    metrics: DetectionMetrics
    results: list[ImageResult] = field(repr=False)
    texts: TextMetrics | None = None

    def to_dict(self) -> dict[str, str | float | None]:
        """Return the JSON object that `eval --json` prints for this evaluation."""
        metrics = self.metrics.to_dict() | (self.texts.to_dict() if self.texts else {})
        return {"dataset": self.dataset, "model": self.detector, **metrics}

    def format_row(self) -> dict[str, str]:
        """Return the cells of this evaluation's table row, keyed by column header."""
        cells = self.metrics.format_row() | (self.texts.format_row() if self.texts else {})
        return {"data set": self.dataset, "model": self.detector, **cells}


def evaluate(
    datasets: Sequence[str | Path],
    *,
    models: Sequence[str | Path] = (),
    methods: Sequence[str] = (),
    threshold: float | None = None,
    classes: Sequence[str] = (),
    read: bool | PlateReader = False,
    patterns: str | Sequence[str] = (),
    device: str = "auto",
    workers: int | None = None,
    progress: bool = False,
    **scan_keywords: Unpack[ScanKeywords],
) -> list[Evaluation]:
    """Evaluate each model and method on each dataset.

    Args:
        datasets: Paths of labeled datasets. For a YOLO YAML file, the `val` split is used.
        models: Model names or files. If `models` and `methods` are empty, the default model.
        methods: Detection methods: `"hog"`, which evaluates `models`, or `"texture"`.
        threshold: The score threshold in [0, 1]. Defaults to each detector's threshold.
        classes: The label classes that denote license plates, if the labels have several.
        read: Also recognize the plates whose labels have a text, as `detect_folder` does.
        patterns: The expected plate formats, such as `"AAA9999"`.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        workers: The number of CPU cores to use. Defaults to all.
        progress: Show progress bars and dataset summaries on stderr.
        **scan_keywords: Further keyword arguments of `Detector`, such as `min_width`.

    Returns:
        One `Evaluation` per dataset and detector, grouped by dataset.

    Raises:
        LpdError: If an option, a model, a label file or an image is invalid.
    """
    reader = resolve_plate_reader(read, patterns) if read or patterns else None
    settings_by_name: dict[str, Settings] = {}
    if models or "hog" in methods or not methods:
        for model in models or ["default"]:
            settings_by_name[str(model)] = Settings.of(model, threshold=threshold, **scan_keywords)
    for method in (method for method in methods if method != "hog"):
        settings_by_name[method] = Settings.of(method=method, threshold=threshold, **scan_keywords)
    # The curves require every detection, whatever its score.
    detectors = {
        name: Detector(replace(settings, threshold=0), device=device)
        for name, settings in settings_by_name.items()
    }
    evaluations = []
    image_lists = read_photos_per_dataset(datasets, classes=classes, split="val", verbose=progress)
    for dataset, images in zip(map(str, datasets), image_lists, strict=True):
        for name, detector in detectors.items():
            title = f"{name} on {Path(dataset).name}" if progress else None
            results = detect_labeled_images(detector, images, title=title, workers=workers)
            metrics = measure(results, threshold=settings_by_name[name].threshold)
            texts = None
            if reader:
                texts = measure_texts(results, reader, threshold=metrics.threshold, workers=workers)
            evaluations.append(Evaluation(dataset, name, metrics, results, texts))
    return evaluations


def detect_labeled_images(
    detector: Detector,
    images: Sequence[Photo],
    *,
    title: str | None = None,
    workers: int | None = 1,
) -> list[ImageResult]:
    """Run a detector on labeled images.

    Args:
        detector: The detector to run.
        images: The labeled images.
        title: The title of the progress bar, or None for no progress bar.
        workers: The number of CPU cores to use, or None for all.

    Returns:
        One `(image, detections)` pair per element of `images`, in the same order.

    Raises:
        ImageError: If an image cannot be decoded.
    """
    paths = [str(image.path) for image in images]
    plates_by_path: dict[str, Sequence[Plate]] = {}

    def collect_record(record: Record) -> None:
        if record.error is not None:
            raise ImageError(f"{record.source}: {record.error}")
        if record.page in (None, 1):  # labels refer to the first page
            plates_by_path[record.source] = record.plates
            progress_bar.update()

    with create_progress_bar(
        None, title, enabled=bool(title), total=len(paths), unit=" images"
    ) as progress_bar:
        detect_folder(paths, detector=detector, on_record=collect_record, workers=workers)
    return [(image, plates_by_path[path]) for image, path in zip(images, paths, strict=True)]
