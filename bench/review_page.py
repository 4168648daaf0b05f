"""Measure the size, load time and key latency of the review page for a large batch.

    python bench/review_page.py IMAGE_DIRECTORY [--count 1000] [--size 1920 1080]

The batch repeats the JPEGs of IMAGE_DIRECTORY, resized, with three boxes each. Requires Chromium
and Playwright. A key has two latencies, both from its event: to the end of the next frame on the
main thread, and to the end of the frame after every image on the screen has been decoded. The
main thread's CPU time for the key is given too, because it does not depend on other load.
"""

import shutil
import tempfile
import time
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path

import click
import cv2
import numpy as np
from playwright.sync_api import CDPSession, Page, sync_playwright

from gpu_lpd import Plate
from gpu_lpd.jobs.batch import Record
from gpu_lpd.jobs.redact.report import RedactionArguments, RedactionReport

MAX_DISTINCT_IMAGES = 50
REPETITION_COUNT = 20
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]

# For each action: the keys that prepare it, and the key that is timed.
ACTIONS = {
    "next overview page": ([], "ArrowRight"),
    "open the editor": (["Escape"], "Enter"),
    "next image": ([], "ArrowRight"),
    "mark as reviewed, next image": ([], "Enter"),
    "turn a mask off": (["ArrowRight", "ArrowDown"], "m"),
    "undo": ([], "Control+z"),
    "zoom to a box": (["ArrowRight", "ArrowDown"], "z"),
    "back to the overview": (["Escape", "Escape", "Enter"], "Escape"),
}

# Sets `window.latency` to a promise of the last key's two latencies in milliseconds.
LATENCY_PROBE = """() => {
  const waitForFrame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  const getImages = () => [...document.querySelectorAll("main:not([hidden]) image")];
  addEventListener("keydown", ({ timeStamp }) => {
    window.latency = (async () => {
      await waitForFrame();
      const firstFrameTime = performance.now();
      await Promise.all(getImages().map(image => image.decode()));
      await waitForFrame();
      return [firstFrameTime - timeStamp, performance.now() - timeStamp];
    })();
  }, { capture: true });
}"""


def write_batch(source_paths: list[Path], count: int, size: tuple[int, int]) -> list[Record]:
    """Write `count` images to the current directory, and return a record for each."""
    jpegs = [
        cv2.imencode(".jpg", cv2.resize(cv2.imread(str(path)), size))[1].tobytes()
        for path in source_paths
    ]
    rng = np.random.default_rng(0)
    records = []
    for index, jpeg in enumerate(islice(cycle(jpegs), count)):
        path = Path(f"{index:05}.jpg")
        path.write_bytes(jpeg)
        corners = rng.integers(0, np.subtract(size, (120, 30)), (3, 2)).tolist()
        plates = tuple(Plate((x, y, 120, 30), rng.random()) for x, y in corners)
        records.append(Record(str(path), *size, plates[:2], uncovered=plates[2:]))
    return records


def write_report(records: list[Record], path: Path) -> None:
    arguments = RedactionArguments(
        output_directory=Path("public"),
        style="fill",
        margin=0.5,
        always=(),
        never=(),
        keep_metadata=False,
    )
    report = RedactionReport(path, ".", arguments, {})
    for record in records:
        report.job_options["on_record"](record)
    report.write()


def get_cpu_seconds(session: CDPSession) -> float:
    metrics = session.send("Performance.getMetrics")["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


def measure_latency(
    page: Page, session: CDPSession, setup_keys: list[str], timed_key: str
) -> list[float]:
    """Press the keys at a person's pace; return the last one's latencies and CPU time in ms."""
    for key in (*setup_keys, timed_key):
        page.wait_for_timeout(100)
        start_seconds = get_cpu_seconds(session)
        page.keyboard.press(key)
        latencies = page.evaluate("window.latency")
    return [*latencies, 1000 * (get_cpu_seconds(session) - start_seconds)]


@click.command(help=__doc__)
@click.argument("image_directory", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--count", default=1000, show_default=True)
@click.option("--size", type=(int, int), default=(1920, 1080), show_default=True)
def main(image_directory: Path, count: int, size: tuple[int, int]) -> None:
    source_paths = sorted(image_directory.rglob("*.jpg"))[:MAX_DISTINCT_IMAGES]
    with tempfile.TemporaryDirectory() as directory, chdir(directory), sync_playwright() as driver:
        report_path = Path("review.html").absolute()
        records = write_batch(source_paths, count, size)
        start_time = time.perf_counter()
        write_report(records, report_path)
        write_seconds = time.perf_counter() - start_time

        executable_path = shutil.which("chromium")
        browser = driver.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        start_time = time.perf_counter()
        page.goto(report_path.as_uri(), timeout=0)
        print(
            f"{count} images of {size[0]}×{size[1]}: {report_path.stat().st_size / 1e6:.0f} MB, "
            f"written in {write_seconds:.1f} s, loaded in {time.perf_counter() - start_time:.1f} s"
        )
        page.evaluate(LATENCY_PROBE)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        print("| Median (maximum) in ms | Next frame | Images decoded | CPU |\n|---|---|---|---|")
        for name, keys in ACTIONS.items():
            latencies = [measure_latency(page, session, *keys) for _ in range(REPETITION_COUNT)]
            cells = [f"{np.median(v):.0f} ({max(v):.0f})" for v in np.transpose(latencies)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
