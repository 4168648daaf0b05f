"""The CUDA backend's host code: batches, memory, streams and threads."""

import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from support.models import SQRT_HOG, make_random_model
from support.parity import (
    SMALL_MODEL,
    BatchSnapshot,
    assert_same_detections,
    make_mixed_frames,
    make_noise_frame,
    open_small_backend,
    plan_frames,
)
from support.scenes import render_scene

from gpu_lpd import Detector
from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import backend as batching
from gpu_lpd.backends.cuda.batch_layout import plan_workspace
from gpu_lpd.backends.cuda.stream_slot import StreamSlot
from gpu_lpd.backends.frames import to_host_gray
from gpu_lpd.errors import ImageError
from gpu_lpd.methods.hog import HogEngine


@pytest.mark.dry_run
def test_detect_keeps_order_with_frames_too_small_to_scan(cupy):
    frames = [
        make_noise_frame(3, 3),
        make_noise_frame(120, 60),
        make_noise_frame(0, 0),
        make_noise_frame(500, 1),
        make_noise_frame(99, 71),
    ]
    backend = open_small_backend()
    detections = assert_same_detections(backend, SMALL_MODEL, frames)
    assert [len(plates) > 0 for plates in detections] == [False, True, False, False, True]
    assert_same_detections(backend, SMALL_MODEL, frames[:1])
    assert list(backend.detect([], [])) == []


def test_detect_matches_cpu_as_batch_size_changes(cupy):
    backend, frames = open_small_backend(), make_mixed_frames(7)
    first = assert_same_detections(backend, SMALL_MODEL, frames[:1])
    expected = first[0].copy()
    for batch in frames, frames[3:5], [255 - frame for frame in frames[3:5]], frames[::-1]:
        assert_same_detections(backend, SMALL_MODEL, batch)
    np.testing.assert_array_equal(first[0], expected)


def test_long_call_uses_both_slots(cupy, monkeypatch):
    monkeypatch.setattr(batching, "SLOT_PIXELS", 12_000)
    backend = open_small_backend()
    assert_same_detections(backend, SMALL_MODEL, make_mixed_frames(11))
    assert all(slot.memory for slot in backend.slots)


def test_backend_is_thread_safe(cupy):
    backend = open_small_backend()
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda frame: assert_same_detections(backend, SMALL_MODEL, [frame]),
                make_mixed_frames(6),
            )
        )


def test_concurrent_calls_overlap_on_separate_slots(cupy, monkeypatch):
    backend, both_started = open_small_backend(), threading.Barrier(2, timeout=60)
    finish_batch, finished_slots = StreamSlot.finish_batch, set()

    def finish_after_barrier(slot):
        both_started.wait()
        finished_slots.add(slot)
        return finish_batch(slot)

    monkeypatch.setattr(StreamSlot, "finish_batch", finish_after_barrier)
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda frame: assert_same_detections(backend, SMALL_MODEL, [frame]),
                make_mixed_frames(2),
            )
        )
    assert finished_slots == set(backend.slots)


def test_concurrent_long_calls_finish_when_memory_runs_out(emulate, monkeypatch):
    monkeypatch.setattr(batching, "SLOT_PIXELS", 24_000)
    cupy, backend, frames = emulate(), open_small_backend(), make_mixed_frames(7)
    cupy.free = 6_000_000
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda batch: assert_same_detections(backend, SMALL_MODEL, batch), [frames] * 3
            )
        )
    assert len(backend._pool._idle) == batching.SLOT_COUNT


def test_interrupted_call_releases_its_slots(cupy, monkeypatch):
    monkeypatch.setattr(batching, "SLOT_PIXELS", 12_000)
    detector, frames = Detector(SMALL_MODEL, device="cuda", threshold=0), make_mixed_frames(7)
    with monkeypatch.context() as patch:
        patch.setattr(HogEngine, "_decode_detections", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt) as raised:  # a notebook keeps the traceback
            detector.detect_batch(frames)
    assert raised.tb
    assert len(detector._engine.backend._pool._idle) == batching.SLOT_COUNT
    assert detector.detect_batch(frames[::-1]) == detector.on("cpu").detect_batch(frames[::-1])


