"""A fake CuPy whose GPU discards all work, for timing the host code alone."""

import sys
import weakref
from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from gpu_lpd.backends.cuda import backend

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import emulator


class _NullStream(emulator.Stream):
    def queue(self, operation: Any) -> None:
        pass


class NullGpu(emulator.Emulator):
    """Pinned memory is pooled, as in CuPy, and zero-filled, so there are no detections."""

    def __init__(self) -> None:
        super().__init__()
        self._pool: dict[int, list[np.ndarray]] = defaultdict(list)
        self._boundaries: list[int] = []  # the sorted start and end addresses of the pinned blocks
        self.cuda.Stream = lambda non_blocking: _NullStream(self)
        self.cuda.Memory = lambda size: SimpleNamespace(ptr=0, size=size)
        self.RawModule = lambda **module: mock.Mock()

    def _alloc_pinned_memory(self, size: int) -> memoryview:
        free = self._pool[size]
        if not free:
            free.append(np.zeros(size, np.uint8))
            insort(self._boundaries, start := free[-1].ctypes.data)
            insort(self._boundaries, start + size)
        memory = free.pop()
        weakref.finalize(view := memory[:], free.append, memory)
        return view.data

    def _get_pointer_attributes(self, ptr: int) -> SimpleNamespace:
        return SimpleNamespace(type=bisect(self._boundaries, ptr) % 2)


@contextmanager
def install_null_gpu() -> Iterator[NullGpu]:
    """Install a `NullGpu` as the `cupy` module, and skip the self-tests, which it would fail."""
    real, sys.modules["cupy"] = sys.modules.get("cupy"), (fake := NullGpu())
    try:
        with mock.patch.multiple(
            backend, check_instructions=mock.Mock(), check_pipeline=mock.Mock()
        ):
            yield fake
    finally:
        del sys.modules["cupy"]
        if real:
            sys.modules["cupy"] = real
