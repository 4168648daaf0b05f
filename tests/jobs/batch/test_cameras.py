"""Live cameras: reconnection, frame dropping and concurrent streams."""

import csv
import json
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
from support import rtsp
from support.commands import (
    read_directory_tree,
    run_detect,
    start_cli,
    wait_until,
    write_test_image,
)
from support.traffic import TEXTS, render_approach, render_car
from support.videos import serve_http_video, write_video

from gpu_lpd import Detector, ImageError, detect_folder
from gpu_lpd.media.video.frames import Orientation, VideoFrame
from gpu_lpd.media.video.reader import ReadOptions
from gpu_lpd.media.video.reconnect import ReconnectingReader

needs_rtsp = pytest.mark.skipif(not rtsp.IS_INSTALLED, reason="needs mediamtx and ffmpeg")


def write_stationary_car_video(name, number=0, count=25):
    return write_video(
        Path(name), render_approach(render_car(number), count, growth=1)[0], gop_size=10
    )


def read_records(path):
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.splitlines(True) if line.endswith("\n")]


def run_until(paths, condition, **job):
    """Run a job until `condition(records)`, then interrupt it. Return (record, time) pairs."""
    records, stopped = [], []

    def collect_record(record):
        records.append((record, datetime.now(UTC)))
        if not stopped and condition([record for record, _ in records]):
            stopped.append(True)
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        detect_folder(paths, on_record=collect_record, **job)
    assert stopped
    return records


@pytest.fixture
def server(tmp_path):
    with rtsp.RtspServer(tmp_path) as server:
        yield server


@needs_rtsp
def test_camera_reconnects_after_publisher_and_server_restart(server):
    pytest.importorskip("onnxruntime")
    videos = [write_stationary_car_video(f"{number}.mp4", number) for number in range(2)]
    publisher = server.publish("gate", videos[0])
    output_options = ["-o", "a.jsonl", "--crops", "cars", "--passages", "-"]
    with start_cli(server.get_url("gate"), "--read", "--workers", 1, *output_options) as process:
        first = json.loads(process.stdout.readline())  # emitted while the car is still in view
        assert Path(first["crop"]).is_file()
        assert abs(datetime.fromisoformat(first["first_clock"]).timestamp() - time.time()) < 30

        publisher.kill()
        wait_until(lambda: "error" in read_records("a.jsonl")[-1])
        server.publish("gate", videos[0])
        wait_until(lambda: read_records("a.jsonl")[-1].get("plates"))
        server.kill()
        wait_until(lambda: "error" in read_records("a.jsonl")[-1])
        server.start()
        server.publish("gate", videos[1])
        second = json.loads(process.stdout.readline())
        process.terminate()
        rest, errors = process.communicate()

    assert [(line["track"], line["text"]) for line in (first, second)] == [
        (1, TEXTS[0]),
        (3, TEXTS[1]),
    ]
    assert (rest, process.returncode, len(read_directory_tree("cars"))) == ("", 143, 3)
    records = read_records("a.jsonl")
    after_errors = [after for before, after in pairwise(records) if "error" in before]
    assert [record["gap"] >= 0.5 for record in after_errors] == [True, True]
    frames = [record for record in records if "frame" in record]
    assert all(a["frame"] < b["frame"] and a["time"] < b["time"] for a, b in pairwise(frames))
    assert errors.count("connection lost") == errors.count("reconnected") == 2
    assert "2 passages" in errors
    assert "hunter2" not in f"{errors}{records}"


@needs_rtsp
def test_camera_fails_immediately_with_wrong_login_path_or_address(server):
    server.publish("gate", write_stationary_car_video("a.mp4"))
    results = [run_detect(server.get_url("gate", "gate:wrong")), run_detect(server.get_url("door"))]
    server.kill()
    results.append(run_detect(server.get_url("gate")))
    for result, cause in zip(results, ["401", "404", "refused"], strict=True):
        (record,) = result.records
        assert (result.exit_code, cause in record["error"]) == (1, True)


