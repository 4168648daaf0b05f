"""`detect` on video files and streams."""

import csv
import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    has_detection,
    read_directory_tree,
    run_detect,
    write_test_image,
)
from support.scenes import render_scene
from support.videos import render_pan, serve_http_video, truncate_file, write_video

from gpu_lpd.media.video.urls import sanitize_url

FRAME = render_scene(*IMAGE_SIZE, [PLATE_BOX])


def render_zoom(count=8):
    """Render a zoom toward one plate. Return the frames, and the plate's box in each."""
    image = render_scene(640, 480, [(240, 260, 160, 40)])
    frames, expected_boxes = render_pan(
        image,
        [(240, 260, 160, 40)],
        start=(0, 0, 640),
        end=(90, 90, 440),
        size=IMAGE_SIZE,
        count=count,
    )
    return frames, expected_boxes[:, 0]


def test_video_gives_one_record_per_frame_with_one_track():
    frames, expected_boxes = render_zoom()
    write_test_image("media/a.jpg")
    write_video("media/b.MP4", frames)
    write_test_image("media/c.jpg")
    result = run_detect("media")
    assert result.sources == ["media/a.jpg", *["media/b.MP4"] * 8, "media/c.jpg"]
    for index, record in enumerate(result.records[1:-1]):
        assert list(record) == ["source", "frame", "time", "width", "height", "plates"]
        assert (record["frame"], record["time"]) == (index, pytest.approx(index / 25))
        assert has_detection(record, expected_boxes[index])
        assert [plate["track"] for plate in record["plates"]] == [1]
    assert "10 plates in 2 images (0 with no plate) and 8 frames" in result.stderr


def test_every_samples_frames_with_variable_frame_rate_times():
    write_video("a.mkv", [FRAME] * 5, times=[0, 0.04, 0.3, 0.35, 0.9])
    records = run_detect("a.mkv", "--every", 2).records
    assert [(record["frame"], record["time"]) for record in records] == [(0, 0), (2, 0.3), (4, 0.9)]


@pytest.mark.parametrize(
    ("size", "encoding"),
    [
        (IMAGE_SIZE, {"rotation": 90}),
        (IMAGE_SIZE, {"rotation": 180}),
        (IMAGE_SIZE, {"pixel_format": "yuv420p10le"}),
        ((319, 237), {"pixel_format": "yuv444p"}),
    ],
)
def test_video_with_rotation_or_other_pixel_format_is_read(size, encoding):
    write_video("a.mp4", [FRAME[: size[1], : size[0]]], **encoding)
    (record,) = run_detect("a.mp4").records
    assert (record["width"], record["height"]) == size
    assert has_detection(record)


def test_texture_method_reads_video():
    write_video("a.mp4", [FRAME] * 2)
    assert [
        has_detection(record) for record in run_detect("a.mp4", "--method", "texture").records
    ] == [1, 1]


def test_crops_keep_best_frame_of_each_track():
    frames, _ = render_zoom()
    other = render_scene(*IMAGE_SIZE, [(20, 40, 90, 22)], seed=1)
    write_video(
        "a.mp4", [*frames, render_scene(*IMAGE_SIZE, []), other], times=[*np.arange(8) / 25, 2, 3]
    )
    records = run_detect("a.mp4", "--crops", "crops", "--margin", 0).records
    assert list(read_directory_tree("crops")) == ["a.mp4_1.png", "a.mp4_2.png"]
    plates = [plate for record in records[:8] for plate in record["plates"]]
    best = max(plates, key=lambda plate: plate["score"] * plate["box"][2])
    assert best is not plates[0]
    assert list(cv2.imread("crops/a.mp4_1.png").shape[1::-1]) == best["box"][2:]


def test_draw_saves_only_frames_with_plate():
    write_video("a.mp4", [render_scene(*IMAGE_SIZE, []), FRAME])
    run_detect("a.mp4", "--draw", "marked")
    assert list(read_directory_tree("marked")) == ["a.mp4/000001.jpg"]
    assert run_detect("a.mp4", "--draw", "marked").is_usage_error("--overwrite")


