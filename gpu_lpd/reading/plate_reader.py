"""`PlateReader`: the built-in recognizer, with a second opinion for uncertain readings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpu_lpd.backends.cpu.recognizer import compute_plate_logits
from gpu_lpd.errors import LpdError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.geometry.quads import measure_sides
from gpu_lpd.media.image_inputs import ImageLike
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.methods.hog import HogMethod
from gpu_lpd.modeling.recognizer import Recognizer
from gpu_lpd.reading.fusion import fuse_readings, is_beyond_line_ocr
from gpu_lpd.reading.line_ocr.line_reader import LineReader
from gpu_lpd.reading.line_ocr.plate_ocr import LinePlateOcr
from gpu_lpd.reading.line_ocr.rapid_ocr import RapidReader, is_rapid_ocr_installed
from gpu_lpd.reading.line_ocr.rectification import RectifiedPlate
from gpu_lpd.reading.patterns import PatternSet
from gpu_lpd.reading.plate_images import PlateImage
from gpu_lpd.reading.texts import CONFIDENT_SCORE, Reading
from gpu_lpd.reading.track_voting import TextFeatures, TrackReadOptions
from gpu_lpd.reading.transcription import (
    EDGE_SCORE_FACTOR,
    Transcriber,
    Transcript,
    is_near_image_edge,
)
from gpu_lpd.settings import Settings
from gpu_lpd.tracking import assign_track_ids
from gpu_lpd.utils.cpu_threads import SINGLE_BLAS_THREAD

_MIN_ROTATED_LENGTH = 48  # px; a shorter illegible plate is not tried in other orientations
_MIN_ROTATED_SCORE = 0.5
_MAX_FRAGMENT_LENGTH = 3


class PlateReader:
    """Reads the text of detected plates. It is thread-safe.

    Args:
        patterns: The expected formats, such as `AAA9999`.
        recognizer: The path of a recognizer file, or a `Recognizer`. Defaults to the built-in one.
        second_opinion: Also read uncertain plates with RapidOCR, if the `ocr` extra is installed.
        reader: A function that reads lines of text. It replaces both the recognizer and RapidOCR.

    Raises:
        LpdError: A pattern is invalid, or `reader` is combined with `recognizer`.
        ModelError: The recognizer cannot be loaded.
    """

    def __init__(
        self,
        *,
        patterns: str | Sequence[str] = (),
        recognizer: str | Path | Recognizer | None = None,
        second_opinion: bool = True,
        reader: LineReader | None = None,
    ) -> None:
        self.patterns = PatternSet(patterns)
        self.transcriber: Transcriber | None = None
        if reader is None:
            if not isinstance(recognizer, Recognizer):
                recognizer = Recognizer.load(recognizer) if recognizer else Recognizer.load()
            self.transcriber = Transcriber(recognizer, self.patterns)
            reader = RapidReader() if second_opinion and is_rapid_ocr_installed() else None
        elif recognizer is not None:
            raise LpdError("pass either reader or recognizer: a reader replaces the recognizer")
        self.reader = reader
        self._line_ocr = None if reader is None else LinePlateOcr(reader, self.patterns)

    @property
    def description(self) -> str:
        """The readers in use, for a log line."""
        line_reader = "RapidOCR" if isinstance(self.reader, RapidReader) else "a custom reader"
        if self.transcriber is None:
            return line_reader
        return f"the recognizer and {line_reader}" if self.reader else "the recognizer alone"

    def read(self, picture: ImageLike, plates: Sequence[Plate]) -> list[Reading]:
        """Read the plates of one image.

        Args:
            picture: Anything that `Detector.detect` accepts. It is decoded only if it has a plate.
            plates: The plates in it.

        Returns:
            One reading per plate.

        Raises:
            ImageError: `picture` cannot be decoded.
        """
        return self.read_many([(picture, plates)])[0]

    def read_many(self, pairs: Iterable[tuple[ImageLike, Sequence[Plate]]]) -> list[list[Reading]]:
        """Like `read`, for (image, plates) pairs. A `reader` gets them in shared batches."""
        images = ((PlateImage.from_image(image), plates) for image, plates in pairs)
        if self.transcriber:
            return [self.read_plates(image, plates) for image, plates in images]
        return self._read_with_line_ocr(images)

    def annotate(self, picture: ImageLike, plates: Sequence[Plate]) -> list[Plate]:
        """Like `read`, but return the plates, each with its `text` and `text_score`."""
        return list(map(Reading.attach_to, self.read(picture, plates), plates))

    def annotate_clip(
        self,
        frames: Iterable[FrameResult],
        *,
        is_transcribed: bool = False,
        with_alternatives: bool = False,
    ) -> Iterator[FrameResult]:
        """Track the plates by their texts too, and give each its track's text so far.

        The recognizer reads every plate. The second opinion or a `reader` reads a few per track.

        Args:
            frames: From `Detector.detect_clip`. Their track IDs are replaced.
            is_transcribed: As in `read_plates`.
            with_alternatives: Also give each plate its track's `alternatives`.
        """
        has_recognizer = self.transcriber is not None

        def read_fully(frame: FrameResult, plate: Plate) -> Reading:
            return self.read_plates(PlateImage.from_frame(frame), [plate], is_transcribed=True)[0]

        def transcribe_frame(frame: FrameResult) -> Sequence[Plate]:
            plates = frame.plates
            if not has_recognizer or (
                is_transcribed and all(plate.alternatives is not None for plate in plates)
            ):
                return plates
            return self._annotate_with_recognizer(PlateImage.from_frame(frame), plates)

        options = TrackReadOptions(read_fully, has_recognizer, with_alternatives)
        detections = ((frame.frame, transcribe_frame(frame)) for frame in frames)
        return assign_track_ids(detections, partial(TextFeatures, options))

    def add_recognition(self, settings: Settings) -> Settings:
        """Return `settings` for a detector that also runs the recognizer, on its own device.

        They are unchanged where the readings would differ from those of `read`: for a region, which
        the detector crops, and for a method or model that regresses no corners.
        """
        method = settings.method
        if not (self.transcriber and type(method) is HogMethod and method.model.stages):
            return settings
        if settings.region is not None:
            return settings
        return replace(settings, method=HogMethod(method.model, self.transcriber))

    def read_plates(
        self, image: PlateImage, plates: Sequence[Plate], *, is_transcribed: bool = False
    ) -> list[Reading]:
        """Read `plates`, and decode `image` only if one of them needs it.

        Args:
            image: Their image.
            plates: The plates.
            is_transcribed: Whether to reuse the readings that they hold, which a detector with the
                settings of `add_recognition` gave them.
        """
        if self.transcriber is None:
            return self._read_with_line_ocr([(image, plates)])[0]
        readings = list(map(Reading.from_plate, plates))
        pending = [
            index
            for index, (plate, reading) in enumerate(zip(plates, readings, strict=True))
            if not (is_transcribed and plate.alternatives is not None)
            or self._needs_second_opinion(reading)
            or _needs_rotation(plate, reading)
        ]
        transcripts = self._transcribe(image, [plates[index] for index in pending])
        for index, transcript in zip(pending, transcripts, strict=True):
            readings[index] = self._finish_reading(image, plates[index], transcript)
        return readings

    def _annotate_with_recognizer(self, image: PlateImage, plates: Sequence[Plate]) -> list[Plate]:
        """Return `plates` as a detector with the settings of `add_recognition` gives them."""
        assert self.transcriber
        pairs = zip(plates, self._compute_logits(image, plates), strict=True)
        return [self.transcriber.annotate(plate, logits, image.size) for plate, logits in pairs]

    def _transcribe(self, image: PlateImage, plates: Sequence[Plate]) -> list[Transcript]:
        assert self.transcriber
        return list(map(self.transcriber.transcribe, plates, self._compute_logits(image, plates)))

    def _compute_logits(self, image: PlateImage, plates: Sequence[Plate]) -> Iterable[np.ndarray]:
        if not plates:
            return []
        assert self.transcriber
        corners = np.array([plate.corners for plate in plates])
        with SINGLE_BLAS_THREAD:
            return compute_plate_logits(image.octaves, corners, self.transcriber.recognizer)

    def _finish_reading(self, image: PlateImage, plate: Plate, transcript: Transcript) -> Reading:
        if _needs_rotation(plate, transcript.reading):
            corners = plate.corners
            rotations = [replace(plate, corners=corners[i:] + corners[:i]) for i in (1, 2, 3)]
            best = max(self._transcribe(image, rotations), key=lambda t: t.reading.score)
            if best.reading.score > max(_MIN_ROTATED_SCORE, transcript.reading.score):
                transcript = best
        factor = EDGE_SCORE_FACTOR if is_near_image_edge(plate, image.size) else 1
        reading = transcript.reading
        if self._line_ocr and self._needs_second_opinion(reading.scale(factor)):
            rectified = _rectify_plate(image, plate)
            reading = fuse_readings(transcript, self._line_ocr.check(rectified, reading.text))
        return self.patterns.limit_score(reading).scale(factor)

    def _needs_second_opinion(self, reading: Reading) -> bool:
        is_uncertain = reading.score < CONFIDENT_SCORE
        return self._line_ocr is not None and is_uncertain and not is_beyond_line_ocr(reading)

    def _read_with_line_ocr(
        self, images: Iterable[tuple[PlateImage, Sequence[Plate]]]
    ) -> list[list[Reading]]:
        assert self._line_ocr
        groups = [[_rectify_plate(image, plate) for plate in plates] for image, plates in images]
        readings = iter(self._line_ocr.read([plate for group in groups for plate in group]))
        return [
            [next(readings).scale(1 if plate.is_complete else EDGE_SCORE_FACTOR) for plate in group]
            for group in groups
        ]


def _needs_rotation(plate: Plate, reading: Reading) -> bool:
    """The recognizer reads at most a fragment on a plate that is upside down or on its side."""
    is_fragment = (
        len(reading.text or "") <= _MAX_FRAGMENT_LENGTH and reading.score < CONFIDENT_SCORE
    )
    return is_fragment and max(measure_sides(plate)) >= _MIN_ROTATED_LENGTH


def _rectify_plate(image: PlateImage, plate: Plate) -> RectifiedPlate:
    color, plate = image.locate_in_color(plate)
    is_complete = not is_near_image_edge(plate, (color.shape[1], color.shape[0]))
    return RectifiedPlate.from_image(color, plate, is_complete=is_complete)
