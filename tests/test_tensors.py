"""Channels-first arrays and stacked batches, as used in PyTorch."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.scenes import render_scene

from gpu_lpd import Detector, ImageError, cover, crop, draw
from gpu_lpd.backends.frames import as_array_view, to_host_gray
from gpu_lpd.media.image_inputs import as_frame

BGR = render_scene(320, 240, [(100, 130, 120, 30)])
GRAY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
RGB = BGR[..., ::-1].copy()
PLANAR_RGB = RGB.transpose(2, 0, 1).copy()
CHANNELS_FIRST = {
    "planar": PLANAR_RGB,
    "interleaved": RGB.transpose(2, 0, 1),
    "RGBA": cv2.cvtColor(BGR, cv2.COLOR_BGR2RGBA).transpose(2, 0, 1).copy(),
    "gray": GRAY[None],
}


@pytest.fixture(scope="module")
def detector():
    return Detector(device="cpu", threshold=0)


@pytest.fixture(scope="module")
def expected(detector):
    plates = detector.detect(BGR)
    assert plates != detector.detect(RGB)  # so that a wrong channel order fails the tests
    return plates


@pytest.mark.parametrize("layout", CHANNELS_FIRST)
def test_detect_reads_channels_first_as_rgb_without_copy(detector, expected, layout):
    image = CHANNELS_FIRST[layout]
    assert np.shares_memory(as_array_view(image), image)
    assert detector.detect(image) == expected


def test_detect_reads_channels_first_as_bgr_on_request(detector, expected):
    assert detector.detect(PLANAR_RGB[::-1].copy(), rgb=False) == expected


def test_to_host_gray_matches_opencv_for_planar_view():
    assert_array_equal(to_host_gray(as_array_view(PLANAR_RGB)[5:, 7:, ::-1]), GRAY[5:, 7:])


@pytest.mark.parametrize("image", [PLANAR_RGB, GRAY[None], BGR, GRAY], ids=lambda a: str(a.shape))
@pytest.mark.parametrize("count", [1, 3])
def test_detect_batch_accepts_stacked_images(detector, expected, image, count):
    batch = np.stack([image] * count)
    assert detector.detect_batch(batch) == [expected] * count
    assert next(detector.detect_many(batch)) == expected


def test_as_array_view_treats_ambiguous_shape_as_channels_last():
    assert as_array_view(np.zeros((3, 50, 4), np.uint8)).shape == (3, 50, 4)


def test_detect_names_detect_batch_for_four_dimensions(detector):
    with pytest.raises(ImageError, match="detect_batch"):
        detector.detect(PLANAR_RGB[None])


def test_detect_accepts_torch_tensors(detector, expected):
    tensor = pytest.importorskip("torch").from_numpy(PLANAR_RGB)
    assert np.shares_memory(as_array_view(tensor), PLANAR_RGB)
    assert detector.detect(tensor) == expected
    assert detector.detect_batch(tensor.expand(2, -1, -1, -1)) == [expected] * 2


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_float_error_shows_working_conversion(detector, expected, library):
    namespace = {"image": PLANAR_RGB / 255}
    if library == "torch":
        torch = pytest.importorskip("torch")
        namespace = {"torch": torch, "image": torch.tensor(namespace["image"], requires_grad=True)}
    with pytest.raises(ImageError, match="float64") as error:
        detector.detect(namespace["image"])
    assert detector.detect(eval(str(error.value).partition(" with ")[2], namespace)) == expected


@pytest.mark.parametrize("layout", CHANNELS_FIRST)
def test_crop_cover_and_draw_keep_channels_first(expected, layout):
    image = CHANNELS_FIRST[layout]
    channels_last = image.transpose(1, 2, 0).copy()
    for transform, plates in (crop, expected[0]), (cover, expected[:1]), (draw, expected[:1]):
        result = transform(image, plates).transpose(1, 2, 0)
        assert_array_equal(result, transform(channels_last, plates))


def test_as_frame_gives_plate_reader_bgr_for_channels_first():
    assert_array_equal(as_frame(PLANAR_RGB), BGR)
