"""`detect`, `crop`, `draw` and `cover` on in-memory images."""

import io
import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.commands import run_cli, run_detect
from support.fakes import FakeGpuMethod
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import Detector, ImageError, LpdError, Plate, Settings, cover, crop, draw
from gpu_lpd.backends.frames import to_host_gray
from gpu_lpd.media.image_inputs import as_frame

BOX = (250, 184, 140, 32)
IMAGE = render_scene(640, 400, [BOX])
IMAGE.flags.writeable = False
BGRA = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2BGRA)
JPEG = cv2.imencode(".jpg", IMAGE)[1].tobytes()
PLATE = Plate(BOX, 0.9)


@pytest.fixture(scope="module")
def detector():
    return Detector(device="cpu")


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class ArrayLikeImage:
    def __array__(self, dtype=None, copy=None):
        return IMAGE


def rotate_scene(degrees):
    """Return the image rotated about its plate, and the rotated plate."""
    rotation = cv2.getRotationMatrix2D((319.5, 199.5), degrees, 1)
    pixels = cv2.warpAffine(IMAGE, rotation, (640, 400), borderMode=cv2.BORDER_REPLICATE)
    corners = (np.array(PLATE.corners) - 0.5) @ rotation[:, :2].T + rotation[:, 2] + 0.5
    box = cv2.boundingRect(corners.astype(np.float32))
    return pixels, Plate(box, 0.9, tuple(map(tuple, corners)))


def test_detect_gives_same_plates_for_bytes_files_and_paths(detector):
    Path("a.jpg").write_bytes(JPEG)
    expected = detector.detect("a.jpg")
    assert expected
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, JPEG)
    os.close(write_descriptor)
    with Path("a.jpg").open("rb") as file, os.fdopen(read_descriptor, "rb") as pipe:
        for image in (JPEG, bytearray(JPEG), memoryview(JPEG), io.BytesIO(JPEG), pipe, file, file):
            assert detector.detect(image) == expected
        assert not file.closed


@pytest.mark.parametrize(
    ("image", "rgb"),
    [
        (BGRA, False),
        (ArrayLikeImage(), False),
        (IMAGE[..., ::-1].copy(), True),
        (cv2.cvtColor(IMAGE, cv2.COLOR_BGR2RGBA), True),
        (np.roll(BGRA, 1, axis=2).copy()[..., 1:], False),
    ],
    ids=["bgra", "__array__", "rgb", "rgba", "abgr"],
)
def test_as_frame_handles_channel_orders_without_copy(detector, image, rgb):
    frame = as_frame(image, rgb=rgb)
    assert np.shares_memory(frame, np.asarray(image))
    np.testing.assert_array_equal(to_host_gray(frame), cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY))
    assert detector.detect(image, rgb=rgb) == detector.detect(IMAGE)


def test_wrong_method_error_names_correct_method(detector):
    write_video("a.mp4", [IMAGE])
    for video in ("a.mp4", "rtsp://admin:secret@127.0.0.1/a"):
        with pytest.raises(ImageError, match="detect_clip") as error:
            detector.detect(video)
        assert "secret" not in str(error.value)
    for image in (IMAGE, IMAGE[..., 0], "a.jpg", JPEG):
        for call in (detector.detect_batch, detector.detect_many):
            with pytest.raises(ImageError, match="got one: use detect"):
                call(image)
    with pytest.raises(ImageError, match='"rb"'):
        detector.detect(io.StringIO())
    with pytest.raises(LpdError, match="threshold"):
        Detector(Settings.of(), threshold=0.1)
    assert detector.detect_batch(np.stack([IMAGE] * 2)) == [detector.detect(IMAGE)] * 2


def test_detect_many_copies_only_arrays_from_iterators(monkeypatch):
    monkeypatch.setattr("gpu_lpd.settings.HogMethod", FakeGpuMethod)
    gpu_detector, images = Detector(device="cuda"), [IMAGE[100:300, 200:440], IMAGE[:200, :240]]

    def iter_reused_buffer():
        array = np.empty_like(images[0])
        for array[:] in images:
            yield array

    expected = gpu_detector.detect_batch(images)
    assert expected[0] != expected[1]
    assert list(gpu_detector.detect_many(iter_reused_buffer())) == expected
    monkeypatch.setattr("support.fakes.FakeGpuBackend.copy_frame", None)
    assert list(gpu_detector.detect_many(images)) == expected


