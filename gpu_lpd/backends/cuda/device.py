"""One open GPU: selecting it, and allocating device and pinned memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from gpu_lpd.backends.cuda.discovery import (
    get_first_line,
    import_cupy,
    list_devices,
    make_cache_error,
)
from gpu_lpd.errors import DeviceError

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


@contextmanager
def use_device(cupy: ModuleType, index: int) -> Iterator[None]:
    """Make GPU `index` the thread's current device, and convert CUDA errors to `DeviceError`.

    A thread that had no context keeps this device afterwards. CuPy's `with Device(...)` would
    restore device 0 and create a context there, which takes memory, or fails in exclusive mode.
    """
    cuda = cupy.cuda
    try:
        previous_index = cuda.runtime.getDevice()
        had_context = cuda.driver.ctxGetCurrent()
        cuda.runtime.setDevice(index)
        try:
            yield
        finally:
            if had_context and previous_index != index:
                cuda.runtime.setDevice(previous_index)
    except (RuntimeError, MemoryError, OSError, cuda.compiler.CompileException) as error:
        device_error = DeviceError(f"cuda:{index} failed: {get_first_line(error)}")
        raise make_cache_error(error) or device_error from error


class CudaDevice:
    """A supported GPU, and the CuPy module that drives it."""

    def __init__(self, index: int) -> None:
        devices = list_devices()
        if index >= len(devices):
            names = ", ".join(f"cuda:{i} ({device.name})" for i, device in enumerate(devices))
            raise DeviceError(f"device cuda:{index} does not exist; use {names}")
        if not devices[index].is_supported:
            raise devices[index].make_unsupported_error()
        self.cupy, self.index, self.name = import_cupy(), index, f"cuda:{index}"
        self.multiprocessor_count = self.cupy.cuda.Device(index).attributes["MultiProcessorCount"]

    def activate(self) -> AbstractContextManager[None]:
        """Return a context in which this is the current device. The other methods require it."""
        return use_device(self.cupy, self.index)

    def upload(self, array: np.ndarray) -> Any:
        """Copy the bytes of `array` to the GPU, and wait, so that any stream may read them."""
        copy = self.cupy.asarray(np.frombuffer(array.tobytes(), np.uint8))
        self.cupy.cuda.get_current_stream().synchronize()
        return copy

    def allocate(self, byte_count: int) -> Any:
        """Allocate device memory that returns to the driver when its `MemoryPointer` is dropped.

        CuPy's pool would reserve it for the allocating stream, even after that stream is destroyed.

        Raises:
            MemoryError: The GPU has too little free memory.
        """
        cuda = self.cupy.cuda
        try:
            return cuda.MemoryPointer(cuda.Memory(byte_count), 0)
        except cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            self.cupy.get_default_memory_pool().free_all_blocks()  # for the next attempt
            raise MemoryError(f"{self.name} is out of memory") from None

    def allocate_pinned(self, byte_count: int) -> np.ndarray:
        """Allocate a page-locked uint8 array, which kernels can access at its host address.

        Raises:
            MemoryError: The host cannot pin that much memory.
        """
        cuda = self.cupy.cuda
        try:
            return np.frombuffer(cuda.alloc_pinned_memory(byte_count), np.uint8, byte_count)
        except cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError("the host is out of pinned memory") from None

    def is_pinned(self, address: int) -> bool:
        """Return whether the host memory at `address` is page-locked."""
        runtime = self.cupy.cuda.runtime
        return runtime.pointerGetAttributes(address).type == runtime.memoryTypeHost

    def count_resident_blocks(self, kernel: Any, block_size: int) -> int:
        """Return how many blocks of `block_size` threads of `kernel` fit on the GPU at once."""
        get_occupancy = self.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return self.multiprocessor_count * get_occupancy(kernel.kernel.ptr, block_size, 0)
