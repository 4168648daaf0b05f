"""Run a job in one worker process per core or GPU on this machine.

Workers are plain subprocesses that exchange pickles over pipes. Unlike a `multiprocessing` pool,
they need no `__main__` guard in the caller's script, the loss of one does not affect the others,
and they exit when their parent dies, because their stdin closes.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import cache, partial
from typing import IO, Any, NamedTuple
from weakref import WeakSet

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.engines.remote import (
    GPU_CHUNK_SIZE,
    SHUTDOWN_TIMEOUT_SECONDS,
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
from gpu_lpd.jobs.batch.signals import SHUTDOWN_EXCEPTIONS, ShutdownHandler
from gpu_lpd.settings import Settings
from gpu_lpd.utils.thread_environment import SINGLE_THREAD_ENVIRONMENT

_MAX_ATTEMPTS = 3
# Pillow's warnings do not name the file, so they are of no use.
_WARNING_FILTER_OPTIONS = ("-Wignore::UserWarning", "-Wignore:::PIL.Image")
_WORKER_LOST_ERRORS = (EOFError, BrokenPipeError, pickle.UnpicklingError)


class ProcessEngine(RemoteEngine):
    """The `Engine` with one lazily started worker process for each of `devices`."""

    def __init__(
        self,
        settings: Settings,
        job_spec: JobSpec,
        devices: list[str],
        thread_count: int,
        *,
        cores: int = 1,
    ):
        super().__init__(job_spec)
        self._on_cpu = on_cpu = devices[0] == "cpu"
        self.description = f"cpu, {len(devices)} workers" if on_cpu else ", ".join(devices)
        self.slot_count, self.chunk_size = len(devices), 1 if on_cpu else GPU_CHUNK_SIZE
        payload = serialize_payload(settings, job_spec)
        self._workers = [
            WorkerProcess(partial(_open_engine, payload, device, thread_count, cores))
            for device in devices
        ]
        self._idle_workers: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle_workers.put(worker)
        self._dispatch_pool = ThreadPoolExecutor(len(devices))
        self._tasks: WeakSet[Future] = WeakSet()

    def sends_whole_videos(self, video_count: int) -> bool:
        return not self._on_cpu  # a GPU processes frames faster than they can be sent

    def submit(self, task: Task, argument: Any, spool: RecordSpool | None = None) -> Future:
        future = self._dispatch_pool.submit(self._run_task, task, argument, spool)
        self._tasks.add(future)
        return future

    def submit_video(self, source: Source, spool: RecordSpool) -> Future:
        return self.submit(run_video_task, (source, _PipeChannel()), spool)

    def stop_workers(self) -> None:
        self._dispatch_pool.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.cancel()
        wait([task for task in self._tasks if task.running()], timeout=SHUTDOWN_TIMEOUT_SECONDS)
        for worker in self._workers:
            worker.cancel(force=True)
        self._dispatch_pool.shutdown()
        for worker in self._workers:
            worker.stop()

    def _run_task(self, task: Task, argument: Any, spool: RecordSpool | None) -> Any:
        worker = self._idle_workers.get()
        try:
            return worker.call(task, argument, spool)
        finally:
            self._idle_workers.put(worker)


def _open_engine(*arguments: Any) -> AbstractContextManager[Any]:
    return closing(create_worker_engine(*arguments))


class WorkerProcess:
    """The parent's end of one worker process, which is restarted if it dies.

    The process enters `setup()` once, and passes the resulting state to each `task`.
    """

    def __init__(self, setup: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setup = setup
        self._process: subprocess.Popen[bytes] | None = None
        self._is_canceled = False

    def call(
        self, task: Callable[[Any, Any], Any], argument: Any, spool: RecordSpool | None = None
    ) -> Any:
        for _ in range(_MAX_ATTEMPTS):
            if self._is_canceled:
                raise CancelledError
            started = self._process is not None
            try:
                if not started:
                    self._start()
                    started = True
                return self._send_request((task, argument), spool)
            except _WORKER_LOST_ERRORS:
                self.stop()
        raise (
            WorkerCrashError
            if started
            else LpdError("worker processes die during startup; try --workers 1")
        )

    def cancel(self, *, force: bool = False) -> None:
        """Abort the current `call` from another thread, and prevent further restarts."""
        self._is_canceled = True
        if (process := self._process) is not None:
            (process.kill if force else process.terminate)()

    def stop(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process.wait()
            self._process = None

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                *_WARNING_FILTER_OPTIONS,
                "-c",
                f"import {__name__} as worker; worker.run_worker()",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                **os.environ,
                **SINGLE_THREAD_ENVIRONMENT,
                "PYTHONPATH": os.pathsep.join(sys.path),
            },
            start_new_session=True,  # only the parent receives Ctrl-C
        )
        try:
            self._send_request(self._setup)
        except Exception:
            self.stop()
            raise

    def _send_request(self, message: Any, spool: RecordSpool | None = None) -> Any:
        assert self._process is not None
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        _send_message(message, requests)
        while isinstance(reply := pickle.load(replies), _StreamedRecord):
            assert spool is not None
            spool.put(*reply)
        if isinstance(reply, Exception):
            raise reply
        return reply


class _StreamedRecord(NamedTuple):
    """A record that a task sends before its reply."""

    record_index: int
    pickled: bytes


class _PipeChannel:
    """The `ResultChannel` of a worker process."""

    def send(self, index: int, pickled: bytes) -> None:
        _send_message(_StreamedRecord(index, pickled), _open_reply_pipe())

    def raise_if_stopped(self) -> None:
        """Do nothing: a worker process is stopped by a signal."""


@cache
def _open_reply_pipe() -> IO[bytes]:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # library output on stdout must not corrupt the pipe
    return replies


def run_worker() -> None:
    """The worker's main loop. SIGTERM unwinds the task, which saves the active tracks' crops."""
    replies = _open_reply_pipe()
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    with ShutdownHandler().handle_signals(), suppress(*SHUTDOWN_EXCEPTIONS), ExitStack() as stack:
        state = None
        while True:  # the first request creates the state; each later one is a task
            request, reply = requests.get(), None
            try:
                if state is None:
                    state = stack.enter_context(request())
                else:
                    task, argument = request
                    reply = task(state, argument)
            except Exception as error:
                error.add_note(traceback.format_exc())
                reply = error
            with suppress(BrokenPipeError):  # the parent died; `_read_requests` will exit
                _send_message(reply, replies)
    os._exit(0)  # a normal exit would wait for `_read_requests` to release stdin


def _read_requests(requests: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # immediately, even during a task


def _send_message(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
