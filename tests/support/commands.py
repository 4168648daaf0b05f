"""Run the `gpu-lpd` CLI in tests, and write small directories of rendered images for it."""

import io
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import cv2
import pytest
from support.scenes import render_scene

from gpu_lpd.cli import main
from gpu_lpd.geometry.boxes import box_iou

IMAGE_SIZE, PLATE_BOX = (320, 240), (100, 130, 120, 30)
CLI_COMMAND = [sys.executable, "-m", "gpu_lpd"]
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def sources(self):
        return [record["source"] for record in self.records]

    def is_usage_error(self, cause):
        """Whether the run exited with code 2, no stdout, and one stderr line containing `cause`."""
        is_one_line = self.stderr.count("\n") == 1
        return self.exit_code == 2 and not self.stdout and is_one_line and cause in self.stderr


def run_cli(*args, stdin=b""):
    """Run the CLI in this process, which is much faster than starting a subprocess."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        pytest.raises(SystemExit) as exit_info,
    ):
        main([str(arg) for arg in args])
    return CliResult(exit_info.value.code, stdout.getvalue(), stderr.getvalue())


def run_detect(*args, workers=1, stdin=b""):
    """Run `gpu-lpd detect` on the CPU. Later options take precedence, so `args` can override it."""
    return run_cli("detect", "--device", "cpu", "--workers", workers, *args, stdin=stdin)


@contextmanager
def start_cli(*args, command="detect", **options):
    """Start `command` on the CPU in a subprocess, which is killed after `TIMEOUT_SECONDS`."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    process = subprocess.Popen(
        [*CLI_COMMAND, command, "--device", "cpu", *map(str, args)], **options
    )
    watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    try:
        with process:
            yield process
    finally:
        watchdog.cancel()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
        time.sleep(0.005)


@cache
def _render_jpeg(boxes, seed):
    return cv2.imencode(".jpg", render_scene(*IMAGE_SIZE, boxes, seed))[1].tobytes()


def write_test_image(path, boxes=(PLATE_BOX,), seed=0):
    """Save a JPEG of `IMAGE_SIZE` with a plate in each box, whatever the suffix of `path`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_render_jpeg(tuple(boxes), seed))
    return path


def write_test_images(directory, count):
    """Write `count` images named 00.jpg, 01.jpg, ..., cycling through three scenes."""
    return [
        write_test_image(Path(directory, f"{index:02}.jpg"), seed=index % 3)
        for index in range(count)
    ]


def has_detection(record, box=PLATE_BOX):
    """Whether the top-scoring plate of `record` matches `box`."""
    return bool(record.get("plates")) and box_iou(record["plates"][0]["box"], box).item() > 0.6


def read_directory_tree(directory):
    """Return the bytes of every file under `directory`, hidden or not, by relative path."""
    files = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}
