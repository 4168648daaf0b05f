"""Matching of detections to labels, and the metrics computed from it."""

from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.evaluation import match_detections, measure
from gpu_lpd.media.labels import Photo

BOX_A, BOX_B, BACKGROUND_BOX = (10, 10, 100, 20), (200, 200, 60, 20), (400, 400, 50, 20)


def make_image(boxes=(), crowd=()):
    return Photo(Path("a.jpg"), 640, 480, np.reshape(boxes, (-1, 4)), np.reshape(crowd, (-1, 4)))


def test_measure_matches_analytic_values():
    results = [
        (
            make_image([BOX_A, BOX_B]),
            [Plate((10, 10, 80, 20), 0.9), Plate(BACKGROUND_BOX, 0.8), Plate(BOX_B, 0.3)],
        ),
        (make_image([BOX_A]), [Plate(BOX_A, 0.7), Plate(BOX_A, 0.6)]),
        (make_image([BOX_B]), []),
    ]
    metrics = measure(results, threshold=0.6)
    assert (metrics.photos, metrics.plates) == (3, 4)
    assert (metrics.precision, metrics.recall, metrics.f) == (0.5, 0.5, 0.5)
    assert metrics.mean_iou == pytest.approx(0.9)
    assert metrics.false_alarms_per_photo == pytest.approx(2 / 3)
    assert metrics.recall_at_1_fppi == 0.75
    assert metrics.ap50 == pytest.approx((26 * 1 + 25 * 2 / 3 + 25 * 3 / 5) / 101)


def test_measure_ignores_detection_on_crowd_box():
    plates = [Plate((205, 205, 20, 10), 0.9), Plate(BOX_B, 0.8), Plate(BOX_A, 0.7)]
    metrics = measure([(make_image([BOX_A], crowd=[BOX_B]), plates)])
    assert (metrics.plates, metrics.precision, metrics.ap50) == (1, 1, 1)


def test_measure_reports_only_false_positives_without_labels():
    metrics = measure(
        [(make_image(), [Plate(BOX_A, 0.9), Plate(BOX_B, 0.2)]), (make_image(), [])], threshold=0.5
    )
    assert metrics.false_alarms_per_photo == 0.5
    assert metrics.recall is metrics.ap50 is metrics.recall_at_1_fppi is metrics.f is None


def test_measure_returns_zero_without_detections():
    metrics = measure([(make_image([BOX_A]), [])])
    assert (metrics.recall, metrics.ap50, metrics.recall_at_1_fppi, metrics.f) == (0, 0, 0, 0)
    assert metrics.precision is metrics.mean_iou is None


def test_recall_at_1_fppi_does_not_split_equal_scores():
    plates = [Plate(BOX_A, 0.5), Plate(BOX_B, 0.5), Plate(BACKGROUND_BOX, 0.5)]
    assert measure([(make_image([BOX_A]), plates)]).recall_at_1_fppi == 0


def test_curve_finds_threshold_for_target_precision_or_recall():
    plates = [
        Plate(BOX_A, 0.9),
        Plate(BACKGROUND_BOX, 0.8),
        Plate(BOX_B, 0.7),
        Plate(BACKGROUND_BOX, 0.1),
    ]
    curve = match_detections(
        [(make_image([BOX_A, BOX_B, (0, 300, 50, 20)]), plates)]
    ).compute_curve()
    assert curve.threshold[curve.find_precision_index(0.9)] == 0.9
    assert curve.threshold[curve.find_precision_index(0.5)] == 0.7
    assert curve.threshold[curve.find_recall_index(0.6)] == 0.7
    assert curve.find_recall_index(0.9) is None


def test_format_threshold_separates_close_scores():
    plates = [Plate(BOX_A, 0.98765432), Plate(BOX_B, 0.98761), Plate(BACKGROUND_BOX, 0.5)]
    curve = match_detections([(make_image([BOX_A]), plates)]).compute_curve()
    assert [curve.format_threshold(index) for index in range(3)] == ["0.98765", "0.987", "0.500"]


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    results, labels, detections = [], [], []
    for image_id in range(40):
        boxes = rng.uniform((0, 0, 40, 20), (200, 100, 120, 60), (rng.integers(5), 4))
        crowd = rng.random(len(boxes)) < 0.25
        noisy_boxes = np.repeat(boxes, 2, axis=0) + rng.normal(0, 6, (2 * len(boxes), 4))
        plates = [Plate(tuple(box.astype(int)), round(rng.random(), 2)) for box in noisy_boxes]
        results.append((make_image(boxes[~crowd], boxes[crowd]), plates))
        common = {"image_id": image_id, "category_id": 1}
        labels += [
            {**common, "bbox": list(box), "area": 1, "iscrowd": int(is_crowd)}
            for box, is_crowd in zip(boxes, crowd, strict=True)
        ]
        detections += [{**common, "bbox": list(p.box), "score": p.score} for p in plates]

    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(40)],
        "categories": [{"id": 1}],
        "annotations": [{**label, "id": label_id} for label_id, label in enumerate(labels, 1)],
    }
    ground_truth.createIndex()
    reference = COCOeval(ground_truth, ground_truth.loadRes(detections), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert 0.2 < reference.stats[1] < 0.95
    assert measure(results).ap50 == pytest.approx(reference.stats[1], abs=1e-9)
