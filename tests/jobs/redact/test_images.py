"""`redact_image_file` on each supported format, mode and kind of metadata."""

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin
from PIL.ExifTags import IFD, Base
from support.scenes import render_scene

from gpu_lpd import Plate
from gpu_lpd.jobs.redact.images import redact_image_file
from gpu_lpd.media.image_decoding import open_image, read_gray, read_pages
from gpu_lpd.media.image_encoding import ImageEncoder
from gpu_lpd.media.masking import MASK_STYLES, Masker
from gpu_lpd.media.multipage import Page, encode_collection

BOX = (50, 60, 64, 16)
PLATE_SLICE, BACKGROUND_SLICE = np.s_[60:76, 50:114], np.s_[:48]
BGR = render_scene(160, 112, [BOX])
IMAGE = Image.fromarray(BGR[..., ::-1])
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def write_redacted(path, style="fill", **options):
    output = path.with_stem("output")
    output.write_bytes(
        redact_image_file(path, [[Plate(BOX, 1)]], masker=Masker(style=style), **options)
    )
    return output


def save_image(image, path, **options):
    if path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, quality=95, **options)
    else:
        image.save(path, **options)
    return path


def measure_plate_gradient(gray):
    return np.abs(np.diff(gray[PLATE_SLICE].astype(float))).mean()


def convert_image(mode):
    if mode.startswith(("I", "F")):
        dtype = {"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}[mode]
        return Image.fromarray((np.asarray(IMAGE.convert("L"), int) * 16 + 5).astype(dtype))
    return IMAGE.quantize() if mode == "P" else IMAGE.convert(mode)


LOSSLESS = [
    *[("png", mode, {}) for mode in ("L", "LA", "P", "RGB", "RGBA", "I;16")],
    *[("tif", mode, {}) for mode in ("RGB", "CMYK", "P", "I;16", "I;16B", "I", "F")],
    ("tif", "RGBA", {"compression": "tiff_lzw"}),
    ("webp", "RGB", {"lossless": True}),
    ("gif", "P", {}),
    *[(suffix, "RGB", {}) for suffix in ("bmp", "ppm", "jp2", "j2k")],
]
LOSSY = [
    *[("jpg", mode, {}) for mode in ("L", "RGB", "CMYK")],
    *[(suffix, "RGB", {}) for suffix in ("webp", "avif", "heic")],
]


@pytest.mark.parametrize("style", MASK_STYLES)
@pytest.mark.parametrize(("suffix", "mode", "options"), LOSSLESS + LOSSY)
def test_redact_image_keeps_format_and_mode(tmp_path, suffix, mode, options, style):
    path = save_image(convert_image(mode), tmp_path / f"a.{suffix}", **options)
    output = write_redacted(path, style)
    with open_image(path) as before, open_image(output) as after:
        assert (after.format, after.mode, after.size) == (before.format, before.mode, before.size)
        assert after.info.get("compression") == before.info.get("compression")
        if (suffix, mode, options) in LOSSLESS and mode != "P":
            assert np.array_equal(
                np.asarray(after)[BACKGROUND_SLICE], np.asarray(before)[BACKGROUND_SLICE]
            )
    before, after = read_gray(path), read_gray(output)
    assert cv2.absdiff(before, after)[BACKGROUND_SLICE].mean() <= (1.5 if mode != "P" else 0)
    assert measure_plate_gradient(after) < measure_plate_gradient(before) / 8
    if style == "fill":
        assert after[PLATE_SLICE].max() < 30


def test_redact_image_keeps_bilevel_mode(tmp_path):
    output = Image.open(write_redacted(save_image(IMAGE.convert("1"), tmp_path / "a.png")))
    assert output.mode == "1"
    assert not np.asarray(output)[PLATE_SLICE].any()


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_redact_image_keeps_16_bit_color_precision(tmp_path, suffix, channels):
    pixels = np.dstack([BGR, np.full(BGR.shape[:2], 200)])[..., :channels].astype(np.uint16) * 251
    cv2.imwrite(path := tmp_path / f"a.{suffix}", pixels)
    output = cv2.imread(write_redacted(path), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(output[BACKGROUND_SLICE], pixels[BACKGROUND_SLICE])
    assert not output[PLATE_SLICE][..., :3].any()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_redact_image_keeps_icc_profile_of_16_bit_color(tmp_path, suffix):
    path = save_image(IMAGE, tmp_path / f"a.{suffix}", icc_profile=ICC_PROFILE, dpi=(300, 300))
    encoder = ImageEncoder(Image.open(path), path.read_bytes(), keep_metadata=False)
    path.write_bytes(encoder.encode_16_bit(np.asarray(IMAGE, np.uint16) * 257))
    output = Image.open(write_redacted(path))
    assert output.info["icc_profile"] == ICC_PROFILE
    assert output.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert np.array_equal(np.asarray(output)[BACKGROUND_SLICE], np.asarray(IMAGE)[BACKGROUND_SLICE])


def test_redact_image_keeps_gps_of_16_bit_tiff_on_request(tmp_path):
    exif = Image.Exif()
    exif[Base.GPSInfo] = {1: "N"}
    path = save_image(IMAGE, tmp_path / "a.tif", exif=exif.tobytes())
    encoder = ImageEncoder(Image.open(path), path.read_bytes(), keep_metadata=True)
    path.write_bytes(encoder.encode_16_bit(np.asarray(IMAGE, np.uint16) * 257))
    assert Image.open(write_redacted(path, keep_metadata=True)).getexif().get_ifd(Base.GPSInfo) == {
        1: "N"
    }


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 7])
def test_redact_image_applies_orientation_and_keeps_icc_profile(tmp_path, suffix, orientation):
    stored = IMAGE.copy()
    stored.getexif()[Base.Orientation] = {6: 8}.get(orientation, orientation)
    stored = ImageOps.exif_transpose(stored)
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    path = save_image(
        stored, tmp_path / f"a.{suffix}", exif=exif.tobytes(), icc_profile=ICC_PROFILE
    )
    output = write_redacted(path, keep_metadata=True)
    assert (
        cv2.absdiff(read_gray(output), np.asarray(IMAGE.convert("L")))[BACKGROUND_SLICE].mean() < 2
    )
    assert read_gray(output)[PLATE_SLICE].max() < 30
    with open_image(output) as image:
        assert image.info["icc_profile"] == ICC_PROFILE


