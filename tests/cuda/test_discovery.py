"""The errors that explain why no GPU can be used."""

import subprocess
import sys

import pytest
from support.emulator import CUDARuntimeError
from support.models import make_random_model

from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import NoGpuError, list_device_names, list_supported_devices
from gpu_lpd.errors import DeviceError
from gpu_lpd.modeling.hog_config import HogConfig


def make_raiser(error):
    def raise_error(*arguments, **options):
        raise error

    return raise_error


def assert_device_error(message, device="cuda", model=None, stride=4, is_absent=False):
    with pytest.raises(DeviceError, match=message) as raised:
        open_backend(device, model or make_random_model(), stride)
    assert "\n" not in str(raised.value)
    assert isinstance(raised.value, NoGpuError) == is_absent


def test_backend_import_does_not_import_cupy():
    script = "import sys, gpu_lpd.backends.cuda; assert 'cupy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_error_when_cupy_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_device_error(r'CuPy is not installed: run pip install "\.\[cuda13\]"', is_absent=True)
    assert open_backend("auto", make_random_model(), 4).device == "cpu"


def test_error_when_cupy_import_fails(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text(r"raise ImportError('\n=====\nno libcudart\nand more')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert_device_error(r"CuPy cannot be imported \(no libcudart\): run pip")


def test_error_when_cache_directory_cannot_be_created(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("import os; os.makedirs(__file__ + '/cache')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert_device_error(r"kernels at .*cache \(Not a directory\): set CUPY_CACHE_DIR")


def test_error_when_cache_directory_is_unreadable(emulate):
    emulate().RawModule = make_raiser(PermissionError(13, "Permission denied", "/cache/a.cubin"))
    assert_device_error(r"at /cache/a.cubin \(Permission denied\): set CUPY_CACHE_DIR")


@pytest.mark.parametrize(
    ("status", "name", "driver", "message"),
    [
        (35, "cudaErrorInsufficientDriver", 0, "there is no NVIDIA driver: install one"),
        (35, "cudaErrorInsufficientDriver", 12040, r"for CUDA 12\.4, is too old.*cuda12"),
        (100, "cudaErrorNoDevice", 13000, "finds no GPU.*CUDA_VISIBLE_DEVICES"),
        (999, "cudaErrorUnknown", 13000, "failed to initialize.*cudaErrorUnknown"),
    ],
)
def test_error_when_driver_or_gpu_is_unavailable(emulate, status, name, driver, message):
    runtime = emulate().cuda.runtime
    runtime.getDeviceCount = make_raiser(CUDARuntimeError(status, name))
    runtime.driverGetVersion = lambda: driver
    assert_device_error(message, is_absent=status == 100 or not driver)
    with pytest.raises(DeviceError, match=message):
        list_device_names()


def test_error_when_nvrtc_is_missing(emulate):
    emulate().cuda.nvrtc.getVersion = make_raiser(RuntimeError("Failure finding libnvrtc.so"))
    assert_device_error("NVRTC, which compiles the kernels, is missing: run pip")


def test_error_when_compute_capability_is_too_low(emulate):
    emulate([70])
    with pytest.raises(DeviceError, match="is sm_70, and the kernels need sm_75 or newer"):
        list_device_names()
    emulate([61, 90])
    assert list_device_names() == ["Emulated GPU (unsupported)", "Emulated GPU"]
    assert list_supported_devices() == ["cuda:1"]
    assert_device_error("is sm_61", "cuda:0")
    assert open_backend("cuda:1", make_random_model(), 4).device == "cuda:1"


def test_error_when_device_index_is_out_of_range(emulate):
    emulate()
    assert_device_error(r"device cuda:1 does not exist; use cuda:0 \(Emulated GPU\)", "cuda:1")


def test_cuda_error_becomes_device_error(emulate):
    emulate().RawModule = make_raiser(CUDARuntimeError(46, "cudaErrorDevicesUnavailable"))
    assert_device_error("cuda:0 failed: cudaErrorDevicesUnavailable")


def test_error_when_tile_exceeds_shared_memory(emulate):
    emulate()
    model = make_random_model(
        HogConfig(cell_size=13, cells_per_block=3, bins=16), rows=1, columns=2
    )
    assert_device_error("use a multiple of 13", model=model, stride=1)
