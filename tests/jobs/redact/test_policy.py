"""The redaction policy for still images, on synthetic detections."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.scenes import render_plate

from gpu_lpd import Plate, load_model
from gpu_lpd.geometry.quads import quad_to_plate
from gpu_lpd.jobs.redact.image_policy import make_high_recall_model, select_mask_plate
from gpu_lpd.jobs.redact.panorama import PanoramaMethod
from gpu_lpd.jobs.redact.thresholds import ScoreThresholds

MODEL = replace(load_model("default"), threshold=0.3, cautious_threshold=0.012)
SIZE = 1280, 720
PLATE_BOX, LARGE_BOX = (500, 400, 160, 40), (300, 200, 640, 160)  # 0.7% of the image, and 11%
BLANK = np.full(SIZE[::-1], 128, np.uint8)


def render_image(box, text="ABC 1234"):
    x, y, width, height = box
    image = BLANK.copy()
    image[y : y + height, x : x + width] = render_plate(width, height, text)[..., 0]
    return image


def select_mask(box, score, image=BLANK, threshold=None):
    return select_mask_plate(Plate(box, score), image, ScoreThresholds.from_model(MODEL, threshold))


@pytest.mark.parametrize(
    ("box", "image", "min_score"),
    [
        (PLATE_BOX, BLANK, 0.012),
        (PLATE_BOX, render_image(PLATE_BOX, "AB 23"), 0.006),
        (PLATE_BOX, render_image(PLATE_BOX), 0.002),
        (PLATE_BOX, 255 - render_image(PLATE_BOX), 0.002),
        (LARGE_BOX, BLANK, 1 / 9),
        (LARGE_BOX, render_image(LARGE_BOX), 1 / 54),
        ((0, 0, *SIZE), BLANK, 0.3),
        ((0, 0, 320, 96), BLANK[:96, :320], 0.1),  # a crop counts as 640×480
    ],
)
def test_image_threshold_rises_with_area_and_falls_with_character_count(box, image, min_score):
    assert select_mask(box, 1.01 * min_score, image)
    assert not select_mask(box, 0.99 * min_score, image)


def test_explicit_threshold_ignores_area_and_character_count():
    assert select_mask((0, 0, *SIZE), 0.05, threshold=0.05)
    assert not select_mask(PLATE_BOX, 0.049, render_image(PLATE_BOX), threshold=0.05)


@pytest.mark.parametrize("partial_box", [(545, 400, 115, 40), (500, 400, 105, 40)])
@pytest.mark.parametrize("is_vertical", [False, True])
def test_mask_extends_over_characters_outside_detection(partial_box, is_vertical):
    image, (x, y, width, height) = render_image(PLATE_BOX), partial_box
    if is_vertical:
        left, top, right, bottom = select_mask((y, x, height, width), 1, image.T.copy()).xyxy
        left, top, right, bottom = top, left, bottom, right
    else:
        left, top, right, bottom = select_mask(partial_box, 1, image).xyxy
    assert 500 <= left <= 513  # the characters run from 511 to 649
    assert 647 <= right <= 660
    assert (top, bottom) == (400, 440)


def test_mask_margin_grows_with_uncertainty_of_probable_plate():
    assert select_mask(PLATE_BOX, 1, render_image(PLATE_BOX)).box == PLATE_BOX
    assert select_mask(PLATE_BOX, 0.5).box == (495, 395, 170, 50)
    assert select_mask(PLATE_BOX, 0.01, render_image(PLATE_BOX)).box == (490, 390, 180, 60)
    assert select_mask(PLATE_BOX, 0.1).box == PLATE_BOX


def test_mask_stays_near_arbitrary_corners():
    rng, thresholds = np.random.default_rng(0), ScoreThresholds.from_model(MODEL, None)
    image = np.tile(render_image(PLATE_BOX)[400:440, 500:660], (6, 3))
    for corners in rng.integers(-1, 6, (200, 4, 2)) * 50.0:  # includes degenerate and outside quads
        if detection := quad_to_plate(corners, image.shape[::-1], 0.5, None):
            plate = select_mask_plate(detection, image, thresholds)
            max_offset = np.abs(np.subtract(plate.corners, corners)).max()
            assert max_offset <= 2 * np.ptp(corners, axis=0).max()


def test_high_recall_model_adds_scales_and_triples_top_k():
    model = replace(MODEL, scales=(1, 0.25))
    assert make_high_recall_model(model).scales == (1, 0.5, 0.25)
    expected_top_k = [3 * stage.top_k for stage in model.stages]
    assert [stage.top_k for stage in make_high_recall_model(model).stages] == expected_top_k
    assert make_high_recall_model(paper := load_model("paper")) is paper


@pytest.mark.parametrize(
    ("edge_box", "is_kept"), [((150, 40, 50, 20), False), ((110, 40, 90, 20), True)]
)
def test_seam_detection_replaces_only_contained_detection(edge_box, is_kept):
    strip_plate = Plate((50, 40, 80, 20), 0.5)  # the seam is at 100
    fake_engine = SimpleNamespace(detect=lambda *_: [[Plate(edge_box, 0.9)], [strip_plate]])
    method = PanoramaMethod(SimpleNamespace(create_engine=lambda *_: fake_engine), "digest")
    (plates,) = method.create_engine("cpu", None, 0).detect(
        [np.zeros((100, 200), np.uint8)], [20_000]
    )
    boxes = {detection.box for detection in plates}
    assert boxes == {(0, 40, 30, 20), (150, 40, 50, 20)} | ({edge_box} if is_kept else set())