def test_redact_image_keeps_gamma_and_exif_color_space(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (55555).to_bytes(4))
    assert Image.open(
        write_redacted(save_image(IMAGE, tmp_path / "a.png", pnginfo=chunks))
    ).info == {"gamma": 0.55555}
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {1: "R03"}}
    kept = Image.open(write_redacted(save_image(IMAGE, tmp_path / "a.jpg", exif=exif))).getexif()
    assert kept.get_ifd(IFD.Exif)[Base.ColorSpace] == 0xFFFF
    assert kept.get_ifd(IFD.Interop) == {1: "R03"}


def test_redact_image_clears_transparent_pixels_and_masks_alpha(tmp_path):
    alpha = np.full(BGR.shape[:2], 255, np.uint8)
    alpha[BACKGROUND_SLICE], alpha[PLATE_SLICE] = 0, BGR[PLATE_SLICE][..., 0]
    path = save_image(Image.fromarray(np.dstack([BGR, alpha])), tmp_path / "a.png")
    output = np.asarray(Image.open(write_redacted(path)))
    assert not output[BACKGROUND_SLICE].any()
    assert (output[PLATE_SLICE] == (0, 0, 0, 255)).all()


def test_redact_image_merges_transparent_palette_entries(tmp_path):
    path = save_image(
        IMAGE.convert("L").convert("P"), tmp_path / "a.png", transparency=bytes(128) + b"\xff" * 128
    )
    output = np.asarray(Image.open(write_redacted(path)).convert("RGBA"))
    assert len(np.unique(output[output[..., 3] == 0], axis=0)) == 1


