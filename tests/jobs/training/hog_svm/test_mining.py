from dataclasses import replace

import numpy as np
import pytest
from support.datasets import write_coco_dataset

from gpu_lpd.geometry.boxes import box_intersection, box_iou
from gpu_lpd.jobs.training.hog_svm.mining import mine_false_positives, mine_near_misses
from gpu_lpd.jobs.training.hog_svm.windows import TemplateGeometry, compute_box_descriptors
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.labels import read_dataset
from gpu_lpd.modeling.model import load_model

UNFILTERED_MODEL = replace(load_model("paper"), min_score=-(1 << 24))


@pytest.fixture
def photo(tmp_path):
    return read_dataset(write_coco_dataset(tmp_path / "photos", 1))[0]


def test_mine_false_positives_excludes_plate(photo):
    boxes = mine_false_positives(UNFILTERED_MODEL, [photo], 5, "cpu", False)[photo]
    assert len(boxes) == 5
    assert box_iou(boxes, photo.boxes).max() < 0.25


def test_mine_near_misses_overlap_plate_at_many_scales_without_matching(photo):
    boxes = mine_near_misses(UNFILTERED_MODEL, TemplateGeometry(), [photo], 10_000, False)[photo]
    assert box_intersection(boxes, photo.boxes).all()
    assert 0.25 < box_iou(boxes, photo.boxes).max() < 0.5
    assert boxes[:, 2].max() / boxes[:, 2].min() == pytest.approx(8)


def test_mine_near_misses_sorts_by_descending_score(photo):
    boxes = mine_near_misses(UNFILTERED_MODEL, TemplateGeometry(), [photo], 100, False)[photo]
    features = compute_box_descriptors(read_gray(photo.path), boxes, TemplateGeometry())
    outputs = (
        np.tensordot(features, UNFILTERED_MODEL.weights[0].astype(int), 3)
        * UNFILTERED_MODEL.calibration[0]
    )
    assert np.diff(outputs).max() < 0.05 * np.ptp(outputs)
