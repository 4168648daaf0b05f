"""The plate formats that a site expects, such as AAA9999."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from gpu_lpd.errors import LpdError
from gpu_lpd.reading.texts import Reading, latinize

MISMATCH_SCORE_FACTOR = 0.5
"""Multiplies the score of a text that matches no pattern."""

_SEPARATORS = re.compile(r"[ .·|-]")
_TOKEN = re.compile(r"\\?[^\W_]|\?")
# Confusable characters, and the factor on the score when one is substituted for the other.
_SUBSTITUTION_FACTORS = {"O0": 1.0, "I1": 1.0, "B8": 0.8, "S5": 0.8, "Z2": 0.8, "G6": 0.8}
_CYRILLIC_A, _GREEK_A = "А", "Α"


class PatternSet:
    """Plate formats: `A` is a letter, `9` a digit, `?` either, and any other character is literal.

    Raises:
        LpdError: A pattern is empty or has other punctuation.
    """

    def __init__(self, patterns: str | Sequence[str] = ()) -> None:
        self.specs = [patterns] if isinstance(patterns, str) else list(patterns)
        self.token_lists = [_parse_pattern(pattern) for pattern in self.specs]

    def limit_score(self, reading: Reading) -> Reading:
        """Cap the score at `MISMATCH_SCORE_FACTOR` if the text matches no pattern."""
        text = reading.text or ""
        is_match = any(
            len(text) == len(tokens) and all(map(matches_token, tokens, text))
            for tokens in self.token_lists
        )
        return reading if is_match or not self.specs else reading.limit(MISMATCH_SCORE_FACTOR)

    def apply(self, reading: Reading) -> Reading:
        """Respell a finished `reading` by its closest pattern, or lower its score if none fits."""
        if not self.specs or (text := reading.text) is None:
            return reading
        respelled, factor = max(
            filter(None, (_respell_text(text, tokens) for tokens in self.token_lists)),
            key=lambda fit: (fit[1], sum(map(str.__eq__, fit[0], text))),
            default=(text, MISMATCH_SCORE_FACTOR),
        )
        return Reading(respelled, reading.score * factor)


def matches_token(token: str, character: str) -> bool:
    """Return whether one position of a pattern accepts `character`."""
    if token == "A":
        return character.isalpha()
    if token == "9":
        return character.isdigit()
    return token == "?" or latinize(character) == token[-1]


def _parse_pattern(pattern: str) -> list[str]:
    """Return one token per character of the plate: `A`, `9`, `?`, or a backslash and a literal."""
    compact = _SEPARATORS.sub("", unicodedata.normalize("NFC", pattern).upper())
    compact = compact.replace(_CYRILLIC_A, "A").replace(_GREEK_A, "A")
    tokens = _TOKEN.findall(compact)
    if not tokens or "".join(tokens) != compact:
        raise LpdError(
            f"bad pattern {pattern!r}: use A for a letter, 9 for a digit and ? for either,"
            " as in AAA9999"
        )
    return [t if t in ("A", "9", "?") else "\\" + latinize(t[-1]) for t in tokens]


def _respell_text(text: str, tokens: list[str]) -> tuple[str, float] | None:
    """Return `text` with the substitutions that `tokens` require, and their factor on the score."""
    if len(text) != len(tokens):
        return None
    respelled, factor = "", 1.0
    for character, token in zip(text, tokens, strict=True):
        choices = (c for c in _iter_substitutions(character) if matches_token(token, c[0]))
        if (choice := next(choices, None)) is None:
            return None
        respelled, factor = respelled + choice[0], factor * choice[1]
    return respelled, factor


def _iter_substitutions(character: str) -> Iterator[tuple[str, float]]:
    yield character, 1.0
    for pair, factor in _SUBSTITUTION_FACTORS.items():
        if character in pair:
            yield pair.replace(character, ""), factor
