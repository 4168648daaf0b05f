"""Graceful shutdown on SIGINT (Ctrl-C), SIGTERM (`docker stop`) and SIGHUP (terminal closed)."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SHUTDOWN_EXCEPTIONS = (KeyboardInterrupt, SystemExit)
"""The exceptions that a shutdown signal raises."""

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_DEBOUNCE_SECONDS = 2.0  # signals within this time count as one: `timeout` sends two


class ShutdownHandler:
    """Converts the first signal into an exception, so that `finally` blocks flush their results."""

    def __init__(self) -> None:
        self._first_signal_time: float | None = None
        self._is_deferring = False
        self._deferred_exception: BaseException | None = None

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Install the handlers. Custom handlers and ignored signals are left unchanged."""
        with ExitStack() as stack:
            for signal_number in (
                _SIGNALS if threading.current_thread() is threading.main_thread() else ()
            ):
                if signal.getsignal(signal_number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(
                        signal.signal,
                        signal_number,
                        signal.signal(signal_number, self._handle_signal),
                    )
            yield

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Delay the exception until the block ends, unless the signal is repeated."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        deferred, self._deferred_exception = self._deferred_exception, None
        if deferred is not None:
            raise deferred

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        exception = (
            KeyboardInterrupt()
            if signal_number == signal.SIGINT
            else SystemExit(128 + signal_number)
        )
        if self._first_signal_time is None:
            self._first_signal_time = time.monotonic()
            if not self._is_deferring:
                raise exception
            self._deferred_exception = exception
        elif time.monotonic() - self._first_signal_time > _DEBOUNCE_SECONDS:
            raise exception
