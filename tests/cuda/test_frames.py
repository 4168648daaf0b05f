"""Frame transfers to the GPU: color, views, pinned memory, streams and multiple GPUs."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.emulator import Tensor
from support.parity import (
    SMALL_MODEL,
    BatchSnapshot,
    assert_same_detections,
    make_mixed_frames,
    make_noise_frame,
    open_small_backend,
)

from gpu_lpd import Detector
from gpu_lpd.backends.cuda import parallel_copy
from gpu_lpd.backends.cuda.arrays import download_array, is_device_array, view_as_cupy


def to_gray(frame):
    return frame if frame.ndim == 2 else cv2.cvtColor(frame.copy(), cv2.COLOR_BGR2GRAY)


def make_views(a):
    crops = [a[3:90, 5:161], a[3:90, 8:165]]
    transposed = a.transpose(1, 0, *range(2, a.ndim))
    return [a, *crops, a[::-1], a[::-1, ::-1], a[::3, ::3], transposed]


def assert_converted_to_gray(backend, frames, inputs):
    assert_same_detections(
        backend, SMALL_MODEL, [to_gray(frame) for frame in frames], device_frames=inputs
    )
    snapshot = BatchSnapshot(backend.slots[0])
    for frame, image in zip(frames, snapshot.images, strict=True):
        assert_array_equal(snapshot.read_gray_image(image["octaves"][0]), to_gray(frame))


LAYOUTS = {
    "gray": (lambda w: (133, w), lambda a: a),
    "BGR": (lambda w: (133, w, 3), lambda a: a),
    "RGB": (lambda w: (133, w, 3), lambda a: a[..., ::-1]),
    "RGBA": (lambda w: (133, w, 4), lambda a: a[..., 2::-1]),
    "one channel": (lambda w: (133, w, 3), lambda a: a[..., 1]),
    "planes": (lambda w: (3, 133, w), lambda a: a.transpose(1, 2, 0)),
}


@pytest.mark.sanitizer
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [200, 201])  # aligned rows use vector loads
def test_build_octaves_reads_views_with_any_strides(cupy, layout, width):
    shape, make_view = LAYOUTS[layout]
    backend, buffer = (
        open_small_backend(),
        np.random.default_rng(0).integers(0, 256, shape(width), np.uint8),
    )
    frames, original = make_views(make_view(buffer)), buffer.copy()
    for array in buffer, backend.copy_frame(buffer), cupy.asarray(buffer):
        assert_converted_to_gray(backend, frames, make_views(make_view(array)))
    assert_array_equal(buffer, original)


def test_layout_is_recomputed_when_frames_move_between_host_and_device(cupy):
    backend, frames = open_small_backend(), make_mixed_frames(2)
    for device_indices in (), (0,), (1,), (0, 1), ():
        inputs = [cupy.asarray(f) if i in device_indices else f for i, f in enumerate(frames)]
        assert_same_detections(backend, SMALL_MODEL, frames, device_frames=inputs)


def test_batch_is_staged_on_worker_threads(cupy, monkeypatch):
    monkeypatch.setattr(parallel_copy, "_WAKE_UP_BYTES", 1)
    backend = open_small_backend()
    assert_same_detections(backend, SMALL_MODEL, make_mixed_frames(5))
    assert "_task_queues" in vars(backend._stager._copier)


def test_single_large_frame_is_staged_on_two_threads(cupy, monkeypatch):
    monkeypatch.setattr(parallel_copy, "_WAKE_UP_BYTES", 1)
    backend = open_small_backend()
    for frame in make_mixed_frames(3):
        assert_same_detections(backend, SMALL_MODEL, [frame])
        assert_same_detections(backend, SMALL_MODEL, [frame[::-1, 1:]])
    assert "_task_queues" in vars(backend._stager._copier)


def test_pinned_frames_are_not_staged_again(emulate):
    cupy, backend, frames = emulate(), open_small_backend(), make_mixed_frames(3)
    assert_same_detections(backend, SMALL_MODEL, frames)
    overwritten = frames[1].copy()
    inputs = [
        backend.allocate_frame(frames[0].shape),
        *map(backend.copy_frame, [overwritten, cupy.asarray(frames[2])]),
    ]
    inputs[0][:], overwritten[:] = frames[0], 0
    cupy.calls.clear()
    assert_same_detections(backend, SMALL_MODEL, frames, device_frames=inputs)
    assert not cupy.calls["pin"]


def test_detect_waits_for_pending_write_on_caller_stream(cupy):
    backend, frame = open_small_backend(), make_noise_frame(150, 90)
    with cupy.cuda.Stream(non_blocking=True):
        assert_same_detections(backend, SMALL_MODEL, [frame], device_frames=[cupy.asarray(frame)])


def test_dlpack_array_is_read_in_place(emulate):
    cupy, backend, frame = emulate(), open_small_backend(), make_noise_frame(150, 90)
    tensor = Tensor(cupy, frame)
    assert [is_device_array(array) for array in (tensor, frame, "car.jpg")] == [True, False, False]
    assert_same_detections(backend, SMALL_MODEL, [frame], device_frames=[view_as_cupy(tensor)])
    assert not cupy.calls["download"]


@pytest.mark.parametrize("cupy", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_pytorch_tensor_is_read_in_place(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    planes = np.random.default_rng(0).integers(0, 256, (3, 90, 150), np.uint8)
    tensor = torch.from_numpy(planes).cuda().permute(1, 2, 0)
    assert view_as_cupy(tensor).data.ptr == tensor.data_ptr()
    assert_converted_to_gray(
        open_small_backend(), [planes.transpose(1, 2, 0)], [view_as_cupy(tensor)]
    )
    detector = Detector(SMALL_MODEL, device="cuda", threshold=0)
    batch = torch.from_numpy(np.stack([planes, 255 - planes]))
    assert detector.detect_batch(batch.cuda()) == detector.on("cpu").detect_batch(batch)


def test_detect_waits_for_pending_write_on_other_gpu(emulate):
    cupy, frame = emulate([90, 90]), make_noise_frame(150, 90)
    backend = open_small_backend("cuda:0")
    with cupy.cuda.Device(1):
        pending = cupy.asarray(frame)
    assert_same_detections(backend, SMALL_MODEL, [frame], device_frames=[pending])
    assert cupy.calls["download"] == 1
    assert cupy.device == 0


def test_copied_device_frame_stays_on_its_gpu(emulate):
    cupy, frame = emulate([90, 90]), make_noise_frame(150, 90)
    backend = open_small_backend("cuda:1")
    with cupy.cuda.Device(1):
        pending = cupy.asarray(frame)
    with cupy.cuda.Device(0):
        copy = backend.copy_frame(pending)
        assert (copy.device.id, cupy.device) == (1, 0)
        assert_array_equal(download_array(copy), frame)


def test_no_thread_creates_context_on_unrequested_gpu(emulate):
    cupy, frame = emulate([90, 90]), make_noise_frame(150, 90)
    backend = open_small_backend("cuda:1")
    tensor = Tensor(cupy, frame)
    for action in (
        lambda: assert_same_detections(backend, SMALL_MODEL, [frame]),
        lambda: backend.copy_frame(frame),
        lambda: backend.allocate_frame((9, 9)),
        lambda: download_array(view_as_cupy(tensor)),
    ):
        with ThreadPoolExecutor(1) as new_thread:
            new_thread.submit(action).result()
    assert cupy.devices_with_context == {1}


def test_detector_accepts_reused_color_buffer_and_dlpack_array(emulate):
    cupy, detector = emulate(), Detector(SMALL_MODEL, device="cuda", threshold=0)
    images = np.random.default_rng(0).integers(0, 256, (3, 70, 120, 4), np.uint8)
    expected = detector.on("cpu").detect_batch(list(images), rgb=True)

    def capture_frames(buffer):
        for image in images:
            buffer[:] = image
            yield buffer

    detector.detect_batch(list(images))
    cupy.calls.clear()
    assert list(detector.detect_many(capture_frames(images[0].copy()), rgb=True)) == expected
    assert cupy.calls["pin"] == len(images)  # one copy per image
    assert detector.detect_batch([Tensor(cupy, array) for array in images], rgb=True) == expected
    assert not cupy.calls["download"]


@pytest.mark.parametrize("channel_count", [1, 3])
def test_detector_reads_channels_first_tensors_in_place(emulate, channel_count):
    cupy, detector = emulate(), Detector(SMALL_MODEL, device="cuda", threshold=0)
    batch = np.random.default_rng(0).integers(0, 256, (2, channel_count, 70, 120), np.uint8)
    expected = detector.on("cpu").detect_batch(batch.transpose(0, 2, 3, 1).copy(), rgb=True)
    assert all(expected)
    assert detector.detect_batch(batch) == expected
    cupy.calls.clear()
    assert detector.detect_batch(Tensor(cupy, batch)) == expected
    assert detector.detect(Tensor(cupy, batch[1])) == expected[1]
    assert not cupy.calls["download"]
