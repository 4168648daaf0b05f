"""Every page and video stream of a file is processed, or the run reports what was skipped."""

import csv
import json
import zipfile
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    has_detection,
    read_directory_tree,
    run_detect,
    write_test_image,
)
from support.scenes import render_scene
from support.videos import serve_http_video, truncate_file, write_multi_stream_video, write_video

from gpu_lpd import Detector, ImageError, detect_folder, read_pages
from gpu_lpd.jobs.batch import SavedRecords

CAR, ROAD = render_scene(*IMAGE_SIZE, [PLATE_BOX]), render_scene(*IMAGE_SIZE, [])
MULTI_PAGE_NAMES = ["a.tif", "a.gif", "a.webp", "a.png", "a.avif", "a.heic"]


def write_pages(name, images=(ROAD, CAR, ROAD[::-1]), **options):
    first, *rest = (Image.fromarray(image[..., ::-1]) for image in images)
    if name.endswith(".heic"):
        heif_file = pillow_heif.from_pillow(first)
        for page in rest:
            heif_file.add_from_pillow(page)
        heif_file.save(name, primary_index=1, enc_params={"preset": "ultrafast"})
    else:
        first.save(name, save_all=True, append_images=rest, **options)
    return name


@pytest.mark.parametrize("name", MULTI_PAGE_NAMES)
def test_detect_numbers_every_page(name):
    result = run_detect(write_pages(name), "--crops", "crops", "--draw", "marked")
    assert [(r["page"], has_detection(r)) for r in result.records] == [
        (1, False),
        (2, True),
        (3, False),
    ]
    assert "in 3 pages" in result.stderr
    assert list(read_directory_tree("marked")) == [f"{name}/00000{page}.jpg" for page in (1, 2, 3)]
    assert cv2.imread(f"crops/{name}_1.png").std() > 40  # characters, not the empty road of page 1


def test_tiff_pages_may_differ_in_size_and_exclude_thumbnail():
    with TiffImagePlugin.AppendingTiffWriter("a.tif", new=True) as file:
        for image, subfile in ((ROAD[:100], 2), (CAR[::4, ::4], 1), (CAR, 2)):
            Image.fromarray(image).save(file, "TIFF", tiffinfo={254: subfile})
            file.newFrame()
    assert [(r["page"], r["height"]) for r in run_detect("a.tif").records] == [(1, 100), (2, 240)]


def test_read_pages_decodes_later_12_bit_page_like_first():
    cv2.imwritemulti("a.tif", [image.astype(np.uint16) << 4 for image in (ROAD, CAR)])
    np.testing.assert_array_equal(list(read_pages("a.tif", "RGB")), [ROAD, CAR])


@pytest.mark.parametrize("name", ["a.jpg", "no suffix"])
def test_mpo_preview_is_not_page(name):
    (record,) = run_detect(write_pages(name, [CAR, ROAD], format="MPO")).records
    assert "page" not in record
    assert has_detection(record)


def test_mpo_stereo_view_is_page():
    path = Path(write_pages("a.mpo", [ROAD, CAR]))
    data = bytearray(path.read_bytes())
    primary = data.index((0x030000).to_bytes(4, "little"), data.index(b"MPF\0") + 50)
    for entry in (primary, primary + 16):
        data[entry : entry + 4] = (0x020002).to_bytes(4, "little")  # "disparity"
    path.write_bytes(data)
    assert [has_detection(record) for record in run_detect(path).records] == [False, True]


def test_corrupt_page_gives_error_with_page_number():
    truncate_file(Path(write_pages("a.png")), 0.9)
    result = run_detect("a.png")
    assert result.exit_code == 1
    assert result.records[-1]["error"].startswith("page 3: damaged")


def test_pages_keep_order_in_every_output_format():
    names = [write_test_image("0.jpg"), write_pages("a.tif"), write_test_image("z.jpg")]
    records = run_detect(*names).records
    assert [record.get("page") for record in records] == [None, 1, 2, 3, None]
    assert run_detect(*names, workers=2).records == records
    run_detect(*names, "-o", "p.csv")
    rows = csv.DictReader(Path("p.csv").read_text("utf-8-sig").splitlines())
    assert {row["page"] for row in rows if row["x"] and row["source"] == "a.tif"} == {"2"}
    run_detect(*names, "-o", "p.json")
    coco = json.loads(Path("p.json").read_text())
    assert (len(coco["images"]), coco["frames"]) == (3, records[2:4])


def test_detector_rejects_multi_page_file():
    detector = Detector(device="cpu")
    with pytest.raises(ImageError, match="read_pages"):
        detector.detect(write_pages("a.tif"))
    detections = detector.detect_many(read_pages("a.tif"))
    expected = [record["plates"] for record in run_detect("a.tif").records]
    assert [[plate.to_dict() for plate in plates] for plates in detections] == expected


@pytest.mark.parametrize("name", ["a.mjpeg", "a.bin", "a"])
def test_raw_motion_jpeg_is_video(name):
    Path(name).write_bytes(write_test_image("frame.jpg").read_bytes() * 5)
    assert [record["frame"] for record in run_detect(name).records] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["a.jpg", "a"])
