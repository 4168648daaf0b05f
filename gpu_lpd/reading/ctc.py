"""CTC prefix beam search (Hannun et al. 2014), optionally constrained by patterns.

Many plates draw O like 0 and I like 1, so each pair is searched as one class. A hypothesis keeps
the likelier spelling, or the one that its pattern requires.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_lpd.reading.patterns import matches_token

BEAM_WIDTH = 12

_MIN_CLASS_PROBABILITY = 1e-3
_MIN_CONSTRAINED_PROBABILITY = 1e-4  # the likelier classes may not match the pattern
_MIN_PROBABILITY_RATIO = 1e-4  # to the best prefix
_CONFUSABLE_PAIRS = "0O", "1I"
_OTHER_SPELLING = {"0": "O", "O": "0", "1": "I", "I": "1"}


class Hypothesis(NamedTuple):
    """A text, and the sum of the probabilities of its alignments."""

    text: str
    probability: float


class _Candidate(NamedTuple):
    """A class that is likely enough at one step."""

    key: str  # its character, with O as 0 and I as 1
    spelling: str
    probability: float


_Step = tuple[float, list[_Candidate]]  # the blank's probability, and the other classes


def search_beams(
    probabilities: np.ndarray, alphabet: Sequence[str], tokens: Sequence[str] | None = None
) -> list[Hypothesis]:
    """Find the likeliest texts.

    Args:
        probabilities: float (steps, classes). Class 0 is the blank.
        alphabet: Each class's character.
        tokens: A parsed pattern that every text must match, or None.

    Returns:
        At most `BEAM_WIDTH` hypotheses, the likeliest first.
    """
    min_probability = _MIN_CLASS_PROBABILITY if tokens is None else _MIN_CONSTRAINED_PROBABILITY
    # For each prefix: the probabilities that it ends in a blank and in a character; its spelling.
    beams: dict[str, list] = {"": [1.0, 0.0, ""]}
    for blank, candidates in _list_steps(probabilities, alphabet, min_probability):
        extended = {p: [(b[0] + b[1]) * blank, 0.0, b[2]] for p, b in beams.items()}
        for prefix, (after_blank, after_character, text) in beams.items():
            for key, spelling, probability in candidates:
                mass = after_blank + after_character
                if prefix.endswith(key):  # without a blank between them, repeats merge
                    extended[prefix][1] += after_character * probability
                    mass = after_blank
                if tokens is None or (spelling := _choose_spelling(tokens, len(prefix), spelling)):
                    beam = extended.setdefault(prefix + key, [0.0, 0.0, text + spelling])
                    beam[1] += mass * probability
        beams = _prune_beams(extended) if candidates else extended
    return [
        Hypothesis(text, after_blank + after_character)
        for after_blank, after_character, text in beams.values()
        if tokens is None or len(text) == len(tokens)
    ]


def _list_steps(
    probabilities: np.ndarray, alphabet: Sequence[str], min_probability: float
) -> list[_Step]:
    """List each step's candidates. Consecutive steps without any are merged into one."""
    pooled, spellings = probabilities.copy(), {}
    for pair in _CONFUSABLE_PAIRS:
        digit, letter = map(alphabet.index, pair)
        spellings[digit] = pair, (probabilities[:, letter] > probabilities[:, digit]).tolist()
        pooled[:, digit] += pooled[:, letter]
        pooled[:, letter] = 0
    blanks = pooled[:, 0].tolist()
    pooled[:, 0] = 0

    step_indices, classes = np.nonzero(pooled >= min_probability)
    values = pooled[step_indices, classes].tolist()
    candidates: dict[int, list[_Candidate]] = {}
    for step, index, value in zip(step_indices.tolist(), classes.tolist(), values, strict=True):
        key = spelling = alphabet[index]
        if index in spellings:
            pair, is_letter = spellings[index]
            spelling = pair[is_letter[step]]
        candidates.setdefault(step, []).append(_Candidate(key, spelling, value))

    steps: list[_Step] = []
    for step, blank in enumerate(blanks):
        if step not in candidates and steps and not steps[-1][1]:
            steps[-1] = steps[-1][0] * blank, []
        else:
            steps.append((blank, candidates.get(step, [])))
    return steps


def _choose_spelling(tokens: Sequence[str], position: int, spelling: str) -> str:
    """Return the spelling that the pattern accepts at `position`, or "" if it accepts neither."""
    if position < len(tokens) and spelling.isalnum():
        for choice in spelling + _OTHER_SPELLING.get(spelling, ""):
            if matches_token(tokens[position], choice):
                return choice
    return ""


def _prune_beams(beams: dict[str, list]) -> dict[str, list]:
    ranked = sorted(beams.items(), key=lambda item: -(item[1][0] + item[1][1]))[:BEAM_WIDTH]
    minimum = _MIN_PROBABILITY_RATIO * (ranked[0][1][0] + ranked[0][1][1])
    return {prefix: beam for prefix, beam in ranked if beam[0] + beam[1] >= minimum}
