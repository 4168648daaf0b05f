from pathlib import Path

import numpy as np
import pytest

from gpu_lpd.backends.cpu.hog import compute_window_descriptor
from gpu_lpd.geometry.boxes import box_intersection, box_iou
from gpu_lpd.jobs.training.hog_svm.windows import (
    TemplateGeometry,
    compute_box_descriptors,
    make_wrong_size_boxes,
    sample_background_boxes,
)
from gpu_lpd.jobs.training.splits import split_folds
from gpu_lpd.media.labels import Photo


def make_photo(*widths, size=(800, 600)):
    boxes = np.reshape([(300, 300, width, width / 3) for width in widths], (-1, 4))
    return Photo(Path("a.jpg"), *size, boxes, np.empty((0, 4)))


def test_default_geometry_matches_paper():
    gray = np.random.default_rng(0).integers(0, 256, (100, 200), np.uint8)
    (features,) = compute_box_descriptors(gray, np.array([[50.0, 40, 90, 30]]), TemplateGeometry())
    assert TemplateGeometry().window_size == (108, 36)
    assert features.size == 7488
    np.testing.assert_array_equal(
        features, compute_window_descriptor(gray[36:74, 40:150], TemplateGeometry().hog_config)
    )


@pytest.mark.parametrize("widths", [(30, 33, 36), (90, 100, 110), (190, 260, 400)])
def test_scale_factors_cover_plate_sizes_with_margin(widths):
    scales = TemplateGeometry().compute_scale_factors([make_photo(*widths)])
    assert len(scales) == 11
    assert 90 / scales[0] < min(widths) / 1.2
    assert 90 / scales[-1] > max(widths) * 1.2


def test_scale_factors_account_for_downscaling_of_large_images():
    large, small = make_photo(400, size=(4000, 4000)), make_photo(200, size=(2000, 2000))
    assert TemplateGeometry().compute_scale_factors(
        [large]
    ) == TemplateGeometry().compute_scale_factors([small])


def test_negative_boxes_do_not_match_labels():
    rng, labeled = np.random.default_rng(0), make_photo(300)
    boxes = sample_background_boxes(labeled, 20, (1, 0.5), TemplateGeometry(), rng)
    assert len(boxes) == 20
    assert not box_intersection(boxes, labeled.boxes).any()
    ious = box_iou(make_wrong_size_boxes(labeled.boxes.repeat(200, axis=0), rng), labeled.boxes)
    assert 0.2 < ious.min() < ious.max() < 0.5


@pytest.mark.parametrize("count", [5, 57, 500])
def test_split_folds_partitions_images_evenly(count):
    photos = [make_photo(90) for _ in range(count)] + [make_photo() for _ in range(7)]
    folds = split_folds(photos, seed=1)
    assert sorted(photos.index(photo) for _, validation in folds for photo in validation) == list(
        range(len(photos))
    )
    for training, validation in folds:
        assert set(training) == set(photos) - set(validation)
        assert sum(len(photo.boxes) for photo in validation) == pytest.approx(count / 5, rel=0.3)
    assert folds == split_folds(photos, seed=1) != split_folds(photos, seed=2)
