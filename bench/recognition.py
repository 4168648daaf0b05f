"""Benchmark gate-camera recognition: text accuracy, passage counts, overhead and a soak test.

    python bench/recognition.py [reading] [cars] [clips] [time] [tracking] [soak]

The default is every section but `soak`, which takes ten minutes and needs `mediamtx` and `ffmpeg`.
Images and videos come from $GPU_LPD_DATA. The exit code is 1 if a target is missed.
"""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np
import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.commands import CLI_COMMAND
from support.detections import iter_detections
from support.rtsp import RtspServer
from support.scenes import render_scene
from support.traffic import Car, render_car, render_six_cars
from support.videos import write_video

from gpu_lpd import Plate, PlateReader, Settings, detect_folder
from gpu_lpd.geometry.boxes import round_corners
from gpu_lpd.jobs.batch import Record, Source
from gpu_lpd.jobs.batch.passages import PassageBuilder
from gpu_lpd.jobs.evaluation import evaluate
from gpu_lpd.jobs.evaluation.text_metrics import measure_texts
from gpu_lpd.media.labels import read_dataset
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.reading import fold
from gpu_lpd.tracking import assign_track_ids

DATA_DIRECTORY = Path(os.environ.get("GPU_LPD_DATA", "data"))
DATASETS = [DATA_DIRECTORY / "eval" / f"openalpr-{country}" for country in ("br", "eu", "us")]
VIDEOS = [DATA_DIRECTORY / "video" / name for name in ("barrier.mov", "parked.mp4")]
REPEAT_COUNT = 3
MAX_TRACKING_MICROSECONDS = 200, 250  # per plate and frame, without and with --read --passages
SOAK_MINUTES, MAX_MEMORY_GROWTH_MB = 10, 5  # from the third minute to the last

Measurement = tuple[str, bool]  # description, and whether the target is met


class DetectorOptions(NamedTuple):
    model: str
    threshold: float | None


def measure_text_accuracy(options: DetectorOptions, directory: Path) -> Iterator[Measurement]:
    evaluations = evaluate(DATASETS, models=[options.model], threshold=options.threshold)
    results = [result for evaluation in evaluations for result in evaluation.results]
    threshold = evaluations[0].metrics.threshold
    metrics = measure_texts(results, PlateReader(), threshold=threshold, workers=None)
    yield (
        f"{metrics.read_right:.1%} of {metrics.texts} plates are detected and read correctly, "
        f"{metrics.read_to_the_letter:.1%} exactly",
        metrics.read_right >= 0.95,
    )
    yield (
        f"{metrics.confident_right:.1%} of {metrics.confident} confident readings",
        metrics.confident_right >= 0.99,
    )


def measure_synthetic_passages(options: DetectorOptions, directory: Path) -> Iterator[Measurement]:
    """Count passages in one video per country, made of its first six images with a large plate."""
    for dataset in DATASETS:
        photos = [
            photo
            for photo in read_dataset(dataset)
            if len(photo.boxes) == 1 and photo.boxes[0, 2] >= 100
        ]
        vehicles = [
            Car(cv2.imread(str(photo.path)), photo.boxes[0], photo.texts[0]) for photo in photos[:6]
        ]
        frames, times, _ = render_six_cars(vehicles, size=(480, 320), rate=15)
        video = write_video(directory / f"{dataset.name}.mp4", frames, times=times)
        for read in (False, True):
            passages = _collect_passages(video, options, read)
            correct_texts = {fold(passage.text or "") for passage in passages} & {
                fold(car.text) for car in vehicles
            }
            texts = f", {len(correct_texts)} read correctly" if read else " without reading"
            yield f"six cars of {dataset.name}: {len(passages)} passages{texts}", len(passages) == 6


def measure_video_passages(options: DetectorOptions, directory: Path) -> Iterator[Measurement]:
    for video in VIDEOS:
        for read in (False, True):
            texts = [
                (passage.text, passage.text_score)
                for passage in _collect_passages(video, options, read)
            ]
            yield f"{video.name}: {texts if read else len(texts)}", len(texts) == 1


def measure_recognition_overhead(
    options: DetectorOptions, directory: Path
) -> Iterator[Measurement]:
    """Time `detect` with and without `--read`: wall time, and CPU time of all its processes."""
    for video in VIDEOS:
        runs = [
            [
                _time_command(_build_command(options, video, "--passages", "-", *extra_arguments))
                for extra_arguments in ([], ["--read"])
            ]
            for _ in range(REPEAT_COUNT)
        ]
        (wall, cpu), (wall_read, cpu_read) = np.median(runs, axis=0)
        yield (
            f"{video.name}: {wall:.1f} s, and {wall_read / wall:.2f} times that with --read "
            f"({cpu_read / cpu:.2f} in CPU time)",
            wall_read / wall <= 1.3,
        )


