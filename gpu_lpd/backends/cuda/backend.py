"""Splitting a call's frames into batches that fit in GPU memory, and pipelining the batches."""

import math
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from itertools import groupby

import numpy as np

from gpu_lpd.backends.cuda.arrays import copy_device_array, download_array
from gpu_lpd.backends.cuda.batch_layout import Workspace, plan_workspace
from gpu_lpd.backends.cuda.device import CudaDevice
from gpu_lpd.backends.cuda.pinned_memory import FrameStager
from gpu_lpd.backends.cuda.pipeline import KernelPipeline
from gpu_lpd.backends.cuda.self_test import check_instructions, check_pipeline
from gpu_lpd.backends.cuda.slot_pool import SlotPool
from gpu_lpd.backends.cuda.stream_slot import StreamSlot
from gpu_lpd.backends.frames import Frame
from gpu_lpd.backends.recognition import RECOGNIZED_DTYPE, Recognition
from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.quad_params import DETECTION_DTYPE
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import PyramidPlan

SLOT_COUNT = 2
"""While the GPU runs one slot's batch, the host stages and uploads the other's."""
SLOT_PIXELS = 1 << 25
"""A batch's size: enough to amortize the kernels that use only one thread block per image."""
MAX_LOW_LATENCY_FRAMES = 2
"""So few frames would leave most of the GPU idle, so they get smaller work items."""
_MAX_SLOT_BYTES = 1 << 31
_MAX_SLOT_FRAMES = 128  # even a tiny frame reserves activations for `pre_nms_top_k` proposals


class CudaBackend:
    """Runs a model on one GPU. It is thread-safe, and `SLOT_COUNT` calls can overlap."""

    batch_pixels = SLOT_COUNT * SLOT_PIXELS

    def __init__(
        self, gpu: CudaDevice, model: Model, stride: int, recognition: Recognition | None
    ) -> None:
        self.device, self._gpu = gpu.name, gpu
        self._result_dtype = RECOGNIZED_DTYPE if recognition else DETECTION_DTYPE
        self._stager = FrameStager(gpu)
        with gpu.activate():
            self.pipeline = KernelPipeline(gpu, model, stride, recognition)
            check_instructions(self.pipeline)
            check_pipeline(self.pipeline, model)
            launches = self.pipeline.list_launches(model, recognition)
            self.slots = [StreamSlot(self.pipeline, launches) for _ in range(SLOT_COUNT)]
            free_bytes, _ = gpu.cupy.cuda.Device(gpu.index).mem_info
        self._pool = SlotPool(self.slots)
        self._slot_bytes = min(free_bytes // (2 * SLOT_COUNT), _MAX_SLOT_BYTES)

    def detect(
        self, frames: Sequence[Frame], plans: Sequence[PyramidPlan]
    ) -> Generator[np.ndarray]:
        """Yield each frame's detections, while the GPU processes the following frames.

        The generator holds stream slots until it is exhausted or closed.
        """
        with self._gpu.activate():
            scanned_plans = [plan for plan in plans if plan.levels]
            scanned_frames = [
                self._make_accessible(frame)
                for frame, plan in zip(frames, plans, strict=True)
                if plan.levels
            ]
            low_latency, workspaces = len(scanned_plans) <= MAX_LOW_LATENCY_FRAMES, []
            for plan, run in groupby(scanned_plans):  # the cache hashes a plan only once per run
                workspace = plan_workspace(self.pipeline.tiling, plan, low_latency=low_latency)
                workspaces += [workspace] * len(list(run))
            with closing(self._run_batches(scanned_frames, workspaces)) as detections:
                for plan in plans:
                    yield next(detections) if plan.levels else np.empty(0, self._result_dtype)

    def copy_frame(self, frame: Frame) -> Frame:
        """Copy `frame` to memory that needs no staging, so that the caller may overwrite it."""
        if not isinstance(frame, np.ndarray):
            return copy_device_array(frame)
        with self._gpu.activate(), suppress(MemoryError):
            return self._stager.copy_to_pinned(frame)
        return frame.copy()

    def allocate_frame(self, shape: tuple[int, ...]) -> np.ndarray:
        """Allocate a uint8 frame that needs no staging, for a decoder to write to."""
        with self._gpu.activate(), suppress(MemoryError):
            return self._gpu.allocate_pinned(math.prod(shape)).reshape(shape)
        return np.empty(shape, np.uint8)

    def _make_accessible(self, frame: Frame) -> Frame:
        """Download a frame that is on another GPU."""
        is_accessible = isinstance(frame, np.ndarray) or frame.device.id == self._gpu.index
        return frame if is_accessible else download_array(frame)

    def _run_batches(
        self, frames: list[Frame], workspaces: list[Workspace]
    ) -> Generator[np.ndarray]:
        running: deque[StreamSlot] = deque()  # the slots that this call holds, oldest batch first
        results: list[np.ndarray] = []
        start, is_retry = 0, False

        def finish_oldest() -> list[np.ndarray]:
            detections = running[0].finish_batch()
            self._pool.release(running.popleft())
            return detections

        try:
            while start < len(frames):
                # Waiting for a slot while holding another could deadlock with a second caller.
                slot = self._pool.acquire(blocking=not running)
                if slot is None:
                    yield from results  # the consumer runs only while every slot is busy
                    results = finish_oldest()
                    continue
                running.append(slot)
                batch = slice(start, start + self._count_batch_frames(workspaces, start))
                try:
                    slot.start_batch(self._stager.stage_frames(frames[batch]), workspaces[batch])
                except MemoryError as error:
                    # Retry with the memory of all slots, and then with half as many frames.
                    self._pool.release(running.pop())
                    while running:
                        results += finish_oldest()
                    self._pool.free_memory()
                    if is_retry:
                        self._halve_batch_size(workspaces[batch], error)
                    is_retry = True
                else:
                    start, is_retry = batch.stop, False
            yield from results
            while running:
                yield from finish_oldest()
        finally:
            for slot in running:
                self._pool.release(slot)

    def _count_batch_frames(self, workspaces: list[Workspace], start: int) -> int:
        """Return how many frames from index `start` on fit in one batch: at least 1."""
        frame_count = pixel_count = byte_count = 0
        for workspace in workspaces[start : start + _MAX_SLOT_FRAMES]:
            byte_count += workspace.byte_count
            if frame_count and (pixel_count >= SLOT_PIXELS or byte_count > self._slot_bytes):
                break
            frame_count += 1
            pixel_count += workspace.plan.width * workspace.plan.height
        return frame_count

    def _halve_batch_size(self, failed_batch: list[Workspace], error: MemoryError) -> None:
        byte_count = sum(workspace.byte_count for workspace in failed_batch)
        if len(failed_batch) == 1:
            plan = failed_batch[0].plan
            raise ImageError(
                f"scanning this {plan.width}×{plan.height} image needs {byte_count / 1e6:,.0f} MB, "
                f"but {error}: increase min_width, or use the CPU"
            ) from None
        self._slot_bytes = byte_count // 2
