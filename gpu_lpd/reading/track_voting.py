"""Re-identification by text, and the choice of the frames that get an expensive reading."""

import math
from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple, Self

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.reading.text_posterior import (
    MAX_REPEAT_COUNT,
    TextPosterior,
    compute_weight,
    fold_cached,
)
from gpu_lpd.reading.texts import CONFIDENT_SCORE, Reading, is_fragment
from gpu_lpd.tracking.appearance import AppearanceFeatures
from gpu_lpd.tracking.config import TrackerConfig
from gpu_lpd.tracking.templates import MIN_TRUNCATION_RATIO, measure_aspect_ratio

_MIN_IDENTIFYING_SCORE = 0.5
_MIN_MATCH_PROBABILITY = 0.1
_MIN_MISREAD_SIMILARITY = 0.6  # texts with a lower `SequenceMatcher.ratio` are different plates

_MIN_READ_LENGTH_PX = 28  # four per character
_MIN_QUALITY_GAIN = 1.3  # over the best frame that was read, for another to be read immediately
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS, _RETRY_BACKOFF = 0.3, 4.0, 3
_MAX_SECOND_OPINION_RETRIES = 3
_MIN_TENTATIVE_GAP_SECONDS = 0.4  # after this gap, a detection without the same text is tentative
# A second opinion includes the recognizer's reading, so it outweighs all repeats of that.
_SECOND_OPINION_WEIGHT_FACTOR = 4 * MAX_REPEAT_COUNT


class TrackReadOptions(NamedTuple):
    """How the plates of a video are read."""

    read_fully: Callable[[FrameResult, Plate], Reading]  # expensive
    has_recognizer: bool  # whether every plate holds the recognizer's reading
    with_alternatives: bool


class TextFeatures:
    """The `ReidFeatures` of a track's readings. Appearance decides where they are inconclusive."""

    def __init__(self, options: TrackReadOptions, config: TrackerConfig) -> None:
        self._options, self._config = options, config
        self._posterior, self._appearance = TextPosterior(), AppearanceFeatures(config)
        max_retries = _MAX_SECOND_OPINION_RETRIES if options.has_recognizer else math.inf
        self._scheduler = _ReadScheduler(max_retries)
        self._end_time = 0.0

    @property
    def timeout_seconds(self) -> float:
        if self._is_identifying:
            return self._config.text_timeout_seconds
        if self._posterior.key:
            return self._config.appearance_timeout_seconds
        return self._appearance.timeout_seconds

    @property
    def is_settled(self) -> bool:
        return self._posterior.is_settled

    @property
    def _is_identifying(self) -> bool:
        return self._posterior.reading.score >= _MIN_IDENTIFYING_SCORE

    def add_observation(self, frame: FrameResult, plate: Plate) -> None:
        self._appearance.add_observation(frame, plate)
        self._add_reading(frame, plate)

    def try_extend(self, frame: FrameResult, plate: Plate) -> bool:
        key = fold_cached(plate.text or "") if self._options.has_recognizer else ""
        if key and (key == self._posterior.key or _is_either_fragment(key, self._posterior.key)):
            self._appearance.extend(frame, plate)
        elif (
            (key and self._is_contradicted(key, plate.text_score or 0))
            or (self._is_identifying and frame.time - self._end_time >= _MIN_TENTATIVE_GAP_SECONDS)
            or not self._appearance.try_extend(frame, plate)
        ):
            return False
        self._add_reading(frame, plate)
        return True

    def is_same_plate(self, earlier: Self, *, is_nearby: bool) -> bool | None:
        posterior, other = self._posterior, earlier._posterior
        if posterior.key and other.key:
            if posterior.key == other.key:
                if is_nearby or (self._is_identifying and earlier._is_identifying):
                    return True
            elif _is_either_fragment(posterior.key, other.key):
                return is_nearby or None
            elif posterior.compute_match_probability(other) >= _MIN_MATCH_PROBABILITY:
                return True
            elif earlier._is_contradicted(posterior.key, posterior.reading.score):
                is_certain = self.is_settled or _is_dissimilar(posterior.key, other.key)
                return False if is_certain else None
        return self._appearance.is_same_plate(earlier._appearance, is_nearby=is_nearby)

    def merge(self, later: Self) -> None:
        self._end_time = later._end_time
        self._posterior.merge(later._posterior)
        self._appearance.merge(later._appearance)
        self._scheduler.merge(later._scheduler)

    def annotate(self, frame: FrameResult, plate: Plate, track_id: int) -> Plate:
        if self._options.has_recognizer and self._posterior.reading.score < CONFIDENT_SCORE:
            self._read_fully_if_due(frame, plate)
        reading = self._posterior.reading
        return replace(
            plate,
            track=track_id,
            text=reading.text,
            text_score=reading.score,
            alternatives=reading.alternatives if self._options.with_alternatives else None,
        )

    def _is_contradicted(self, key: str, score: float) -> bool:
        """Whether another text with this `score` is unlikely to be a misreading of the track's."""
        if self._posterior.is_known_misreading(key):
            return False
        if score >= CONFIDENT_SCORE and self.is_settled:
            return True
        is_comparable = score >= _MIN_IDENTIFYING_SCORE and self._is_identifying
        return is_comparable and _is_dissimilar(key, self._posterior.key)

    def _add_reading(self, frame: FrameResult, plate: Plate) -> None:
        self._end_time = frame.time
        if self._options.has_recognizer:
            self._posterior.add(Reading.from_plate(plate), measure_aspect_ratio(plate))
        else:
            self._read_fully_if_due(frame, plate)

    def _read_fully_if_due(self, frame: FrameResult, plate: Plate) -> None:
        selected = self._scheduler.select(frame, plate, is_settled=self.is_settled)
        if selected is None:
            return
        reading = self._options.read_fully(selected.frame, selected.plate)
        was_confident = self._posterior.reading.score >= CONFIDENT_SCORE
        if not self._options.has_recognizer:
            self._posterior.add(reading, selected.aspect_ratio)
        elif reading != (first := Reading.from_plate(selected.plate)):
            weight = _SECOND_OPINION_WEIGHT_FACTOR * compute_weight(max(reading.score, first.score))
            is_new_text = fold_cached(reading.text or "") != fold_cached(first.text or "")
            self._posterior.add(
                reading, selected.aspect_ratio, weight=weight, frame_count=int(is_new_text)
            )
        is_new = not was_confident or fold_cached(reading.text or "") != self._posterior.key
        self._scheduler.confirm_next = is_new and reading.score >= CONFIDENT_SCORE


