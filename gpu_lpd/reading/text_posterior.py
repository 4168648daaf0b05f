"""`TextPosterior`: the text and character probabilities of one track's readings."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from gpu_lpd.reading.texts import (
    CONFIDENT_SCORE,
    ILLEGIBLE,
    SCORE_DECIMALS,
    Reading,
    fold,
    is_fragment,
)
from gpu_lpd.reading.transcription import MAX_ALTERNATIVES
from gpu_lpd.tracking.templates import MIN_TRUNCATION_RATIO

MAX_REPEAT_COUNT = 16
"""A reading is ignored once its text has this many times its weight."""

_MAX_WEIGHTED_SCORE = 0.95  # higher scores have equal weights, so that they can be outvoted
_MAX_GROUP_COUNT = 8
_MIN_WEIGHT_FRACTION = 0.001  # of the total, below which a reading cannot change the result
_MIN_SCORE = 10**-SCORE_DECIMALS
# The score that a longer text needs to supersede its fragment, relative to the fragment's.
_MIN_WIDER_SCORE_RATIO = 0.25  # if the plate had a larger aspect ratio
_MIN_LONGER_SCORE_RATIO = 0.5  # if the text has at least two more characters
_MIN_INSERTION_SCORE_RATIO = 0.95  # otherwise: one more character may be a bolt or an emblem

fold_cached = lru_cache(maxsize=4096)(fold)


def compute_weight(score: float) -> float:
    """Return a reading's weight: its squared odds, so one clear frame outweighs many blurred."""
    score = min(max(score, _MIN_SCORE), _MAX_WEIGHTED_SCORE)
    return (score / (1 - score)) ** 2


@dataclass(slots=True)
class _Group:
    """The readings that have the same best text."""

    key: str  # that text, folded
    frame_count: int = 0
    aspect_ratio: float = 0.0  # the largest of their plates'
    weight: float = 0.0
    weighted_score: float = 0.0
    is_misreading: bool = False  # whether the likeliest text was read again afterwards
    masses: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def supersedes(self, other: "_Group") -> bool:
        """Whether `other` is a truncated reading of this group's text."""
        if len(self.key) <= len(other.key) or not is_fragment(other.key, self.key):
            return False
        score, other_score = self.weighted_score / self.weight, other.weighted_score / other.weight
        is_repeated = self.frame_count > 1
        if self.aspect_ratio >= MIN_TRUNCATION_RATIO * other.aspect_ratio:
            is_credible = is_repeated or other_score < CONFIDENT_SCORE
            return is_credible and score >= _MIN_WIDER_SCORE_RATIO * other_score
        is_insertion = len(self.key) == len(other.key) + 1
        min_ratio = _MIN_INSERTION_SCORE_RATIO if is_insertion else _MIN_LONGER_SCORE_RATIO
        return is_repeated and score >= min_ratio * other_score


