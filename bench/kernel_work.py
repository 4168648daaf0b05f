"""Counting the kernels' operations for one frame, without a GPU.

The emulator counts a few marker instructions in each kernel, so mma and byte counts are exact. The
instruction count is an estimate: each compiled inner loop's length times the iteration count that
its marker implies. It excludes the code outside those loops.
"""

import sys
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
from sass import CompiledKernel
from support.emulator import Emulator

from gpu_lpd import Model
from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import backend as batching
from gpu_lpd.backends.cuda.batch_layout import plan_workspace
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid
from gpu_lpd.modeling.recognizer import Recognizer

WARP_SIZE = 32
MARKERS = {
    "mma": "IMMA",
    "approximate_roots": "MUFU.SQRT",
    "ieee_roots": "MUFU.RSQ",
    "dot_products": "IDP",
    "byte_loads": "LDG.E.U8",
}
"""The emulator's counters, and the SASS instruction that each one counts."""


class KernelWork(NamedTuple):
    """One kernel's operation counts, summed over its launches."""

    launches: int
    instructions: int
    """Warp instructions."""
    mma: int
    loaded_bytes: int
    """Pixels, blocks, scores, activations and weights; most loads hit a cache."""


def count_work(
    model: Model, frame: np.ndarray, kernels: dict[str, CompiledKernel], architecture: int
) -> tuple[dict[str, KernelWork], int]:
    """Return each kernel's counts for a gray `frame` in a batch, and the workspace's bytes.

    The recognizer reads the detections that reach the model's threshold.
    """
    cupy = Emulator([architecture], counting=True)
    frame_plan = plan_pyramid(model, ScanOptions(), *frame.shape[::-1])
    recognition = Recognition.from_threshold(Recognizer.load(), model, model.threshold)
    with (
        mock.patch.dict(sys.modules, cupy=cupy),
        mock.patch.object(batching, "MAX_LOW_LATENCY_FRAMES", 0),
    ):
        backend = open_backend("cuda", model, model.stride, recognition)
        cupy.work.clear()
        list(backend.detect([frame], [frame_plan]))
    work = {name: _summarize_counts(kernels[name], counts) for name, counts in cupy.work.items()}
    return work, plan_workspace(backend.pipeline.tiling, frame_plan, low_latency=False).byte_count


def _summarize_counts(kernel: CompiledKernel, counts: Counter) -> KernelWork:
    instructions = _estimate_instructions(kernel, counts)
    return KernelWork(
        counts["launches"], instructions, counts["mma"] // WARP_SIZE, counts["loaded_bytes"]
    )


def _estimate_instructions(kernel: CompiledKernel, counts: Counter) -> int:
    """Attribute each marker to the inner loop that has most of it. Each loop counts once."""
    iterations: dict[tuple[str, ...], float] = {}
    for counter, marker in MARKERS.items():
        marker_counts = {loop: sum(marker in line for line in loop) for loop in kernel.loops}
        if counts[counter] and any(marker_counts.values()):
            loop = max(marker_counts, key=marker_counts.__getitem__)
            iterations.setdefault(loop, counts[counter] / marker_counts[loop])
    return round(sum(len(loop) * count for loop, count in iterations.items()) / WARP_SIZE)
