"""`gpu-lpd serve` on a loopback port: on a thread with fakes, or as the real process."""

import io
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import httpx
from PIL import Image
from support.scenes import render_scene

from gpu_lpd import Plate, PlateReader, Settings
from gpu_lpd.reading import Reading
from gpu_lpd.server import ServerConfig
from gpu_lpd.server.runner import open_server

TIMEOUT_SECONDS = 60
TOKEN = "s3cret-t0ken"
PLATE_BOX, PLATE_TEXT = (100, 130, 120, 30), "KDE4729"
IMAGE_PATHS = ["/v1/detect", "/v1/redact", "/v1/plate-reader/", "/v1/vision/alpr"]
FAKE_READINGS = {
    Plate((10, 20, 30, 8), 0.9): Reading("AB12", 0.8, (("A812", 0.15), ("AB1", 0.02))),
    Plate((10, 30, 30, 8), 0.7): Reading(None, 0.0),
    Plate((10, 40, 30, 8), 0.6): Reading("XY9", 0.3),
}


def encode_image(image, image_format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def render_car():
    """Return a 320x240 Pillow image with `PLATE_TEXT` in `PLATE_BOX`."""
    return Image.fromarray(render_scene(320, 240, [PLATE_BOX], texts=["KDE 4729"])[..., ::-1])


SMALL_JPEG = encode_image(Image.new("RGB", (64, 60), "gray"))


class FakeReader(PlateReader):
    def __init__(self):
        super().__init__(reader=lambda lines: [("", 0.0)] * len(lines))

    def read_plates(self, image, plates, *, is_transcribed=False):
        return [FAKE_READINGS.get(plate, Reading(None, 0.0)) for plate in plates]


@dataclass(eq=False)
class FakeMethod:
    """A detection method, and its engine, that returns the plates of `FAKE_READINGS`.

    Clearing `is_running` blocks each call. If `error` is set, each call raises it.
    """

    device: str = "cpu"
    error: Exception | None = None
    batch_sizes: list[int] = field(default_factory=list)
    is_running: threading.Event = field(default_factory=threading.Event)

    def create_engine(self, device, scan_options, threshold):
        self.backend = SimpleNamespace(device=self.device)
        self.is_running.set()
        return self

    def detect(self, frames, areas):
        self.batch_sizes.append(len(frames))
        assert self.is_running.wait(TIMEOUT_SECONDS)
        if self.error is not None:
            raise self.error
        return [list(FAKE_READINGS) for _ in frames]


class Client(httpx.Client):
    """A client of one loopback server, which ignores proxy variables."""

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        super().__init__(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False)

    def upload(self, path, image=SMALL_JPEG, filename="car.jpg", **fields):
        return self.post(path, files={"upload": (filename, image)}, data=fields)

    def get_metric(self, sample_name):
        match = re.search(rf"^{re.escape(sample_name)} (.+)$", self.get("/metrics").text, re.M)
        return float(match[1]) if match else 0

    def open_socket(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS)

    def start_upload(self, body=SMALL_JPEG, *, content_length=None, path="/v1/detect"):
        """Send a raw request, or the start of one, and return its socket."""
        connection = self.open_socket()
        length = content_length or len(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection


def read_status(connection):
    """Read a response's status code from a socket."""
    with connection.makefile("rb") as response:
        return int(response.readline().split()[1])


@contextmanager
def run_fake_server(method=None, **options):
    """Run the server on a thread with `FakeMethod` and `FakeReader`, and yield a `Client`.

    `/v1/redact` uses the real detector.
    """
    method = method or FakeMethod()
    config = ServerConfig(**{"port": 0, "workers": 1} | options)
    settings = replace(Settings.of(), method=method)
    with open_server(config, settings, FakeReader()) as (server, listener):
        method.batch_sizes.clear()  # of the warm-up
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with Client(listener.getsockname()[1]) as client:
                yield client
        finally:
            method.is_running.set()
            server.should_exit = True
            thread.join(TIMEOUT_SECONDS)


@contextmanager
def run_server_process(*arguments, **popen_options):
    """Run `gpu-lpd serve` on the CPU, and yield its `Popen` and a `Client`."""
    command = [sys.executable, "-m", "gpu_lpd", "serve", "--port=0", "--device=cpu", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            line = process.stderr.readline()
            match = re.fullmatch(r"gpu-lpd: serving on http://127\.0\.0\.1:(\d+) .*\n", line)
            assert match, line
            with Client(int(match[1])) as client:
                yield process, client
        finally:
            process.kill()
