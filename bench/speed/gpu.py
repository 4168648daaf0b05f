"""The CUDA backend through the Python API. Every frame's result is checked against NumPy's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import baselines
import numpy as np
from dry_run import select_for_run
from inputs import DENSE_SIZE, FRAME_SIZES, BenchmarkInputs, load_dense_scan_model
from timing import ResultRow, Timing, check_result, measure_median_time

from gpu_lpd import Detector, DeviceError
from gpu_lpd.backends.cuda import list_device_names

BATCH_PIXELS = select_for_run(1 << 27, 1 << 14)
DISTINCT_FRAME_COUNT = select_for_run(8, 1)


def benchmark_gpu(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    try:
        yield ResultRow("GPU", list_device_names()[0])
    except DeviceError as error:
        yield ResultRow("Every case", f"skipped: {error}")
        return
    import cupy

    def time_batch(
        detector: Detector, frames: list[np.ndarray], *, on_device: bool = True
    ) -> float:
        repeats = max(BATCH_PIXELS // sum(frame.size for frame in frames), 1)
        # Each repeat is a separate copy, or all frames would be read from the L2 cache.
        batch = [cupy.asarray(frame) if on_device else frame.copy() for frame in frames * repeats]
        unfiltered = Detector(replace(detector.settings, threshold=0), device="cuda")
        expected = unfiltered.on("cpu").detect_batch(frames)
        check_result(unfiltered.detect_batch(batch) == expected * repeats, "CUDA equals NumPy")
        return measure_median_time(lambda: detector.detect_batch(batch)) / len(batch)

    frames = inputs.make_gray_frames(DENSE_SIZE, DISTINCT_FRAME_COUNT)
    for case, stride in (("Dense scan", 4), ("`paper` at stride 9", 9)):
        seconds = time_batch(
            Detector(load_dense_scan_model(), device="cuda", stride=stride), frames
        )
        yield ResultRow(
            f"{case}, in a batch on the GPU", seconds, None, _time_device_copy(cupy, frames[0])
        )

    default = Detector(device="cuda")
    yolo_shapes = {"720p": (384, 640, 64), "1080p": (384, 640, 64)}
    for name, size in FRAME_SIZES.items():
        frames = inputs.make_gray_frames(size, DISTINCT_FRAME_COUNT)
        baseline = baselines.time_gpu_yolo(*yolo_shapes[name]) if name in yolo_shapes else None
        seconds = time_batch(default, frames)
        yield ResultRow(
            f"`default`, {name}, in a batch on the GPU",
            seconds,
            baseline,
            _time_device_copy(cupy, frames[0]),
        )
    for name, frame in inputs.make_extreme_frames().items():
        yield ResultRow(
            f"`default`, 1080p, {name}, in a batch on the GPU", time_batch(default, [frame])
        )
    yield ResultRow(
        "`default`, 16 sizes, from the host",
        time_batch(default, inputs.make_mixed_size_frames(select_for_run(16, 2)), on_device=False),
    )

    frames = inputs.make_gray_frames(FRAME_SIZES["1080p"], DISTINCT_FRAME_COUNT)
    yield ResultRow("`default`, 1080p, from the host", time_batch(default, frames, on_device=False))
    (color,) = inputs.make_color_frames(FRAME_SIZES["1080p"], 1)
    baseline = baselines.time_ultralytics_call(color)
    for name, frame in ("gray", frames[0]), ("BGR", color):
        check_result(default.detect(frame) == default.on("cpu").detect(frame), "CUDA equals NumPy")
        upload = measure_median_time(lambda frame=frame: cupy.asarray(frame)[:1].get())
        seconds = measure_median_time(partial(default.detect, frame), 99)
        case = f"`default`, one 1080p frame, {name}, host to host"
        yield ResultRow(case, seconds, baseline, Timing("a plain upload", upload))


def _time_device_copy(cupy: Any, frame: np.ndarray) -> Timing:
    """Time the device-to-device copy of one frame, as part of a large copy."""
    buffer = cupy.asarray(np.zeros(BATCH_PIXELS, np.uint8))
    seconds = measure_median_time(lambda: buffer.copy()[:1].get())
    return Timing("a copy", seconds * frame.size / BATCH_PIXELS)
