"""From the built-in recognizer's logits to a `Reading` with calibrated alternatives."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_lpd.geometry.boxes import TRUNCATION_MARGIN_HEIGHTS, ImageSize, Plate
from gpu_lpd.geometry.quads import measure_sides
from gpu_lpd.modeling.recognizer import ALPHABET, LOGIT_BITS, UNREADABLE, Recognizer
from gpu_lpd.reading.ctc import Hypothesis, search_beams
from gpu_lpd.reading.patterns import MISMATCH_SCORE_FACTOR, PatternSet
from gpu_lpd.reading.texts import (
    ILLEGIBLE,
    MIN_PLATE_HEIGHT,
    MIN_TEXT_LENGTH,
    SCORE_DECIMALS,
    Reading,
    fold,
)

MAX_ALTERNATIVES = 5
EDGE_SCORE_FACTOR = 0.5
"""Multiplies the score of a plate that the image edge may truncate."""

_MIN_LEGIBLE_PROBABILITY = 0.02
_MISMATCH_PRIOR = 0.02  # of a text that matches no pattern, relative to one that does
_CROP_MARGIN_HEIGHTS = 0.5  # an image with less margin at both ends of its plate is a plate crop
_MAX_CROP_OVERHANG_HEIGHTS = 0.25
_UNREADABLE_CLASS = ALPHABET.index(UNREADABLE)


class Transcript(NamedTuple):
    """A reading, and the probability that no character is hidden or cut off."""

    reading: Reading
    completeness: float


@dataclass(frozen=True)
class Transcriber:
    """Decodes the logits of `recognizer`. It is the `PlateTranscriber` of a detection engine."""

    recognizer: Recognizer
    patterns: PatternSet

    def annotate(self, plate: Plate, logits: np.ndarray, image_size: ImageSize) -> Plate:
        """Return `plate` with its `text`, `text_score` and `alternatives`."""
        reading = self.transcribe(plate, logits).reading
        if is_near_image_edge(plate, image_size):
            reading = reading.scale(EDGE_SCORE_FACTOR)
        return reading.attach_to(plate, with_alternatives=True)

    def transcribe(self, plate: Plate, logits: np.ndarray) -> Transcript:
        """Decode a plate's int32 (steps, classes) `logits`."""
        if min(measure_sides(plate)) < MIN_PLATE_HEIGHT:
            return Transcript(ILLEGIBLE, 1.0)
        scaled = (logits - logits.max(axis=1, keepdims=True)).astype(np.float32)
        scaled *= 1 / (self.recognizer.temperature * (1 << LOGIT_BITS))
        probabilities = np.exp(scaled, out=scaled)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        completeness = float((1 - probabilities[:, _UNREADABLE_CLASS]).prod())

        hypotheses = search_beams(probabilities, ALPHABET)
        matching_texts = None
        if self.patterns.specs:
            matching = self._search_patterns(probabilities)
            hypotheses = _apply_pattern_prior(hypotheses, matching, completeness)
            matching_texts = {hypothesis.text for hypothesis in matching}
        reading = _select_reading(hypotheses)
        if matching_texts is not None and reading.text not in matching_texts:
            reading = reading.scale(MISMATCH_SCORE_FACTOR)
        return Transcript(reading, completeness)

    def _search_patterns(self, probabilities: np.ndarray) -> list[Hypothesis]:
        """Return the texts that match a pattern, each once, in the spelling of the first."""
        by_key: dict[str, Hypothesis] = {}
        for tokens in self.patterns.token_lists:
            for hypothesis in search_beams(probabilities, ALPHABET, tokens):
                by_key.setdefault(fold(hypothesis.text), hypothesis)
        return list(by_key.values())


def is_near_image_edge(plate: Plate, image_size: ImageSize) -> bool:
    """Return whether the image edge may hide characters at one end of the plate."""
    (width, height), (a, b, c, d) = image_size, plate.corners
    plate_width, plate_height = measure_sides(plate)
    ends = ((a, d), (b, c)) if plate_width >= plate_height else ((a, b), (d, c))
    midpoints = (((x0 + x1) / 2, (y0 + y1) / 2) for (x0, y0), (x1, y1) in ends)
    unit = max(min(plate_width, plate_height), 1)
    near, far = sorted(min(x, y, width - x, height - y) / unit for x, y in midpoints)
    is_plate_crop = near > -_MAX_CROP_OVERHANG_HEIGHTS and far < _CROP_MARGIN_HEIGHTS
    return near <= TRUNCATION_MARGIN_HEIGHTS and not is_plate_crop


def _apply_pattern_prior(
    unconstrained: list[Hypothesis], matching: list[Hypothesis], completeness: float
) -> list[Hypothesis]:
    """Apply Bayes' rule. A text with hidden characters may match, so its prior is not reduced."""
    matching_keys = {fold(hypothesis.text) for hypothesis in matching}
    matching_mass = sum(hypothesis.probability for hypothesis in matching)
    total = 1 - (1 - _MISMATCH_PRIOR) * max(completeness - matching_mass, 0)
    weighted = [(text, probability) for text, probability in matching]
    for text, probability in unconstrained:
        if UNREADABLE in text:
            weighted.append((text, probability))
        elif fold(text) not in matching_keys:
            weighted.append((text, probability * _MISMATCH_PRIOR))
    return [Hypothesis(text, min(weight / total, 1)) for text, weight in weighted]


def _select_reading(hypotheses: list[Hypothesis]) -> Reading:
    """Choose the likeliest visible text. Its score is the probability that it is also complete."""
    visible: Counter[str] = Counter()
    for text, probability in hypotheses:
        visible[text.replace(UNREADABLE, "")] += probability  # type: ignore[assignment]
    ((text, probability),) = visible.most_common(1)
    if len(text) < MIN_TEXT_LENGTH or probability < _MIN_LEGIBLE_PROBABILITY:
        return ILLEGIBLE
    complete = {t: round(p, SCORE_DECIMALS) for t, p in hypotheses if UNREADABLE not in t}
    score = complete.pop(text, 0.0)
    others = ((t, min(p, score)) for t, p in complete.items() if len(t) >= MIN_TEXT_LENGTH)
    alternatives = sorted((pair for pair in others if pair[1]), key=lambda pair: -pair[1])
    return Reading(text, max(score, 10**-SCORE_DECIMALS), tuple(alternatives[:MAX_ALTERNATIVES]))
