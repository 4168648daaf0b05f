"""The base of the process and Dask engines: worker tasks, and ordering of their results."""

import math
import pickle
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from gpu_lpd.detector import Detector
from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.engines.local import LocalEngine
from gpu_lpd.jobs.batch.engines.spool import RecordSpool
from gpu_lpd.jobs.batch.inputs import Source, dispatch_by_type
from gpu_lpd.jobs.batch.job_spec import JobSpec, make_error_record
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.settings import Settings
from gpu_lpd.utils.prefetch import iter_batches, prefetch, prefetch_in_thread

GPU_CHUNK_SIZE = 256  # images per GPU task, which needs batches; a CPU task has one
SHUTDOWN_TIMEOUT_SECONDS = 8  # for a worker to stop; `docker stop` allows 10
POLL_INTERVAL_SECONDS = 0.02  # between checks for task completion
_STEP_PREFETCH_FRAMES = 16  # extra frames that keep the workers busy while a step runs OCR

Task = Callable[[LocalEngine, Any], Any]


class Future(Protocol):
    """The interface shared by `concurrent.futures` and Dask futures."""

    def done(self) -> bool: ...

    def result(self) -> Any: ...


class ResultChannel(Protocol):
    """Connects a running task to the main process. It is pickled with the task."""

    def send(self, index: int, pickled: bytes) -> None:
        """Deliver a pickled record to the task's `RecordSpool`."""

    def raise_if_stopped(self) -> None:
        """Raise if the run has been stopped."""


class _PendingTask(NamedTuple):
    """A task whose records have not all been yielded."""

    sources: list[Source]
    future: Future
    spool: RecordSpool | None  # set for a video


class WorkerCrashError(ImageError):
    """Every worker that ran a task died, so the task is the likely cause."""

    def __init__(self) -> None:
        super().__init__("the worker died repeatedly on this source, possibly out of memory")


def serialize_payload(settings: Settings, job_spec: JobSpec) -> bytes:
    """Pickle the job's configuration once for all workers."""
    return pickle.dumps((settings, job_spec))


def create_worker_engine(
    payload: bytes, device: str, thread_count: int, cores: int = 1
) -> LocalEngine:
    """Create a worker's engine from `serialize_payload`'s result; one image may use `cores`."""
    cv2.setNumThreads(cores)
    settings, job_spec = pickle.loads(payload)
    return LocalEngine(Detector(settings, device=device), job_spec, thread_count)


def _run_chunk_task(engine: LocalEngine, sources: list[Source]) -> list[Record]:
    return list(engine.iter_records(sources))


def run_video_task(engine: LocalEngine, argument: tuple[Source, ResultChannel]) -> int:
    """Process a video, send each record over the channel, and return the record count."""
    source, channel = argument
    channel.raise_if_stopped()
    record_count = 0
    with closing(engine.process_video(source, channel.raise_if_stopped)) as records:
        for record_count, record in enumerate(records, 1):
            channel.send(record_count - 1, pickle.dumps(record))
    return record_count


def _run_frame_task(engine: LocalEngine, gray: np.ndarray) -> list[Plate]:
    return engine.detect_batch([gray])[0]


