"""The bounded request queue in front of an executor, and the executor's health."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gpu_lpd.errors import ImageError, LpdError
from gpu_lpd.inference.dynamic_batcher import DynamicBatcher
from gpu_lpd.server.executors import Executor, Task

PROBE_TIMEOUT_SECONDS = 5


class InferenceService:
    """Runs tasks for the event loop, in order of arrival. Its errors are `HTTPException`s."""

    def __init__(self, executor: Executor, max_queue_size: int) -> None:
        self.description = executor.description
        self._executor = executor
        self._max_queue_size = max_queue_size
        self._capacity = max_queue_size + executor.concurrency
        self._task_count = 0  # queued or running
        self._failure: str | None = None
        self._probe: Future | None = None
        # Tasks leave this queue singly: a GPU executor batches them once they are decoded.
        self._queue = DynamicBatcher[Task, Any](
            lambda tasks: [executor.run_task(task) for task in tasks],
            max_batch_size=1,
            max_queue_size=self._capacity,
            worker_count=executor.concurrency,
        )

    @property
    def queue_size(self) -> int:
        return self._queue.queue_size

    def check_capacity(self) -> None:
        """Raise a 429 if the queue is full."""
        if self._task_count >= self._capacity:
            raise HTTPException(
                429, f"the queue is full with {self._max_queue_size} requests (--max-queue-size)"
            )

    async def run_task(self, task: Task, wait_for_disconnect: Callable[[], Awaitable]) -> Any:
        """Return the result of `task`.

        Raises:
            HTTPException: 429 for a full queue, 400 for a bad image, 503 for a failed device.
            ClientDisconnect: `wait_for_disconnect` returned while the task was queued.
        """
        self.check_capacity()
        future = self._queue.submit(task, block=False)
        self._task_count += 1
        disconnect = asyncio.ensure_future(wait_for_disconnect())
        disconnect.add_done_callback(lambda _: future.cancel())  # no effect on a running task
        try:
            result = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if disconnect.done():
                raise ClientDisconnect from None
            raise
        except ImageError as error:
            error.__traceback__ = None  # its cycle through `future` would keep the image in memory
            raise HTTPException(400, str(error)) from None
        except MemoryError:
            raise HTTPException(503, "not enough memory for this image") from None
        except LpdError as error:  # a `DeviceError`, or a worker process that cannot restart
            self._failure = str(error)
            raise HTTPException(503, str(error)) from None
        finally:
            self._task_count -= 1
            disconnect.cancel()
        self._failure = None
        return result

    async def check_health(self) -> str | None:
        """Return why the executor cannot serve, or None if it can.

        A failure in a request lasts until another request succeeds. A GPU also runs a probe, which
        detects a failure while there is no traffic. Concurrent checks share one probe.
        """
        if self._failure is not None:
            return self._failure
        if self._probe is None or self._probe.done():
            self._probe = self._executor.probe_device()
        if self._probe is None:
            return None
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                await asyncio.shield(asyncio.wrap_future(self._probe))
        except TimeoutError:
            return f"{self.description} did not respond within {PROBE_TIMEOUT_SECONDS} s"
        except LpdError as error:
            return str(error)
        return None

    def close(self) -> None:
        self._queue.close()
        self._executor.close()