def test_crops_and_drawings_have_square_pixels():
    write_video("a.mp4", [FRAME], aspect=2)
    (record,) = run_detect("a.mp4", "--crops", "crops", "--margin", 0, "--draw", "marked").records
    _, _, width, height = record["plates"][0]["box"]
    assert cv2.imread("crops/a.mp4_1.png").shape[:2] == (height, 2 * width)
    assert cv2.imread("marked/a.mp4/000000.jpg").shape[:2] == (240, 640)


def test_csv_and_coco_include_frames():
    write_video("a.mp4", [FRAME] * 2)
    run_detect("a.mp4", "-o", "a.csv")
    rows = csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())
    assert [(r["frame"], r["time"], r["track"]) for r in rows] == [
        ("0", "0.0", "1"),
        ("1", "0.04", "1"),
    ]
    run_detect("a.mp4", "-o", "a.json")
    assert json.loads(Path("a.json").read_text())["frames"] == run_detect("a.mp4").records


@pytest.mark.parametrize("workers", [1, 2])
def test_truncated_video_gives_valid_frames_then_error(workers):
    truncate_file(
        write_video(Path("a.mp4"), render_zoom(12)[0], options={"movflags": "faststart"}), 0.8
    )
    result = run_detect("a.mp4", write_test_image("b.jpg"), "--crops", "crops", workers=workers)
    *frames, error, last = result.records
    assert 0 < len(frames) < 12
    assert all(record["plates"] for record in frames)
    assert (error["source"], "truncated" in error["error"]) == ("a.mp4", True)
    assert (result.exit_code, has_detection(last)) == (1, True)
    assert list(read_directory_tree("crops")) == [".gpu-lpd-output", "a.mp4_1.png", "b.jpg_1.png"]


def test_video_without_extra_gives_error_record(monkeypatch):
    write_video("a.mp4", [FRAME])
    monkeypatch.setitem(sys.modules, "av", None)
    (record,) = run_detect("a.mp4").records
    assert "[video]" in record["error"]


@pytest.mark.parametrize("kept_line_count", [1, 2, 4, 5])
def test_resume_reprocesses_unfinished_video(kept_line_count):
    write_test_image("media/a.jpg")
    write_video("media/b.mp4", [FRAME] * 3)
    write_video("media/c.mp4", [FRAME] * 2)
    job, records = ["media", "-o", "out/a.jsonl", "--crops", "out"], Path("out/a.jsonl")
    run_detect(*job)
    expected = read_directory_tree("out")
    records.write_text("".join(records.read_text().splitlines(True)[:kept_line_count]) + '{"sou')
    Path("out/c.mp4_1.png").unlink()
    assert run_detect(*job, "--resume").exit_code == 0
    assert read_directory_tree("out") == expected


def test_stream_matches_file_and_hides_password():
    data = write_video(Path("a.ts"), [FRAME] * 3).read_bytes()
    with serve_http_video(data) as address:
        url = f"http://admin:hunter2@{address}/live.ts?password=hunter2"
        result = run_detect(url, "-o", "out/a.jsonl", "--crops", "out")
    assert result.exit_code == 0
    name = sanitize_url(url)
    assert name.startswith(f"http://{address}/live.ts?***#")
    assert Path("out/a.jsonl").read_text() == run_detect("a.ts").stdout.replace(
        '"a.ts"', f'"{name}"'
    )
    assert len(read_directory_tree("out")) == 4
    assert "hunter2" not in f"{result}{read_directory_tree('out')}"


@pytest.mark.parametrize(
    ("server_options", "cause"), [({"stall": True}, "timed out"), ({"status": 401}, "401")]
)
def test_stalled_or_unauthorized_stream_gives_error_record(server_options, cause):
    with serve_http_video(b"", **server_options) as address:
        result = run_detect(f"http://admin:hunter2@{address}/live", "--timeout", 0.3)
    assert result.exit_code == 1
    assert cause in result.records[-1]["error"]
    assert "hunter2" not in str(result)
