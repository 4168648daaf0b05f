"""Decoding every supported image format, and the errors for invalid input."""

import sys
import traceback

import cv2
import numpy as np
import pytest
from PIL import Image
from support.image_formats import IMAGE_WRITERS, make_png_header, save_with_pillow
from support.scenes import render_scene

from gpu_lpd.errors import ImageError
from gpu_lpd.media.image_decoding import (
    read_color,
    read_gray,
    read_page_sizes,
    read_pages,
    read_single_page,
    read_size,
)

IMAGE = render_scene(160, 120, [(30, 70, 60, 15)])
GRAY = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY)


def read_first_page(source):
    return next(read_pages(source))


def compute_mean_error(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    return cv2.absdiff(a, b).mean()


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_readers_decode_every_format_upright(tmp_path, name):
    path = tmp_path / name
    IMAGE_WRITERS[name](path, IMAGE)
    assert read_size(path) == (160, 120)
    assert compute_mean_error(read_gray(path), GRAY) < 2
    expected_color = cv2.cvtColor(GRAY, cv2.COLOR_GRAY2BGR) if "gray" in name else IMAGE
    assert compute_mean_error(read_color(path), expected_color) < 3


@pytest.mark.parametrize("name", ["baseline.jpg", "orientation-6.jpg", "rotated.png", "12-bit.tif"])
def test_read_gray_of_pillow_image_is_repeatable_and_matches_path(tmp_path, name):
    IMAGE_WRITERS[name](tmp_path / name, IMAGE)
    with Image.open(tmp_path / name) as image:
        for _ in range(2):
            np.testing.assert_array_equal(read_gray(image), read_gray(tmp_path / name))
        assert image.mode == "RGB"


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"no tags at all", b"MM\0*\0"])
def test_readers_ignore_corrupt_exif(tmp_path, name, exif):
    Image.fromarray(GRAY).save(tmp_path / name, exif=b"Exif\0\0" + exif, quality=95)
    assert read_size(tmp_path / name) == (160, 120)
    assert compute_mean_error(read_gray(tmp_path / name), GRAY) < 2


def test_read_gray_uses_modified_pillow_pixels(tmp_path):
    save_with_pillow(tmp_path / "a.jpg", IMAGE)
    with Image.open(tmp_path / "a.jpg") as image:
        image.paste("white", (0, 0, 160, 120))
        assert read_gray(image).min() == 255


@pytest.mark.parametrize(
    "name",
    ["baseline.jpg", "progressive.jpg", "plain.png", "16-bit.png", "plain.webp", "plain.bmp"],
)
@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.95])
def test_read_gray_rejects_truncated_file(tmp_path, name, fraction):
    path = tmp_path / name
    IMAGE_WRITERS[name](path, IMAGE)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ImageError, match=f"{name}: damaged"):
        read_gray(path)


def test_read_gray_detects_truncation_despite_thumbnail_and_accepts_trailer(tmp_path):
    path = tmp_path / "a.jpg"
    save_with_pillow(path, IMAGE, comment=cv2.imencode(".jpg", IMAGE[:32, :32])[1].tobytes())
    data, expected = path.read_bytes(), read_gray(path)
    path.write_bytes(data + b"an appended video")
    np.testing.assert_array_equal(read_gray(path), expected)
    path.write_bytes(data[:-500])
    with pytest.raises(ImageError, match="truncated"):
        read_gray(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets filters
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty file"),
        (b"<html>404</html>", "not an image"),
        (make_png_header(16_000, 16_000), "too large at 16000x16000: the limit is 250 megapixels"),
        (make_png_header(32_001, 10), "too large"),
        (make_png_header(90_000, 90_000), "too large"),
        (make_png_header(15_000, 15_000), "damaged"),  # within the limit, so decoding began
    ],
)
def test_read_gray_error_names_file_and_cause(tmp_path, content, cause):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ImageError, match=rf"a\.png: .*{cause}"):
        read_gray(tmp_path / "a.png")


def test_read_size_rejects_missing_file(tmp_path):
    with pytest.raises(ImageError, match="No such file"):
        read_size(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "read",
    [read_gray, read_color, read_size, read_page_sizes, read_single_page, read_first_page],
)
@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@cam/live",
        "https://cam/a.jpg?token=hunter2",
        "htp://admin:hunter2@cam/a.jpg",
    ],
)
def test_reader_error_hides_url_secret(read, url):
    with pytest.raises(ImageError, match=r"://cam/.*No such file") as caught:
        read(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_read_gray_rejects_camera_raw_thumbnail(tmp_path):
    save_with_pillow(tmp_path / "a.nef", IMAGE, image_format="TIFF", tiffinfo={254: 1})
    with pytest.raises(ImageError, match="thumbnail"):
        read_gray(tmp_path / "a.nef")


def test_read_gray_names_missing_heic_extra(tmp_path, monkeypatch):
    IMAGE_WRITERS["rotated.heic"](tmp_path / "a.heic", IMAGE)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"\[heic\]"):
        read_gray(tmp_path / "a.heic")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_read_gray_raises_and_restores_pillow_pixel_limit(tmp_path, monkeypatch, suffix):
    Image.new("L", (64, 64)).save(path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setattr("gpu_lpd.media.image_decoding._PILLOW_MAX_PIXELS", 100)
    assert read_gray(path).shape == (64, 64)
    assert Image.MAX_IMAGE_PIXELS == 100
