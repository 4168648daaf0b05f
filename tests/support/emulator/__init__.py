"""A fake of the CuPy calls that the CUDA backend makes, which runs the kernels on the CPU.

With `Emulator()` in `sys.modules["cupy"]`, the real host code launches the real kernel sources.
A stream runs nothing until it is synchronized, so a missing synchronization gives a wrong result.
New memory holds garbage. Each thread has its own current device, and for each device a current
stream. Parameters have CuPy's names and order.
"""

import ctypes
import threading
import time
import weakref
from collections import Counter, defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
from support.emulator import compiler

_EXECUTION_LOCK = threading.RLock()  # the kernels' fibers and shared memory are static variables


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, name):
        super().__init__(f"{name}: the driver's description")
        self.status = status


class _ThreadState(threading.local):
    def __init__(self):
        self.device, self.has_context, self.streams = 0, False, {}


class Emulator:
    """The `cupy` module of a machine whose GPUs have these compute `capabilities`."""

    __version__ = "emulated"

    def __init__(self, capabilities=(90,), *, memory=1 << 34, sanitize=False, counting=False):
        self.capabilities, self.free, self.sanitize = capabilities, memory, sanitize
        self.pinnable, self.counting = memory, counting
        self.work = defaultdict(Counter)  # by kernel name, if `counting`
        self.calls = Counter()
        self.devices_with_context = set()
        self.reverse_order = False
        self.thread, self._pinned = _ThreadState(), {}
        self._null_streams = [Stream(self) for _ in capabilities]
        self.ndarray = ndarray
        self.RawModule = partial(RawModule, self)
        self.cuda = SimpleNamespace(
            Device=partial(Device, self),
            Event=Event,
            Memory=partial(Memory, self),
            MemoryPointer=MemoryPointer,
            Stream=partial(Stream, self),
            alloc_pinned_memory=self._alloc_pinned_memory,
            get_current_stream=lambda: self.stream,
            get_elapsed_time=lambda start, end: 1e3 * (end.time - start.time),
            compiler=compiler,
            driver=SimpleNamespace(
                ctxGetCurrent=lambda: int(self.thread.has_context),
                occupancyMaxActiveBlocksPerMultiprocessor=_get_occupancy,
            ),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                driverGetVersion=lambda: 13000,
                getDevice=lambda: self.device,
                getDeviceCount=lambda: len(capabilities),
                getDeviceProperties=self._get_properties,
                memoryTypeHost=1,
                pointerGetAttributes=self._get_pointer_attributes,
                setDevice=self._set_device,
            ),
        )

    @property
    def device(self):
        return self.thread.device

    @property
    def stream(self):
        return self.thread.streams.get(self.device) or self._null_streams[self.device]

    def asarray(self, a):
        """As in CuPy, the copy is queued on the current stream."""
        return self.enqueue_copy(a.copy())

    def enqueue_copy(self, source):
        self._set_device(self.device)
        values = _allocate_garbage(source.nbytes).view(source.dtype).reshape(source.shape)
        self.stream.queue(partial(np.copyto, values, source))
        return ndarray(self, values, self.device)

    def from_dlpack(self, array):
        with Device(self, array.__dlpack_device__()[1]):
            return array.__dlpack__(stream=self.stream)

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda stream=None: None)

    def _set_device(self, device):
        """Since CUDA 12, this creates a context on the device."""
        self.thread.device, self.thread.has_context = device, True
        self.devices_with_context.add(device)

    def _alloc_pinned_memory(self, size):
        if size + sum(self._pinned.copy().values()) > self.pinnable:
            raise CUDARuntimeError(2, "cudaErrorMemoryAllocation")
        self._set_device(self.device)
        self.calls["pin"] += 1
        memory = _allocate_garbage(size)
        self._pinned[memory.ctypes.data] = size
        weakref.finalize(memory.base, self._pinned.pop, memory.ctypes.data)
        return memory.data

    def _get_pointer_attributes(self, ptr):
        pinned = any(0 <= ptr - start < size for start, size in self._pinned.copy().items())
        return SimpleNamespace(type=int(pinned))

    def _get_properties(self, device):
        major, minor = divmod(self.capabilities[device], 10)
        return {"name": b"Emulated GPU", "major": major, "minor": minor}


def _get_occupancy(func, blockSize, dynamicSMemSize):
    return 1


def _allocate_garbage(size):
    """Return `size` nonzero bytes with the 256-byte alignment of CUDA's allocators."""
    padded = np.full(size + 256, 0xC5, np.uint8)
    return padded[-padded.ctypes.data % 256 :][:size]


class Device:
    def __init__(self, emulator, device):
        self._emulator, self.id = emulator, device
        self.attributes = {"MultiProcessorCount": 3}
        self.mem_info = emulator.free, emulator.free

    def __enter__(self):
        self._previous = self._emulator.device
        self._emulator.cuda.runtime.setDevice(self.id)

    def __exit__(self, *error):
        self._emulator.cuda.runtime.setDevice(self._previous)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream = self.position = self.time = None
        self.timed = not disable_timing


