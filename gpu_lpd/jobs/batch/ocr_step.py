"""The pipeline step that reads each plate's text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpu_lpd.detector import Detector
from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.engines import DetectionProvider
from gpu_lpd.jobs.batch.hooks import Step
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.saved_records import SavedRecords
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.modeling.recognizer import Recognizer
from gpu_lpd.reading import PlateReader, RapidReader
from gpu_lpd.reading.plate_images import PlateImage
from gpu_lpd.settings import Settings

_STORED_READER_NAMES: dict[type, str] = {RapidReader: "RapidReader", type(None): "recognizer"}
"""The names of the line readers in resume settings files. The values never change."""


def resolve_plate_reader(read: bool | PlateReader, patterns: str | Sequence[str]) -> PlateReader:
    """Return the reader for the options `read` and `patterns`, at least one of which is set."""
    if not read:
        raise LpdError("--pattern requires --read")
    if not isinstance(read, PlateReader):
        return PlateReader(patterns=patterns)
    if patterns:
        raise LpdError("read is a PlateReader: pass the patterns to its constructor")
    return read


def add_recognition(provider: DetectionProvider | None, reader: PlateReader) -> DetectionProvider:
    """Return `provider`, changed to run the reader's recognizer on its device if it can."""
    if isinstance(provider, SavedRecords):
        return provider
    if not isinstance(provider, Detector):
        return reader.add_recognition(provider or Settings.of())
    settings = reader.add_recognition(provider.settings)
    if settings is provider.settings or type(provider) is not Detector:
        return provider
    return Detector(settings, device=provider.device)


@dataclass(frozen=True)
class OcrStep(Step):
    """Gives each plate its text.

    Attributes:
        reader: Reads the plates.
        is_transcribed: Whether the plates come from `add_recognition`, and not from saved records.
        with_alternatives: Keep each plate's `alternatives`.
    """

    reader: PlateReader
    is_transcribed: bool = False
    with_alternatives: bool = False

    @property
    def description(self) -> str:
        return f"reading with {self.reader.description}"

    @property
    def settings(self) -> dict[str, Any]:
        line_reader, transcriber = self.reader.reader, self.reader.transcriber
        default_name = getattr(line_reader, "__qualname__", type(line_reader).__name__)
        name = _STORED_READER_NAMES.get(type(line_reader), default_name)
        settings: dict[str, Any] = {"read": name, "patterns": self.reader.patterns.specs}
        if transcriber and transcriber.recognizer.digest != Recognizer.load().digest:
            settings["recognizer"] = transcriber.recognizer.digest
        if self.with_alternatives:
            settings["alternatives"] = True
        return settings

    @property
    def is_picklable(self) -> bool:
        return isinstance(self.reader.reader, RapidReader | None)

    @property
    def assigns_track_ids(self) -> bool:
        return True

    def pages(self, source: Source, records: Sequence[Record]) -> list[Record]:
        images = PlateImage.iter_pages(source.location, len(records))
        return list(map(self._read_page, images, records))

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[FrameResult]:
        return self.reader.annotate_clip(
            frames, is_transcribed=self.is_transcribed, with_alternatives=self.with_alternatives
        )

    def _read_page(self, image: PlateImage, record: Record) -> Record:
        if not record.plates:
            return record
        readings = self.reader.read_plates(image, record.plates, is_transcribed=self.is_transcribed)
        plates = tuple(
            reading.attach_to(plate, with_alternatives=self.with_alternatives)
            for reading, plate in zip(readings, record.plates, strict=True)
        )
        return replace(record, plates=plates)
