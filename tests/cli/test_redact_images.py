"""The `redact` command on images."""

import base64
import io
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageSequence, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from support.commands import run_cli
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import Plate, cover
from gpu_lpd.media.image_decoding import open_image, read_gray, read_pages

BOX = (100, 110, 120, 30)
PLATE_SLICE, BACKGROUND_SLICE = np.s_[110:140, 100:220], np.s_[:64]
IMAGE = Image.fromarray(render_scene(320, 208, [BOX])[..., ::-1])
# The plate, an uncertainty margin of 4 pixels per side at a score of 0.5, and the mask margin.
MAX_MASK_AREA = (128 + 38) * (38 + 38)
EMPTY_IMAGE = Image.fromarray(render_scene(320, 208, []))


def encode_image(image, image_format="JPEG", **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


PREVIEW = encode_image(IMAGE.resize((80, 52)))
XMP = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:g="http://ns.adobe.com/xap/1.0/g/img/" xmlns:GImage="http://ns.google.com/photos/1.0/image/"
 xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:ProjectionType="equirectangular"
 exif:GPSLatitude="51,30.4N" GImage:Data="{base64.b64encode(PREVIEW).decode()}">
<xmp:Thumbnails><rdf:Alt><rdf:li><g:image>{base64.encodebytes(PREVIEW).decode()}</g:image></rdf:li>
</rdf:Alt></xmp:Thumbnails></rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()


def run_redact(*options):
    return run_cli("redact", "photos", "-o", "public", "--device", "cpu", "--workers", 1, *options)


def list_outputs():
    return sorted(str(p.relative_to("public")) for p in Path("public").rglob("*") if p.is_file())


def make_camera_exif():
    """Return EXIF data with a GPS position, a preview in the maker note, and a thumbnail."""
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Copyright: "A photographer"})
    exif[IFD.Exif] = {Base.MakerNote: PREVIEW, Base.DateTimeOriginal: "2024:01:02 03:04:05"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (51.0, 30.0, 24.0)}
    tiff = bytearray(exif.tobytes()[6:])
    struct.pack_into(">I", tiff, 10 + 12 * len(exif), len(tiff))  # offset of IFD1
    entries = (513, 4, 1, len(tiff) + 30, 514, 4, 1, len(PREVIEW))
    return b"Exif\0\0" + tiff + struct.pack(">H" + "HHII" * 2 + "I", 2, *entries, 0) + PREVIEW


def make_jpeg_segment(marker, payload):
    return bytes([0xFF, marker]) + struct.pack(">H", len(payload) + 2) + payload