class _Candidate(NamedTuple):
    quality: float
    aspect_ratio: float
    frame: FrameResult
    plate: Plate


class _ReadScheduler:
    """Selects a track's first frame, clearly better ones, and the best of each retry interval."""

    def __init__(self, max_retries: float) -> None:
        self.confirm_next = False  # select the next frame, which may settle a new, confident text
        self._remaining_retries = max_retries
        self._retry_time, self._retry_seconds = 0.0, _FIRST_RETRY_SECONDS
        self._best_quality, self._best_aspect_ratio = -1.0, 0.0  # of the selected frames
        self._candidate: _Candidate | None = None  # the best frame since the last selected one

    def select(self, frame: FrameResult, plate: Plate, *, is_settled: bool) -> _Candidate | None:
        """Consider one detection, and return the detection to read now, if any."""
        if max(plate.box[2:]) < _MIN_READ_LENGTH_PX:
            return None
        quality = plate.score * plate.box[2] * frame.is_fully_visible(plate)
        current = _Candidate(quality, measure_aspect_ratio(plate), frame, plate)
        is_better = quality > _MIN_QUALITY_GAIN * self._best_quality or (
            quality > 0 and current.aspect_ratio > MIN_TRUNCATION_RATIO * self._best_aspect_ratio
        )
        if not (is_better or self.confirm_next):
            if is_settled or self._remaining_retries <= 0:
                self._candidate = None
                return None
            if self._candidate is None or quality >= self._candidate.quality:
                self._candidate = current
            if frame.time < self._retry_time:
                return None
            current = self._candidate
            self._remaining_retries -= 1
        self._best_quality = max(self._best_quality, current.quality)
        self._best_aspect_ratio = max(self._best_aspect_ratio, current.aspect_ratio)
        self._candidate, self._retry_time = None, frame.time + self._retry_seconds
        if not self.confirm_next:
            self._retry_seconds = min(_RETRY_BACKOFF * self._retry_seconds, _MAX_RETRY_SECONDS)
        return current

    def merge(self, later: Self) -> None:
        self._best_quality = max(self._best_quality, later._best_quality)
        self._best_aspect_ratio = max(self._best_aspect_ratio, later._best_aspect_ratio)
        self.confirm_next |= later.confirm_next


def _is_either_fragment(first: str, second: str) -> bool:
    return is_fragment(first, second) or is_fragment(second, first)


def _is_dissimilar(first: str, second: str) -> bool:
    return SequenceMatcher(a=first, b=second).ratio() < _MIN_MISREAD_SIMILARITY
