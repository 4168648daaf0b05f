"""Where pipelines run: on threads that share a GPU's batches, or in a process for each core."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, Protocol

import cv2
import numpy as np

from gpu_lpd.backends.cuda.backend import SLOT_COUNT
from gpu_lpd.detector import Detector
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.inference.dynamic_batcher import DynamicBatcher
from gpu_lpd.jobs.batch.engines.process import WorkerProcess
from gpu_lpd.jobs.batch.ocr_step import OcrStep
from gpu_lpd.jobs.redact.policy import RedactionPolicy
from gpu_lpd.media.masking import Masker
from gpu_lpd.methods.hog import HogMethod
from gpu_lpd.modeling.model import load_model
from gpu_lpd.reading import PlateReader
from gpu_lpd.server.config import ServerConfig
from gpu_lpd.server.pipeline import DetectPlates, Pipeline
from gpu_lpd.settings import Settings
from gpu_lpd.utils.cpu_threads import count_usable_cores

Task = Callable[[Pipeline], Any]
"""A call of one of a pipeline's methods. It must be picklable."""

_BLANK_IMAGE = np.zeros((120, 160), np.uint8)
_BLANK_PLATE = Plate((20, 45, 120, 30), 1.0)


class Executor(Protocol):
    description: str
    """The device, for the log and the health check."""
    concurrency: int
    """The number of concurrent calls of `run_task` that saturate it."""

    def run_task(self, task: Task) -> Any:
        """Return the result of `task`, or raise its error."""

    def probe_device(self) -> Future | None:
        """Start a detection that bypasses the request queue, if the device is one that can fail."""

    def close(self) -> None:
        """Stop the threads or processes."""


@dataclass(frozen=True)
class _PipelineSpec:
    """The picklable parts of a `Pipeline`."""

    settings: Settings
    reader: PlateReader
    policy: RedactionPolicy
    max_megapixels: float

    def create_pipeline(
        self, detector: Detector, wrap_detector: Callable[[Detector], DetectPlates]
    ) -> Pipeline:
        """Build a pipeline on `detector`'s device, and warm it up for the first request."""
        redaction_detector = Detector(self.policy.detector_settings, device=detector.device)
        detector.detect(_BLANK_IMAGE)
        self.reader.read(_BLANK_IMAGE, [_BLANK_PLATE])
        return Pipeline(
            wrap_detector(detector),
            wrap_detector(redaction_detector),
            self.reader,
            self.policy,
            self.max_megapixels,
        )


def create_executor(
    config: ServerConfig,
    settings: Settings,
    reader: PlateReader,
    observe_batch_size: Callable[[int], None],
) -> Executor:
    """Open `config.device`, and start the executor that suits it.

    Raises:
        DeviceError: The device is missing or does not work.
    """
    model = (
        settings.method.model if isinstance(settings.method, HogMethod) else load_model("default")
    )
    settings = reader.add_recognition(settings)
    spec = _PipelineSpec(
        settings, reader, RedactionPolicy.from_model(model, Masker()), config.max_megapixels
    )
    detector = Detector(settings, device=config.device)
    core_count = config.workers or count_usable_cores()
    if detector.device == "cpu" and core_count > 1 and OcrStep(reader).is_picklable:
        return _ProcessExecutor(spec, core_count)
    return _ThreadExecutor(spec, detector, config, core_count, observe_batch_size)


class _ThreadExecutor:
    """Decodes, reads and encodes on the callers' threads, and detects in shared batches."""

    def __init__(
        self,
        spec: _PipelineSpec,
        detector: Detector,
        config: ServerConfig,
        core_count: int,
        observe_batch_size: Callable[[int], None],
    ) -> None:
        self.description = detector.device
        self._is_gpu = detector.device != "cpu"
        self._config, self._observe_batch_size = config, observe_batch_size
        # One full batch for each CUDA stream, while every core prepares the next.
        self.concurrency = core_count + self._is_gpu * SLOT_COUNT * config.max_batch_size
        self._cpu_slots = threading.Semaphore(core_count)
        self._batchers: list[DynamicBatcher[np.ndarray, list[Plate]]] = []
        if config.workers:
            cv2.setNumThreads(config.workers)
        self._pipeline = spec.create_pipeline(detector, self._wrap_detector)

    def run_task(self, task: Task) -> Any:
        with self._cpu_slots:
            return task(self._pipeline)

    def probe_device(self) -> Future | None:
        return self._batchers[0].submit(_BLANK_IMAGE, block=False) if self._is_gpu else None

    def close(self) -> None:
        for batcher in self._batchers:
            batcher.close()

    def _wrap_detector(self, detector: Detector) -> DetectPlates:
        if not self._is_gpu:
            return detector.detect

        def detect_batch(images: list[np.ndarray]) -> list[list[Plate]]:
            self._observe_batch_size(len(images))
            return detector.detect_batch(images)

        def detect_plates(image: np.ndarray) -> list[Plate]:
            self._cpu_slots.release()
            try:
                return batcher.submit(image).result()
            finally:
                self._cpu_slots.acquire()

        batcher = DynamicBatcher(
            detect_batch,
            max_batch_size=self._config.max_batch_size,
            max_queue_size=self.concurrency + 1,  # every caller, and the health check
            max_delay_seconds=self._config.max_batch_delay_ms / 1000,
            worker_count=SLOT_COUNT,
        )
        self._batchers.append(batcher)
        return detect_plates


class _ProcessExecutor:
    """Runs each task in one of `core_count` processes: threads would contend for the GIL."""

    def __init__(self, spec: _PipelineSpec, core_count: int) -> None:
        self.description, self.concurrency = f"cpu, {core_count} workers", core_count
        self._workers = [WorkerProcess(partial(_open_pipeline, spec)) for _ in range(core_count)]
        # Last in, first out, so that a single client keeps using the worker with warm caches.
        self._idle_workers: queue.LifoQueue[WorkerProcess] = queue.LifoQueue()
        with ThreadPoolExecutor(core_count) as pool:
            list(pool.map(methodcaller("call", _set_thread_count, 1), self._workers))
        for worker in self._workers:
            self._idle_workers.put(worker)

    def run_task(self, task: Task) -> Any:
        worker = self._idle_workers.get()
        try:
            busy_count = self.concurrency - self._idle_workers.qsize()
            return worker.call(_run_in_worker, (task, self.concurrency // busy_count))
        finally:
            self._idle_workers.put(worker)

    def probe_device(self) -> None:
        return None

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel(force=True)
            worker.stop()


def _open_pipeline(spec: _PipelineSpec) -> AbstractContextManager[Pipeline]:
    detector = Detector(spec.settings, device="cpu")
    return nullcontext(spec.create_pipeline(detector, lambda detector: detector.detect))


def _set_thread_count(pipeline: Pipeline, thread_count: int) -> None:
    if cv2.getNumThreads() != thread_count:
        cv2.setNumThreads(thread_count)


def _run_in_worker(pipeline: Pipeline, arguments: tuple[Task, int]) -> Any:
    """Run a task on `thread_count` cores, so that a single request also uses the idle ones."""
    task, thread_count = arguments
    _set_thread_count(pipeline, thread_count)
    return task(pipeline)