@pytest.mark.parametrize("trailer", ["markers", "preview", "marker first"])
def test_detect_ignores_vendor_data_after_jpeg(name, trailer):
    jpeg, preview = (
        write_test_image("plain.jpg").read_bytes(),
        cv2.imencode(".jpg", CAR[::4, ::4])[1].tobytes(),
    )
    vendor_data = {
        "markers": bytes(range(99)) + b"\xff\xd9\xff\xd8\xff" + bytes(99),
        "preview": preview * 2,
        "marker first": b"\xff\xd8\xff" + bytes(range(99)),
    }[trailer]
    Path(name).write_bytes(jpeg + vendor_data)
    (expected,) = run_detect("plain.jpg").records
    assert has_detection(expected)
    assert run_detect(name).records == [expected | {"source": name}]


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("a.vob", "vob", "mpeg2video"),
        ("a.MOD", "mpeg", "mpeg2video"),
        ("a.tod", "mpegts", "mpeg2video"),
        ("a.m2t", "mpegts", "mpeg2video"),
        ("a.m2v", "mpeg2video", "mpeg2video"),
        ("a.dv", "dv", "dvvideo"),
        ("a.nut", "nut", "ffv1"),
        ("a.rec", "flv", "flv"),
        ("a", "h264", "libx264"),
    ],
)
def test_ffmpeg_decodable_file_is_video(name, container, codec):
    Path("clips").mkdir()
    frames = [cv2.resize(CAR, (720, 576))] * 3
    write_multi_stream_video(f"clips/{name}", [frames], container=container, codec=codec)
    result = run_detect("clips", "--every", 2)
    assert (result.exit_code, [record["frame"] for record in result.records]) == (0, [0, 2])


def test_summary_lists_skipped_suffixes():
    car = write_test_image("all/a.jpg")
    for name in ("a.txt", "b.TXT", "go.mod", "README"):
        Path("all", name).write_text("text, which FFmpeg would play\n" * 200)
    Path("all/noise.bin").write_bytes(np.random.default_rng(0).bytes(64_000))
    Image.open(car).save("all/a.ico")
    Image.open(car).save("all/a.pdf", save_all=True, append_images=[Image.open(car)] * 3)
    with zipfile.ZipFile("all/a.zip", "w") as archive:
        for number in range(4):
            archive.write(car, f"{number}.jpg")
    with av.open("all/a.wav", "w") as audio:
        audio.add_stream("pcm_s16le", 8000)
        audio.start_encoding()
    result = run_detect("all")
    assert result.sources == ["all/a.jpg"]
    assert (
        "9 other files skipped (.txt, .bin, .ico, .mod, .pdf, .wav, .zip, no suffix)"
        in result.stderr
    )


def test_container_without_frames_is_not_video():
    write_test_image("all/a.jpg")
    Path("all/a.dat").write_bytes(
        write_multi_stream_video(Path("a.nut"), [[CAR]], codec="ffv1").read_bytes()[:400]
    )
    assert run_detect("all").sources == ["all/a.jpg"]


def test_summary_lists_excluded_output_directory():
    write_test_image("all/a.jpg")
    assert "excluded" not in run_detect("all", "--crops", "all/crops").stderr
    assert "excluded" not in run_detect("all", "--crops", "all/crops", "--overwrite").stderr
    assert "1 output directory excluded (all/crops)" in run_detect("all").stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_detect_numbers_every_video_stream(workers):
    write_multi_stream_video("a.mp4", [[ROAD, CAR], [CAR] * 3])
    records = run_detect("a.mp4", "--crops", "crops", "--draw", "marked", workers=workers).records
    actual = [(r["video_track"], r["frame"], [p["track"] for p in r["plates"]]) for r in records]
    assert actual == [(1, 0, []), (2, 0, [1]), (1, 1, [2]), (2, 1, [1]), (2, 2, [1])]
    assert list(read_directory_tree("crops")) == ["a.mp4_1.png", "a.mp4_2.png"]
    assert len(read_directory_tree("marked")) == 4


def test_detect_reads_second_video_stream_of_url():
    data = Path(write_multi_stream_video("a.ts", [[ROAD] * 2, [CAR] * 2])).read_bytes()
    with serve_http_video(data) as address:
        records = run_detect(f"http://{address}/").records
    assert [(r["video_track"], has_detection(r)) for r in records] == [(1, False), (2, True)] * 2


def test_saved_records_reproduce_pages_and_video_streams():
    names = [
        write_pages("a.tif"),
        write_multi_stream_video("b.mp4", [[ROAD] * 2, [CAR] * 2]),
        write_video("c.mp4", [CAR]),
    ]
    detect_folder(names, output="first.jsonl", workers=1)
    detect_folder(names, output="again.jsonl", detector=SavedRecords.read("first.jsonl"))
    assert Path("again.jsonl").read_text() == Path("first.jsonl").read_text()