@needs_rtsp
def test_cameras_share_batches_and_drop_frames_on_slow_gpu(server, fake_gpus, monkeypatch):
    batches = []

    def detect_slowly(self, frames):
        batches.append(len(frames))
        time.sleep(0.15)
        return [[] for _ in frames]

    monkeypatch.setattr(Detector, "detect_batch", detect_slowly)
    video, names = write_stationary_car_video("a.mp4"), ["north", "south", "east", "west"]
    for name in names:
        server.publish(name, video)

    def has_three_seconds_per_camera(records):
        return len({record.source for record in records if record.time > 3}) == len(names)

    timed_records = run_until(
        [server.get_url(name) for name in names], has_three_seconds_per_camera, device="cuda"
    )
    assert max(batches) > 1
    for name in names:
        camera_records = [record for record, _ in timed_records if record.source.endswith(name)]
        assert (
            sum(record.skipped for record in camera_records)
            == camera_records[-1].frame + 1 - len(camera_records)
            > len(camera_records)
        )
    assert (
        np.median([(now - record.clock).total_seconds() for record, now in timed_records[-15:]]) < 1
    )


@needs_rtsp
def test_resume_appends_new_car_but_not_waiting_car_to_passage_log(server):
    job = {"passages": "log.csv", "read": True, "resume": True, "workers": 1}
    for car_index, run_count in ((0, 2), (1, 1)):
        video = write_stationary_car_video(f"{car_index}.mp4", car_index)
        publisher = server.publish("gate", video)
        for _ in range(run_count):
            run_until(server.get_url("gate"), lambda records: records[-1].settled_track_ids, **job)
        publisher.kill()
    rows = csv.DictReader(Path("log.csv").read_text("utf-8-sig").splitlines())
    name = server.get_url("gate").replace(f"{rtsp.LOGIN}@", "")
    assert [(r["source"], r["track"], r["text"]) for r in rows] == [
        (name, "1", TEXTS[0]),
        (name, "2", TEXTS[1]),
    ]


@needs_rtsp
def test_detect_clip_reconnects_and_leaks_no_thread(server):
    video, threads = write_stationary_car_video("a.mp4"), threading.active_count()
    publisher = server.publish("gate", video)
    with closing(Detector(device="cpu").detect_clip(server.get_url("gate"))) as frames:
        assert next(frames).clock is not None
        publisher.kill()
        server.publish("gate", video)
        assert any(frame.frame.gap for frame in islice(frames, 200))
    wait_until(lambda: threading.active_count() <= threads)


def test_reconnect_delay_doubles_up_to_maximum():
    delays, attempts = [], []

    class RecordingEvent(threading.Event):
        def wait(self, seconds):
            delays.append(seconds)

    class FlakyReadOptions(ReadOptions):
        def read_frames(self, source, is_camera):
            attempts.append(is_camera)
            if len(attempts) in (1, 9):
                yield VideoFrame(0, 0.0, None, Orientation(), is_live=True)
            raise ImageError("refused")

    connections = islice(ReconnectingReader("rtsp://gate", FlakyReadOptions(), RecordingEvent()), 2)
    assert [[frame.index for frame in frames] for frames in connections] == [[0], [1]]
    assert delays == [0.5, 1, 2, 4, 8, 10, 10, 10]


@pytest.mark.parametrize("chunked", [True, False])
@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_recording_url_ends_and_drops_no_frame(name, chunked, monkeypatch):
    monkeypatch.setattr(
        Detector, "detect_batch", lambda _, frames: time.sleep(0.02) or [[]] * len(frames)
    )
    with serve_http_video(
        write_stationary_car_video(name, count=150).read_bytes(), chunked=chunked
    ) as address:
        result = run_detect(f"http://{address}/{name}", "--every", 3)
    assert (result.exit_code, [record["frame"] for record in result.records]) == (
        0,
        list(range(0, 150, 3)),
    )


def test_recording_urls_are_reported_in_order_after_files():
    with serve_http_video(write_stationary_car_video("a.ts", count=2).read_bytes()) as address:
        urls = [f"http://{address}/{number:02}.ts" for number in range(10)]
        result = run_detect(*urls, write_test_image("z.jpg"))
    assert result.sources == ["z.jpg", *sorted(urls * 2)]
