"""Operations on a caller's device arrays. Each runs on the array's GPU, on its current stream.

By default CuPy would use the current GPU's stream, and could read an array before it is written.
"""

from typing import Any

import numpy as np

from gpu_lpd.backends.cuda.device import use_device
from gpu_lpd.backends.cuda.discovery import import_cupy

_CUDA_DEVICE_TYPES = 2, 13  # DLPack's kDLCUDA and kDLCUDAManaged


def is_device_array(array: Any) -> bool:
    """Return whether `array` is in CUDA memory: from CuPy, PyTorch or any library with DLPack."""
    return (
        hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    )


def view_as_cupy(array: Any) -> Any:
    """View a DLPack array as a CuPy array. The current stream waits for the producer's stream."""
    cupy = import_cupy()
    with use_device(cupy, array.__dlpack_device__()[1]):
        return cupy.from_dlpack(array)


def download_array(array: Any) -> np.ndarray:
    """Copy a CuPy array to the host."""
    with use_device(import_cupy(), array.device.id):
        return array.get()


def copy_device_array(array: Any) -> Any:
    """Copy a CuPy array on its GPU, and wait, so that any stream may then overwrite `array`."""
    cupy = import_cupy()
    with use_device(cupy, array.device.id):
        copy = array.copy()
        cupy.cuda.get_current_stream().synchronize()
    return copy
