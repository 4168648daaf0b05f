"""The CUDA backend's host code, timed with a fake GPU that takes no time.

The lower bound is the one copy that a frame needs, on one core, with arrays that exceed the cache.
"""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from dry_run import select_for_run
from inputs import FRAME_SIZES, BenchmarkInputs
from null_gpu import install_null_gpu
from timing import ResultRow, Timing, measure_interleaved, measure_median_time

from gpu_lpd import Detector

FRAME_COUNT = select_for_run(64, 2)


def benchmark_host_overhead(inputs: BenchmarkInputs) -> Iterator[ResultRow]:
    (color,) = inputs.make_color_frames(FRAME_SIZES["1080p"], 1)
    gray = cv2.cvtColor(color, cv2.COLOR_BGR2GRAY)
    with install_null_gpu() as cupy:
        detector = Detector(device="cuda")
        device_frames = [cupy.asarray(gray)] * FRAME_COUNT
        yield ResultRow(
            "`detect_batch`, on the GPU", _time_per_frame(detector.detect_batch, device_frames)
        )
        for name, frame, rgb in (
            ("gray", gray, False),
            ("BGR", color, False),
            ("RGB", color, True),
        ):
            yield from _time_interfaces(
                detector, name, [frame.copy() for _ in range(FRAME_COUNT)], rgb=rgb
            )
        pinned = [
            np.frombuffer(cupy.cuda.alloc_pinned_memory(gray.size), np.uint8) for _ in device_frames
        ]
        frames = [buffer.reshape(gray.shape) for buffer in pinned]
        yield ResultRow(
            "`detect_batch`, decoded into pinned memory",
            _time_per_frame(detector.detect_batch, frames),
        )


def _time_interfaces(
    detector: Detector, name: str, frames: list[np.ndarray], *, rgb: bool
) -> Iterator[ResultRow]:
    interfaces = {
        "`detect`": lambda batch: [detector.detect(frame, rgb=rgb) for frame in batch],
        "`detect_batch`": lambda batch: detector.detect_batch(batch, rgb=rgb),
        "`detect_many` on an iterator": lambda batch: list(
            detector.detect_many(iter(batch), rgb=rgb)
        ),
    }
    for interface, call in interfaces.items():
        # Single frames reuse one destination; each frame of a batch has its own.
        destinations = [
            frames[0].copy() for _ in range(1 if interface == "`detect`" else FRAME_COUNT // 2)
        ]

        def copy_frames(
            batch: list[np.ndarray], destinations: list[np.ndarray] = destinations
        ) -> None:
            for index, frame in enumerate(batch):
                np.copyto(destinations[index % len(destinations)], frame)

        seconds, copy_seconds = measure_interleaved(
            partial(call, frames), partial(copy_frames, frames)
        )
        yield ResultRow(
            f"{interface}, {name}",
            seconds / FRAME_COUNT,
            None,
            Timing("one copy", copy_seconds / FRAME_COUNT),
        )


def _time_per_frame(call: Callable[[list], object], frames: list) -> float:
    return measure_median_time(lambda: call(frames)) / len(frames)