def test_detector_matches_cpu(cupy):
    image = render_scene(240, 160, [(60, 80, 110, 26)])
    detector = Detector(device="cuda", threshold=0, min_width=80)
    expected = detector.on("cpu").detect(image)
    device_frame = cupy.asarray(to_host_gray(image))
    assert expected
    assert detector.device == "cuda:0"
    assert list(detector.detect_many([image, device_frame])) == [expected] * 2
    assert pickle.loads(pickle.dumps(detector)).detect(image) == expected


def test_mixed_batch_takes_one_graph_launch_and_one_synchronization(emulate):
    cupy, backend, frames = emulate(), open_small_backend(), make_mixed_frames(6)
    assert_same_detections(backend, SMALL_MODEL, frames)
    cupy.calls.clear()
    assert_same_detections(backend, SMALL_MODEL, frames[4:1:-1])
    assert +cupy.calls == {"graph": 1, "wait": 1, "pin": 3}


def test_no_graph_is_captured_after_construction(emulate):
    cupy, backend = emulate(), open_small_backend()
    cupy.calls.clear()
    for count in 1, 4:
        assert_same_detections(backend, SMALL_MODEL, make_mixed_frames(count))
    assert cupy.calls["alloc"]
    assert not cupy.calls["capture"]


def test_deleted_backend_frees_device_memory(cupy):
    backend, frames = open_small_backend(), make_mixed_frames(2)
    assert_same_detections(backend, SMALL_MODEL, frames)
    memory, slot = backend.slots[0].memory.mem, weakref.ref(backend.slots[0])
    assert type(memory).__name__ == "Memory"  # pooled memory would outlive the slot
    del backend
    assert slot() is None


def test_batch_is_split_when_device_memory_runs_out(emulate):
    cupy, backend, frames = emulate(), open_small_backend(), make_mixed_frames(9)
    cupy.free = 6_000_000  # another process has allocated the rest since start-up
    assert_same_detections(backend, SMALL_MODEL, frames)
    assert cupy.calls["graph"] >= 5


def test_batch_is_split_when_pinned_memory_runs_out(emulate):
    cupy, backend, frames = emulate(), open_small_backend(), make_mixed_frames(9)
    cupy.pinnable = 300_000
    assert_same_detections(backend, SMALL_MODEL, frames)
    assert cupy.calls["graph"] >= 3
    large = make_noise_frame(800, 400)
    with pytest.raises(ImageError, match="out of pinned memory"):
        assert_same_detections(
            backend, SMALL_MODEL, [large], device_frames=[backend.copy_frame(large)]
        )


def test_large_frame_reclaims_memory_of_other_slot(emulate):
    cupy, backend, frames = (
        emulate(),
        open_small_backend(),
        [make_noise_frame(400, 300), make_noise_frame(400, 300, seed=1)],
    )
    assert_same_detections(backend, SMALL_MODEL, frames[:1])
    cupy.free = 0
    backend._slot_bytes = plan_workspace(
        backend.pipeline.tiling, plan_frames(SMALL_MODEL, frames)[0], low_latency=True
    ).byte_count
    assert_same_detections(backend, SMALL_MODEL, frames)


def test_backend_stays_usable_after_rejecting_oversized_frame(emulate):
    emulate(memory=4_000_000)
    backend, frames = (
        open_small_backend(),
        [make_noise_frame(120, 60), make_noise_frame(2000, 1000)],
    )
    with pytest.raises(ImageError, match=r"2000×1000 image needs \d+ MB, but cuda:0 is out of"):
        list(backend.detect(frames, plan_frames(SMALL_MODEL, frames)))
    assert_same_detections(backend, SMALL_MODEL, frames[:1])


def test_find_level_searches_over_1024_levels(cupy):
    model = make_random_model(
        SQRT_HOG, rows=1, columns=1, scales=tuple(0.97**i for i in range(12)), stride=8
    )
    backend, frames = (
        open_backend("cuda", model, 8),
        [make_noise_frame(16, 16, seed) for seed in range(90)],
    )
    assert_same_detections(backend, model, frames)
    assert BatchSnapshot(backend.slots[0]).batch["level_count"] > 32 * 32
