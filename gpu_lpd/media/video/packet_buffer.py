"""Buffer a live stream's packets on a background thread, so that detection never blocks it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import Packet

MAX_FRAME_AGE_SECONDS = 0.25  # an older frame is skipped if a later one has arrived

# Older packets are dropped without decoding when a keyframe arrives.
_MAX_PACKET_AGE_SECONDS = 2 * MAX_FRAME_AGE_SECONDS
_MAX_BUFFERED_PACKETS = 2000  # bounds memory if the stream has no keyframes
_MAX_INITIAL_BURST_SECONDS = 5.0  # of buffered video that a camera may send on connection
_MAX_LIVE_SPEED_RATIO = 2  # a source that sustains this multiple of real time is a file


class PacketBuffer:
    """Reads `packets` on a background thread, and iterates over them, dropping stale ones.

    Args:
        packets: The source's packets, ending with None.
        interval: The nominal frame interval, in seconds.
        start_time: The `time.monotonic()` at which the connection was requested.
        paced: Whether to deliver packets at playback speed, for a segmented stream.
        may_be_file: Whether to stop dropping packets if the source is much faster than real time.
        release: Closes the source. The background thread calls it after `close`.
    """

    def __init__(
        self,
        packets: Iterable["Packet | None"],
        interval: float,
        *,
        start_time: float,
        paced: bool,
        may_be_file: bool,
        release: Callable[[], None],
    ) -> None:
        self.is_file = False
        self.dropped_count = 0  # total packets dropped before the last yielded one
        self.arrival_time = time.monotonic()  # of the last yielded packet
        self._queue: deque[tuple[float, Packet | None]] = deque()
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._pending_drop_count = 0  # packets dropped since the last yielded one
        self._error: Exception | None = None
        self._start_time = start_time
        self._interval, self._paced, self._may_be_file = interval, paced, may_be_file
        threading.Thread(target=self._read_packets, args=(packets, release), daemon=True).start()

    def __iter__(self) -> Iterator["Packet | None"]:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue)
                self.arrival_time, packet = self._queue.popleft()
                self.dropped_count, self._pending_drop_count = (
                    self.dropped_count + self._pending_drop_count,
                    0,
                )
                self._condition.notify()
            if self._error:
                raise self._error
            yield packet
            if packet is None:
                return

    def is_stale(self, step: int) -> bool:
        """Whether the last yielded packet is stale and at least `step` later ones are queued."""
        is_stale = time.monotonic() - self.arrival_time > MAX_FRAME_AGE_SECONDS
        return is_stale and not self.is_file and len(self._queue) >= step

    def close(self) -> None:
        self._closed.set()
        with self._condition:
            self._condition.notify()

    def _read_packets(
        self, packets: Iterable["Packet | None"], release: Callable[[], None]
    ) -> None:
        due_time = media_time = 0.0
        try:
            for packet in packets:
                duration = self._get_duration(packet)
                if self._paced:
                    due_time = max(due_time + duration, time.monotonic())
                    self._closed.wait(due_time - time.monotonic())
                media_time += duration
                burst = 0 if packet is None else _MAX_INITIAL_BURST_SECONDS
                elapsed = time.monotonic() - self._start_time
                if self._may_be_file and media_time > _MAX_LIVE_SPEED_RATIO * elapsed + burst:
                    self.is_file = True
                self._enqueue(packet)
                if self._closed.is_set():
                    break
        except Exception as error:
            self._error = error
            self._enqueue(None)
        self._closed.wait()
        release()

    def _get_duration(self, packet: "Packet | None") -> float:
        if packet is None:
            return 0
        return float((packet.duration or 0) * (packet.time_base or 0)) or self._interval

    def _enqueue(self, packet: "Packet | None") -> None:
        with self._condition:
            now, queue = time.monotonic(), self._queue
            if self.is_file:
                self._condition.wait_for(
                    lambda: len(queue) < _MAX_BUFFERED_PACKETS or self._closed.is_set()
                )
            elif packet is not None and queue:
                is_too_old = packet.is_keyframe and now - queue[0][0] > _MAX_PACKET_AGE_SECONDS
                if is_too_old or len(queue) >= _MAX_BUFFERED_PACKETS:
                    self._pending_drop_count += len(queue)
                    queue.clear()
            queue.append((now, packet))
            self._condition.notify()
