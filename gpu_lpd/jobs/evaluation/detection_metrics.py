"""COCO-style matching of detections to ground-truth boxes, and the resulting metrics."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gpu_lpd.geometry.boxes import Plate, box_area, box_intersection, box_iou
from gpu_lpd.media.labels import Photo

ImageResult = tuple[Photo, Sequence[Plate]]  # a labeled image and all its detections

MATCH_IOU = 0.5

MATCHED_DETECTION_DTYPE = np.dtype(
    [("image_index", int), ("box", float, 4), ("score", float), ("iou", float)]
)
MATCHED_LABEL_DTYPE = np.dtype([("image_index", int), ("box", float, 4), ("score", float)])


@dataclass(frozen=True)
class DetectionMetrics:
    """A detector's metrics on a dataset. A metric whose denominator is zero is None.

    Attributes:
        photos: The number of images.
        plates: The number of ground-truth plates.
        recall_at_1_fppi: The highest recall with at most one false positive per image (FPPI).
        ap50: COCO's average precision at an IoU of 0.5.
        threshold: The minimum score of the detections that the following metrics count.
        precision: The fraction of the detections that match a label.
        recall: The fraction of the labels that a detection matches.
        f: The F1 score.
        mean_iou: The mean IoU of the true positives.
        false_alarms_per_photo: The number of false positives per image.
    """

    photos: int
    plates: int
    recall_at_1_fppi: float | None
    ap50: float | None
    threshold: float
    precision: float | None
    recall: float | None
    f: float | None
    mean_iou: float | None
    false_alarms_per_photo: float

    def to_dict(self) -> dict[str, float | None]:
        """Return the metrics under their `eval --json` keys. The keys are fixed."""
        return {
            "photos": self.photos,
            "plates": self.plates,
            "recall_at_1_fppi": self.recall_at_1_fppi,
            "ap50": self.ap50,
            "threshold": self.threshold,
            "precision": self.precision,
            "recall": self.recall,
            "f": self.f,
            "mean_iou": self.mean_iou,
            "false_alarms_per_photo": self.false_alarms_per_photo,
        }

    def format_row(self) -> dict[str, str]:
        """Return the metrics as table cells, keyed by column header."""
        values = {
            "recall@1FPPI": self.recall_at_1_fppi,
            "AP50": self.ap50,
            "threshold": self.threshold,
            "precision": self.precision,
            "recall": self.recall,
            "F": self.f,
            "mean IoU": self.mean_iou,
            "false/photo": self.false_alarms_per_photo,
        }
        return {"photos": str(self.photos), "plates": str(self.plates), **format_metrics(values)}


def format_metrics(values: dict[str, float | None]) -> dict[str, str]:
    """Format each of `values` with three decimals, or as `-` if it is None."""
    return {name: "-" if value is None else f"{value:.3f}" for name, value in values.items()}


@dataclass(frozen=True)
class OperatingCurve:
    """The operating points of a detector, as (n,) float arrays in descending threshold order."""

    threshold: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    fppi: np.ndarray  # false positives per image

    def get_recall_at_fppi(self, fppi: float) -> float:
        """Return the highest recall with at most `fppi` false positives per image."""
        return float(self.recall[self.fppi <= fppi].max(initial=0))

    def find_precision_index(self, min_precision: float) -> int | None:
        """Return the index of the highest recall with at least `min_precision`, or None.

        Among equal recalls, the point with the fewest false positives is chosen.
        """
        (indices,) = np.nonzero(self.precision >= min_precision)
        return int(indices[self.recall[indices].argmax()]) if len(indices) else None

    def find_recall_index(self, min_recall: float) -> int | None:
        """Return the index of the highest threshold with at least `min_recall`, or None."""
        (indices,) = np.nonzero(self.recall >= min_recall)
        return int(indices[0]) if len(indices) else None

    def format_threshold(self, index: int) -> str:
        """Format `threshold[index]`, rounded down to the fewest decimals that select this point."""
        exact, next_lower = self.threshold[index], np.append(self.threshold, -1)[index + 1]
        for decimals in range(3, 12):
            text = f"{math.floor(exact * 10**decimals) / 10**decimals:.{decimals}f}"
            if next_lower < float(text) <= exact:
                return text
        return str(exact)


@dataclass(frozen=True)
class Matches:
    """The assignment of detections to ground-truth labels.

    Attributes:
        photos: The labeled images, which the `image_index` fields index.
        detections: (n,) `MATCHED_DETECTION_DTYPE`, in descending score order. `iou` is 0 for a
            false positive.
        labels: (m,) `MATCHED_LABEL_DTYPE`. `score` is the matched detection's score, or -1 for an
            unmatched label.
    """

    photos: list[Photo]
    detections: np.ndarray
    labels: np.ndarray

    def compute_curve(self) -> OperatingCurve:
        """Return one operating point per distinct detection score."""
        scores = self.detections["score"]
        true_positives = np.cumsum(self.detections["iou"] > 0)
        # A threshold cannot separate equal scores, so only the last of each run is a point.
        (indices,) = np.nonzero(np.diff(scores, append=-1))
        return OperatingCurve(
            threshold=scores[indices],
            precision=true_positives[indices] / (indices + 1),
            recall=true_positives[indices] / max(len(self.labels), 1),
            fppi=(indices + 1 - true_positives[indices]) / max(len(self.photos), 1),
        )

    def compute_average_precision(self) -> float:
        """Return COCO's AP: the mean interpolated precision at 101 evenly spaced recall levels."""
        true_positives = np.cumsum(self.detections["iou"] > 0)
        precision = np.append(true_positives / np.arange(1, len(true_positives) + 1), 0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        recall = true_positives / max(len(self.labels), 1)
        return float(envelope[np.searchsorted(recall, np.linspace(0, 1, 101))].mean())

    def compute_metrics(self, threshold: float) -> DetectionMetrics:
        """Return the metrics, counting the detections with a score of at least `threshold`."""
        ious = self.detections["iou"][self.detections["score"] >= threshold]
        detection_count, label_count = len(ious), len(self.labels)
        true_positives = int(np.count_nonzero(ious))
        return DetectionMetrics(
            photos=len(self.photos),
            plates=label_count,
            recall_at_1_fppi=self.compute_curve().get_recall_at_fppi(1) if label_count else None,
            ap50=self.compute_average_precision() if label_count else None,
            threshold=threshold,
            precision=true_positives / detection_count if detection_count else None,
            recall=true_positives / label_count if label_count else None,
            f=2 * true_positives / (detection_count + label_count) if label_count else None,
            mean_iou=float(ious.sum()) / true_positives if true_positives else None,
            false_alarms_per_photo=(detection_count - true_positives) / max(len(self.photos), 1),
        )


def measure(results: Iterable[ImageResult], *, threshold: float = 0.0) -> DetectionMetrics:
    """Compute the detection metrics of `results`.

    Args:
        results: `(labeled image, detections)` pairs. For a correct AP and recall at 1 FPPI, they
            must include the detections below `threshold`.
        threshold: The minimum score of the detections that the other metrics count.

    Returns:
        The metrics, with matches at an IoU of at least `MATCH_IOU`.
    """
    return match_detections(results).compute_metrics(threshold)


def match_detections(results: Iterable[ImageResult], *, min_iou: float = MATCH_IOU) -> Matches:
    """Assign each detection, in descending score order, to the unmatched label of highest IoU.

    An unassigned detection is a false positive, unless it lies on a crowd box: then it is ignored.

    Args:
        results: `(labeled image, detections)` pairs.
        min_iou: The minimum IoU of a match, and the minimum fraction of an ignored detection's
            area that lies on a crowd box.

    Returns:
        The detections and labels of all images.
    """
    images: list[Photo] = []
    all_detections = [np.empty(0, MATCHED_DETECTION_DTYPE)]
    all_labels = [np.empty(0, MATCHED_LABEL_DTYPE)]
    for image_index, (image, plates) in enumerate(results):
        detections = np.array(
            [(image_index, plate.box, plate.score, 0) for plate in plates], MATCHED_DETECTION_DTYPE
        )
        detections = detections[np.argsort(-detections["score"], kind="stable")]
        labels = np.array([(image_index, box, -1) for box in image.boxes], MATCHED_LABEL_DTYPE)
        ious = box_iou(detections["box"], labels["box"])
        for index in np.flatnonzero((ious >= min_iou).any(axis=1)):
            label_index = ious[index].argmax()
            if ious[index, label_index] >= min_iou:
                detections["iou"][index] = ious[index, label_index]
                labels["score"][label_index] = detections["score"][index]
                ious[:, label_index] = 0
        boxes = detections["box"]
        is_on_crowd = box_intersection(boxes, image.crowd) >= min_iou * box_area(boxes)[:, None]
        all_detections.append(detections[(detections["iou"] > 0) | ~is_on_crowd.any(axis=1)])
        all_labels.append(labels)
        images.append(image)
    ranked = np.concatenate(all_detections)
    ranked = ranked[np.argsort(-ranked["score"], kind="stable")]
    return Matches(images, ranked, np.concatenate(all_labels))