def make_file_with_previews(suffix):
    """Return a file that embeds a duplicate of its image wherever the format allows one."""
    options = {"exif": make_camera_exif(), "xmp": XMP, "save_all": True, "append_images": [IMAGE]}
    if suffix == "jpg":
        data = encode_image(IMAGE, "MPO", **options, comment=PREVIEW)
        resource = b"Photoshop 3.0\0008BIM\x04\x0c\0\0" + struct.pack(">I", len(PREVIEW)) + PREVIEW
        return (
            data[:2]
            + make_jpeg_segment(0xED, resource)
            + make_jpeg_segment(0xE0, b"JFXX\0\x10" + PREVIEW)
            + data[2:]
        )
    options["append_images"] = [IMAGE.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    if suffix == "heic":
        file = pillow_heif.from_pillow(IMAGE)
        file.info.update(exif=make_camera_exif(), xmp=XMP, thumbnails=[128])
        file.add_from_pillow(IMAGE)
        file.save(data := io.BytesIO())
        return data.getvalue()
    if suffix == "png":
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        chunks.add_itxt("XML:com.adobe.xmp", XMP)
        chunks.add_text("Comment", base64.b64encode(PREVIEW).decode())
        chunks.add(b"prVw", PREVIEW)
    if suffix == "tiff":
        options["exif"] = tags = Image.Exif()
        tags.load(make_camera_exif())
        tags.update({Base.XMLPacket: XMP, Base.ImageResources: PREVIEW})
    return encode_image(IMAGE, suffix, **options)


def test_redact_fills_only_plate_and_margin_by_default():
    IMAGE.save("photos/a.png")
    before = Path("photos/a.png").read_bytes()
    assert run_redact().exit_code == 0
    output = np.asarray(Image.open("public/a.png"))
    changed = (output != IMAGE).any(axis=2)
    assert not output[106:144, 97:223].any()
    assert not output[changed].any()
    assert changed.sum() < MAX_MASK_AREA
    assert Path("photos/a.png").read_bytes() == before


def test_redact_masks_32_pixel_plate_in_large_image():
    image = np.full((2400, 3200, 3), 110, np.uint8)
    image[1000:1200, 2000:2300] = render_scene(300, 200, [(130, 100, 32, 12)])
    cv2.imwrite("photos/a.jpg", image)
    assert run_redact().exit_code == 0
    assert read_gray("public/a.jpg")[1101:1111, 2131:2161].max() < 20


def test_redact_records_reproduce_masks():
    IMAGE.save("photos/a.png")
    (record,) = run_redact().records
    plates = [Plate(tuple(p["box"]), p["score"], tuple(p["corners"])) for p in record["plates"]]
    assert len(plates) == 1
    assert np.array_equal(cover(IMAGE, plates), Image.open("public/a.png"))


@pytest.mark.parametrize("style", ["blur", "pixelate"])
def test_redact_style_removes_character_strokes(style):
    IMAGE.save("photos/a.png")
    assert run_redact("--style", style).exit_code == 0
    before, after = (read_gray(f"{name}/a.png")[PLATE_SLICE] / 1 for name in ("photos", "public"))
    strokes = [(p - cv2.GaussianBlur(p, (0, 0), 4))[6:-6, 10:-10].ravel() for p in (before, after)]
    assert after.mean() > 60  # not a solid fill
    assert abs(strokes[0] @ strokes[1]) < 0.03 * (strokes[0] @ strokes[0])


def test_redact_keeps_paths_formats_sizes_and_icc_profiles():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    names = ["a.JPG", "b/a.JPG", "b/ü ü/a.png", "c.tif", "c.webp"]
    for name in names:
        Path("photos", name).parent.mkdir(exist_ok=True)
        IMAGE.save(Path("photos", name), icc_profile=profile)
    assert run_redact("--workers", 2).exit_code == 0
    assert list_outputs() == names
    for name in names:
        with Image.open(f"photos/{name}") as before, Image.open(f"public/{name}") as after:
            assert (after.format, after.size) == (before.format, before.size)
            assert after.info["icc_profile"] == profile
        assert read_gray(f"public/{name}")[PLATE_SLICE].max() < 30


@pytest.mark.parametrize(("quality", "subsampling"), [(55, 2), (97, 0)])
def test_redact_keeps_jpeg_quality(quality, subsampling):
    IMAGE.save("photos/a.jpg", quality=quality, subsampling=subsampling, progressive=True)
    run_redact()
    with Image.open("photos/a.jpg") as before, Image.open("public/a.jpg") as after:
        assert after.quantization == before.quantization
        assert JpegImagePlugin.get_sampling(after) == subsampling
        assert after.info["progressive"]
    assert (
        cv2.absdiff(read_gray("photos/a.jpg"), read_gray("public/a.jpg"))[BACKGROUND_SLICE].mean()
        < 0.2
    )


@pytest.mark.parametrize("options", [[], ["--keep-metadata"]])
def test_redact_applies_exif_orientation(options):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    IMAGE.transpose(Image.Transpose.ROTATE_90).save("photos/a.jpg", exif=exif)
    run_redact(*options)
    output = read_gray("public/a.jpg")
    assert cv2.absdiff(output, np.asarray(IMAGE.convert("L")))[BACKGROUND_SLICE].mean() < 2
    assert output[PLATE_SLICE].max() < 30


@pytest.mark.parametrize("keep_metadata", [False, True])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif", "heic"])
def test_redact_drops_embedded_images_and_keeps_gps_only_on_request(suffix, keep_metadata):
    motion = b"MotionPhoto_Data" + PREVIEW if suffix in ("jpg", "png", "tiff") else b""
    Path(f"photos/a.{suffix}").write_bytes(make_file_with_previews(suffix) + motion)
    assert PREVIEW in make_file_with_previews(suffix)
    assert run_redact(*["--keep-metadata"] * keep_metadata).exit_code == 0

    data = Path(f"public/a.{suffix}").read_bytes()
    assert data.count(b"\xff\xd8\xff\xe0") == (suffix == "jpg")
    assert base64.b64encode(PREVIEW)[:40] not in data
    assert b"MotionPhoto" not in data
    assert (b"51,30.4N" in data) == keep_metadata
    assert b'GPano:ProjectionType="equirectangular"' in data
    assert read_gray(f"public/a.{suffix}")[PLATE_SLICE].max() < 30
    with open_image(f"public/a.{suffix}") as output:
        exif = output.getexif()
        assert getattr(output, "n_frames", 1) == (1 if suffix == "jpg" else 2)
        assert not output.info.get("thumbnails")
        assert exif[Base.Copyright] == "A photographer"
        assert exif.get(Base.Make) == ("Acme" if keep_metadata else None)
        assert set(exif.get_ifd(IFD.Exif)) == ({Base.DateTimeOriginal} if keep_metadata else set())
        assert exif.get_ifd(IFD.GPSInfo).get(GPS.GPSLatitude) == (
            (51, 30, 24) if keep_metadata else None
        )


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png", "avif", "heic"])
def test_redact_masks_and_keeps_every_page(suffix):
    pages = [
        EMPTY_IMAGE,
        IMAGE,
        Image.fromarray(render_scene(320, 208, [(60, 70, 120, 30)], seed=1)),
    ]
    if suffix == "heic":
        file = pillow_heif.HeifFile()
        for page in pages:
            file.add_from_pillow(page)
        file.save("photos/a.heic", primary_index=1)
    else:
        options = {} if suffix == "tif" else {"duration": [100, 250, 40], "loop": 3}
        pages[0].save(f"photos/a.{suffix}", save_all=True, append_images=pages[1:], **options)
    assert [record["page"] for record in run_redact().records] == [1, 2, 3]
    before, after = (list(read_pages(f"{name}/a.{suffix}")) for name in ("photos", "public"))
    assert all(cv2.absdiff(a, b)[:48].mean() < 2 for a, b in zip(before, after, strict=True))
    assert after[0].min() > 30
    assert max(after[1][PLATE_SLICE].max(), after[2][70:100, 60:180].max()) < 30
    if suffix not in ("tif", "heic"):
        with Image.open(f"public/a.{suffix}") as output:
            frames = map(Image.Image.copy, ImageSequence.Iterator(output))
            assert [frame.info["duration"] for frame in frames] == [100, 250, 40]
            assert suffix == "avif" or output.info["loop"] == 3


@pytest.mark.parametrize("shift", [125, 160, 195])
@pytest.mark.parametrize("height", [160, 208], ids=["equirectangular", "continuous_edges"])
def test_redact_masks_plate_across_seam_at_both_edges(height, shift):
    cv2.imwrite("photos/a.png", np.roll(np.asarray(IMAGE)[:height], shift, axis=1))
    assert run_redact().exit_code == 0
    output = np.roll(read_gray("public/a.png"), -shift, axis=1)
    assert not output[PLATE_SLICE].any()
    assert (output == 0).sum() < MAX_MASK_AREA


def test_cover_follows_corners_of_rotated_plate():
    corners = ((100, 40), (200, 140), (180, 160), (80, 60))
    is_masked = (
        cover(np.full((208, 320), 9, np.uint8), [Plate((80, 40, 120, 120), 1, corners)]) == 0
    )
    inside = cv2.fillConvexPoly(np.zeros((208, 320), np.uint8), np.array(corners), 1)
    distance = cv2.distanceTransform(1 - inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    margin = 0.5 * np.hypot(20, 20)
    assert is_masked[distance < margin - 1].all()
    assert not is_masked[distance > 1.5 * margin].any()


def test_redact_masks_always_regions_and_excludes_never_regions():
    IMAGE.save("photos/a.png")
    mask = np.zeros((52, 80), np.uint8)  # a quarter of the size
    mask[48:, 40:] = 255
    cv2.imwrite("mask.png", mask)
    result = run_redact("--always", "5,6,70,12", "--always", "mask.png", "--never", "90,100,140,50")
    assert result.records[0]["plates"] == []
    expected = np.array(IMAGE)
    expected[6:18, 5:75] = expected[192:, 160:] = 0
    assert np.array_equal(Image.open("public/a.png"), expected)


def test_redact_masks_part_of_plate_outside_never_region():
    IMAGE.save("photos/a.png")
    assert run_redact("--never", "0,0,130,208").exit_code == 0
    output = np.asarray(Image.open("public/a.png"))
    assert np.array_equal(output[:, :130], np.asarray(IMAGE)[:, :130])
    assert not output[110:140, 130:220].any()


def test_redact_rejects_always_box_outside_image():
    IMAGE.save("photos/a.png")
    assert "320×208" in run_redact("--always", "400,0,50,50").records[0]["error"]
    assert list_outputs() == []


def test_redact_counts_and_sanitizes_image_without_plate():
    IMAGE.save("photos/car.jpg")
    EMPTY_IMAGE.save(
        "photos/wall.jpg", exif=make_camera_exif()
    )  # its thumbnail still shows a plate
    assert "2 images (1 with no plate)" in run_redact().stderr
    assert PREVIEW not in Path("public/wall.jpg").read_bytes()


def test_redact_reports_corrupt_image_without_output():
    Path("photos/a.jpg").write_bytes(encode_image(IMAGE)[:-900])
    Path("photos/notes.txt").write_text("ABC 1234")
    IMAGE.save("photos/b.jpg")
    result = run_redact()
    assert result.exit_code == 1
    assert ["error" in record for record in result.records] == [True, False]
    assert list_outputs() == ["b.jpg"]


def test_redact_requires_overwrite_or_resume_for_existing_output():
    IMAGE.save("photos/a.jpg")
    assert run_redact("--records", "plates.jsonl").exit_code == 0
    assert run_redact().exit_code == 2
    assert run_redact("--records", "plates.jsonl", "--resume", "--style", "blur").exit_code == 2
    complete_records = Path("plates.jsonl").read_bytes()
    Path("plates.jsonl").write_bytes(complete_records[:20])
    assert run_redact("--records", "plates.jsonl", "--resume").exit_code == 0
    assert Path("plates.jsonl").read_bytes() == complete_records
    assert run_redact("--overwrite").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["photos", "-o", "photos", "--overwrite"], "holds input"),
        (["photos/a.jpg", "-o", "photos", "--overwrite"], "is an input"),
        (["photos", "-o", "public", "--method", "texture"], "--method"),
        (["photos", "-o", "public", "--margin", "-1"], "margin"),
        (["photos", "-o", "public", "--threshold", "2"], "between 0 and 1"),
        (["photos", "-o", "public", "--always", "1,2,3"], "X,Y,W,H"),
        (["photos", "-o", "public", "--never", "missing.png"], "missing.png"),
        (["photos", "-o", "public", "--report", "public/in/r.html"], "readable plates"),
        (["photos", "-o", "public", "--report", "photos/a.jpg", "--overwrite"], ".html"),
        (["photos", "-o", "public", "--from", "missing.jsonl"], "missing.jsonl"),
        (["photos", "-o", "public", "--from", "photos/a.jpg"], "not a record"),
        (["photos", "-o", "public", "--from", "a.jsonl", "--threshold", "0.1"], "--threshold"),
        (["photos", "-o", "public", "--from", "a.jsonl", "--records", "a.jsonl"], "is an input"),
        (["photos", "-o", "public", "--class", "face"], "--from"),
        (["photos"], "-o"),
    ],
)
def test_redact_rejects_invalid_usage_before_writing(arguments, cause):
    Path("photos/a.jpg").write_bytes(encode_image(IMAGE))
    result = run_cli("redact", *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert list(Path().iterdir()) == [Path("photos")]
    assert Path("photos/a.jpg").read_bytes() == encode_image(IMAGE)


def test_redact_manual_examples_run():
    IMAGE.save("photos/car.jpg")
    EMPTY_IMAGE.save("photos/wall.jpg")
    write_video("drive.mp4", [np.asarray(IMAGE)] * 2)
    manual = (Path(__file__).parents[2] / "docs/redact.md").read_text()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    Path("corrected.jsonl").symlink_to("plates.jsonl")  # a report export without edits
    stdouts = [
        subprocess.run(
            [{"sh": "sh", "python": sys.executable}[language], "-c", code],
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", manual, re.DOTALL)
    ]
    assert list_outputs()[-3:] == ["drive.mp4", "photos/car.jpg", "photos/wall.jpg"]
    output = read_gray("public/photos/car.jpg")
    assert max(output[PLATE_SLICE].max(), output[10:60, 20:60].max()) < 30
    assert stdouts[-1] == "2 photos copied\n"
