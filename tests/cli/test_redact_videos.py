"""The `redact` command on videos."""

import io
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support.commands import run_cli
from support.interlacing import write_interlaced
from support.scenes import render_scene
from support.spherical import add_spherical_tag
from support.videos import (
    render_pan,
    serve_http_video,
    truncate_file,
    write_multi_stream_video,
    write_video,
)

from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.media.video.reader import read_frames

SIZE = (320, 176)
BOXES = [(170, 120, 80, 20), (440, 150, 72, 18)]
STREET = render_scene(720, 320, BOXES)
STATIC_FRAMES = [STREET[40:216, 60:380]]
PLATE_SLICE = np.s_[80:100, 110:190]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_redact(*arguments):
    return run_cli("redact", *arguments, "-o", "public", "--device", "cpu", "--workers", 1)


def assert_plates_masked(output, true_boxes, max_black_fraction=0.3):
    for frame, boxes in zip(read_frames(output), true_boxes, strict=True):
        gray = frame.to_gray()
        for x, y, w, h in boxes:
            left, top, right, bottom = np.clip([x, y, x + w, y + h], 0, None).round().astype(int)
            assert gray[top:bottom, left:right].max(initial=0) < 40, f"frame {frame.index}"
        assert (gray < 8).mean() < max_black_fraction


def read_packets(path, kind):
    with av.open(path) as container:
        packets = [p for p in container.demux(**{kind: 0}) if p.size]
        return [(p.pts * p.time_base, bytes(p)) for p in packets], container.duration


@pytest.mark.parametrize(
    ("start", "end"),
    [((-120, 30, 320), (400, 70, 320)), ((60, 0, 560), (110, 80, 220))],
    ids=["pan", "zoom"],
)
def test_redact_masks_each_plate_in_every_frame_with_one_track(start, end):
    frames, true_boxes = render_pan(STREET, BOXES, start=start, end=end, size=SIZE, count=36)
    result = run_redact(write_video("a.mp4", frames))
    assert result.exit_code == 0
    assert_plates_masked("public/a.mp4", true_boxes)
    tracks = {
        (int(overlaps.argmax()), plate["track"])
        for record, boxes in zip(result.records, true_boxes, strict=True)
        for plate in record["plates"]
        if (overlaps := box_iou(plate["box"], boxes)[0]).max() > 0.5
    }
    assert sorted(index for index, _ in tracks) == [0, 1]
    assert len({track for _, track in tracks}) == 2


def test_redact_interpolates_and_extrapolates_undetected_frames():
    frames, true_boxes = render_pan(
        STREET, BOXES[0], start=(20, 30, 320), end=(90, 50, 320), size=SIZE, count=30
    )
    undetected = [*range(5), *range(12, 18), *range(25, 30)]
    for i in undetected:  # glare
        frames[i] = np.full_like(frames[i], 230)
    records = run_redact(write_video("a.mp4", frames)).records
    assert [record["frame"] for record in records if not record["plates"][0]["score"]] == undetected
    for record, boxes in zip(records, true_boxes, strict=True):
        plates = [plate for plate in record["plates"] if box_iou(plate["box"], boxes).item()]
        assert [plate["track"] for plate in plates] == [1]
    assert_plates_masked("public/a.mp4", true_boxes)


def test_redact_extrapolates_single_detection():
    frames, true_boxes = render_pan(
        STREET, BOXES[0], start=(50, 38, 320), end=(70, 44, 320), size=SIZE, count=21
    )
    glare = np.full_like(frames[0], 230)
    assert (
        run_redact(write_video("a.mp4", [glare] * 10 + [frames[10]] + [glare] * 10)).exit_code == 0
    )
    assert_plates_masked("public/a.mp4", true_boxes)


def test_redact_deinterlaces_and_masks_both_fields():
    fields, true_boxes = render_pan(
        STREET, BOXES[0], start=(160, 40, 320), end=(-60, 40, 320), size=SIZE, count=24
    )
    # x264's interlaced output varies between runs, and so would the weak false positives.
    assert run_redact(write_interlaced("a.mkv", fields), "--threshold", 0.125).exit_code == 0
    assert_plates_masked("public/a.mkv", true_boxes[::2])
    for frame, (x, *_) in zip(read_frames("public/a.mkv"), true_boxes[::2, 0], strict=True):
        assert not frame.av_frame.interlaced_frame
        rows = frame.to_gray().astype(float)
        assert np.abs(rows[:-2] + rows[2:] - 2 * rows[1:-1]).mean() < 4
        assert rows[82:98, round(x + 80) : round(x + 100)].max() < 150  # the second field's plate


