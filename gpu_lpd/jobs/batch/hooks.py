"""The pipeline's extension points, which process each source after detection."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpu_lpd.jobs.batch.inputs import Inputs, ResumeOffset, Source
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.settings import Settings


class Step:
    """Transforms detections before they reach the action and the output records.

    The base class changes nothing. Steps are pickled and called in the same way as an `Action`.
    """

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that affects the results, as JSON data. Resuming requires equal values."""
        return {}

    @property
    def description(self) -> str:
        """A few words for the run's first log line, or none."""
        return ""

    @property
    def is_picklable(self) -> bool:
        """Whether the step can be sent to workers. False runs the whole job in this process."""
        return True

    @property
    def assigns_track_ids(self) -> bool:
        """Whether `clip` tracks the plates itself. As a job's first step, it gets no track IDs."""
        return False

    def for_photos(self, settings: Settings) -> Settings:
        """Return the detector settings for images, given the job's. Videos use the job's."""
        return settings

    def photo(self, source: Source, record: Record) -> Record:
        """Return the transformed `record` of an image, or of one of its pages."""
        return record

    def pages(self, source: Source, records: Sequence[Record]) -> list[Record]:
        """Return the transformed `records` of all pages of an image. Defaults to `photo`."""
        return [self.photo(source, record) for record in records]

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[FrameResult]:
        """Yield a video's transformed `frames` in order. A step may buffer them to look ahead."""
        return frames


class Action:
    """Writes a job's output files. The base class writes nothing; override the hooks you need.

    An action is pickled to the workers and called from several threads, so it must hold only
    absolute paths and settings, and no mutable state. It writes through `replacing`. An
    `ImageError` gives that source an error record, and the run continues; an `OSError`, such as a
    full disk, ends the run.
    """

    @property
    def media_directories(self) -> list[Path]:
        """The directories for output images and videos, which are excluded from the inputs."""
        return []

    @property
    def output_directories(self) -> list[Path]:
        """Every directory that the action writes to. They are locked during the run."""
        return self.media_directories

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that affects the results, as JSON data. Resuming requires equal values."""
        return {}

    @property
    def processes_images(self) -> bool:
        """Whether an image hook does any work. If not, images bypass the thread pool."""
        return type(self).photo is not Action.photo or type(self).pages is not Action.pages

    def results(self, source: Source) -> Iterable[Path]:
        """Return the paths that the action would write for `source`, whether or not they exist.

        None may be an input. An existing file requires `overwrite`, unless `resume` finds it
        unmodified since `replacing` wrote it.
        """
        return ()

    def list_all_results(self, sources: Sequence[Source]) -> Iterable[Path]:
        """Return the `results` of all `sources`. Override it to scan a directory only once."""
        return (path for source in sources for path in self.results(source))

    def get_resume_offset(self, stream: Source) -> ResumeOffset:
        """Return the frame index and track ID from which `stream` overwrites no saved file."""
        return ResumeOffset()

    def prepare(self, inputs: Inputs) -> None:
        """Called once in the main process, after validation and before the first source."""

    def photo(self, source: Source, record: Record) -> None:
        """Process a successfully decoded image. Called in a worker, in no fixed order."""

    def pages(self, source: Source, records: Sequence[Record]) -> None:
        """Process all `records` of one image, one per page. Defaults to `photo`."""
        for record in records:
            self.photo(source, record)

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[Record]:
        """Process a video's `frames`, and yield their records incrementally.

        For a truncated file, `frames` raises `ImageError` after the last valid frame. A stream is
        read on a thread of the main process, with one call per connection; a file may be read in a
        worker.
        """
        return (Record.from_frame(source.name, frame) for frame in frames)
