import pickle

import cv2
import numpy as np
import pytest
from PIL import Image
from support.scenes import render_scene

from gpu_lpd import Detector, DeviceError, ImageError, LpdError
from gpu_lpd.geometry.boxes import box_iou

BOXES = [(90, 250, 130, 30), (430, 130, 80, 40)]
IMAGE = render_scene(640, 400, BOXES)
GRAY = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY)

XFAIL_LOW_SCORE = pytest.mark.xfail(
    strict=True, reason="`default` scores some long plates in synthetic scenes too low"
)


@pytest.fixture(scope="module")
def detector():
    return Detector(device="cpu")


def compute_best_ious(plates, boxes):
    """Assert that there is one detection per box, and return each box's best IoU."""
    assert len(plates) == len(boxes)
    return box_iou(boxes, [plate.box for plate in plates]).max(axis=1)


def test_detect_gives_same_plates_for_every_input_type(detector, tmp_path):
    cv2.imwrite(tmp_path / "a.png", GRAY)
    plates = detector.detect(IMAGE)
    assert compute_best_ious(plates, BOXES).min() > 0.85
    strided = np.asfortranarray(GRAY[::-1])[::-1]
    path = tmp_path / "a.png"
    for image in (GRAY, GRAY[..., None], strided, path, str(path), Image.fromarray(GRAY)):
        assert detector.detect(image) == plates


def test_detect_does_not_modify_input(detector):
    read_only = GRAY.copy()
    read_only.flags.writeable = False
    assert detector.detect(read_only)
    np.testing.assert_array_equal(read_only, GRAY)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (GRAY / 255, "uint8"),
        (GRAY[0], "shape"),
        (np.zeros((9, 9, 5), np.uint8), "shape"),
        (IMAGE[None], "shape"),
        ([[0]], "got list"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_detect_rejects_invalid_image(detector, image, message):
    with pytest.raises(ImageError, match=message):
        detector.detect(image)


@pytest.mark.parametrize("shape", [(0, 0), (0, 5, 3), (1, 1), (3, 900), (900, 3, 3), (12, 30)])
def test_detect_returns_no_plates_for_tiny_image(detector, shape):
    assert detector.detect(np.zeros(shape, np.uint8)) == []


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"device": "gpu"}, DeviceError),
        ({"method": "yolo"}, LpdError),
        ({"threshold": 1.5}, LpdError),
        ({"region": (0, 0, 0, 5)}, LpdError),
        ({"method": "texture", "device": "cuda"}, DeviceError),
    ],
)
def test_detector_rejects_invalid_settings(settings, error):
    with pytest.raises(error):
        Detector(**settings)


def test_detect_many_is_lazy_and_yields_results_before_error(detector):
    consumed = []
    results = detector.detect_many(
        consumed.append(image) or image for image in (GRAY, "missing.jpg")
    )
    assert len(next(results)) == 2
    assert len(consumed) == 1
    with pytest.raises(ImageError):
        next(results)


def test_threshold_only_filters_detections(detector):
    all_plates = Detector(device="cpu", threshold=0).detect(~GRAY)
    scores = [plate.score for plate in all_plates]
    assert len(all_plates) > 2
    assert scores == sorted(scores, reverse=True)
    assert [p for p in all_plates if p.score >= detector.threshold] == detector.detect(~GRAY)
    assert all(
        x >= 0 and y >= 0 and x + w <= 640 and y + h <= 400
        for x, y, w, h in (p.box for p in all_plates)
    )


def test_width_range_and_region_filter_detections():
    mask = np.zeros((40, 64), np.uint8)
    mask[:20, 32:] = 255
    for settings, index in [
        ({"min_width": 110}, 0),
        ({"max_width": 100}, 1),
        ({"region": (60, 200, 200, 150)}, 0),
        ({"region": mask}, 1),
    ]:
        assert (
            compute_best_ious(Detector(device="cpu", **settings).detect(GRAY), [BOXES[index]]) > 0.8
        )
    assert Detector(device="cpu", region=(900, 900, 50, 50)).detect(GRAY) == []


def test_box_contains_corners_within_one_pixel(detector):
    for plate in detector.detect(GRAY):
        margins = [
            np.min(plate.corners, axis=0) - plate.xyxy[:2],
            plate.xyxy[2:] - np.max(plate.corners, axis=0),
        ]
        assert 0 <= np.min(margins) <= np.max(margins) <= 1


def test_detector_is_picklable(detector):
    assert pickle.loads(pickle.dumps(detector)).detect(GRAY) == detector.detect(GRAY)


@pytest.mark.parametrize("threshold", [0.05, pytest.param(None, marks=XFAIL_LOW_SCORE)])
def test_detect_returns_all_100_plates_in_parking_lot(threshold):
    detector = Detector(device="cpu", threshold=threshold)
    sizes = [(90, 20), (64, 32), (74, 24)]
    boxes = [(50 + 192 * (i % 10), 44 + 108 * (i // 10), *sizes[i % 3]) for i in range(100)]
    assert compute_best_ious(detector.detect(render_scene(1920, 1080, boxes)), boxes).min() > 0.7


@pytest.mark.parametrize(
    "box",
    [
        (600, 400, 68, 15),
        (600, 400, 32, 16),
        (0, 300, 150, 34),
        (1160, 760, 120, 40),
        (0, 260, 1280, 280),
    ],
    ids=["long and small", "short and small", "at the edge", "in the corner", "frame-wide"],
)
def test_detect_handles_extreme_sizes_and_positions(detector, box):
    assert compute_best_ious(detector.detect(render_scene(1280, 800, [box])), [box]) > 0.7


@pytest.mark.parametrize("degrees", [-25, 25])
def test_detect_returns_bounding_box_of_rotated_plate(detector, degrees):
    rotation = cv2.getRotationMatrix2D((320, 200), degrees, 1)
    rotated = cv2.warpAffine(
        render_scene(640, 400, [(250, 184, 140, 32)]),
        rotation,
        (640, 400),
        borderMode=cv2.BORDER_REPLICATE,
    )
    assert compute_best_ious(detector.detect(rotated), [(250, 156, 140, 88)]) > 0.85


@pytest.mark.parametrize(
    "image",
    [pytest.param(~GRAY, marks=XFAIL_LOW_SCORE), GRAY // 8],
    ids=["light on dark", "low light"],
)
def test_detect_handles_inverted_and_dark_images(detector, image):
    assert compute_best_ious(detector.detect(image), BOXES).min() > 0.8


def test_detect_localizes_inverted_plates_at_threshold_zero():
    plates = Detector(device="cpu", threshold=0).detect(~GRAY)
    assert box_iou(BOXES, [plate.box for plate in plates]).max(axis=1).min() > 0.8
