"""Per-source processing other than detection: steps, the action and error handling."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.hooks import Action, Step
from gpu_lpd.jobs.batch.inputs import ResumeOffset, Source
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.media.video.reader import ReadOptions
from gpu_lpd.media.video.reconnect import ReconnectingReader
from gpu_lpd.utils.atomic_write import record_writes

SOURCE_ERRORS = (ImageError, MemoryError)  # these fail one source, not the run

DetectFrames = Callable[[Iterable[VideoFrame]], Iterator[FrameResult]]
"""Detects and tracks plates in a video's frames, preserving their order."""


@dataclass(frozen=True)
class JobSpec:
    """A job's steps, action and video read options. It is pickled and sent to the workers."""

    action: Action
    steps: tuple[Step, ...]
    read_options: ReadOptions
    manifest_path: Path | None = None  # where the action's file writes are recorded

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that affects the results, as JSON data."""
        settings: dict[str, Any] = {"every": self.read_options.every}
        for step in self.steps:
            settings |= step.settings
        return settings | self.action.settings

    @property
    def processes_images(self) -> bool:
        return bool(self.steps) or self.action.processes_images

    def process_image(self, source: Source, records: list[Record]) -> list[Record]:
        """Apply the steps and the action to an image.

        Args:
            source: The image.
            records: Its detections, one record per page, or a single error record.

        Returns:
            The final records, or one error record if a step or the action fails on this image.
        """
        if records[0].error is not None:
            return records
        try:
            for step in self.steps:
                records = step.pages(source, records)
            with record_writes(self.manifest_path):
                self.action.pages(source, records)
        except SOURCE_ERRORS as error:
            return [make_error_record(source, error)]
        return records

    def track_plates(
        self, detections: Iterable[tuple[VideoFrame, list[Plate]]]
    ) -> Iterator[FrameResult]:
        """Return the input of the first step, with track IDs unless that step assigns them."""
        from gpu_lpd.tracking import assign_track_ids  # imported lazily to reduce start-up time

        if self.steps and self.steps[0].assigns_track_ids:
            return (FrameResult(frame, tuple(plates), frozenset()) for frame, plates in detections)
        return assign_track_ids(detections)

    def process_video(
        self, source: Source, detect_frames: DetectFrames, stop_event: threading.Event | None = None
    ) -> Generator[Record]:
        """Decode a video, and apply detection, the steps and the action to its frames.

        Args:
            source: The video file or stream.
            detect_frames: Called with the frames of each connection.
            stop_event: A camera is reconnected until this is set.

        Yields:
            Each frame's record, and an error record for a failure or a lost connection.
        """
        start = source.resume_offset or ResumeOffset()
        last_track_id = start.last_track_id
        connections = ReconnectingReader(source.location, self.read_options, stop_event)
        try:
            for decoded_frames in connections:
                frames = detect_frames(_offset_frame_indices(decoded_frames, start))
                for step in self.steps:
                    frames = step.clip(source, frames)
                frames = _offset_track_ids(frames, last_track_id) if last_track_id else frames
                with record_writes(self.manifest_path):
                    for record in self.action.clip(source, frames):
                        last_track_id = max((last_track_id, *record.track_ids))
                        yield record
                if connections.disconnect_reason:
                    message = f"connection lost: {connections.disconnect_reason}"
                    now = datetime.now().astimezone()
                    yield Record(source.name, error=message, clock=now, is_live=True)
                    source = replace(source, resume_offset=start)  # keeps the files saved so far
        except SOURCE_ERRORS as error:
            yield make_error_record(source, error)


def _offset_frame_indices(
    decoded_frames: Iterator[VideoFrame], start: ResumeOffset
) -> Iterator[VideoFrame]:
    """Continue a resumed stream's frame indices; skip a recording's already processed frames."""
    if not start.next_frame:
        return decoded_frames
    if start.is_recording:
        return (frame for frame in decoded_frames if frame.index >= start.next_frame)
    return (replace(frame, index=start.next_frame + frame.index) for frame in decoded_frames)


def _offset_track_ids(frames: Iterator[FrameResult], offset: int) -> Iterator[FrameResult]:
    """Add `offset` to every track ID, to follow those of earlier runs and connections."""
    for frame in frames:
        plates = tuple(
            replace(plate, track=offset + track_id)
            for track_id, plate in frame.plates_by_track.items()
        )
        active_ids, settled_ids = (
            frozenset(offset + track_id for track_id in track_ids)
            for track_ids in (frame.active_track_ids, frame.settled_track_ids)
        )
        yield replace(
            frame, plates=plates, active_track_ids=active_ids, settled_track_ids=settled_ids
        )


def make_error_record(source: Source, error: Exception) -> Record:
    """Return the error record for `source`, without its machine-specific absolute path."""
    message = "not enough memory" if isinstance(error, MemoryError) else str(error)
    return Record(source.name, error=message.removeprefix(f"{source.location}: "))
