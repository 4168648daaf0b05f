"""Run a job on an existing Dask cluster with a shared file system. The client opens no port."""

import threading
import time
import uuid
from collections import deque
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.engines.remote import (
    GPU_CHUNK_SIZE,
    POLL_INTERVAL_SECONDS,
    SHUTDOWN_TIMEOUT_SECONDS,
    Future,
    RemoteEngine,
    Task,
    WorkerCrashError,
    create_worker_engine,
    run_video_task,
    serialize_payload,
)
from gpu_lpd.jobs.batch.engines.spool import RecordSpool
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.job_spec import JobSpec
from gpu_lpd.settings import Settings
from gpu_lpd.utils.cpu_threads import count_usable_cores

_CPU_CHUNK_SIZE = 4  # images per task, to amortize a few milliseconds of scheduling
_WORKER_TIMEOUT_SECONDS = 60  # for the first worker to join
_STOP_POLL_INTERVAL_SECONDS = 0.5  # between a video task's checks of the stop event
_thread_state = threading.local()  # caches each worker thread's engine across tasks


class DaskEngine(RemoteEngine):
    """The `Engine` for a cluster. Dask retries a lost worker's tasks; each result is read once."""

    def __init__(
        self,
        address: str,
        settings: Settings,
        job_spec: JobSpec,
        device: str,
        thread_count: int | None,
    ) -> None:
        try:
            from distributed import Client
            from distributed.comm import resolve_address
        except ImportError:
            raise LpdError('a cluster needs the dask extra: pip install ".[dask]"') from None
        try:
            resolve_address(address)  # `Client` hangs in its cleanup if the address is malformed
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise LpdError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        super().__init__(job_spec)
        self._name = f"gpu-lpd-{uuid.uuid4().hex}"
        self._job = (self._name, device, thread_count)
        self._spools: WeakValueDictionary[str, RecordSpool] = WeakValueDictionary()
        try:
            self._client.run_on_scheduler(_disable_event_history, self._name)
            self._client.subscribe_topic(self._name, self._receive_record)
            self._wait_for_workers(address)
            # A task's result, unlike scattered data, is recomputed if its worker is lost.
            self._payload = self._client.submit(
                bytes, serialize_payload(settings, job_spec), pure=False
            )
            worker_device = self.get_result(self.submit(getattr, "description"))
        except BaseException:
            self.close()
            raise
        self.slot_count = max(1, sum(self._client.nthreads().values()))
        self.chunk_size = _CPU_CHUNK_SIZE if worker_device == "cpu" else GPU_CHUNK_SIZE
        self.description = (
            f"{worker_device.partition(':')[0]}, {self.slot_count} threads at {address}"
        )

    def sends_whole_videos(self, video_count: int) -> bool:
        # A GPU processes frames faster than they can be sent.
        return video_count > 1 or self.chunk_size == GPU_CHUNK_SIZE

    def submit(self, task: Task, argument: Any) -> Future:
        return self._client.submit(_run_task, self._job, self._payload, task, argument, pure=False)

    def get_result(self, future: Future) -> Any:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            raise WorkerCrashError from error
        except CancelledError as error:
            raise LpdError("lost the connection to the Dask scheduler") from error

    def submit_video(self, source: Source, spool: RecordSpool) -> Future:
        key = uuid.uuid4().hex
        self._spools[key] = spool
        return self.submit(run_video_task, (source, _TopicChannel(self._name, key)))

    def stop_workers(self) -> None:
        """Dask cannot cancel a running task, so video tasks poll a stop event."""
        from distributed import Event

        video_futures = [
            task.future for task in self._pending_tasks if task.spool and not task.future.done()
        ]
        if video_futures and self._client.status == "running":
            Event(self._name, self._client).set()
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            while time.monotonic() < deadline and not all(
                future.done() for future in video_futures
            ):
                time.sleep(POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._client.close()

    def _receive_record(self, event: tuple[float, tuple[str, int, bytes]]) -> None:
        key, index, pickled = event[1]
        if (spool := self._spools.get(key)) is not None:
            spool.put(index, pickled)

    def _wait_for_workers(self, address: str) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise LpdError(f"the Dask cluster at {address} has no workers") from None


def _disable_event_history(topic: str, dask_scheduler: Any) -> None:
    """Make the scheduler forward the events of `topic` without storing them.

    The events are records, which any later client could fetch with `Client.get_events`. Clearing
    them at the end would miss a killed run. Dask has no public setting for a single topic.
    """
    dask_scheduler._broker._topics[topic].events = deque(maxlen=0)


@dataclass
class _TopicChannel:
    """The `ResultChannel` of a Dask worker, relayed by the scheduler."""

    name: str
    key: str
    next_check_time: float = 0

    def send(self, index: int, pickled: bytes) -> None:
        from distributed import get_worker

        get_worker().log_event(self.name, (self.key, index, pickled))

    def raise_if_stopped(self) -> None:
        from distributed import Event

        if time.monotonic() >= self.next_check_time:
            self.next_check_time = time.monotonic() + _STOP_POLL_INTERVAL_SECONDS
            if Event(self.name).is_set():
                raise LpdError("the run was stopped")


def _run_task(job: tuple[str, str, int | None], payload: bytes, task: Task, argument: Any) -> Any:
    if getattr(_thread_state, "job", None) != job:
        _, device, thread_count = job
        _thread_state.engine = create_worker_engine(
            payload, device, thread_count or count_usable_cores()
        )
        _thread_state.job = job
    return task(_thread_state.engine, argument)
