"""Combining the built-in recognizer's reading with a second opinion from a line OCR model."""

from gpu_lpd.modeling.recognizer import CHINESE_SUFFIXES, MOROCCAN_LETTERS
from gpu_lpd.reading.texts import SCORE_DECIMALS, Reading, fold
from gpu_lpd.reading.transcription import MAX_ALTERNATIVES, Transcript

_BUILTIN_ONLY_CHARACTERS = frozenset(MOROCCAN_LETTERS + CHINESE_SUFFIXES)
_MAX_PROBABILITY = 0.99  # keeps the odds finite: neither reader is ever certain
# If the readers disagree, and each finds its text more likely than not, neither text is confident.
_MIN_DISPUTING_SCORE, _MAX_DISPUTED_SCORE = 0.5, 0.85


def is_beyond_line_ocr(reading: Reading) -> bool:
    """Return whether `reading` has characters that the second opinion cannot read."""
    return not _BUILTIN_ONLY_CHARACTERS.isdisjoint(reading.text or "")


def fuse_readings(first: Transcript, second: Reading) -> Reading:
    """Combine two readers whose errors are mostly independent.

    Each text's odds are the sum of its odds under both readers, and all texts then compete. So
    agreement raises the score, disagreement lowers it, and the first reader's alternatives break
    ties. The line OCR model cannot tell that characters are hidden, so the first reader's
    `completeness` limits the result.
    """
    if not second.text:
        return first.reading
    odds, spellings = {}, {}
    candidates = [(first.reading.text, first.reading.score), *first.reading.alternatives]
    for text, probability in candidates:
        if text:
            odds[fold(text)], spellings[fold(text)] = _compute_odds(probability), text
    key, second_odds = fold(second.text), _compute_odds(second.score)
    odds[key] = (1 + odds.get(key, 0)) * (1 + second_odds) - 1  # a noisy OR
    spellings.setdefault(key, second.text)

    total = (1 + sum(odds.values())) / max(first.completeness, 10**-SCORE_DECIMALS)
    ranked = sorted(odds, key=odds.__getitem__, reverse=True)[: 1 + MAX_ALTERNATIVES]
    (text, score), *others = (
        (spellings[k], round(odds[k] / total, SCORE_DECIMALS)) for k in ranked
    )
    alternatives = tuple(pair for pair in others if pair[1])
    fused = Reading(text, max(score, 10**-SCORE_DECIMALS), alternatives)
    is_disputed = (
        fold(first.reading.text or "") != key
        and min(first.reading.score, second.score) >= _MIN_DISPUTING_SCORE
    )
    return fused.limit(_MAX_DISPUTED_SCORE) if is_disputed else fused


def _compute_odds(probability: float) -> float:
    probability = min(probability, _MAX_PROBABILITY)
    return probability / (1 - probability)
