"""The time of each launch within the graph, measured with CUDA events.

Each prefix of the launch list is timed as a graph, and a launch's time is the difference between
consecutive prefixes. It therefore includes the launch gap, which timing it alone would hide.
"""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
from dry_run import select_for_run
from inputs import DENSE_SIZE, FRAME_SIZES, BenchmarkInputs, load_dense_scan_model
from timing import ResultRow

from gpu_lpd import DeviceError, Model, load_model
from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import list_device_names
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid
from gpu_lpd.modeling.recognizer import Recognizer


def benchmark_kernels(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    try:
        list_device_names()
    except DeviceError as error:
        yield ResultRow("Every kernel", f"skipped: {error}")
        return
    default = load_model("default")
    frames = inputs.make_gray_frames(FRAME_SIZES["1080p"], select_for_run(16, 1))
    recognition = Recognition.from_threshold(Recognizer.load(), default, default.threshold)
    yield from _time_launches(
        "`default`, 1080p, in a batch", default, default.stride, frames, recognition
    )
    yield from _time_launches(
        "`default`, 1080p, single frame", default, default.stride, frames[:1], recognition
    )
    frames = inputs.make_gray_frames(DENSE_SIZE, select_for_run(32, 1))
    yield from _time_launches("Dense scan, in a batch", load_dense_scan_model(), 4, frames)


class _TimedGraph:
    """Wraps a CUDA graph, and records an event before and after each launch."""

    def __init__(self, cuda: Any, graph: Any) -> None:
        self._cuda, self._graph, self._events = cuda, graph, (cuda.Event(), cuda.Event())

    def launch(self, stream: Any) -> None:
        stream.record(self._events[0])
        self._graph.launch(stream)
        stream.record(self._events[1])

    @property
    def seconds(self) -> float:
        return self._cuda.get_elapsed_time(*self._events) / 1e3


def _time_launches(
    case: str,
    model: Model,
    stride: int,
    frames: list[np.ndarray],
    recognition: Recognition | None = None,
) -> Iterator[ResultRow]:
    backend: Any = open_backend("cuda", model, stride, recognition)
    plans = [
        plan_pyramid(model, ScanOptions(stride=stride), *frame.shape[::-1]) for frame in frames
    ]
    list(backend.detect(frames, plans))  # a prefix of the graph leaves these results unchanged
    gpu, slot = backend.pipeline.gpu, backend.slots[0]
    launches = backend.pipeline.list_launches(model, recognition)

    def time_frame() -> float:
        list(backend.detect(frames, plans))
        return slot.graph.seconds / len(frames)

    previous, count = 0.0, len(launches)
    for end in select_for_run(range(1, count + 1), (1, count)):
        with gpu.activate():
            slot.graph = _TimedGraph(gpu.cupy.cuda, slot.capture_graph(launches[:end]))
            cumulative = statistics.median(time_frame() for _ in range(select_for_run(21, 1)))
        yield ResultRow(f"{case}: {end}. `{launches[end - 1].name}`", cumulative - previous)
        previous = cumulative
    yield ResultRow(f"{case}: all", previous)