class Stream:
    def __init__(self, emulator, null=False, ptds=False, non_blocking=False):
        self._emulator, self._pending, self._completed_count, self._captured = (
            emulator,
            deque(),
            0,
            None,
        )

    def __enter__(self):
        self._previous, self._device = self._emulator.stream, self._emulator.device
        self._emulator.thread.streams[self._device] = self
        return self

    def __exit__(self, *error):
        self._emulator.thread.streams[self._device] = self._previous

    def queue(self, operation):
        (self._pending if self._captured is None else self._captured).append(operation)

    def synchronize(self):
        assert self._captured is None, "a stream cannot be synchronized during a capture"
        self._emulator.calls["wait"] += bool(self._pending)
        self._run_until(self._completed_count + len(self._pending))

    def record(self, event):
        if event.timed:
            self.queue(lambda: setattr(event, "time", time.perf_counter()))
        event.stream, event.position = self, self._completed_count + len(self._pending)
        return event

    def wait_event(self, event):
        self.queue(partial(event.stream._run_until, event.position))

    def begin_capture(self):
        self._emulator.calls["capture"] += 1
        self._captured = []

    def end_capture(self):
        operations, self._captured = self._captured, None
        return Graph(self._emulator, operations)

    def _run_until(self, position):
        with _EXECUTION_LOCK:
            while self._completed_count < position:
                self._completed_count += 1
                self._pending.popleft()()


class Graph:
    def __init__(self, emulator, operations):
        self._emulator, self._operations = emulator, operations

    def launch(self, stream):
        self._emulator.calls["graph"] += 1
        for operation in self._operations:
            stream.queue(operation)


class Memory:
    def __init__(self, emulator, size):
        if size > emulator.free:
            raise CUDARuntimeError(2, "cudaErrorMemoryAllocation")
        emulator.calls["alloc"] += 1
        emulator.free -= size
        weakref.finalize(self, lambda: setattr(emulator, "free", emulator.free + size))
        self._bytes = _allocate_garbage(size)
        self.ptr, self.size = self._bytes.ctypes.data, size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_host_async(self, mem, size, stream):
        assert self.ptr + size <= self.mem.ptr + self.mem.size
        stream.queue(partial(ctypes.memmove, self.ptr, mem, size))

    def copy_to_host(self, mem, size):
        ctypes.memmove(mem, self.ptr, size)


class ndarray:
    def __init__(self, emulator, values, device):
        self._emulator, self._values = emulator, values
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.ndim, self.size = values.ndim, values.size
        self.data, self.device = SimpleNamespace(ptr=values.ctypes.data), Device(emulator, device)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __getitem__(self, index):
        return ndarray(self._emulator, self._values[index], self.device.id)

    def copy(self):
        """As in CuPy, the copy is on the current device, whichever holds the array."""
        return self._emulator.enqueue_copy(self._values)

    def transpose(self, *axes):
        return ndarray(self._emulator, self._values.transpose(*axes), self.device.id)

    def get(self):
        """As in CuPy, this synchronizes the current device's stream, not the array's."""
        self._emulator.calls["download"] += 1
        self._emulator.stream.synchronize()
        return self._values.copy()


class Tensor:
    """A DLPack array on the current device, with a write still pending on its own stream."""

    def __init__(self, emulator, values):
        with Stream(emulator) as self._stream:
            self._array = emulator.asarray(values)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream):
        stream.wait_event(self._stream.record(Event()))
        return self._array


class RawModule:
    def __init__(self, emulator, *, code, options):
        self._emulator, capability = emulator, emulator.capabilities[emulator.device]
        self._library = compiler.build(
            code,
            options,
            capability=capability,
            sanitize=emulator.sanitize,
            counting=emulator.counting,
        )

    def get_function(self, name):
        return RawKernel(self._emulator, self._library, name)


class RawKernel:
    def __init__(self, emulator, library, name):
        self._emulator, self._library, self._device = emulator, library, emulator.device
        self.name, self._function = name, library[f"launch_{name}"]
        self.kernel = SimpleNamespace(ptr=0)

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert blocks > 0
        assert threads in range(32, 1025, 32)
        assert self._emulator.device == self._device, "another device is current"
        # CuPy passes an array as its address, and a Python number as 64 bits.
        values = [np.asarray(a.data.ptr if isinstance(a, ndarray) else a).tobytes() for a in args]
        self._emulator.stream.queue(partial(self._run, blocks, threads, values))

    def _run(self, *launch):
        compiler.run(self._function, *launch, reverse_order=self._emulator.reverse_order)
        self._emulator.work[self.name].update(compiler.pop_counters(self._library), launches=1)
