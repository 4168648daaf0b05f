"""Sharing a backend's stream slots among threads."""

import threading
from collections.abc import Sequence

from gpu_lpd.backends.cuda.stream_slot import StreamSlot


class SlotPool:
    """Lends each slot to one caller at a time. A single caller always gets the same slot back."""

    def __init__(self, slots: Sequence[StreamSlot]) -> None:
        self._slot_count = len(slots)
        self._idle = list(reversed(slots))  # a stack
        self._waiter_count = 0
        self._condition = threading.Condition(threading.Lock())

    def acquire(self, *, blocking: bool) -> StreamSlot | None:
        """Take an idle slot. Unless `blocking`, return None if there is none or a caller waits."""
        with self._condition:
            if blocking:
                self._wait_for_idle(1)
            elif self._waiter_count or not self._idle:
                return None
            return self._idle.pop()

    def release(self, slot: StreamSlot) -> None:
        """Return a slot that `acquire` gave."""
        with self._condition:
            self._idle.append(slot)
            if self._waiter_count:
                self._condition.notify_all()

    def free_memory(self) -> None:
        """Wait until every slot is idle, and free their device memory. The caller holds none."""
        with self._condition:
            self._wait_for_idle(self._slot_count)
            for slot in self._idle:
                slot.free_memory()

    def _wait_for_idle(self, slot_count: int) -> None:
        self._waiter_count += 1
        try:
            while len(self._idle) < slot_count:
                self._condition.wait()
        finally:
            self._waiter_count -= 1
