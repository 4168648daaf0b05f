"""A shutdown signal preserves the results so far."""

import json
import os
import signal
from pathlib import Path

import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    start_cli,
    wait_until,
    write_test_images,
)
from support.fakes import StallStep
from support.scenes import render_scene
from support.videos import serve_http_video, write_video

from gpu_lpd import detect_folder
from gpu_lpd.jobs.batch.writers import _SpooledJsonArray

FRAME = render_scene(*IMAGE_SIZE, [PLATE_BOX])
RECORD_COUNTERS = {
    "c.jsonl": lambda text: len([json.loads(line) for line in text.splitlines()]),
    "c.csv": lambda text: len(text.splitlines()) - 1,
    "c.json": lambda text: len(json.loads(text)["frames"]),
}


@pytest.mark.parametrize(
    ("signal_number", "output", "workers"),
    [
        (signal.SIGINT, "c.json", 1),
        (signal.SIGINT, "c.jsonl", 2),
        (signal.SIGTERM, "c.json", 2),
        (signal.SIGTERM, "c.csv", 1),
        (signal.SIGHUP, "c.jsonl", 1),
    ],
)
def test_signal_keeps_camera_records_and_active_track_crop(signal_number, output, workers):
    data = write_video(Path("a.ts"), [FRAME] * 60).read_bytes()
    arguments = [
        "-o",
        output,
        "--crops",
        "crops",
        "--draw",
        "marked",
        "--every",
        20,
        "--timeout",
        600,
    ]

    def restore_default_handler():
        signal.signal(signal_number, signal.SIG_DFL)

    with (
        serve_http_video(data, stall=True) as address,
        start_cli(
            f"http://{address}/",
            *arguments,
            "--workers",
            workers,
            preexec_fn=restore_default_handler,
        ) as process,
    ):
        wait_until(lambda: any(Path("marked").glob("*/000040.jpg")))
        process.send_signal(signal_number)
        process.send_signal(signal_number)  # as `timeout` does
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    # The third is written after its drawing.
    assert RECORD_COUNTERS[output](Path(output).read_text()) in (2, 3)
    assert [name[-6:] for name in read_directory_tree("crops")] == ["_1.png"]


@pytest.mark.parametrize("workers", [1, 2])
def test_live_stream_records_are_written_immediately(workers):
    data = write_video(Path("a.ts"), [FRAME] * 60).read_bytes()
    arguments = ["--timeout", 600, "--every", 20, "--workers", workers]
    with (
        serve_http_video(data, stall=True) as address,
        start_cli(f"http://{address}/", *arguments) as process,
    ):
        assert any(json.loads(line)["frame"] >= 40 for line in process.stdout)
        process.terminate()


def test_signal_is_deferred_while_record_is_written(monkeypatch):
    append = _SpooledJsonArray.append

    def append_with_signal(self, item):
        os.kill(os.getpid(), signal.SIGTERM)
        append(self, item)

    write_test_images("photos", 2)
    monkeypatch.setattr(_SpooledJsonArray, "append", append_with_signal)
    with pytest.raises(SystemExit, match="143"):
        detect_folder("photos", output="c.json", workers=1)
    coco = json.loads(Path("c.json").read_text())
    assert (len(coco["images"]), len(coco["annotations"])) == (1, 1)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("fixture_name", ["fake_gpus", "cluster"])
def test_remote_videos_stream_records_and_keep_them_on_interrupt(fixture_name, request):
    workers = request.getfixturevalue(fixture_name)
    engine_options = (
        {"device": "cuda:all"}
        if fixture_name == "fake_gpus"
        else {"cluster": workers.scheduler_address}
    )
    videos, reported = [write_video(name, [FRAME] * 300) for name in ("a.mp4", "b.mp4")], []

    def interrupt(record):
        reported.append((record.source, record.frame))
        if len(reported) == 1:
            wait_until(lambda: len(list(Path().glob("*.stalled"))) == 2)
            assert not list(Path("crops").glob("*.png"))  # neither video has ended
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detect_folder(
            videos,
            crops="crops",
            output="c.json",
            steps=[StallStep()],
            on_record=interrupt,
            **engine_options,
        )
    assert reported == [(video, frame) for video in videos for frame in range(3)]
    assert RECORD_COUNTERS["c.json"](Path("c.json").read_text()) == 6
    assert [crop.name for crop in sorted(Path("crops").glob("*.png"))] == [
        "a.mp4_1.png",
        "b.mp4_1.png",
    ]