def test_redact_image_keeps_format_despite_wrong_suffix(tmp_path):
    path = save_image(IMAGE, tmp_path / "a.jpg", format="PNG")
    assert Image.open(write_redacted(path)).format == "PNG"


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "metadata",
    [
        {"exif": b"Exif\0\0no tags at all"},
        {"xmp": b"<?xml version='1.0' encoding='unknown'?><a/>"},
        {"xmp": b"<?xml version='1.0' encoding='shift_jis'?><a/>"},
    ],
)
def test_redact_image_drops_malformed_metadata(tmp_path, name, metadata):
    output = write_redacted(save_image(IMAGE, tmp_path / name, **metadata), keep_metadata=True)
    assert read_gray(output)[PLATE_SLICE].max() < 16
    with Image.open(output) as image:
        assert not image.info.keys() & metadata.keys()


def test_redact_image_encodes_noisy_progressive_jpeg_at_quality_100(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    options = [cv2.IMWRITE_JPEG_QUALITY, 100, cv2.IMWRITE_JPEG_PROGRESSIVE, 1]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    cv2.imwrite(tmp_path / "a.jpg", noise, options)
    before, after = read_gray(tmp_path / "a.jpg"), read_gray(write_redacted(tmp_path / "a.jpg"))
    assert after[PLATE_SLICE].max() < 16
    assert cv2.absdiff(before, after)[BACKGROUND_SLICE].mean() < 1


def test_redact_image_keeps_size_and_depth_of_each_tiff_page(tmp_path):
    pages = [BGR[:50, :, 0], BGR.astype(np.uint16) * 251, BGR]
    cv2.imwritemulti(path := tmp_path / "a.tif", pages)
    path.write_bytes(redact_image_file(path, [[], [Plate(BOX, 1)], []], masker=Masker(margin=0)))
    pages[1][PLATE_SLICE] = 0
    output_pages = cv2.imreadmulti(path, flags=cv2.IMREAD_UNCHANGED)[1]
    assert all(np.array_equal(*pair) for pair in zip(output_pages, pages, strict=True))


def test_redact_image_keeps_both_views_of_stereo_mpo(tmp_path):
    with Image.open(
        save_image(IMAGE, tmp_path / "a.mpo", save_all=True, append_images=[IMAGE])
    ) as stereo:
        pages = [Page(IMAGE, ImageEncoder(stereo, b"", keep_metadata=False), 0)] * 2
        (path := tmp_path / "b.mpo").write_bytes(encode_collection(pages, "MPO"))
    output = redact_image_file(path, [[], [Plate(BOX, 1)]], masker=Masker())
    assert [page[PLATE_SLICE].max() < 30 for page in read_pages(output)] == [False, True]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_redact_image_keeps_animation_transparency(tmp_path, suffix):
    frames = [np.dstack([BGR, np.full(BGR.shape[:2], 255, np.uint8)]) for _ in range(2)]
    frames[0][:20], frames[1][20:40] = 0, 0
    first, second = map(Image.fromarray, frames)
    options = {"disposal": 2} if suffix == "gif" else {"lossless": True}
    path = save_image(
        first, tmp_path / f"a.{suffix}", save_all=True, append_images=[second], **options
    )
    path.write_bytes(redact_image_file(path, [[Plate(BOX, 1)]] * 2, masker=Masker()))
    for frame, output in zip(frames, ImageSequence.Iterator(Image.open(path)), strict=True):
        pixels = np.asarray(output.convert("RGBA"))
        assert np.array_equal(pixels[..., 3], frame[..., 3])
        assert (pixels[PLATE_SLICE] == (0, 0, 0, 255)).all()
