"""A reference-counted context for temporarily changing a process-wide setting."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class RefCountedContext:
    """A context that threads share: the first entry applies a change, and the last exit reverts it.

    If each thread saved and restored the setting itself, one could restore another's change.
    A forked child starts with the change reverted, since the holding threads do not exist in it.
    Instances live as long as the process, and a thread must not fork inside the block.
    """

    def __init__(self, make_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._make_context, self._exit_stack = make_context, ExitStack()
        self._lock, self.ref_count = threading.Lock(), 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._reset_in_child,
            )

    def _reset_in_child(self) -> None:
        self.ref_count = 0
        self._lock.release()
        self._exit_stack.close()

    def __enter__(self) -> None:
        with self._lock:
            if not self.ref_count:
                self._exit_stack.enter_context(self._make_context())
            self.ref_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self.ref_count -= 1
            if not self.ref_count:
                self._exit_stack.close()
