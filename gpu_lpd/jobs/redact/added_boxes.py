"""`redact --add`: masking imported boxes in addition to the detected plates."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpu_lpd.geometry.boxes import offset_tracks
from gpu_lpd.jobs.batch import Record, Source, Step
from gpu_lpd.jobs.redact.imported_detections import ImportedDetections
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame


@dataclass(frozen=True)
class AddBoxesStep(Step):
    """Appends the boxes of `imported` to each record. Other sources are unchanged."""

    imported: ImportedDetections

    @property
    def settings(self) -> dict[str, Any]:
        return {"added records": self.imported.to_dict()["records"]}

    def pages(self, source: Source, records: Sequence[Record]) -> list[Record]:
        """Return the page `records` of `source` with the imported boxes appended."""
        if source not in self.imported:
            return list(records)
        return [
            replace(record, plates=record.plates + added.plates)
            for record, added in zip(records, self.imported.replay_image(source), strict=True)
        ]

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[FrameResult]:
        """Yield the `frames` of `source` with the imported boxes appended.

        The imported boxes get the lowest track IDs, because only their count is known in advance.
        """
        if source not in self.imported:
            yield from frames
            return
        records = self.imported.get_records(source)
        plates = [plate for record in records for plate in record.plates + record.uncovered]
        offset = max((plate.track or 0 for plate in plates), default=0)
        offset += sum(plate.track is None for plate in plates)
        pending = deque[FrameResult]()  # `itertools.tee` would buffer dozens of decoded frames

        def iter_decoded_frames() -> Iterator[VideoFrame]:
            for frame in frames:
                pending.append(frame)
                yield frame.frame

        for added in self.imported.replay_video(source, iter_decoded_frames()):
            detected = pending.popleft()
            yield replace(
                detected,
                plates=offset_tracks(detected.plates, offset) + added.plates,
                uncovered=offset_tracks(detected.uncovered, offset),
                active_track_ids=added.active_track_ids
                | {track + offset for track in detected.active_track_ids},
            )