@pytest.mark.parametrize("degrees", [-20, 0, 20])
def test_corners_follow_plate_rotation(detector, degrees):
    pixels, expected = rotate_scene(degrees)
    plate = detector.detect(pixels)[0]
    assert np.abs(np.subtract(plate.corners, expected.corners)).max() < 10
    assert all(value == round(value, 1) for point in plate.corners for value in point)
    region_plate = Detector(device="cpu", region=(200, 120, 240, 160)).detect(pixels)[0]
    assert np.abs(np.subtract(region_plate.corners, expected.corners)).max() < 10


@pytest.mark.parametrize("settings", [{"model": "paper"}, {"method": "texture"}])
def test_corners_equal_box_without_corner_regression(settings):
    plate = Detector(device="cpu", threshold=0, **settings).detect(IMAGE)[0]
    left, top, right, bottom = plate.xyxy
    assert plate.corners == ((left, top), (right, top), (right, bottom), (left, bottom))


@pytest.mark.parametrize("degrees", [0, 35, 90, 180, 250])
@pytest.mark.parametrize("margin", [-0.125, 0, 0.25])
def test_straightened_crop_is_upright_at_any_angle(degrees, margin):
    rectified = crop(*rotate_scene(degrees), margin=margin, straighten=True)
    expected = crop(IMAGE, PLATE, margin=margin)
    assert rectified.shape == expected.shape
    assert cv2.absdiff(rectified, expected).mean() < (0.1 if degrees % 90 == 0 else 5)


def test_crop_rejects_plate_outside_image():
    for straighten in (False, True):
        with pytest.raises(ImageError, match="outside"):
            crop(IMAGE[:50], PLATE, straighten=straighten)


@pytest.mark.parametrize("array", [IMAGE, BGRA, IMAGE[..., 0], IMAGE[..., :1]])
def test_crop_cover_and_draw_return_new_arrays(array):
    before = array.copy()
    results = [
        crop(array, PLATE),
        crop(array, PLATE, straighten=True),
        cover(array, [PLATE]),
        cover(array, [PLATE], style="blur"),
    ]
    assert all(result.shape[2:] == array.shape[2:] for result in results)
    assert not any(np.shares_memory(result, array) for result in [*results, draw(array, [PLATE])])
    np.testing.assert_array_equal(array, before)


def test_cover_returns_pillow_image_for_pillow_input():
    covered = cover(Image.fromarray(IMAGE[..., ::-1]), [PLATE])
    np.testing.assert_array_equal(np.asarray(covered)[..., ::-1], cover(IMAGE, [PLATE]))


def test_functions_match_command_output_pixels(detector):
    pixels, _ = rotate_scene(15)
    cv2.imwrite("a.png", pixels)
    data = Path("a.png").read_bytes()
    plates = detector.detect(data)
    run_detect("a.png", "--crops", "crops", "--straighten", "--draw", "annotated")
    (record,) = run_cli("redact", "a.png", "-o", "public", "--device", "cpu").records
    for path, expected in [
        ("crops/a.png_1.png", crop(data, plates[0], straighten=True)),
        ("annotated/a.png", draw(data, plates)),
        ("public/a.png", cover(data, map(Plate.from_dict, record["plates"]))),
    ]:
        np.testing.assert_array_equal(cv2.imread(path), expected)
    assert run_detect("a.png", "--straighten").is_usage_error("--crops")


def test_detect_clip_matches_command_records(detector):
    write_video("a.mp4", [IMAGE] * 4)
    frames = list(detector.detect_clip("a.mp4", every=2))
    assert [(f.index, f.time, [plate.to_dict() for plate in f.plates]) for f in frames] == [
        (r["frame"], r["time"], r["plates"]) for r in run_detect("a.mp4", "--every", 2).records
    ]
    assert [frame.plates[0].track for frame in frames] == [1, 1]
    assert cv2.absdiff(frames[0].image, IMAGE).mean() < 4


def test_manual_examples_run():
    Path("car.jpg").write_bytes(JPEG)
    write_video("gate.mp4", [IMAGE] * 2)
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text()
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)), namespace)
    assert not namespace["hidden"][190:210, 260:380].any()
