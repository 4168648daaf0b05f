"""GPU arrays as inputs of the public API, on the CUDA emulator."""

import sys

import numpy as np
from support.emulator import Emulator, Tensor
from support.parity import SMALL_MODEL

from gpu_lpd import Detector, crop


def test_detect_reads_gpu_rgba_tensor_without_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := Emulator())
    rgba = np.random.default_rng(0).integers(0, 256, (90, 150, 4), np.uint8)
    detector = Detector(SMALL_MODEL, device="cuda", threshold=0)
    expected = detector.on("cpu").detect(rgba[..., 2::-1].copy())
    assert detector.detect(Tensor(cupy, rgba), rgb=True) == expected
    assert list(detector.detect_many(iter([Tensor(cupy, rgba)]), rgb=True)) == [expected]
    assert not cupy.calls["download"]
    np.testing.assert_array_equal(crop(Tensor(cupy, rgba), expected[0]), crop(rgba, expected[0]))
