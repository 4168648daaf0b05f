"""Order-preserving prefetching and batching of iterables, in bounded memory."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from gpu_lpd.errors import ImageError

T = TypeVar("T")

_POLL_INTERVAL_SECONDS = 0.1


def prefetch(items: Iterable[T], depth: int) -> Iterator[T]:
    """Yield `items`, reading `depth` items ahead.

    If producing an item submits a task, `depth` tasks stay in flight.
    """
    window: deque[T] = deque()
    for item in items:
        window.append(item)
        if len(window) > depth:
            yield window.popleft()
    while window:
        yield window.popleft()


def prefetch_in_thread(
    items: Iterable[T], depth: int, *, stop_event: threading.Event | None = None
) -> Generator[T, None, None]:
    """Yield `items` from a producer thread, so that no item waits for the next to be produced.

    Args:
        items: The iterable. An exception from it is raised after the items that precede it.
        depth: The maximum number of queued items.
        stop_event: Once set, iteration ends without waiting for the next item.
    """
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    closed = threading.Event()

    def produce_items() -> None:
        end: BaseException = StopIteration()
        try:
            for item in items:
                ready.put((item, None))
                if closed.is_set():
                    return
        except BaseException as error:
            end = error
        if not closed.is_set():
            ready.put((None, end))

    def get_next_entry() -> tuple[Any, BaseException | None]:
        while stop_event is not None and not stop_event.is_set():
            with suppress(queue.Empty):
                return ready.get(timeout=_POLL_INTERVAL_SECONDS)
        return ready.get() if stop_event is None else (None, StopIteration())

    thread = threading.Thread(target=produce_items, daemon=True)
    thread.start()
    try:
        while (entry := get_next_entry())[1] is None:
            yield entry[0]
        if not isinstance(entry[1], StopIteration):
            raise entry[1]
    finally:
        closed.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # unblocks a producer that is waiting on a full queue
        thread.join(timeout=1)  # the producer may be blocked on a stalled stream


def iter_batches(
    items: Iterable[T],
    get_weight: Callable[[T], int],
    max_weight: int,
    *,
    max_items: int | None = None,
) -> Iterator[list[T]]:
    """Group consecutive items into batches.

    Args:
        items: The iterable. If it raises `ImageError`, the partial batch is yielded first.
        get_weight: Returns an item's weight, such as its pixel count.
        max_weight: A batch ends once its total weight reaches this value.
        max_items: A batch also ends at this length.
    """
    batch: list[T] = []
    total_weight = 0
    try:
        for item in items:
            batch.append(item)
            total_weight += get_weight(item)
            if total_weight >= max_weight or len(batch) == max_items:
                yield batch
                batch, total_weight = [], 0
    except ImageError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
