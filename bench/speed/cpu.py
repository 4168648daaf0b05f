"""Benchmarks of the NumPy backend through the Python API."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import baselines
import cv2
import numpy as np
from inputs import (
    DENSE_SIZE,
    FRAME_SIZES,
    BenchmarkInputs,
    has_expected_recall,
    load_dense_scan_model,
)
from timing import ResultRow, Timing, check_result, measure_interleaved, measure_median_time

from gpu_lpd import Detector, Model, load_model
from gpu_lpd.backends.cpu.hog import compute_window_descriptor
from gpu_lpd.backends.cpu.window_scores import score_windows
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid
from gpu_lpd.utils.cpu_threads import count_usable_cores


def benchmark_scans(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    model, (frame,) = load_dense_scan_model(), inputs.make_gray_frames(DENSE_SIZE, 1)
    for case, stride in (("Dense scan", 4), ("`paper` at stride 9", 9)):
        check_result(
            _are_scores_correct(model, frame, stride), "each score is descriptor × template"
        )
        scan = partial(Detector(model, device="cpu", stride=stride).detect, frame)
        if opencv := baselines.create_opencv_scan(model, frame, stride):
            seconds, baseline_seconds = measure_interleaved(scan, opencv, repeats=5)
        else:
            seconds, baseline_seconds = measure_median_time(scan), None
        baseline = Timing("cv2.HOGDescriptor", baseline_seconds)
        yield ResultRow(case, seconds, baseline, _estimate_multiply_time(model, stride, DENSE_SIZE))


def benchmark_frames(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    model = load_model("default")
    default = Detector(model, device="cpu")
    check_result(has_expected_recall(default, inputs), "`default` detects the labeled plates")
    yolo_shapes = {"VGA": (480, 640), "720p": (384, 640), "1080p": (384, 640)}
    for name, size in FRAME_SIZES.items():
        seconds, baseline = _time_against_yolo(
            default, inputs.make_gray_frames(size, 8), yolo_shapes.get(name)
        )
        yield ResultRow(
            f"`default`, {name}",
            seconds,
            baseline,
            _estimate_multiply_time(model, model.stride, size),
        )
    for name, frame in inputs.make_extreme_frames().items():
        detection_count = len(default.detect(frame))
        yield ResultRow(
            f"`default`, 1080p, {name} ({detection_count} detections)",
            _time_per_frame(default, [frame]),
        )
    yield ResultRow(
        "`default`, 16 sizes from 0.2 to 2 megapixels",
        _time_per_frame(default, inputs.make_mixed_size_frames(16)),
    )


def benchmark_texture(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    detector = Detector(method="texture")
    frames = inputs.make_gray_frames(FRAME_SIZES["720p"], 8)
    max_word_lengths = {"long lines": 60, "short words": 8}
    batches = [
        frames,
        *(
            [inputs.make_text_frame(FRAME_SIZES["720p"], max_length)]
            for max_length in max_word_lengths.values()
        ),
    ]
    image_seconds, *text_seconds = measure_interleaved(
        *(partial(detector.detect_batch, batch) for batch in batches), repeats=3
    )
    yield ResultRow("720p", image_seconds / len(frames))
    for name, seconds in zip(max_word_lengths, text_seconds, strict=True):
        yield ResultRow(f"720p, full of {name}", seconds)
    yield ResultRow(
        "12 megapixels",
        _time_per_frame(detector, inputs.make_gray_frames(FRAME_SIZES["12 megapixels"], 4)),
    )


def benchmark_threads(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    detector, core_count = Detector(device="cpu"), count_usable_cores()

    def with_threads(thread_count: int, detect: Callable[[], object]) -> Callable[[], object]:
        def run() -> None:
            cv2.setNumThreads(thread_count)
            detect()
            cv2.setNumThreads(1)

        return run

    for name in ("720p", "1080p", "12 megapixels"):
        detect = partial(detector.detect, *inputs.make_gray_frames(FRAME_SIZES[name], 1))
        parallel_seconds, serial_seconds = measure_interleaved(
            with_threads(core_count, detect), with_threads(1, detect)
        )
        yield ResultRow(
            f"One image, {name}, {core_count} cores",
            parallel_seconds,
            Timing("one core", serial_seconds),
        )
    frames = inputs.make_gray_frames(FRAME_SIZES["720p"], 8) * core_count
    for caller_count in (core_count, 4 * core_count):
        with ThreadPoolExecutor(caller_count) as pool:
            shared = with_threads(core_count, lambda: list(pool.map(detector.detect, frames)))
            parallel_seconds, serial_seconds = measure_interleaved(
                shared, partial(detector.detect_batch, frames), repeats=5
            )
        case = f"{caller_count} threads that share a detector, 720p, {core_count} cores"
        yield ResultRow(
            case, parallel_seconds / len(frames), Timing("one core", serial_seconds / len(frames))
        )


def _time_against_yolo(
    detector: Detector, batch: list[np.ndarray], shape: tuple[int, int] | None
) -> tuple[float, Timing | None]:
    """Time `detector` per frame, interleaved with YOLO11n on an input of `shape`."""
    if not shape:
        return _time_per_frame(detector, batch), None
    name, network = "YOLO11n at {}×{}".format(*shape), baselines.create_cpu_yolo(*shape)
    if not network:
        return _time_per_frame(detector, batch), Timing(name, None)
    times = measure_interleaved(
        lambda: detector.detect_batch(batch), lambda: [network() for _ in batch], repeats=5
    )
    return times[0] / len(batch), Timing(name, times[1] / len(batch))


def _time_per_frame(detector: Detector, batch: list[np.ndarray], repeats: int = 3) -> float:
    return measure_median_time(lambda: list(detector.detect_many(batch)), repeats) / len(batch)


def _are_scores_correct(model: Model, frame: np.ndarray, stride: int) -> bool:
    scores, (width, height) = score_windows(frame, model, stride)[:, 0], model.window_size
    for row, column in np.random.default_rng(0).integers(scores.shape, size=(200, 2)):
        window = frame[row * stride :, column * stride :][: height + 2, : width + 2]
        product = (
            compute_window_descriptor(window, model.hog_config).astype(int) * model.weights
        ).sum()
        if scores[row, column] != product + model.biases[0]:
            return False
    return True


def _estimate_multiply_time(model: Model, stride: int, size: tuple[int, int]) -> Timing:
    """Estimate the time of the window scores' multiplications, at large-matrix GEMM speed."""
    window_count = sum(
        level.row_count * level.column_count
        for level in plan_pyramid(model, ScanOptions(stride=stride), *size).levels
    )
    return Timing(
        "multiplications", window_count * model.weights.size * _measure_seconds_per_multiply()
    )


@cache
def _measure_seconds_per_multiply() -> float:
    matrix = np.ones((1024, 1024), np.float32)
    return measure_median_time(lambda: matrix @ matrix) / 1024**3
