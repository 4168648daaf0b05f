"""Retrying a camera that is offline when a job with several cameras starts."""

import re
import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.job_spec import DetectFrames, JobSpec
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.video.reconnect import MAX_RECONNECT_DELAY_SECONDS, MIN_RECONNECT_DELAY_SECONDS

_LOGIN_REJECTED = re.compile(r"Server returned 40[13]")  # retries would lock the camera's account


@dataclass(frozen=True)
class RetryingJobSpec(JobSpec):
    """`JobSpec` for the threads of several streams.

    A job whose streams all fail to open ends, so that its supervisor can restart it. One live
    camera keeps the job running, so the streams that failed are then retried here.
    """

    _connecting: set[str] = field(default_factory=set)  # sources that await their first record
    _camera_found: threading.Event = field(default_factory=threading.Event)

    def process_video(
        self, source: Source, detect_frames: DetectFrames, stop_event: threading.Event | None = None
    ) -> Generator[Record]:
        stop_event = stop_event or threading.Event()
        error = yield from self._read_stream(source, detect_frames, stop_event)
        if error is None:
            return
        if not (_is_retryable(error) and self._wait_for_camera(stop_event)):
            yield error
            return
        yield replace(error, clock=datetime.now().astimezone(), is_live=True)
        delay = MIN_RECONNECT_DELAY_SECONDS
        while error and _is_retryable(error):
            if stop_event.wait(delay):
                return
            delay = min(2 * delay, MAX_RECONNECT_DELAY_SECONDS)
            error = yield from self._read_stream(source, detect_frames, stop_event)
        if error:
            yield replace(error, clock=datetime.now().astimezone(), is_live=True)

    def _read_stream(
        self, source: Source, detect_frames: DetectFrames, stop_event: threading.Event
    ) -> Generator[Record, None, Record | None]:
        """Yield the records of `source`, or return its error record if it gives no frame."""
        self._connecting.add(source.name)
        with closing(super().process_video(source, detect_frames, stop_event)) as records:
            try:
                first = next(records, None)
                if first is not None and first.is_live:
                    self._camera_found.set()
            finally:
                self._connecting.remove(source.name)
            if first is None or (first.error is not None and not first.is_live):
                return first
            yield first
            yield from records
        return None

    def _wait_for_camera(self, stop_event: threading.Event) -> bool:
        """Wait until a live stream opens or all attempts end; return whether one opened."""
        while (
            not stop_event.wait(MIN_RECONNECT_DELAY_SECONDS)
            and self._connecting
            and not self._camera_found.is_set()
        ):
            pass
        return self._camera_found.is_set()


def _is_retryable(record: Record) -> bool:
    return not _LOGIN_REJECTED.search(record.error or "")
