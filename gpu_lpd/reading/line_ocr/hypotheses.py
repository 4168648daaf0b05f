"""The crop variants of a plate, and the vote among their readings.

A list of hypotheses is in the order of the variants, and ends with the last one that was read.
"""

from statistics import median

from gpu_lpd.reading.line_ocr.rectification import CropVariant
from gpu_lpd.reading.texts import CONFIDENT_SCORE, ILLEGIBLE, Reading, fold, vote_hypotheses

PRIMARY_VARIANT = CropVariant(vertical_margin=0.25, horizontal_margin=0.02, width=128)
SECONDARY_VARIANTS = (
    CropVariant(vertical_margin=0.25, horizontal_margin=0, width=160, declutter=True),
    CropVariant(vertical_margin=0.15, horizontal_margin=-0.03, width=160, declutter=True),
    CropVariant(vertical_margin=0.15, horizontal_margin=-0.04, width=144, row=(0.17, 0.85)),
)
TIEBREAK_VARIANTS = (
    CropVariant(vertical_margin=0.25, horizontal_margin=0, width=176),
    CropVariant(vertical_margin=0.2, horizontal_margin=0.02, width=176, row=(0.17, 0.85)),
    # This one ends above a dealer's frame.
    CropVariant(vertical_margin=0.15, horizontal_margin=0, width=160, row=(0.15, 0.77)),
)
EARLY_EXIT_SCORE = 0.98  # a primary reading with this score needs no other variant
MIN_LEGIBLE_SCORE = 0.35
# A lower score is enough if this many variants give the same text.
_MIN_CONSENSUS_SCORE, _MIN_CONSENSUS_COUNT = 0.2, 3
_MIN_TIEBREAK_SCORE = 0.1


def select_reading(hypotheses: list[Reading]) -> Reading:
    """Return the winner of the vote among one plate's hypotheses, if it is legible."""
    winner = _remove_emblem(vote_hypotheses(hypotheses), hypotheses)
    best_score, vote_count = get_best_score(hypotheses), len(_filter_by_text(hypotheses, winner))
    has_consensus = best_score >= _MIN_CONSENSUS_SCORE and vote_count >= _MIN_CONSENSUS_COUNT
    return winner if best_score >= MIN_LEGIBLE_SCORE or has_consensus else ILLEGIBLE


def needs_tiebreak(hypotheses: list[Reading]) -> bool:
    """Return whether more variants could change the text, or refute a confident one."""
    is_disputed = len({fold(hypothesis.text or "") for hypothesis in hypotheses}) > 1
    return get_best_score(hypotheses) >= (_MIN_TIEBREAK_SCORE if is_disputed else CONFIDENT_SCORE)


def get_best_score(hypotheses: list[Reading]) -> float:
    return max((hypothesis.score for hypothesis in hypotheses), default=0.0)


def _remove_emblem(winner: Reading, hypotheses: list[Reading]) -> Reading:
    """Remove an inner character that all decluttered variants lack, if they score higher.

    The other variants outnumber them, but all show the same emblem. If those are confident, it is a
    small or worn character. At either end, it is a character that was removed with the border.
    """
    variants = zip(hypotheses[1:], SECONDARY_VARIANTS, strict=False)
    decluttered = [hypothesis for hypothesis, variant in variants if variant.declutter]
    clean, text = vote_hypotheses(decluttered), fold(winner.text or "")
    supporters = _filter_by_text(hypotheses, winner)
    is_emblem = (
        fold(clean.text or "") in {text[:i] + text[i + 1 :] for i in range(1, len(text) - 1)}
        and _filter_by_text(decluttered, clean) == decluttered
        and get_best_score(decluttered) > get_best_score(supporters)
        and median(hypothesis.score for hypothesis in supporters) < CONFIDENT_SCORE
    )
    return Reading(clean.text, winner.score) if is_emblem else winner


def _filter_by_text(hypotheses: list[Reading], reading: Reading) -> list[Reading]:
    return [h for h in hypotheses if fold(h.text or "") == fold(reading.text or "")]
