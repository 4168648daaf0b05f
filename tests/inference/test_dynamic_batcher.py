"""`DynamicBatcher`: batch formation, bounds, cancellation and error isolation."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from gpu_lpd.inference.dynamic_batcher import DynamicBatcher

TIMEOUT_SECONDS = 30


@contextmanager
def open_busy_batcher(**options):
    """Yield a batcher whose worker is blocked on item 1, its batches, and the unblocking event."""
    batches, started, released = [], threading.Event(), threading.Event()

    def invert_all(items):
        batches.append(items)
        started.set()
        assert released.wait(TIMEOUT_SECONDS)
        return [1 / item for item in items]

    options = {"max_batch_size": 3, "max_queue_size": 5} | options
    with closing(DynamicBatcher(invert_all, **options)) as batcher:
        batcher.submit(1)
        assert started.wait(TIMEOUT_SECONDS)
        yield batcher, batches, released
        released.set()


def test_batcher_groups_queued_items_up_to_max_batch_size():
    with open_busy_batcher() as (batcher, batches, released):
        futures = [batcher.submit(item) for item in (2, 4, 5, 8, 10)]
        released.set()
        assert [f.result(TIMEOUT_SECONDS) for f in futures] == [0.5, 0.25, 0.2, 0.125, 0.1]
    assert batches == [[1], [2, 4, 5], [8, 10]]


def test_batcher_starts_full_batch_before_max_delay():
    options = {"max_batch_size": 2, "max_queue_size": 2, "max_delay_seconds": 3600}
    with closing(DynamicBatcher(lambda items: [items] * len(items), **options)) as batcher:
        futures = [batcher.submit(item) for item in "ab"]
        assert futures[0].result(TIMEOUT_SECONDS) == ["a", "b"]


def test_batcher_starts_partial_batch_after_max_delay():
    options = {"max_batch_size": 2, "max_queue_size": 2, "max_delay_seconds": 0.05}
    with closing(DynamicBatcher(lambda items: [time.monotonic()], **options)) as batcher:
        submit_time = time.monotonic()
        assert batcher.submit("a").result(TIMEOUT_SECONDS) >= submit_time + 0.05


def test_batcher_runs_one_batch_per_worker_concurrently():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    options = {"max_batch_size": 1, "max_queue_size": 2, "worker_count": 2}
    with closing(DynamicBatcher(lambda items: [barrier.wait()], **options)) as batcher:
        futures = [batcher.submit(item) for item in "ab"]
        assert {future.result(TIMEOUT_SECONDS) for future in futures} == {0, 1}


def test_batcher_raises_error_only_for_failing_item():
    with open_busy_batcher() as (batcher, _, released):
        first, failing, last = (batcher.submit(item) for item in (2, 0, 4))
        released.set()
        assert isinstance(failing.exception(TIMEOUT_SECONDS), ZeroDivisionError)
        assert (first.result(TIMEOUT_SECONDS), last.result(TIMEOUT_SECONDS)) == (0.5, 0.25)


def test_submit_raises_when_queue_is_full_until_item_is_cancelled():
    with open_busy_batcher(max_queue_size=1) as (batcher, batches, released):
        cancelled = batcher.submit(2)
        with pytest.raises(queue.Full):
            batcher.submit(4, block=False)
        assert cancelled.cancel()
        future = batcher.submit(4, block=False)
        released.set()
        assert future.result(TIMEOUT_SECONDS) == 0.25
    assert batches == [[1], [4]]


def test_submit_blocks_while_queue_is_full():
    with (
        open_busy_batcher(max_queue_size=1) as (batcher, _, released),
        ThreadPoolExecutor() as pool,
    ):
        batcher.submit(2)
        submission = pool.submit(batcher.submit, 4)
        with pytest.raises(TimeoutError):
            submission.result(0.05)
        released.set()
        assert submission.result(TIMEOUT_SECONDS).result(TIMEOUT_SECONDS) == 0.25


def test_close_cancels_queued_items_and_rejects_new_ones():
    with open_busy_batcher() as (batcher, batches, released):
        future = batcher.submit(2)
        future.add_done_callback(lambda _: released.set())
        batcher.close()
        assert future.cancelled()
        with pytest.raises(RuntimeError, match="closed"):
            batcher.submit(4)
    assert batches == [[1]]


def test_batcher_returns_each_result_to_its_caller_under_contention():
    options = {"max_batch_size": 4, "max_queue_size": 6, "max_delay_seconds": 1e-4}
    batcher = DynamicBatcher(lambda items: [-item for item in items], worker_count=3, **options)
    with closing(batcher), ThreadPoolExecutor(12) as pool:
        results = pool.map(lambda item: batcher.submit(item).result(TIMEOUT_SECONDS), range(500))
        assert list(results) == [-item for item in range(500)]