def test_redact_masks_and_keeps_every_video_stream():
    small = render_scene(240, 160, [(60, 100, 96, 24)], seed=1)
    result = run_redact(write_multi_stream_video("a.mp4", [STATIC_FRAMES * 3, [small] * 4]))
    assert {(r["video_track"], p["track"]) for r in result.records for p in r["plates"]} == {
        (1, 1),
        (2, 2),
    }
    front, back = (
        list(read_frames("public/a.mp4", video_track=video_track)) for video_track in (1, 2)
    )
    assert [frame.size for frame in front + back] == [SIZE] * 3 + [(240, 160)] * 4
    assert all(frame.to_gray()[PLATE_SLICE].max() < 40 for frame in front)
    assert all(frame.to_gray()[100:124, 60:156].max() < 40 for frame in back)


def test_redact_masks_plate_moving_across_seam():
    panorama = render_scene(480, 240, [(200, 130, 80, 20)])
    shifts = range(170, 320, 10)
    write_video("a.mp4", [np.roll(panorama, shift, axis=1) for shift in shifts])
    assert run_redact("a.mp4").exit_code == 0
    true_boxes = [
        [(200 + shift - wrap_offset, 130, 80, 20) for wrap_offset in (0, 480)] for shift in shifts
    ]
    assert_plates_masked("public/a.mp4", true_boxes, max_black_fraction=0.1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.webm"])
def test_redact_keeps_spherical_metadata(name):
    def read_side_data(path):
        with av.open(path) as container:
            side_data = container.streams.video[0].codec_context.coded_side_data
            return side_data["spherical"][:36], side_data["stereo_3d"][:4]

    add_spherical_tag(write_video(Path("flat.mp4"), STATIC_FRAMES * 5, audio="aac")).rename(name)
    assert run_redact(name).exit_code == 0
    assert read_side_data(f"public/{name}") == read_side_data(name)
    frames = list(read_frames(f"public/{name}"))
    assert [frame.time for frame in frames] == [frame.time for frame in read_frames(name)]
    assert cv2.absdiff(frames[-1].to_bgr(), STATIC_FRAMES[0])[:30].mean() < 4


@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
def test_redact_keeps_pixel_aspect_ratio(name):
    write_video(Path("b.mp4"), STATIC_FRAMES, aspect=2).rename(name)
    assert run_redact(name).exit_code == 0
    assert [frame.pixel_aspect for frame in read_frames(f"public/{name}")] == [2]


def test_redact_keeps_timestamps_and_audio():
    times = [0, 0.03, 0.1, 0.6, 0.62, 0.7, 1.5]
    assert (
        run_redact(write_video("a.mp4", STATIC_FRAMES * 7, times=times, audio="aac")).exit_code == 0
    )
    assert [frame.time for frame in read_frames("public/a.mp4")] == times
    assert read_packets("public/a.mp4", "audio") == read_packets("a.mp4", "audio")


def test_redact_keeps_duration_with_long_frame_intervals():
    frames = [np.roll(STATIC_FRAMES[0], shift, axis=1) for shift in range(4)]
    assert run_redact(write_video("a.mp4", frames, times=[0, 5, 10, 15])).exit_code == 0
    assert (
        read_packets("public/a.mp4", "video")[1] == read_packets("a.mp4", "video")[1] == 15_040_000
    )


@pytest.mark.parametrize(
    ("name", "options", "output", "codecs"),
    [
        ("a.MOV", {"rotation": 90, "pixel_format": "yuv420p10le"}, "a.MOV", ["h264"]),
        ("a.avi", {"codec": "mpeg4", "audio": "pcm_s16le"}, "a.avi.mp4", ["h264", "aac"]),
        ("a.webm", {"codec": "libvpx-vp9", "audio": "libopus"}, "a.webm", ["vp9", "opus"]),
    ],
)
def test_redact_writes_upright_browser_compatible_video(name, options, output, codecs):
    assert run_redact(write_video(name, STATIC_FRAMES * 3, **options)).exit_code == 0
    path = Path("public", output)
    with av.open(path) as container:
        assert [stream.codec_context.name for stream in container.streams] == codecs
        assert container.streams.video[0].codec_context.pix_fmt == "yuv420p"
    if codecs[0] == "h264":
        assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    for frame in read_frames(path):
        assert cv2.absdiff(frame.to_bgr(), STATIC_FRAMES[0])[:30].mean() < 4
        assert frame.to_gray()[PLATE_SLICE].max() < 40


@pytest.mark.parametrize("keep_metadata", [False, True])
def test_redact_drops_cover_art_and_keeps_location_only_on_request(keep_metadata):
    Image.fromarray(STATIC_FRAMES[0]).save(cover_art := io.BytesIO(), "JPEG")
    with (
        av.open(write_video("plain.mp4", STATIC_FRAMES * 3)) as plain,
        av.open("a.mkv", "w") as tagged,
    ):
        tagged.metadata["LOCATION"] = "+51.5074-000.1278/"
        streams = [tagged.add_stream_from_template(plain.streams.video[0]) for _ in range(2)]
        tagged.add_attachment("cover.jpg", "image/jpeg", cover_art.getvalue())
        for stream in streams:
            plain.seek(0)
            for packet in (p for p in plain.demux() if p.size):
                packet.stream = stream
                tagged.mux(packet)
    with av.open("a.mkv") as tagged:
        assert len(tagged.streams.video) == 3
    assert run_redact("a.mkv", *["--keep-metadata"] * keep_metadata).exit_code == 0
    with av.open("public/a.mkv") as output:
        assert [stream.codec_context.name for stream in output.streams] == ["h264", "h264"]
    assert (b"+51.5074" in Path("public/a.mkv").read_bytes()) == keep_metadata


def test_redact_drops_stream_tags():
    write_video("plain.mkv", STATIC_FRAMES, audio="aac")
    with av.open("plain.mkv") as plain, av.open("a.mkv", "w") as tagged:
        streams = [tagged.add_stream_from_template(stream) for stream in plain.streams]
        for stream in streams:
            stream.metadata["LOCATION"] = "+51.5074-000.1278/"
        for packet in (p for p in plain.demux() if p.size):
            packet.stream = streams[packet.stream_index]
            tagged.mux(packet)
    assert run_redact("a.mkv").exit_code == 0
    assert Path("a.mkv").read_bytes().count(b"+51.5074") == 2
    assert b"+51.5074" not in Path("public/a.mkv").read_bytes()


@pytest.mark.parametrize("keep_metadata", [False, True])
def test_redact_keeps_quicktime_location_only_on_request(keep_metadata):
    location = {"com.apple.quicktime.location.ISO6709": "+51.5074-000.1278/"}
    write_video(
        "a.mov", STATIC_FRAMES, metadata=location, options={"movflags": "use_metadata_tags"}
    )
    assert run_redact("a.mov", *["--keep-metadata"] * keep_metadata).exit_code == 0
    assert (b"+51.5074" in Path("public/a.mov").read_bytes()) == keep_metadata


def test_redact_reports_truncated_video_without_output():
    frames, _ = render_pan(STREET, [], start=(0, 0, 320), end=(400, 70, 500), size=SIZE, count=30)
    result = run_redact(truncate_file(write_video(Path("a.mkv"), frames), 0.5))
    assert result.exit_code == 1
    assert "truncated" in result.records[-1]["error"]
    assert list(Path("public").iterdir()) == []


def test_redact_error_names_missing_video_extra(monkeypatch):
    write_video("a.mp4", STATIC_FRAMES)
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "gpu_lpd.media.video.writer", raising=False)
    assert "[video]" in run_redact("a.mp4").records[0]["error"]


def test_redact_rejects_videos_with_same_output_path():
    result = run_redact(
        write_video("a.avi", STATIC_FRAMES), write_video("a.avi.mp4", STATIC_FRAMES)
    )
    assert result.exit_code == 2
    assert "have the same output path" in result.stderr


def test_redact_rejects_stream_without_printing_password():
    with serve_http_video(b"") as address:
        result = run_redact(f"http://admin:hunter2@{address}/live")
    assert result.exit_code == 2
    assert "not streams" in result.stderr
    assert "hunter2" not in result.stderr
