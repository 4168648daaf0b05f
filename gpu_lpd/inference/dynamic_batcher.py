"""A bounded queue that groups the items of concurrent callers into batches."""

import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_JOIN_TIMEOUT_SECONDS = 8  # within the 10 that `docker stop` allows


class DynamicBatcher(Generic[Item, Result]):
    """Calls `process_batch` on worker threads, with items in order of submission.

    An idle worker starts a batch once `max_batch_size` items are queued, or the oldest has waited
    `max_delay_seconds`. With no delay, batches form only while every worker is busy, so batching
    adds no latency. If a batch raises, its items are retried singly: an error reaches only the
    caller whose item caused it.

    Args:
        process_batch: Returns one result for each item, in the same order.
        max_batch_size: The maximum number of items in one call of `process_batch`.
        max_queue_size: The maximum number of items that wait for a worker.
        max_delay_seconds: How long an idle worker waits for a batch to fill.
        worker_count: The number of batches that can run concurrently.

    Raises:
        ValueError: `max_batch_size`, `max_queue_size` or `worker_count` is less than 1.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Item]], Sequence[Result]],
        *,
        max_batch_size: int,
        max_queue_size: int,
        max_delay_seconds: float = 0.0,
        worker_count: int = 1,
    ) -> None:
        if min(max_batch_size, max_queue_size, worker_count) < 1:
            raise ValueError(
                f"{max_batch_size=}, {max_queue_size=} and {worker_count=} must all be at least 1"
            )
        self._process_batch = process_batch
        self._max_batch_size = min(max_batch_size, max_queue_size)
        self._max_queue_size = max_queue_size
        self._max_delay_seconds = max_delay_seconds
        self._queue: OrderedDict[Future[Result], tuple[Item, float]] = OrderedDict()
        self._is_closed = False
        self._lock = threading.Lock()
        self._not_empty = threading.Condition(self._lock)
        self._not_full = threading.Condition(self._lock)
        self._threads = [
            threading.Thread(target=self._run_worker, daemon=True) for _ in range(worker_count)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def queue_size(self) -> int:
        """The number of items that wait for a worker."""
        return len(self._queue)

    def submit(self, item: Item, *, block: bool = True) -> Future[Result]:
        """Queue `item`. Cancelling the returned future removes it from the queue immediately.

        Raises:
            queue.Full: `max_queue_size` items are queued, and `block` is false.
            RuntimeError: The batcher is closed.
        """
        future: Future[Result] = Future()
        future.add_done_callback(self._remove_if_cancelled)
        with self._lock:
            while len(self._queue) >= self._max_queue_size and not self._is_closed:
                if not block:
                    raise queue.Full
                self._not_full.wait()
            if self._is_closed:
                raise RuntimeError("cannot submit to a closed DynamicBatcher")
            self._queue[future] = item, time.monotonic() + self._max_delay_seconds
            self._not_empty.notify()
        return future

    def close(self) -> None:
        """Cancel the queued items, and wait for the running batches.

        A daemon thread that is inside OpenCV when Python exits would abort the process.
        """
        with self._lock:
            self._is_closed = True
            queued_futures = list(self._queue)
            self._not_empty.notify_all()
            self._not_full.notify_all()
        for future in queued_futures:
            future.cancel()
        deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _remove_if_cancelled(self, future: Future[Result]) -> None:
        if future.cancelled():
            with self._lock:
                self._queue.pop(future, None)
                self._not_full.notify()

    def _run_worker(self) -> None:
        while not self._is_closed:
            self._run_batch(self._take_batch())

    def _take_batch(self) -> dict[Future[Result], Item]:
        """Wait until a batch is due, and dequeue it. It is empty if the batcher was closed."""
        batch: dict[Future[Result], Item] = {}
        with self._lock:
            while (timeout := self._get_seconds_until_due()) != 0:
                self._not_empty.wait(timeout)
            while self._queue and len(batch) < self._max_batch_size and not self._is_closed:
                future, (item, _) = self._queue.popitem(last=False)
                self._not_full.notify()
                if future.set_running_or_notify_cancel():
                    batch[future] = item
            if self._queue:  # the other workers may be waiting without a timeout
                self._not_empty.notify()
        return batch

    def _get_seconds_until_due(self) -> float | None:
        if self._is_closed or len(self._queue) >= self._max_batch_size:
            return 0
        if not self._queue:
            return None
        _, deadline = next(iter(self._queue.values()))
        return max(deadline - time.monotonic(), 0)

    def _run_batch(self, batch: dict[Future[Result], Item]) -> None:
        if not batch:
            return
        try:
            results = list(zip(batch, self._process_batch(list(batch.values())), strict=True))
        except Exception as error:
            if len(batch) == 1:
                # Popped, so that the traceback's reference to this frame forms no cycle.
                batch.popitem()[0].set_exception(error)
                return
        else:
            for future, result in results:
                future.set_result(result)
            return
        for future, item in batch.items():
            self._run_batch({future: item})