def measure_tracking_cost(options: DetectorOptions, directory: Path) -> Iterator[Measurement]:
    """Time the host's work per frame on replayed detections, whose corners jitter by 1 px."""
    rng, reader = np.random.default_rng(0), PlateReader(second_opinion=False)

    def track_frames(detections: list) -> None:
        for frame in assign_track_ids(detections):
            Record.from_frame("a.mp4", frame).to_json()

    def track_and_read_frames(detections: list) -> None:
        builder = PassageBuilder([Source("a.mp4", True, "/", "/")], None)
        frames = (FrameResult(frame, tuple(plates), frozenset()) for frame, plates in detections)
        for frame in reader.annotate_clip(frames, is_transcribed=True):
            (record := Record.from_frame("a.mp4", frame)).to_json()
            list(builder.add(record))

    for plate_count in (1, 20):
        boxes = [(100 + 350 * (i % 5), 100 + 240 * (i // 5), 160, 40) for i in range(plate_count)]
        texts = [f"KLM{number}" for number in rng.integers(1000, 9999, plate_count)]
        image = render_scene(1920, 1080, boxes, 0, texts)
        plates = [
            Plate(box, 0.9, text=text, text_score=0.98, alternatives=(("ABC1234", 0.01),))
            for box, text in zip(boxes, texts, strict=True)
        ]
        ((frame, _),) = iter_detections([(image, [])])
        transcribed = [
            (replace(frame, index=i, time=i / 25), [_jitter_corners(p, rng) for p in plates])
            for i in range(250)
        ]
        plain = [(f, [Plate(p.box, p.score, p.corners) for p in ps]) for f, ps in transcribed]
        costs = [
            1e6 * _measure_cpu_seconds(partial(process, detections)) / len(detections)
            for process, detections in ((track_frames, plain), (track_and_read_frames, transcribed))
        ]
        jpeg = cv2.imencode(".jpg", image)[1]
        jpeg_ms = 1e3 * _measure_cpu_seconds(partial(cv2.imdecode, jpeg, cv2.IMREAD_GRAYSCALE))
        yield (
            f"{plate_count} per frame: {costs[0]:.0f} µs, and {costs[1]:.0f} µs with --read "
            f"--passages; decoding the frame as a JPEG takes {jpeg_ms:.1f} ms",
            all(np.divide(costs, plate_count) <= MAX_TRACKING_MICROSECONDS),
        )


def _jitter_corners(plate: Plate, rng: np.random.Generator) -> Plate:
    return replace(plate, corners=round_corners(plate.corners + rng.normal(size=(4, 2))))


def _measure_cpu_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, timer=time.process_time, repeat=REPEAT_COUNT, number=1))


def run_soak_test(options: DetectorOptions, directory: Path) -> Iterator[Measurement]:
    """Read an RTSP stream while its publisher and its server are killed in alternate minutes."""
    frames, times, _ = render_six_cars([render_car(index) for index in range(6)], rate=5)
    video = write_video(directory / "gate.mp4", frames, times=times, gop_size=5)
    output_arguments = ["--passages", directory / "log.jsonl", "--crops", directory / "crops"]
    megabytes, lags, gaps = [], [], []

    def consume_records(lines: Iterable[bytes]) -> None:
        for record in map(Record.from_json, lines):
            lags.append(time.time() - record.clock.timestamp())
            gaps.append(record.gap is not None)

    with RtspServer(directory) as server:
        publisher = server.publish("gate", video)
        command = _build_command(
            options, server.get_url("gate"), "--read", "--workers", "1", *output_arguments
        )
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            reader = threading.Thread(target=consume_records, args=(process.stdout,))
            reader.start()
            try:
                for minute in range(SOAK_MINUTES):
                    time.sleep(57)
                    megabytes.append(round(process.memory_info().rss / 1e6))
                    (server if minute % 2 else publisher).kill()
                    time.sleep(3)
                    if minute % 2:
                        server.start()
                    publisher = server.publish("gate", video)
            finally:
                process.terminate()
                reader.join()
    passage_count = (directory / "log.jsonl").read_text().count("\n")
    yield (
        f"{len(lags):,} records, {passage_count} passages, {sum(gaps)} gaps closed",
        sum(gaps) >= SOAK_MINUTES - 1,
    )
    yield f"RSS in MB, per minute: {megabytes}", megabytes[-1] - megabytes[2] < MAX_MEMORY_GROWTH_MB
    median_lag, p99_lag = np.percentile(lags, (50, 99))
    yield f"record latency: median {median_lag:.2f} s, p99 {p99_lag:.2f} s", p99_lag < 1


def _collect_passages(video: Path, options: DetectorOptions, read: bool) -> list:
    passages = []
    detect_folder(
        video,
        detector=Settings.of(options.model, threshold=options.threshold),
        read=read,
        on_passage=passages.append,
    )
    return passages


def _build_command(options: DetectorOptions, *arguments: str | Path) -> list[str]:
    threshold = [] if options.threshold is None else ["--threshold", options.threshold]
    return [*CLI_COMMAND, "detect", *map(str, ["--model", options.model, *threshold, *arguments])]


def _time_command(command: list[str]) -> tuple[float, float]:
    def read_clocks() -> np.ndarray:
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    before = read_clocks()
    subprocess.run(command, check=True, capture_output=True)
    return tuple(read_clocks() - before)


SECTIONS = {
    "reading": measure_text_accuracy,
    "cars": measure_synthetic_passages,
    "clips": measure_video_passages,
    "time": measure_recognition_overhead,
    "tracking": measure_tracking_cost,
    "soak": run_soak_test,
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--model", default="default")
@click.option("--threshold", type=float)
def main(sections: tuple[str, ...], model: str, threshold: float | None) -> None:
    missed = False
    for name in sections or list(SECTIONS)[:-1]:
        with tempfile.TemporaryDirectory() as directory:
            for text, is_met in SECTIONS[name](DetectorOptions(model, threshold), Path(directory)):
                print("met   " if is_met else "MISSED", text, flush=True)
                missed |= not is_met
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
