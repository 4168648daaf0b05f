"""The CUDA backend: the kernels in `kernels/`, launched through CuPy (see docs/kernels.md).

Importing this package is cheap. CuPy is imported when a GPU is first requested.
"""

from gpu_lpd.backends.cuda.backend import CudaBackend
from gpu_lpd.backends.cuda.device import CudaDevice
from gpu_lpd.backends.cuda.discovery import NoGpuError, list_device_names, list_supported_devices
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.modeling.model import Model

__all__ = ["NoGpuError", "list_device_names", "list_supported_devices", "open_cuda_backend"]


def open_cuda_backend(
    device_index: int, model: Model, stride: int, recognition: Recognition | None
) -> CudaBackend:
    """Compile `model` for the GPU `device_index` and a window `stride` in pixels, and self-test it.

    Raises:
        DeviceError: The GPU cannot be used. The message names the cause and the fix.
    """
    return CudaBackend(CudaDevice(device_index), model, stride, recognition)
