"""Benchmarks of whole commands, including start-up."""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

import baselines
from dry_run import select_for_run
from inputs import FRAME_SIZES, BenchmarkInputs
from timing import (
    ResultRow,
    Timing,
    check_result,
    measure_interleaved,
    measure_median_time,
    measure_once,
)

import gpu_lpd
from gpu_lpd import Detector, DeviceError
from gpu_lpd.backends.cuda import list_device_names

CORES = sorted(os.sched_getaffinity(0))
PROGRAM = sys.executable, "-m", "gpu_lpd"
PYTHON = sys.executable, "-c"
ON_CPU = "--device", "cpu"
FILE_COUNT, FRAME_COUNT = select_for_run(100 * len(CORES), 3), select_for_run(300, 3)


def benchmark_commands(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    compileall.compile_dir(gpu_lpd.__path__[0], quiet=1)  # as pip does on installation
    for group in (_benchmark_single_image, _benchmark_directory, _benchmark_video):
        yield from group(inputs)
    count = len(inputs.photos)
    yield ResultRow(
        f"`eval`, {count} images, per image", _time_cli("eval", inputs.dataset, *ON_CPU) / count
    )


def benchmark_training(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    for preset in ("default", "paper"):
        options = "-o", inputs.scratch_directory / f"{preset}.npz", "--preset", preset, *ON_CPU
        case = f"`train --preset {preset}`, {len(inputs.photos)} images"
        yield ResultRow(case, _time_cli("train", inputs.dataset, *options))


def _benchmark_single_image(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    image_path = inputs.write_image_directory(FRAME_SIZES["720p"], 1) / "00000.jpg"
    actual = [
        plate["box"] for plate in json.loads(_run_command(*PROGRAM, "detect", image_path))["plates"]
    ]
    expected = [list(plate.box) for plate in Detector(device="cpu").detect(image_path)]
    check_result(actual == expected, "the command equals `Detector`")

    seconds, python_seconds = measure_interleaved(
        lambda: _run_command(*PROGRAM, "--help"), lambda: _run_command(*PYTHON, "")
    )
    yield ResultRow("`--help`", seconds, None, Timing("Python", python_seconds))
    seconds, import_seconds = measure_interleaved(
        lambda: _run_command(*PROGRAM, "detect", image_path, core_count=1),
        lambda: _run_command(*PYTHON, "import cv2, PIL.Image", core_count=1),
    )
    yield ResultRow(
        "`detect`, one 720p image, one core", seconds, None, Timing("imports", import_seconds)
    )
    peak = _measure_peak_megabytes(
        *PROGRAM, "detect", inputs.write_image_directory(FRAME_SIZES["12 megapixels"], 1), *ON_CPU
    )
    yield ResultRow("`detect`, 12 megapixels, peak memory", f"{peak:.0f} MB")


def _benchmark_directory(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    directory, core_count = (
        inputs.write_image_directory(FRAME_SIZES["720p"], FILE_COUNT),
        len(CORES),
    )

    def time_per_file(command: str, *options: object, core_count: int = core_count) -> float:
        return _time_cli(command, directory, *options, *ON_CPU, core_count=core_count) / FILE_COUNT

    case = f"`detect`, {FILE_COUNT} 720p JPEGs, per file"
    yield ResultRow(
        f"{case}, one core",
        time_per_file("detect", core_count=1),
        None,
        baselines.time_gray_decoding(directory, 1),
    )
    program = baselines.get_ultralytics_command(directory)
    baseline = Timing(
        "Ultralytics",
        measure_once(lambda: _run_command(*program)) / FILE_COUNT if program else None,
    )
    yield ResultRow(
        f"{case}, {core_count} cores",
        time_per_file("detect"),
        baseline,
        baselines.time_gray_decoding(directory, core_count),
    )
    for case, command, option, time_lower_bound in (
        ("The same with `--crops`", "detect", "--crops", baselines.time_color_decoding),
        ("The same with `--draw`", "detect", "--draw", baselines.time_reencoding),
        ("`redact` on the same", "redact", "--output", baselines.time_reencoding),
    ):
        seconds = time_per_file(command, option, inputs.scratch_directory / option.lstrip("-"))
        yield ResultRow(case, seconds, None, time_lower_bound(directory, core_count))


def _benchmark_video(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    if not find_spec("av"):
        yield ResultRow("Video", "skipped: PyAV is not installed")
        return
    video, output_directory = inputs.write_video(FRAME_COUNT), inputs.scratch_directory / "hidden"
    case = f"`detect`, 720p video of {FRAME_COUNT} frames, per frame, {len(CORES)} cores"
    yield ResultRow(case, _time_cli("detect", video, *ON_CPU) / FRAME_COUNT)
    yield ResultRow(
        "`redact` on the same video",
        _time_cli("redact", video, "-o", output_directory, *ON_CPU) / FRAME_COUNT,
    )


def benchmark_gpu_commands(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    try:
        list_device_names()
    except DeviceError as error:
        yield ResultRow("`detect --device cuda`", f"skipped: {error}")
        return
    cuda, image_path = ("--device", "cuda"), inputs.write_image_directory(FRAME_SIZES["720p"], 1)
    initialization = Timing(
        "CUDA initialization",
        measure_median_time(
            lambda: _run_command(*PYTHON, "import cupy; cupy.cuda.runtime.setDevice(0)"), 3
        ),
    )
    startup_seconds = measure_median_time(
        lambda: _run_command(*PROGRAM, "detect", image_path, *cuda), 3
    )
    yield ResultRow("`detect --device cuda`, one image", startup_seconds, None, initialization)
    count = select_for_run(2000 * len(CORES), 3)
    directory = inputs.write_image_directory(FRAME_SIZES["1080p"], count)
    seconds_per_file = _time_cli("detect", directory, *cuda) / count
    yield ResultRow(
        f"The same, {count:,} 1080p JPEGs, per file, including start-up",
        seconds_per_file,
        baselines.time_ultralytics_directory(
            inputs.write_image_directory(FRAME_SIZES["1080p"], select_for_run(640, 2))
        ),
        baselines.time_gray_decoding(
            inputs.write_image_directory(FRAME_SIZES["1080p"], count // 10 + 1), len(CORES)
        ),
    )
    yield ResultRow(
        "The same with `--read --no-second-opinion`",
        _time_cli("detect", directory, *cuda, "--read", "--no-second-opinion") / count,
        None,
        Timing("without `--read`", seconds_per_file),
    )


def _time_cli(*arguments: object, core_count: int = len(CORES)) -> float:
    return measure_once(lambda: _run_command(*PROGRAM, *arguments, core_count=core_count))


def _run_command(*command: object, core_count: int = len(CORES)) -> bytes:
    os.sched_setaffinity(0, CORES[:core_count])  # the child inherits it
    try:
        return subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    finally:
        os.sched_setaffinity(0, CORES)


def _measure_peak_megabytes(*command: object) -> float:
    """Measure peak RSS through a small parent, because a child inherits its parent's peak."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(_run_command(*PYTHON, parent, *command)) * 1024 / 1e6
