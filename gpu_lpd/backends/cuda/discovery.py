"""Listing the supported GPUs, and diagnosing why there are none."""

from types import ModuleType
from typing import NamedTuple

from gpu_lpd.errors import DeviceError

MIN_COMPUTE_CAPABILITY = 75
"""The first with int8 tensor cores."""

_INSTALL_COMMAND = (
    'pip install ".[cuda13]" in the project, or ".[cuda12]" with a driver older than 580'
)
_NO_DEVICE = 100  # cudaErrorNoDevice


class NoGpuError(DeviceError):
    """CuPy, the driver or a GPU is absent, as opposed to present and failing."""


class DeviceInfo(NamedTuple):
    """One GPU of this machine."""

    name: str
    compute_capability: int
    """10 × major + minor."""

    @property
    def is_supported(self) -> bool:
        return self.compute_capability >= MIN_COMPUTE_CAPABILITY

    def make_unsupported_error(self) -> DeviceError:
        return DeviceError(
            f"{self.name} is sm_{self.compute_capability}, and the kernels need "
            f"sm_{MIN_COMPUTE_CAPABILITY} or newer: use another GPU, or the CPU"
        )


def list_device_names() -> list[str]:
    """Return the GPUs' product names, by index. Raises `DeviceError` if none is supported."""
    return [gpu.name if gpu.is_supported else f"{gpu.name} (unsupported)" for gpu in list_devices()]


def list_supported_devices() -> list[str]:
    """Return `cuda:N` for each supported GPU. Raises `DeviceError` if there is none."""
    return [f"cuda:{index}" for index, gpu in enumerate(list_devices()) if gpu.is_supported]


def list_devices() -> list[DeviceInfo]:
    """Describe every GPU, without creating a context. Raises `DeviceError` if none is supported."""
    cuda = import_cupy().cuda
    try:
        device_count = cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            raise _make_driver_error(cuda.runtime, error) from None
        device_count = 0
    if not device_count:
        raise NoGpuError(
            "the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    try:
        cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError):
        raise DeviceError(
            f"NVRTC, which compiles the kernels, is missing: run {_INSTALL_COMMAND}"
        ) from None
    devices = [
        DeviceInfo(properties["name"].decode(), 10 * properties["major"] + properties["minor"])
        for properties in map(cuda.runtime.getDeviceProperties, range(device_count))
    ]
    if not any(gpu.is_supported for gpu in devices):
        raise devices[0].make_unsupported_error()
    return devices


def import_cupy() -> ModuleType:
    """Return the `cupy` module. Raises `DeviceError` if it cannot be imported."""
    try:
        import cupy
    except (ImportError, OSError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise NoGpuError(f"CuPy is not installed: run {_INSTALL_COMMAND}") from None
        message = f"CuPy cannot be imported ({get_first_line(error)}): run {_INSTALL_COMMAND}"
        raise make_cache_error(error) or DeviceError(message) from None
    return cupy


def make_cache_error(error: Exception) -> DeviceError | None:
    """Explain `error` if it concerns a file: the only files that CuPy writes are in its cache."""
    if not (isinstance(error, OSError) and error.filename):
        return None
    return DeviceError(
        f"CuPy cannot cache compiled kernels at {error.filename} ({error.strerror}): "
        "set CUPY_CACHE_DIR to a writable directory"
    )


def get_first_line(error: BaseException) -> str:
    """Return the first line of the error's message that is neither empty nor a row of `=`."""
    return next((line for line in str(error).splitlines() if line.strip("= ")), repr(error)).strip()


def _make_driver_error(runtime: ModuleType, error: Exception) -> DeviceError:
    version = runtime.driverGetVersion()  # 1000 × major + 10 × minor, or 0 without a driver
    if not version:
        return NoGpuError(
            "there is no NVIDIA driver: install one, or start the container with --gpus all"
        )
    if "InsufficientDriver" in str(error):
        return DeviceError(
            f"the NVIDIA driver, for CUDA {version // 1000}.{version % 1000 // 10}, is too old for "
            f"this CuPy: update the driver, or uninstall CuPy and run {_INSTALL_COMMAND}"
        )
    return DeviceError(
        f"the NVIDIA driver failed to initialize ({get_first_line(error)}): check nvidia-smi"
    )
