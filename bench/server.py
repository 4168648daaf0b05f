"""Measure `gpu-lpd serve` on the CPU, with load from this process over loopback.

    python bench/server.py [DIRECTORY]

DIRECTORY holds JPEG files; by default, $GPU_LPD_DATA/eval/openalpr-eu. It needs Linux and two or
more cores. The exit code is 1 if a target is missed.
"""

import json
import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import httptools
import psutil
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.api_server import TIMEOUT_SECONDS, encode_image, run_server_process

from gpu_lpd import Detector, PlateReader
from gpu_lpd.utils.cpu_threads import count_usable_cores

ROUND_COUNT = 3
PHOTO_INTERVAL = 1000  # in the memory test, one request in this many is a photo
MAX_MEMORY_GROWTH_MB = 10


class Row(NamedTuple):
    measurement: str
    result: str
    target: str
    is_met: bool


class Connection:
    """A keep-alive HTTP client. It is minimal because it shares the cores with the server."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        self._parser = httptools.HttpResponseParser(self)
        self._is_complete = False
        self.body = b""

    def send(self, request: bytes) -> None:
        self._is_complete, self.body = False, b""
        self.socket.sendall(request)

    def receive(self) -> bool:
        """Read once from the socket, and return whether the response is complete."""
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionError("the server closed the connection")
        self._parser.feed_data(data)
        if self._is_complete and (status := self._parser.get_status_code()) != 200:
            raise RuntimeError(f"status {status}: {self.body!r}")
        return self._is_complete

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self._is_complete = True


def format_request(image: bytes) -> bytes:
    boundary = b"4f1c9be07a6d42d3b85e"
    disposition = b'Content-Disposition: form-data; name="upload"; filename="a.jpg"'
    body = b"--%b\r\n%b\r\n\r\n%b\r\n--%b--\r\n" % (boundary, disposition, image, boundary)
    return (
        b"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n"
        b"Content-Type: multipart/form-data; boundary=%b\r\n\r\n%b" % (len(body), boundary, body)
    )


def send_requests(port: int, requests: Iterable[bytes], connection_count: int) -> Iterator[float]:
    """Keep one request in flight on each connection, and yield the time of each response."""
    requests = iter(requests)
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for request in islice(requests, connection_count):
            connection = Connection(port)
            selector.register(
                stack.enter_context(connection.socket), selectors.EVENT_READ, connection
            )
            connection.send(request)
        while selector.get_map():
            if not (events := selector.select(TIMEOUT_SECONDS)):
                raise TimeoutError(f"no response in {TIMEOUT_SECONDS} s")
            for key, _ in events:
                if key.data.receive():
                    yield time.perf_counter()
                    if request := next(requests, None):
                        key.data.send(request)
                    else:
                        selector.unregister(key.fileobj)


def run_detect_command(paths: list[Path]) -> Iterator[float]:
    """Run `detect --read` on `paths`, which may repeat, and yield the time of each record."""
    with tempfile.TemporaryDirectory() as directory:
        for index, path in enumerate(paths):
            Path(directory, f"{index:06}.jpg").write_bytes(path.read_bytes())
        command = [sys.executable, "-u", "-m", "gpu_lpd", "detect", directory, "--read"]
        command += ["--device=cpu", f"--workers={count_usable_cores()}"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            yield from (time.perf_counter() for _ in process.stdout)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)


def compute_steady_rate(completion_times: Iterable[float]) -> float:
    """Return completions per second after the first fifth, which excludes start-up."""
    times = list(completion_times)
    times = times[len(times) // 5 :]
    return (len(times) - 1) / (times[-1] - times[0])


def measure_latency(port: int, paths: list[Path], seconds: float) -> tuple[Row, float]:
    """Time each image in this process and through the server. Also return the mean call time."""
    detector, reader = Detector(device="cpu"), PlateReader()
    call_times, request_times = [], []
    connection, deadline = None, time.monotonic() + seconds
    for path in cycle(paths):
        request = format_request(image := path.read_bytes())
        start_time = time.perf_counter()
        plates = reader.annotate(image, detector.detect(image))
        call_times.append(time.perf_counter() - start_time)
        connection = connection or Connection(port)
        start_time = time.perf_counter()
        connection.send(request)
        while not connection.receive():
            pass
        request_times.append(time.perf_counter() - start_time)
        assert json.loads(connection.body)["plates"] == [plate.to_dict() for plate in plates], path
        if time.monotonic() > deadline and len(call_times) > 5:
            break
    connection.socket.close()
    del call_times[0], request_times[0]  # the warm-up
    overhead_ms = 1000 * median(map(float.__sub__, request_times, call_times))
    result = f"{overhead_ms:+.1f} ms (the call takes {1000 * median(call_times):.1f} ms)"
    row = Row(
        "Median latency of one client, over the in-process call", result, "3 ms", overhead_ms <= 3
    )
    return row, sum(call_times) / len(call_times)


def get_cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def measure_throughput(server: psutil.Process, port: int, paths: list[Path]) -> list[Row]:
    """Alternate between the command and the server, whose main process decodes no image."""
    requests = {path: format_request(path.read_bytes()) for path in set(paths)}
    command_rates, server_rates, cpu_seconds = [], [], 0.0
    for _ in range(ROUND_COUNT):
        command_rates.append(compute_steady_rate(run_detect_command(paths)))
        start_cpu_seconds = get_cpu_seconds(server)
        times = send_requests(port, map(requests.get, paths), min(2 * count_usable_cores(), 64))
        server_rates.append(compute_steady_rate(times))
        cpu_seconds += get_cpu_seconds(server) - start_cpu_seconds
    cpu_ms = 1000 * cpu_seconds / (ROUND_COUNT * len(paths))
    command_rate, server_rate = median(command_rates), median(server_rates)
    mean_kb = sum(len(requests[path]) for path in paths) / len(paths) / 1000
    return [
        Row(
            "Requests per second, beside `detect --read`",
            f"{server_rate / command_rate:.0%} ({server_rate:.1f} and {command_rate:.1f})",
            "85% or more",
            server_rate >= 0.85 * command_rate,
        ),
        Row(
            "Server CPU time per request, without decoding or inference",
            f"{cpu_ms:.2f} ms ({mean_kb:.0f} kB uploads)",
            "1 ms",
            cpu_ms <= 1,
        ),
    ]


def measure_memory(server: psutil.Process, port: int, photo: Path, request_count: int) -> Row:
    """Sample the RSS of all the server's processes, after each tenth of the requests."""
    tiny_request = format_request(encode_image(Image.new("L", (2, 2))))
    pattern = [format_request(photo.read_bytes())] + [tiny_request] * (PHOTO_INTERVAL - 1)
    processes, samples_mb = [server, *server.children()], []
    for count, _ in enumerate(send_requests(port, islice(cycle(pattern), request_count), 16), 1):
        if count % (request_count // 10) == 0:
            samples_mb.append(sum(process.memory_info().rss for process in processes) / 1e6)
    return Row(
        f"Memory over {request_count:,} requests",
        f"{samples_mb[0]:.1f} MB after a tenth, {samples_mb[-1]:.1f} MB at the end",
        "flat",
        samples_mb[-1] - samples_mb[0] <= MAX_MEMORY_GROWTH_MB,
    )


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(path_type=Path), required=False)
@click.option("--seconds", default=6.0, help="The approximate duration of each timed run.")
@click.option("--requests", "request_count", default=100_000, help="For the memory test.")
def main(directory: Path | None, seconds: float, request_count: int) -> None:
    directory = directory or Path(os.environ.get("GPU_LPD_DATA", ""), "eval/openalpr-eu")
    if not (paths := sorted(directory.rglob("*.jpg"))):
        raise click.UsageError(f"{directory} holds no .jpg file")
    if (core_count := count_usable_cores()) < 2:
        raise click.UsageError("with one core, the server has no separate worker processes")
    with run_server_process() as (process, client):
        server = psutil.Process(process.pid)
        click.echo("Measuring latency", err=True)
        latency, call_seconds = measure_latency(client.port, paths, seconds)
        click.echo("Measuring throughput", err=True)
        image_count = max(round(seconds / call_seconds), 10) * core_count
        throughput, cpu_time = measure_throughput(
            server, client.port, list(islice(cycle(paths), image_count))
        )
        click.echo("Measuring memory", err=True)
        memory = measure_memory(server, client.port, paths[0], request_count)
    rows = [throughput, latency, cpu_time, memory]
    click.echo(f"| Measurement, on {core_count} cores | Result | Target |\n|---|---|---|")
    for row in rows:
        click.echo(
            f"| {row.measurement} | {row.result} | {row.target}{'' if row.is_met else ': missed'} |"
        )
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
