"""Decoding the recognizer's logits, and fusing the result with a second opinion."""

import numpy as np
import pytest

from gpu_lpd import Plate
from gpu_lpd.modeling.recognizer import ALPHABET, LOGIT_BITS, STEP_COUNT, Recognizer
from gpu_lpd.reading import CONFIDENT_SCORE, Reading
from gpu_lpd.reading.fusion import fuse_readings
from gpu_lpd.reading.patterns import PatternSet
from gpu_lpd.reading.texts import ILLEGIBLE
from gpu_lpd.reading.transcription import Transcriber, Transcript

RECOGNIZER = Recognizer.load()


def transcribe(*positions, patterns=()):
    """Each position is a character, or a mapping from characters to probabilities."""
    probabilities = np.full((STEP_COUNT, len(ALPHABET)), 1e-12)
    probabilities[:, 0] = 1
    for index, position in enumerate(positions):
        probabilities[2 * index] = 1e-12
        for character, value in ({position: 1} if isinstance(position, str) else position).items():
            probabilities[2 * index, ALPHABET.index(character)] = value
    logits = np.log(probabilities) * RECOGNIZER.temperature * (1 << LOGIT_BITS)
    transcriber = Transcriber(RECOGNIZER, PatternSet(patterns))
    return transcriber.transcribe(Plate((0, 0, 100, 25), 1.0), logits.round().astype(np.int32))


def test_transcribe_lists_alternatives_by_probability():
    reading = transcribe("A", {"B": 0.7, "8": 0.2, "_": 0.1}, "1").reading
    assert [reading.text, *dict(reading.alternatives)] == ["AB1", "A81", "A1"]
    probabilities = [reading.score, *dict(reading.alternatives).values()]
    assert probabilities == pytest.approx([0.7, 0.2, 0.1], abs=0.002)


def test_transcribe_scores_truncated_text_near_zero():
    for patterns in (), "AA9":
        transcript = transcribe("A", "B", "1", {"?": 0.99, "_": 0.01}, patterns=patterns)
        assert transcript.reading.text == "AB1"
        assert transcript.reading.score == pytest.approx(0.01, abs=0.002)
        assert transcript.completeness == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize("positions", [(), ("A",), ("?", "7")])
def test_transcribe_rejects_fewer_than_two_characters(positions):
    assert transcribe(*positions).reading == ILLEGIBLE


def test_pattern_promotes_less_likely_text():
    reading = transcribe("A", {"8": 0.7, "B": 0.3}, "O", patterns="AA9").reading
    assert (reading.text, reading.alternatives[0][0]) == ("AB0", "A8O")
    assert reading.score == pytest.approx(0.3 / (0.3 + 0.7 * 0.02), abs=0.002)


def test_text_that_matches_no_pattern_keeps_half_its_score():
    assert transcribe(*"AB123", patterns=["AA9", "AA99"]).reading == Reading("AB123", 0.5)


@pytest.mark.parametrize(
    ("pattern", "text"), [("MÜ-AA 9", "MUXY1"), ("Ä99", "A12"), ("К9АР", "K7BP"), ("9 أ 9", "1أ2")]
)
def test_pattern_accepts_umlauts_homoglyphs_and_arabic(pattern, text):
    assert transcribe(*text, patterns=pattern).reading == Reading(text, 1.0)
    assert PatternSet(pattern).apply(Reading(text, 1.0)) == Reading(text, 1.0)


def test_fusion_raises_score_on_agreement():
    fused = fuse_readings(Transcript(Reading("AB1", 0.8), 1.0), Reading("ABI", 0.8))
    assert fused == Reading("AB1", 0.96)


@pytest.mark.parametrize(("first_score", "second_score"), [(0.8, 0.9), (0.5, 1), (0.89, 1)])
def test_fusion_is_never_confident_on_disagreement(first_score, second_score):
    first = Transcript(Reading("AB1", first_score), 1.0)
    fused = fuse_readings(first, Reading("AB7", second_score))
    assert (fused.text, fused.alternatives[0][0]) == ("AB7", "AB1")
    assert fused.score < CONFIDENT_SCORE


def test_fusion_breaks_ties_by_first_readers_alternatives():
    first = Transcript(Reading("AB1", 0.55, (("AB7", 0.4),)), 1.0)
    assert fuse_readings(first, Reading("AB7", 0.5)).text == "AB7"
    assert fuse_readings(first, Reading("AB4", 0.5)).text == "AB1"


def test_fusion_is_never_confident_in_truncated_text():
    fused = fuse_readings(Transcript(Reading("AB1", 0.05), 0.05), Reading("AB1", 0.999))
    assert fused == Reading("AB1", 0.05)