class RemoteEngine(ABC):
    """An `Engine` that distributes tasks to workers, each of which has a `LocalEngine`."""

    description: str
    slot_count: int  # tasks that can run at once
    chunk_size: int  # maximum number of images per task

    def __init__(self, job_spec: JobSpec) -> None:
        self.job_spec = job_spec
        self._pending_tasks: deque[_PendingTask] = deque()
        self._ready_records: deque[Record] = deque()  # from a task no longer in `_pending_tasks`

    @abstractmethod
    def sends_whole_videos(self, video_count: int) -> bool:
        """Whether a job with `video_count` videos sends whole files instead of single frames."""

    @abstractmethod
    def submit(self, task: Task, argument: Any) -> Future:
        """Run `task(engine, argument)` on a worker, retrying on another if that one is lost."""

    @abstractmethod
    def submit_video(self, source: Source, spool: RecordSpool) -> Future:
        """Submit `run_video_task` with a channel that delivers to `spool`."""

    @abstractmethod
    def stop_workers(self) -> None:
        """Start no more tasks; give running ones `SHUTDOWN_TIMEOUT_SECONDS` to save results."""

    def get_result(self, future: Future) -> Any:
        """Wait for a task's result. Raises the task's exception, or `WorkerCrashError`."""
        return future.result()

    def iter_records(self, sources: Sequence[Source]) -> Generator[Record]:
        sends_whole = self.sends_whole_videos(sum(source.is_video for source in sources))
        for decodes_locally, group in groupby(
            sources, lambda source: source.is_video and not sends_whole
        ):
            if decodes_locally:
                for source in group:
                    yield from self.job_spec.process_video(
                        source,
                        lambda frames: self.job_spec.track_plates(self._detect_frames(frames)),
                    )
            else:
                yield from self._iter_remote_records(list(group))

    def detect_batch(self, gray_images: Sequence[np.ndarray]) -> list[list[Plate]]:
        return self.get_result(self.submit(LocalEngine.detect_batch, gray_images))

    def drain_records(self) -> Iterator[Record]:
        self.stop_workers()
        yield from self._ready_records
        for _, future, spool in self._pending_tasks:
            if spool is not None:
                yield from iter(spool.get, None)
            elif future.done():
                with suppress(Exception):  # the task was canceled, or its worker was lost
                    yield from future.result()

    def close(self) -> None:
        self.stop_workers()
        for task in self._pending_tasks:
            if task.spool is not None:
                task.spool.close()

    def _iter_remote_records(self, sources: list[Source]) -> Iterator[Record]:
        """Submit images in chunks and each video separately; yield the records in order."""
        # Spreads a small job over all GPUs.
        even_chunk_size = math.ceil(len(sources) / self.slot_count)
        chunks = dispatch_by_type(
            sources,
            process_images=lambda group: iter_batches(
                group, lambda _: 1, min(self.chunk_size, even_chunk_size)
            ),
            process_video=lambda source: [[source]],
        )
        # A deep queue keeps one slow image from idling the other workers.
        for task in prefetch(map(self._submit_chunk, chunks), 8 * self.slot_count):
            if task.spool is None:
                self._ready_records = deque(self._iter_chunk_records(task.sources, task.future))
            else:
                yield from self._iter_video_records(task.sources[0], task.future, task.spool)
            self._pending_tasks.popleft()
            if task.spool is not None:
                task.spool.close()
            while self._ready_records:
                yield self._ready_records.popleft()

    def _submit_chunk(self, chunk: list[Source]) -> _PendingTask:
        spool = RecordSpool() if chunk[0].is_video else None
        future = (
            self.submit_video(chunk[0], spool) if spool else self.submit(_run_chunk_task, chunk)
        )
        self._pending_tasks.append(_PendingTask(chunk, future, spool))
        return self._pending_tasks[-1]

    def _iter_video_records(
        self, source: Source, future: Future, spool: RecordSpool
    ) -> Iterator[Record]:
        try:
            while not (future.done() and spool.read_count >= self.get_result(future)):
                if record := spool.get(POLL_INTERVAL_SECONDS):
                    yield record
        except WorkerCrashError as crash:
            yield from iter(spool.get, None)
            yield make_error_record(source, crash)

    def _detect_frames(
        self, frames: Iterable[VideoFrame]
    ) -> Iterator[tuple[VideoFrame, list[Plate]]]:
        """Distribute locally decoded frames to the workers for detection."""
        tasks = ((frame, self.submit(_run_frame_task, frame.to_gray())) for frame in frames)
        depth = 2 * self.slot_count + (_STEP_PREFETCH_FRAMES if self.job_spec.steps else 0)
        with closing(prefetch_in_thread(tasks, depth)) as pending:
            for frame, future in pending:
                yield frame, self.get_result(future)

    def _iter_chunk_records(self, chunk: list[Source], future: Future) -> Iterator[Record]:
        try:
            yield from self.get_result(future)
        except WorkerCrashError as crash:
            if len(chunk) == 1:
                yield make_error_record(chunk[0], crash)
            else:  # retry one by one to isolate the failing image
                for source in chunk:
                    yield from self._iter_chunk_records(
                        [source], self.submit(_run_chunk_task, [source])
                    )
