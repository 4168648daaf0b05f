import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.parity import make_noise_frame

from gpu_lpd.backends.cuda.parallel_copy import ParallelCopier


def copy_all(copier, sources):
    destinations = [np.zeros_like(source) for source in sources]
    copier.copy(list(zip(destinations, sources, strict=True)))
    return destinations


def test_copier_is_thread_safe():
    copier, sizes = ParallelCopier(), [(1920, 1080), (9, 9), (1000, 700), (1 << 21, 1)]
    frames = [make_noise_frame(*size) for size in sizes]

    def is_copied_correctly(batch):
        return all(map(np.array_equal, copy_all(copier, batch), batch))

    with ThreadPoolExecutor(3) as pool:
        assert all(
            pool.map(is_copied_correctly, [[], frames, frames * 3, *([f] for f in frames)] * 5)
        )


def test_copier_releases_frames_and_stops_threads_when_collected():
    before, copier = set(threading.enumerate()), ParallelCopier()
    destination = weakref.ref(copy_all(copier, [make_noise_frame(1920, 1080)])[0])
    threads = set(threading.enumerate()) - before
    assert threads
    assert destination() is None
    del copier
    for thread in threads:
        thread.join(timeout=10)
        assert not thread.is_alive()


def test_copier_propagates_worker_error():
    copier, frame = ParallelCopier(), make_noise_frame(1920, 1080)
    with pytest.raises(ValueError, match="read-only"):
        copier.copy([(frame.copy(), frame), (np.broadcast_to(frame.copy(), frame.shape), frame)])
    assert np.array_equal(copy_all(copier, [frame])[0], frame)


def test_copier_works_in_atexit_handler():
    code = """
import atexit, numpy as np
atexit.register(lambda: print(copier.copy([pair])))
from gpu_lpd.backends.cuda.parallel_copy import ParallelCopier
copier, pair = ParallelCopier(), tuple(np.ones((2, 1080, 1920), np.uint8))
copier.copy([pair])"""
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).strip() == b"None"
