import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support.scenes import render_scene

from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.methods.texture import DEFAULT_THRESHOLD, detect_plates


def render_gray_scene(width, height, boxes):
    return cv2.cvtColor(render_scene(width, height, boxes), cv2.COLOR_BGR2GRAY)


def assert_detects(gray, boxes, min_iou=0.7):
    detected = [plate.box for plate in detect_plates(gray) if plate.score >= DEFAULT_THRESHOLD]
    assert len(detected) == len(boxes)
    assert box_iou(boxes, detected).max(axis=1).min() >= min_iou


def render_barred_plate():
    """Five digits, a bar, a short letter, a bar and a digit, as in Morocco: (110, 520) uint8."""
    plate = Image.new("L", (520, 110), 225)
    draw, font = ImageDraw.Draw(plate), ImageFont.load_default(84)
    for x, text in (145, "48275"), (455, "6"):
        draw.text((x, 55), text, 25, font, anchor="mm", stroke_width=1)
    draw.arc((320, 35, 370, 75), 0, 180, 25, width=8)
    for x in 295, 395:
        draw.line((x, 0, x, 110), 25, width=5)
    return np.asarray(plate)


@pytest.mark.parametrize("width", [90, 140, 220, 350, 560])
def test_detect_plates_handles_any_width(width):
    box = (40, 300, width, width // 4)
    assert_detects(render_gray_scene(640, 640, [box]), [box])


@pytest.mark.parametrize(
    "transform", [np.invert, lambda gray: gray // 6], ids=["light on dark", "night"]
)
def test_detect_plates_handles_inverted_and_dark_images(transform):
    box = (200, 260, 200, 50)
    assert_detects(transform(render_gray_scene(640, 480, [box])), [box])


@pytest.mark.parametrize("degrees", [-25, -10, 0, 25])
@pytest.mark.parametrize("stretch", [0.75, 1.33])
def test_detect_plates_returns_whole_rotated_plate_with_bars(degrees, stretch):
    affine = cv2.getRotationMatrix2D((260, 55), degrees, 0.6) * [[1], [stretch]] + [0, 0, 100]
    affine[1, 2] += 150
    gray = cv2.warpAffine(render_barred_plate(), affine, (640, 640), borderValue=70)
    assert_detects(gray, [cv2.boundingRect((gray > 150).astype(np.uint8))])


def test_detect_plates_returns_all_plates_in_parking_lot():
    boxes = [(100 + 370 * i, 130 + 250 * j, 110, 28) for i in range(5) for j in range(4)]
    assert_detects(render_gray_scene(1920, 1080, boxes), boxes)


def test_detect_plates_clips_box_to_image():
    gray = render_gray_scene(400, 300, [(-6, 252, 200, 50)])
    assert_detects(gray, [(0, 252, 194, 48)])
    x, y, _, height = detect_plates(gray)[0].box
    assert x >= 0
    assert y + height <= 300


def test_detect_plates_handles_50_megapixels():
    gray = cv2.resize(render_gray_scene(816, 612, [(300, 400, 120, 30)]), None, fx=10, fy=10)
    assert_detects(gray, [(3000, 4000, 1200, 300)])


def test_detect_plates_handles_width_above_opencv_warp_limit():
    gray = np.full((60, 36_000), 70, np.uint8)
    gray[8:52, 35_000:35_208] = cv2.resize(
        render_barred_plate(), (208, 44), interpolation=cv2.INTER_AREA
    )
    assert_detects(gray, [(35_000, 8, 208, 44)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (8, 8), (9, 700), (65, 129)])
def test_detect_plates_rejects_noise_and_flat_images_of_extreme_size(shape):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert all(plate.score < DEFAULT_THRESHOLD for plate in detect_plates(noise))
    assert detect_plates(np.full(shape, 255, np.uint8)) == []


def test_detect_plates_rejects_grille():
    gray = np.full((300, 640), 200, np.uint8)
    gray[130:160, 100:540] = np.where(np.arange(440) % 16 < 7, 30, 200)
    assert all(plate.score < DEFAULT_THRESHOLD for plate in detect_plates(gray))


def test_detect_plates_is_sorted_and_independent_of_memory_layout():
    gray = render_gray_scene(800, 480, [(80, 200, 160, 40), (560, 300, 90, 24)])
    view = np.asfortranarray(gray)
    view.flags.writeable = False
    plates = detect_plates(view)
    assert plates == detect_plates(gray)
    assert 1 > plates[0].score > plates[1].score > 0
    assert {type(value) for plate in plates for value in plate.box} == {int}


def test_texture_method_does_not_import_scikit_learn():
    script = "import sys, gpu_lpd.methods.texture; assert 'sklearn' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("line", "line_spacing"), [("HOUSEBRAND" * 6, 40), ("BRANDS     " * 8, 20)]
)
def test_detect_plates_ignores_running_text_beside_plate(line, line_spacing):
    box = (200, 560, 200, 50)
    gray = render_gray_scene(640, 640, [box])
    gray[:520] = 235
    for y in range(20, 520, line_spacing):
        cv2.putText(gray, line, (4, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 20)
    assert_detects(gray, [box])
