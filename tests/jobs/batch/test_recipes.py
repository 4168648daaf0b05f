"""Run each recipe in the manual verbatim."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    find_free_port,
    has_detection,
    read_directory_tree,
    wait_until,
    write_test_images,
)
from support.http_server import serve_http
from support.scenes import render_scene
from support.traffic import TEXTS, render_approach, render_car
from support.videos import serve_http_video, write_video

from gpu_lpd.media.labels import read_dataset

MANUAL = (Path(__file__).parents[3] / "docs/recipes.md").read_text()
RECIPES = {
    title: (language, code)
    for title, language, code in re.findall(r"^## (.*?)$.*?```(\w+)\n(.*?)```", MANUAL, re.M | re.S)
}


def run_recipe(title, prelude="", **variables):
    language, code = RECIPES[title]
    program = [sys.executable] if language == "python" else ["bash", "-e", "-o", "pipefail"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **variables}
    return subprocess.check_output([*program, "-c", prelude + code], env=environment, text=True)


def list_detection_flags(lines):
    return [has_detection(json.loads(line)) for line in lines.splitlines()]


@pytest.fixture(autouse=True)
def write_inputs(change_to_tmp_path):
    write_test_images("photos", 2)


def test_every_recipe_is_tested():
    assert set(re.findall(r'run_recipe\("(.*?)"', Path(__file__).read_text())) == set(RECIPES)


def test_recipe_reads_plates():
    cv2.imwrite("photos/02.jpg", render_scene(640, 480, [(200, 260, 240, 60)], texts=["KLM 4827"]))
    run_recipe("Read the plates")
    assert '"KLM4827"' in Path("plates.csv").read_text().splitlines()[-1]


@pytest.fixture
def camera_url():
    """The URL of a video of one car."""
    video = write_video(Path("a.ts"), render_approach(render_car(0), 3)[0])
    with serve_http_video(video.read_bytes()) as address:
        yield f"http://{address}/"


def test_recipe_writes_gate_log(camera_url):
    run_recipe("Keep a gate log", CAMERA=camera_url)
    (row,) = csv.DictReader(Path("gate.csv").read_text("utf-8-sig").splitlines())
    assert (row["text"], Path(row["crop"]).is_file()) == (TEXTS[0], True)


@pytest.mark.skipif(
    not (shutil.which("mosquitto") and shutil.which("mosquitto_pub")), reason="needs mosquitto"
)
def test_recipe_publishes_over_mqtt(camera_url):
    port = find_free_port()
    topic, log = f"mqtt://127.0.0.1:{port}/gate/passages", Path("broker.log")
    Path("broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with ExitStack() as stack:

        def start_process(*arguments, **options):
            process = stack.enter_context(subprocess.Popen(arguments, **options))
            stack.callback(process.kill)
            return process

        start_process(
            "mosquitto", "-v", "-c", "broker.conf", stderr=stack.enter_context(log.open("w"))
        )
        wait_until(lambda: "running" in log.read_text())
        listener = start_process("mosquitto_sub", "-L", topic, "-C", "1", stdout=subprocess.PIPE)
        wait_until(lambda: "SUBACK" in log.read_text())
        run_recipe("Publish passages over MQTT", CAMERA=camera_url, TOPIC=topic)
        assert json.loads(listener.communicate(timeout=10)[0])["text"] == TEXTS[0]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_recipe_posts_to_webhook(camera_url):
    posted = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        webhook_url = f"http://127.0.0.1:{server.server_port}/"
        run_recipe("Post passages to a webhook", CAMERA=camera_url, WEBHOOK=webhook_url)
    assert [passage["text"] for passage in posted] == TEXTS[:1]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_recipe_keeps_undelivered_passage(camera_url):
    with serve_http(lambda handler: None) as webhook_url:  # it rejects POST
        run_recipe("Post passages to a webhook", CAMERA=camera_url, WEBHOOK=webhook_url)
    assert json.loads(Path("undelivered.jsonl").read_text())["text"] == TEXTS[0]


def test_recipe_detects_inside_fast_alpr():
    """Its default OCR requires a download, so a fake that returns the crop width replaces it."""
    fake_ocr = """
import fast_alpr.alpr, types
fast_alpr.alpr.DefaultOCR = lambda **_: types.SimpleNamespace(predict=lambda crop: crop.shape[1])
"""
    (line,) = run_recipe("Detect inside fast-alpr", prelude=fake_ocr).splitlines()
    assert int(line.split()[-1]) == pytest.approx(PLATE_BOX[2], rel=0.15)


def test_recipe_annotates_with_supervision():
    run_recipe("Annotate with supervision")
    change = cv2.absdiff(cv2.imread("annotated.jpg"), cv2.imread("photos/00.jpg")).max(axis=2) > 60
    x, y, width, height = PLATE_BOX
    assert change[y + height - 6 : y + height + 6, x : x + width].any()
    assert not change[y + 2 * height :].any()


def test_recipe_writes_labels():
    run_recipe("Pre-label a dataset")
    coco, yolo = (
        [p.boxes.tolist() for p in read_dataset(d)] for d in ("annotations.json", "labels")
    )
    assert coco == yolo
    assert [len(boxes) for boxes in coco] == [1, 1]


def test_recipe_writes_csv_and_drawings():
    run_recipe("Inspect the results")
    assert len(Path("found.csv").read_text().splitlines()) == 3
    assert list(read_directory_tree("marked")) == ["00.jpg", "01.jpg"]


def test_recipe_runs_unattended():
    run_recipe("Run a resumable job")
    assert list_detection_flags(Path("plates.jsonl").read_text()) == [True, True]


def test_recipe_reads_file_list():
    os.utime("photos/00.jpg", (0, 0))
    assert json.loads(run_recipe("Process a list of files"))["source"] == "photos/01.jpg"


def test_recipe_limits_region():
    assert list_detection_flags(run_recipe("Watch one lane of a fixed camera")) == [True, True]


def test_recipe_saves_one_crop_per_track():
    write_video("gate.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 4)
    run_recipe("Save one crop per track")
    assert list(read_directory_tree("cars")) == ["gate.mp4_1.png"]


def test_recipe_reads_camera():
    video = write_video(
        Path("a.ts"),
        [render_scene(*IMAGE_SIZE, [])] * 5 + [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2,
    )
    with serve_http_video(video.read_bytes()) as address:
        assert (
            json.loads(run_recipe("Print a camera's detections", CAMERA=f"http://{address}/"))[
                "frame"
            ]
            == 5
        )


def test_recipe_runs_on_cluster(cluster):
    run_recipe("Run on a Dask cluster", SCHEDULER=cluster.scheduler_address)
    assert list_detection_flags(Path("plates.jsonl").read_text()) == [True, True]


def test_recipe_calls_python_api():
    assert run_recipe("Process a directory in Python") == "2 plates\n"
