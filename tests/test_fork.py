"""A `Detector` in a forked child, as under gunicorn or a PyTorch `DataLoader`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import os, signal, sys, threading
from support.scenes import render_scene
from gpu_lpd import Detector, DeviceError

image = render_scene(320, 240, [(100, 130, 120, 30)])

def run_in_child(check):
    if not (process_id := os.fork()):
        signal.alarm(20)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(process_id, 0)[1] == 0
"""


def run_script(script):
    """Fork in a fresh interpreter, which has none of the test session's threads."""
    paths = [str(Path(__file__).parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-c", PRELUDE + script]
    with tempfile.TemporaryDirectory() as directory:  # `FakeGpuBackend` logs to the cwd
        result = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, timeout=120
        )
    assert result.returncode == 0, result.stderr


def test_cpu_detector_works_in_child_forked_while_threads_use_it():
    run_script("""
from gpu_lpd.utils.cpu_threads import SINGLE_BLAS_THREAD, count_usable_cores

detector, stop = Detector(device="cpu"), threading.Event()
expected = detector.detect(image)
assert expected

def detect_until_stopped():
    while not stop.is_set():
        detector.detect(image)

for _ in range(count_usable_cores() + 1):
    threading.Thread(target=detect_until_stopped).start()
try:
    for _ in range(4):
        detector.detect(image)
        run_in_child(
            lambda: not SINGLE_BLAS_THREAD.ref_count and detector.detect(image) == expected
        )
finally:
    stop.set()
""")


def test_cuda_detector_raises_in_forked_child():
    run_script("""
from support.fakes import FakeGpuBackend
from gpu_lpd.backends import cuda

def open_fake_gpu(index, model, stride, recognition):
    backend = FakeGpuBackend(model, stride)
    backend.device = f"cuda:{index}"
    return backend

cuda.open_cuda_backend = open_fake_gpu
detector = Detector(device="cuda:0")
expected = detector.detect(image)

def raises_fork_error(call, *arguments):
    try:
        call(*arguments)
    except DeviceError as error:
        return "spawn" in str(error)

run_in_child(lambda: raises_fork_error(detector.detect, image))
run_in_child(lambda: raises_fork_error(detector.detect_many, iter([image])))
run_in_child(lambda: raises_fork_error(detector.on, "cuda:0"))
run_in_child(lambda: detector.on("cpu").detect(image) == expected)
assert detector.detect(image) == expected
""")
