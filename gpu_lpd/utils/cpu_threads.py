"""Counting the usable CPU cores, and dividing them among concurrent detections."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import cv2

from gpu_lpd.utils.ref_counted import RefCountedContext
from gpu_lpd.utils.thread_environment import SINGLE_THREAD_ENVIRONMENT

T = TypeVar("T")

_FORK_TIMEOUT_SECONDS = 30  # a signal handler may fork on a thread that holds a slot


def count_usable_cores() -> int:
    """Return the number of cores within the process's affinity mask and cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # no such file, or no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


class _CpuSlots:
    """A process-wide semaphore with one slot for each usable core, which `fork` drains first.

    A thread inside OpenCV or BLAS may hold a native lock, which nothing would release in the child.
    Slots are granted in order of arrival: `threading.Semaphore` lets busy threads starve the rest.
    """

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._pause, after_in_parent=self._resume, after_in_child=self._reset
            )

    def __enter__(self) -> None:
        with self._condition:
            self._waiters.append(waiter := object())
            try:
                self._condition.wait_for(
                    lambda: self._waiters[0] is waiter and self._has_free_slot()
                )
                self._used_count += 1
            finally:
                self._waiters.remove(waiter)
                self._condition.notify_all()

    def __exit__(self, *error: object) -> None:
        with self._condition:
            self._used_count -= 1
            self._condition.notify_all()

    def _has_free_slot(self) -> bool:
        return not self._fork_count and self._used_count < self._capacity

    def _reset(self) -> None:
        self._condition, self._waiters = threading.Condition(), deque[object]()
        self._capacity, self._used_count, self._fork_count = count_usable_cores(), 0, 0

    def _pause(self) -> None:
        with self._condition:
            self._fork_count += 1
            self._condition.wait_for(lambda: not self._used_count, _FORK_TIMEOUT_SECONDS)

    def _resume(self) -> None:
        with self._condition:
            self._fork_count -= 1
            self._condition.notify_all()


@cache
def _get_blas_controller() -> Any:
    """Cached: discovering the libraries takes milliseconds, and limiting them microseconds."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_IS_SINGLE_THREADED = SINGLE_THREAD_ENVIRONMENT.items() <= os.environ.items()

SINGLE_BLAS_THREAD = RefCountedContext(
    nullcontext if _IS_SINGLE_THREADED else lambda: _get_blas_controller().limit(limits=1)
)
"""Inside this `with` block, NumPy's matrix products run on the calling thread."""

# Fork handlers run in reverse order of registration. Created after `SINGLE_BLAS_THREAD`, this
# drains before that object's lock is taken.
CPU_SLOT = _CpuSlots()
"""Hold this while detecting in one frame. More threads than cores would contend for the GIL."""


def map_on_idle_cores(
    function: Callable[[slice], T], count: int, *, min_chunk_size: int
) -> list[T]:
    """Split `range(count)` into one slice per available core, and apply `function` to each.

    Concurrent detections, each inside `SINGLE_BLAS_THREAD`, divide the cores evenly. The total
    respects `cv2.setNumThreads`, so that one call limits both OpenCV and these threads.

    Args:
        function: Processes one slice.
        count: The number of items.
        min_chunk_size: The minimum number of items that justifies a thread.

    Returns:
        The result for each slice, in order.
    """
    chunk_count, detection_count = count // min_chunk_size, SINGLE_BLAS_THREAD.ref_count
    if chunk_count > 1 and detection_count:
        chunk_count = min(
            chunk_count, min(cv2.getNumThreads(), count_usable_cores()) // detection_count
        )
    if chunk_count <= 1 or not detection_count:
        return [function(slice(0, count))]
    first, *remaining = (
        slice(count * i // chunk_count, count * (i + 1) // chunk_count) for i in range(chunk_count)
    )
    with ThreadPoolExecutor(len(remaining)) as pool:  # a persistent pool would not survive a fork
        results = pool.map(function, remaining)
        return [function(first), *results]
