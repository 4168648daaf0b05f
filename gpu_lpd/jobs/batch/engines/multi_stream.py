"""Process streams concurrently: one thread per stream, and one shared engine for detection."""

import math
import pickle
import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field

from gpu_lpd.backends.cuda.backend import SLOT_COUNT
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.inference.dynamic_batcher import DynamicBatcher
from gpu_lpd.jobs.batch.engines.local import LocalEngine
from gpu_lpd.jobs.batch.engines.remote import SHUTDOWN_TIMEOUT_SECONDS, RemoteEngine
from gpu_lpd.jobs.batch.engines.spool import RecordSpool
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.job_spec import JobSpec
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.utils.prefetch import prefetch_in_thread

_MAX_OPEN_RECORDINGS = 8  # open URLs that are not known to be cameras
_PREFETCH_FRAMES = 8  # for a recording; a camera's frames would become stale
_MAX_QUEUED_RECORDS = 64  # beyond this, cameras drop frames
_MAX_BATCH_SIZE = 64
_MAX_QUEUED_FRAMES = 256


@dataclass(eq=False)
class _StreamState:
    """The state of one stream in the ordered output."""

    source: Source
    is_camera: bool = False
    has_ended: bool = False
    spool: RecordSpool = field(default_factory=RecordSpool)  # until earlier recordings end
    spooled_count: int = 0


class MultiStreamEngine:
    """The `Engine` for a job with streams. Files are processed first.

    A camera's records are yielded immediately, and the records of recordings in sorted order.
    """

    def __init__(self, engine: LocalEngine | RemoteEngine, job_spec: JobSpec) -> None:
        self.description = engine.description
        self._engine, self._job_spec = engine, job_spec
        self._stop_event = threading.Event()
        self._events: queue.Queue[tuple[_StreamState, Record | Exception | None]] = queue.Queue(
            _MAX_QUEUED_RECORDS
        )
        self._running: set[_StreamState] = set()
        # Finite streams whose records have not all been yielded.
        self._ordered_streams: deque[_StreamState] = deque()
        is_local_gpu = isinstance(engine, LocalEngine) and engine.description != "cpu"
        self._batcher = DynamicBatcher(
            engine.detect_batch,
            max_batch_size=_MAX_BATCH_SIZE if engine.slot_count == 1 else 1,
            max_queue_size=_MAX_QUEUED_FRAMES,
            worker_count=SLOT_COUNT if is_local_gpu else engine.slot_count,
        )

    def iter_records(self, sources: Sequence[Source]) -> Generator[Record]:
        yield from self._engine.iter_records([source for source in sources if not source.is_stream])
        unopened = deque(source for source in sources if source.is_stream)
        max_frames_in_flight = math.ceil(self._engine.slot_count / max(len(unopened), 1))
        while unopened or self._running:
            while unopened and len(self._ordered_streams) < _MAX_OPEN_RECORDINGS:
                stream = _StreamState(unopened.popleft())
                self._running.add(stream)
                self._ordered_streams.append(stream)
                threading.Thread(
                    target=self._process_stream, args=(stream, max_frames_in_flight), daemon=True
                ).start()
            yield from self._receive_records(timeout=None)

    def drain_records(self) -> Iterator[Record]:
        self._stop_event.set()
        with suppress(queue.Empty):
            while self._running:
                yield from self._receive_records(timeout=SHUTDOWN_TIMEOUT_SECONDS)
        yield from self._engine.drain_records()

    def close(self) -> None:
        with closing(self._engine), closing(self._batcher), suppress(Exception):
            deque(self.drain_records(), maxlen=0)  # each stream saves its active tracks' crops

    def _receive_records(self, timeout: float | None) -> Iterator[Record]:
        """Wait for a stream's record, error or end, and yield the records that are now in order."""
        stream, event = self._events.get(timeout=timeout)
        if not isinstance(event, Record):
            stream.has_ended = True
            self._running.remove(stream)
            if event is not None:
                raise event
        elif stream.is_camera or stream is self._ordered_streams[0]:
            yield event
        elif event.is_live:
            yield from iter(stream.spool.get, None)
            yield event
        else:
            stream.spool.put(stream.spooled_count, pickle.dumps(event))
            stream.spooled_count += 1
        if isinstance(event, Record) and event.is_live and not stream.is_camera:
            stream.is_camera = True
            self._ordered_streams.remove(stream)
            stream.spool.close()
        while self._ordered_streams:
            first = self._ordered_streams[0]
            yield from iter(first.spool.get, None)
            if not first.has_ended:
                break
            self._ordered_streams.popleft().spool.close()

    def _process_stream(self, stream: _StreamState, max_frames_in_flight: int) -> None:
        """Run in the stream's thread, and queue its records, then its exception or None."""
        try:
            for record in self._job_spec.process_video(
                stream.source,
                lambda frames: self._job_spec.track_plates(
                    self._detect_frames(frames, max_frames_in_flight)
                ),
                self._stop_event,
            ):
                self._events.put((stream, record))
        except Exception as error:
            self._events.put((stream, error))
        else:
            self._events.put((stream, None))

    def _detect_frames(
        self, frames: Iterable[VideoFrame], max_frames_in_flight: int
    ) -> Iterator[tuple[VideoFrame, list[Plate]]]:
        """Read a camera's next frame only while it is under `max_frames_in_flight`."""
        free_slots = threading.Semaphore(max_frames_in_flight - 1)

        def submit_frames() -> Iterator[tuple[VideoFrame, Future]]:
            for frame in frames:
                yield frame, self._batcher.submit(frame.to_gray())
                if frame.is_live:
                    free_slots.acquire()

        pending = prefetch_in_thread(
            submit_frames(), max_frames_in_flight + _PREFETCH_FRAMES, stop_event=self._stop_event
        )
        with closing(pending):
            try:
                for frame, future in pending:
                    plates = future.result()
                    if frame.is_live:
                        free_slots.release()
                    yield frame, plates
            finally:
                free_slots.release(max_frames_in_flight + 1)  # unblocks the prefetch thread
