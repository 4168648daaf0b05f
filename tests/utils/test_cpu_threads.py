import threading

import cv2
import pytest
from support.scenes import render_scene

from gpu_lpd import Detector
from gpu_lpd.utils.cpu_threads import SINGLE_BLAS_THREAD, map_on_idle_cores


@pytest.fixture(autouse=True)
def simulate_four_cores(monkeypatch):
    monkeypatch.setattr("gpu_lpd.utils.cpu_threads.count_usable_cores", lambda: 4)
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 4)


def get_chunk_bounds(count, min_chunk_size):
    return map_on_idle_cores(
        lambda chunk: (chunk.start, chunk.stop), count, min_chunk_size=min_chunk_size
    )


def test_map_on_idle_cores_respects_min_chunk_size():
    with SINGLE_BLAS_THREAD:
        assert get_chunk_bounds(0, 3) == [(0, 0)]
        assert get_chunk_bounds(5, 3) == [(0, 5)]
        assert get_chunk_bounds(10, 3) == [(0, 3), (3, 6), (6, 10)]
        assert get_chunk_bounds(100, 3) == [(0, 25), (25, 50), (50, 75), (75, 100)]


def test_map_on_idle_cores_runs_chunks_concurrently():
    barrier = threading.Barrier(4, timeout=30)
    with SINGLE_BLAS_THREAD:
        arrival_indices = map_on_idle_cores(lambda _: barrier.wait(), 4, min_chunk_size=1)
    assert sorted(arrival_indices) == [0, 1, 2, 3]


def test_map_on_idle_cores_divides_cores_within_opencv_limit(monkeypatch):
    with SINGLE_BLAS_THREAD, SINGLE_BLAS_THREAD:
        assert len(get_chunk_bounds(100, 1)) == 2
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    with SINGLE_BLAS_THREAD:
        assert len(get_chunk_bounds(100, 1)) == 1


@pytest.mark.parametrize("model", ["default", "paper"])
def test_multithreaded_detection_matches_single_threaded(monkeypatch, model):
    monkeypatch.setattr("gpu_lpd.backends.cpu.window_scores._MIN_WINDOWS_PER_THREAD", 50)
    monkeypatch.setattr("gpu_lpd.backends.cpu.cascade._MIN_VALUES_PER_THREAD", 2)
    detector = Detector(model, device="cpu", threshold=0)
    image = render_scene(413, 307, [(60, 200, 120, 30)])
    multithreaded_plates = detector.detect(image)
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    assert multithreaded_plates
    assert multithreaded_plates == detector.detect(image)
