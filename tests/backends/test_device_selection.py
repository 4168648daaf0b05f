"""The fallback of `device="auto"` when no GPU is usable."""

from unittest.mock import Mock

import pytest

from gpu_lpd import Detector, DeviceError
from gpu_lpd.backends import cuda


@pytest.mark.parametrize(
    ("error", "expected_warnings"),
    [
        (cuda.NoGpuError("there is no NVIDIA driver"), []),
        (DeviceError("the GPU is too old"), ["gpu-lpd: using the CPU: the GPU is too old"]),
    ],
)
def test_auto_warns_only_if_unusable_gpu_is_present(monkeypatch, caplog, error, expected_warnings):
    monkeypatch.setattr(cuda, "list_supported_devices", Mock(side_effect=error))
    assert Detector().device == "cpu"
    assert caplog.messages == expected_warnings
