"""Copying host arrays on several cores.

Submitting a task to a `ThreadPoolExecutor` and collecting its result takes as long as copying half
a frame. Here each thread has its own `SimpleQueue`, so single frames always wake the same thread.
"""

import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from queue import SimpleQueue

import numpy as np

_THREAD_COUNT = 4  # together they match the bandwidth of PCIe
_WAKE_UP_BYTES = 1 << 19  # one core copies this much during a thread's wake-up latency

CopyPair = tuple[np.ndarray, np.ndarray]  # a destination, and a source of its shape and dtype
_CompletionQueue = SimpleQueue[Exception | None]
_TaskQueue = SimpleQueue[tuple[CopyPair, _CompletionQueue] | None]


class ParallelCopier:
    """A thread-safe copier. Its threads start on first use, and exit when it is collected."""

    def copy(self, pairs: Sequence[CopyPair]) -> None:
        """Copy each source to its destination. The calling thread copies the first pair."""
        inline_pairs, other_pairs = list(pairs[:1]), pairs[1:]
        if len(pairs) == 1 and (size := pairs[0][0].size) > 3 * _WAKE_UP_BYTES:
            ((destination, source),) = pairs
            # The caller takes the larger part, so that both threads finish together.
            split = len(destination) * (size + _WAKE_UP_BYTES) // (2 * size)
            inline_pairs = [(destination[:split], source[:split])]
            other_pairs = [(destination[split:], source[split:])]
        completions: _CompletionQueue = SimpleQueue()
        task_count = 0
        for pair in other_pairs:
            if pair[0].size < _WAKE_UP_BYTES:
                inline_pairs.append(pair)
            else:
                self._task_queues[task_count % _THREAD_COUNT].put((pair, completions))
                task_count += 1
        for destination, source in inline_pairs:
            destination[...] = source
        for _ in range(task_count):
            if error := completions.get():
                raise error

    @cached_property
    def _task_queues(self) -> list[_TaskQueue]:
        queues = [_TaskQueue() for _ in range(_THREAD_COUNT)]
        for tasks in queues:
            threading.Thread(target=_run_worker, args=(tasks,), daemon=True).start()
            # Do not stop the threads at exit: another `atexit` handler may still copy.
            weakref.finalize(self, tasks.put, None).atexit = False
        return queues


def _run_worker(tasks: _TaskQueue) -> None:
    while task := tasks.get():
        completions, error = task[1], None
        try:
            np.copyto(*task[0])
        except Exception as raised:
            error = raised
        del task  # or this reference would keep the frame's pinned memory out of its pool
        completions.put(error)
