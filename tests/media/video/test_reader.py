"""Reading frames from video files and HTTP streams."""

import sys
import traceback

import cv2
import numpy as np
import pytest
from support.videos import render_pan, serve_http_video, truncate_file, write_video

from gpu_lpd.errors import ImageError
from gpu_lpd.media.file_types import FileType, detect_file_type
from gpu_lpd.media.video.reader import read_frames
from gpu_lpd.media.video.urls import is_stream_url


def render_frames(count=6, size=(96, 64)):
    noise = np.random.default_rng(0).integers(0, 256, (12, 24, 3), np.uint8)
    image = cv2.resize(noise, (240, 120), interpolation=cv2.INTER_CUBIC)
    return render_pan(image, [], start=(0, 0, 96), end=(120, 30, 110), size=size, count=count)[0]


def assert_frame_matches(frame, image):
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    assert frame.to_gray().dtype == np.uint8
    assert frame.to_gray().flags.c_contiguous
    assert cv2.absdiff(frame.to_gray(), gray).mean() < 3.5
    assert cv2.absdiff(frame.to_bgr(), image).mean() < 10


def read_until_error(source, **options):
    frames = []
    with pytest.raises(ImageError) as caught:
        frames.extend(read_frames(source, **options))
    return frames, caught.value


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("plain.mp4", (96, 64), {}),
        ("at 12:30 ü.MKV", (96, 64), {"audio": "aac"}),
        ("dashcam.ts", (96, 64), {}),
        ("old.avi", (96, 64), {}),
        ("bare.h264", (96, 64), {}),
        ("odd.mp4", (97, 63), {"pixel_format": "yuv444p"}),
        ("10-bit.mp4", (96, 64), {"pixel_format": "yuv420p10le"}),
        ("full-range.mov", (96, 64), {"pixel_format": "yuvj420p"}),
        *[("phone.mp4", (96, 64), {"rotation": degrees}) for degrees in (90, 180, 270)],
        *[("selfie.mp4", (96, 64), {"rotation": degrees, "mirrored": True}) for degrees in (0, 90)],
    ],
)
def test_read_frames_decodes_every_format_upright(tmp_path, name, size, options):
    images = render_frames(size=size)
    path = write_video(tmp_path / name, images, **options)
    assert detect_file_type(str(path)) is FileType.VIDEO
    frames = list(read_frames(path))
    assert [frame.index for frame in frames] == list(range(6))
    if name != "bare.h264":
        assert [frame.time for frame in frames] == [0, 0.04, 0.08, 0.12, 0.16, 0.2]
    for frame, image in zip(frames, images, strict=True):
        assert_frame_matches(frame, image)


def test_read_frames_keeps_variable_timestamps_when_sampling(tmp_path):
    path = write_video(tmp_path / "a.mp4", render_frames(), times=[0, 0.03, 0.1, 0.6, 0.62, 2])
    sampled = [(frame.index, frame.time) for frame in read_frames(path, every=2)]
    assert sampled == [(0, 0), (2, 0.1), (4, 0.62)]


def test_read_frames_continues_time_across_concatenated_recordings(tmp_path):
    path = write_video(tmp_path / "a.ts", render_frames())
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in read_frames(path)] == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_read_frames_yields_intact_frames_before_truncation_error(tmp_path, name):
    images = render_frames(50)
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    frames, error = read_until_error(
        truncate_file(write_video(tmp_path / name, images, options=options))
    )
    assert 10 < len(frames) < 50
    assert "truncated" in str(error)
    for frame in frames[:10]:
        assert_frame_matches(frame, images[frame.index])


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.m2ts", "a.mp4"])
@pytest.mark.parametrize("missing_bytes", [1, 100, 500])
def test_read_frames_detects_small_truncation(tmp_path, name, missing_bytes):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    path = write_video(tmp_path / name, render_frames(20), options=options)
    assert len(list(read_frames(path))) == 20
    path.write_bytes(path.read_bytes()[:-missing_bytes])
    frames, error = read_until_error(path)
    assert len(frames) > 10
    assert "truncated" in str(error)


@pytest.mark.parametrize(
    ("name", "options", "trailer"), [("a.mkv", {"live": "1"}, b""), ("a.ts", {}, b"\0\0\0\7GPS")]
)
def test_read_frames_accepts_unknown_size_and_dashcam_trailer(tmp_path, name, options, trailer):
    path = write_video(tmp_path / name, render_frames(), options=options)
    path.write_bytes(path.read_bytes() + trailer)
    assert len(list(read_frames(path))) == 6


@pytest.mark.parametrize("content", [b"", b"not a video" * 100, None])
def test_read_frames_rejects_empty_invalid_or_missing_file(tmp_path, content):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    frames, error = read_until_error(tmp_path / "a.mp4")
    assert frames == []
    assert "cannot open the video" in str(error)


def test_read_frames_accepts_latin1_metadata(tmp_path):
    path = write_video(tmp_path / "a.avi", render_frames(), metadata={"title": "Cafe stop"})
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert len(list(read_frames(path))) == 6


def test_read_frames_names_missing_video_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in str(read_until_error("a.mp4")[1])


def test_detect_file_type_does_not_classify_typescript_or_image_as_video(tmp_path):
    (tmp_path / "app.ts").write_text("Global.plates = [];\n" * 50)
    assert detect_file_type(str(tmp_path / "app.ts")) is None
    assert detect_file_type("image.jpg") is FileType.IMAGE
    assert is_stream_url("RTSP://camera/live")


def test_read_frames_of_stream_matches_file(tmp_path):
    path = write_video(tmp_path / "a.ts", render_frames())
    with serve_http_video(path.read_bytes()) as address:
        streamed = list(read_frames(f"http://admin:hunter2@{address}/live"))
    for frame, expected in zip(streamed, read_frames(path), strict=True):
        assert frame.time == expected.time
        assert np.array_equal(frame.to_gray(), expected.to_gray())


def test_read_frames_yields_before_stream_closes(tmp_path):
    data = write_video(tmp_path / "a.ts", render_frames(50)).read_bytes()
    with serve_http_video(data, stall=True) as address:
        assert next(read_frames(f"http://{address}/live", timeout=1e6)).index == 0


def test_read_frames_times_out_on_stalled_stream(tmp_path):
    data = write_video(tmp_path / "a.ts", render_frames(50)).read_bytes()
    with serve_http_video(data, stall=True) as address:
        frames, error = read_until_error(f"http://{address}/live", timeout=0.5)
    assert len(frames) >= 45
    assert "timed out after 0.5 s" in str(error)


@pytest.mark.parametrize("server_options", [{"status": 401}, {"stall": True}, {}])
def test_read_frames_error_hides_password(server_options, capfd):
    with serve_http_video(b"", **server_options) as address:
        url = f"http://admin:hunter2@{address}/live"
        _, error = read_until_error(url, timeout=0.3)
    assert "cannot open the video" in str(error)
    assert "hunter2" not in "".join([*traceback.format_exception(error), *capfd.readouterr()])
