"""A CUDA stream with its own buffers, which runs one batch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_lpd.backends.cuda.batch_layout import BATCH_DTYPE, RESULT_HEADER, BatchLayout, Workspace
from gpu_lpd.backends.cuda.pinned_memory import StagedFrame
from gpu_lpd.backends.cuda.pipeline import KernelPipeline, Launch
from gpu_lpd.backends.recognition import LOGITS_DTYPE, attach_logits
from gpu_lpd.geometry.quad_params import DETECTION_DTYPE

_MAX_HEADROOM_BYTES = 1 << 27
_PLATES_PER_FRAME = 8  # the initial capacity; a batch that exceeds it runs again with more


class StreamSlot:
    """A batch costs its uploads, one graph launch and one synchronization. Buffers only grow.

    The graph is captured once, in the constructor, because a capture fails if another thread
    synchronizes the device meanwhile. The graph holds the address of the `Batch` struct, so that
    struct is never reallocated.
    """

    def __init__(self, pipeline: KernelPipeline, launches: Sequence[Launch]) -> None:
        self.pipeline, self._gpu, self._cupy = pipeline, pipeline.gpu, pipeline.gpu.cupy
        self.stream = self._cupy.cuda.Stream(non_blocking=True)
        self._input_ready = self._cupy.cuda.Event(disable_timing=True)
        self.batch = self._gpu.allocate(BATCH_DTYPE.itemsize)
        self.graph = self.capture_graph(launches)
        self._host_batch = self._gpu.allocate_pinned(BATCH_DTYPE.itemsize).view(BATCH_DTYPE)
        self._host_batch_address = self._host_batch.ctypes.data
        self._host_table = self._results = np.empty(0, np.uint8)  # pinned, once they are not empty
        self.memory: Any = None
        self._capacity = self._min_plate_capacity = 0
        self._layout_key: tuple | None = None  # the sizes that `layout` was computed for
        self._frames: Sequence[StagedFrame] = ()  # referenced while the GPU reads them

    def capture_graph(self, launches: Sequence[Launch]) -> Any:
        """Capture `launches` as one CUDA graph that processes this slot's batch."""
        with self.stream:
            self.stream.begin_capture()
            try:
                for _, kernel, grid_size, block_size, arguments in launches:
                    kernel((grid_size,), (block_size,), (np.uint64(self.batch.ptr), *arguments))
            finally:
                graph = self.stream.end_capture()
        return graph

    def start_batch(self, frames: Sequence[StagedFrame], workspaces: Sequence[Workspace]) -> None:
        """Enqueue the uploads and the kernels for `frames`.

        Raises:
            MemoryError: A buffer could not grow.
        """
        stream = self.stream
        if self._frames:  # an interrupted call left its batch running
            stream.synchronize()
        upload_sizes = [staged.upload_size for staged in frames]
        if (workspaces, upload_sizes) != self._layout_key:
            self._layout_key = None
            plate_capacity = max(_PLATES_PER_FRAME * len(frames), self._min_plate_capacity)
            layout = BatchLayout(
                workspaces,
                upload_sizes,
                self.pipeline.activation_pitch,
                plate_capacity if self.pipeline.recognition else 0,
            )
            self._apply_layout(layout)
            self._layout_key = workspaces, upload_sizes

        self._frames, self._workspaces = frames, workspaces
        if not all(upload_sizes):  # the caller's stream may still be writing its device frames
            stream.wait_event(self._cupy.cuda.get_current_stream().record(self._input_ready))
        descriptors = []
        for staged, offset in zip(frames, self.layout.frame_offsets, strict=True):
            frame, address, origin_offset, upload_size = staged
            if upload_size:
                destination = self.memory + offset
                destination.copy_from_host_async(address - origin_offset, upload_size, stream)
                address = destination.ptr + origin_offset
            descriptors.append((address, *frame.strides, 0)[:4])
        self._images["frame"] = descriptors

        # These two copies also reset the counters that the kernels increment.
        self.batch.copy_from_host_async(self._host_batch_address, BATCH_DTYPE.itemsize, stream)
        self.memory.copy_from_host_async(self._host_table_address, self.layout.table_size, stream)
        self.graph.launch(stream)

    def finish_batch(self) -> list[np.ndarray]:
        """Wait for the batch, and return each frame's results, as `Backend.detect` yields them."""
        self.stream.synchronize()
        frames, self._frames = self._frames, ()
        offsets, buffer = self.layout.result_offsets, self._results.data
        headers = [RESULT_HEADER.unpack_from(buffer, offset) for offset in offsets]

        def copy_detections(offset: int, count: int) -> np.ndarray:
            start = offset + RESULT_HEADER.size
            data = bytearray(buffer[start : start + count * DETECTION_DTYPE.itemsize])
            return np.frombuffer(data, DETECTION_DTYPE)

        if not self.pipeline.recognition:
            return [copy_detections(o, h[0]) for o, h in zip(offsets, headers, strict=True)]
        plate_count = sum(count for _, count, _ in headers)
        if plate_count > self.layout.plate_capacity:
            self._min_plate_capacity, self._layout_key = _add_headroom(plate_count), None
            self.start_batch(frames, self._workspaces)
            return self.finish_batch()
        logits = np.frombuffer(buffer, LOGITS_DTYPE, plate_count, self.layout.logits_offset)
        return [
            attach_logits(copy_detections(offset, count), logits[first : first + count])
            for offset, (_, count, first) in zip(offsets, headers, strict=True)
        ]

    def free_memory(self) -> None:
        """Return the slot's device memory to the driver."""
        self.stream.synchronize()
        self.memory = self._layout_key = None
        self._capacity, self._frames = 0, ()

    def _apply_layout(self, layout: BatchLayout) -> None:
        if layout.size > self._capacity:
            self.free_memory()
            self.memory = self._gpu.allocate(capacity := _add_headroom(layout.size))
            self._capacity = capacity
        if layout.table_size > self._host_table.size:
            self._host_table = self._gpu.allocate_pinned(_add_headroom(layout.table_size))
        if layout.results_size > self._results.size:
            self._results = self._gpu.allocate_pinned(_add_headroom(layout.results_size))
        self.layout, self._host_table_address = layout, self._host_table.ctypes.data
        self._host_batch[0], self._images = layout.write_table(
            self._host_table, self.memory.ptr, self._results.ctypes.data
        )


def _add_headroom(size: int) -> int:
    return size + min(size // 4, _MAX_HEADROOM_BYTES)
