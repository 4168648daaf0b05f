"""`Reading`, text normalization, and voting among several readings of one plate."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from gpu_lpd.geometry.boxes import Plate

CONFIDENT_SCORE = 0.9
"""A reading with at least this score can be acted on."""
MIN_TEXT_LENGTH = 2
MIN_PLATE_HEIGHT = 7
"""A plate that is fewer pixels tall is illegible."""
SCORE_DECIMALS = 3

_VOTE_EXPONENT = (
    3  # a vote's weight is its score to this power, so one clear view beats two blurred
)
_MIN_AFFIX_LENGTH = 3
_CONFUSABLE_DIGITS = str.maketrans("OI", "01")
_LATIN_HOMOGLYPHS = str.maketrans("АВЕКМНОРСТУХІΑΒΕΖΗΙΚΜΝΟΡΤΥΧØ", "ABEKMHOPCTYXIABEZHIKMNOPTYX0")


@dataclass(frozen=True)
class Reading:
    """The recognized text of one plate.

    Attributes:
        text: Capitals and digits, top row first; None if the plate is illegible.
        score: The probability that all of `text` is right, with O as 0 and I as 1.
        alternatives: Other (text, probability) pairs, in descending order of probability.
    """

    text: str | None
    score: float
    alternatives: tuple[tuple[str, float], ...] = ()

    @classmethod
    def from_plate(cls, plate: Plate) -> Self:
        """Return the reading that `attach_to` stored in `plate`."""
        return cls(plate.text, plate.text_score or 0.0, plate.alternatives or ())

    def attach_to(self, plate: Plate, *, with_alternatives: bool = False) -> Plate:
        """Return `plate` with this `text` and `text_score`, and optionally the `alternatives`."""
        alternatives = self.alternatives if with_alternatives else None
        return replace(plate, text=self.text, text_score=self.score, alternatives=alternatives)

    def scale(self, factor: float) -> Self:
        """Return the reading with every probability multiplied by `factor`."""
        alternatives = tuple((t, round(p * factor, SCORE_DECIMALS)) for t, p in self.alternatives)
        return type(self)(self.text, round(self.score * factor, SCORE_DECIMALS), alternatives)

    def limit(self, max_score: float) -> Self:
        """Return the reading, scaled down if its score exceeds `max_score`."""
        return self.scale(max_score / self.score) if self.score > max_score else self


ILLEGIBLE = Reading(None, 0.0)


def normalize_text(text: str) -> str:
    """Return `text` in capitals, without spaces or punctuation."""
    return "".join(filter(str.isalnum, text.upper()))


def fold(text: str) -> str:
    """Return the normalized `text` with O as 0 and I as 1, which many plates draw identically.

    Compare texts by this key.
    """
    return normalize_text(text).translate(_CONFUSABLE_DIGITS)


def latinize(character: str) -> str:
    """Map an accented Latin letter, or a Cyrillic or Greek homoglyph, to its A to Z capital."""
    capital = character.upper()
    base = unicodedata.normalize("NFD", capital)[0].translate(_LATIN_HOMOGLYPHS)
    return base if base.isascii() else capital


def vote_hypotheses(readings: Iterable[Reading]) -> Reading:
    """Return the text with the most weight among `readings` of one plate.

    Their errors are correlated, so repeating an uncertain reading does not raise its score.
    Competing texts lower the score, and illegible readings are ignored.
    """
    groups: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        if reading.text and reading.score >= 10**-SCORE_DECIMALS:
            groups[fold(reading.text)].append(reading)
    if not groups:
        return ILLEGIBLE
    best = max(groups.values(), key=lambda group: _sum_scores(group, _VOTE_EXPONENT))
    text = max(best, key=lambda one: _sum_scores([r for r in best if r.text == one.text])).text
    weighted_mean = _sum_scores(best, _VOTE_EXPONENT + 1) / _sum_scores(best, _VOTE_EXPONENT)
    vote_fraction = _sum_scores(best) / sum(map(_sum_scores, groups.values()))
    return Reading(text, round(weighted_mean * vote_fraction, SCORE_DECIMALS))


@lru_cache(maxsize=4096)
def is_fragment(part: str, whole: str) -> bool:
    """Return whether the folded text `part` may be `whole` with some characters hidden.

    The character at a cut end may be misread, since it can be half hidden.
    """
    if not MIN_TEXT_LENGTH <= len(part) < len(whole):
        return False
    remaining = iter(whole)
    return all(character in remaining for character in part) or (
        len(part) > _MIN_AFFIX_LENGTH and (whole.startswith(part[:-1]) or whole.endswith(part[1:]))
    )


def _sum_scores(readings: list[Reading], exponent: int = 1) -> float:
    return sum(reading.score**exponent for reading in readings)