class TextPosterior:
    """The weighted mean of the N-best lists of one plate's readings.

    Errors in consecutive frames are correlated, so probabilities are averaged and not multiplied:
    repeating an uncertain reading does not raise its score. Truncated readings are excluded.

    Attributes:
        reading: The likeliest character at each position, and that text's probability.
        key: `reading.text`, folded; empty if no reading was legible.
        is_settled: Whether `reading` is confident, and at least two frames had its text.
    """

    def __init__(self) -> None:
        self.reading, self.key, self.is_settled = ILLEGIBLE, "", False
        self._groups: dict[str, _Group] = {}
        self._probabilities: dict[str, float] = {}  # by folded text
        self._total_weight = 0.0

    def add(
        self,
        reading: Reading,
        aspect_ratio: float,
        *,
        weight: float | None = None,
        frame_count: int = 1,
    ) -> None:
        """Add a reading of a plate with this `aspect_ratio`.

        Args:
            reading: Ignored if it is illegible.
            aspect_ratio: The plate's width divided by its height.
            weight: Defaults to `compute_weight(reading.score)`.
            frame_count: 0 for a second reading of the same text in the same frame.
        """
        if not reading.text:
            return
        key, weight = fold_cached(reading.text), weight or compute_weight(reading.score)
        if key == self.key:
            for other in self._groups.values():
                other.is_misreading = other.key != key
        if weight < _MIN_WEIGHT_FRACTION * self._total_weight and not is_fragment(self.key, key):
            if key == self.key and key in self._groups:
                self._groups[key].frame_count += frame_count
                self._update_is_settled()
            return
        group = self._get_group(key)
        group.frame_count += frame_count
        group.aspect_ratio = max(group.aspect_ratio, aspect_ratio)
        if group.weight < MAX_REPEAT_COUNT * weight:
            group.weight += weight
            group.weighted_score += weight * reading.score
            for text, probability in ((reading.text, reading.score), *reading.alternatives):
                group.masses[text] += weight * max(probability, _MIN_SCORE)
        elif group.frame_count > 2:
            return
        self._update_reading()

    def merge(self, other: "TextPosterior") -> None:
        """Add all readings of `other`."""
        for key, source in other._groups.items():
            group = self._get_group(key)
            group.frame_count += source.frame_count
            group.aspect_ratio = max(group.aspect_ratio, source.aspect_ratio)
            if group.weight < MAX_REPEAT_COUNT * source.weight / max(source.frame_count, 1):
                group.weight += source.weight
                group.weighted_score += source.weighted_score
                for text, mass in source.masses.items():
                    group.masses[text] += mass
        if other._groups:
            self._update_reading()

    def compute_match_probability(self, other: "TextPosterior") -> float:
        """Return the probability that texts drawn from both posteriors are equal."""
        return sum(p * other._probabilities.get(key, 0) for key, p in self._probabilities.items())

    def is_known_misreading(self, key: str) -> bool:
        """Whether the folded text `key` was read, and then `self.key` again.

        Readings alternate between confusable characters, but never return to a car that has left.
        """
        return key in self._groups and self._groups[key].is_misreading

    def _get_group(self, key: str) -> _Group:
        if key not in self._groups:
            if len(self._groups) == _MAX_GROUP_COUNT:
                others = (group for group in self._groups.values() if group.key != self.key)
                del self._groups[min(others, key=lambda group: group.weight).key]
            self._groups[key] = _Group(key)
        return self._groups[key]

    def _update_reading(self) -> None:
        groups = list(self._groups.values())
        groups = [g for g in groups if not any(other.supersedes(g) for other in groups)]
        self._total_weight = sum(group.weight for group in groups)
        probabilities: defaultdict[str, float] = defaultdict(float)
        for group in groups:
            for text, mass in group.masses.items():
                probabilities[text] += mass / self._total_weight
        ranked = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
        self._probabilities, spellings = {}, dict[str, str]()
        for text in ranked:
            key = fold_cached(text)
            self._probabilities[key] = self._probabilities.get(key, 0) + probabilities[text]
            spellings.setdefault(key, text)

        text, score = ranked[0], 0.0
        if len(groups) > 1 and probabilities[text] <= 0.5:  # a majority wins at every position
            text, score = _decode_characters(
                (other, p) for other, p in probabilities.items() if len(other) == len(text)
            )
        self.key = fold_cached(text)
        score = max(round(self._probabilities.get(self.key, score), SCORE_DECIMALS), _MIN_SCORE)
        others = [
            (spellings[key], min(round(probability, SCORE_DECIMALS), score))
            for key, probability in self._probabilities.items()
            if key != self.key and probability >= _MIN_SCORE / 2
        ]
        others.sort(key=lambda pair: -pair[1])
        self.reading = Reading(text, score, tuple(others[:MAX_ALTERNATIVES]))
        self._update_is_settled()

    def _update_is_settled(self) -> None:
        is_repeated = self.key in self._groups and self._groups[self.key].frame_count > 1
        self.is_settled = is_repeated and self.reading.score >= CONFIDENT_SCORE


def _decode_characters(candidates: Iterable[tuple[str, float]]) -> tuple[str, float]:
    """Return the likeliest character at each position of equally long (text, probability) pairs.

    The returned probability treats the positions as independent.
    """
    columns: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    total = 0.0
    for text, probability in candidates:
        total += probability
        for position, character in enumerate(text):
            columns[position][character] += probability
    text = "".join(max(column, key=column.__getitem__) for column in columns.values())
    return text, total * math.prod(max(column.values()) / total for column in columns.values())
