from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest

from gpu_lpd.reading.ctc import search_beams
from gpu_lpd.reading.patterns import PatternSet

ALPHABET = "_01278ABDIO"


def make_probabilities(steps):
    return np.array([[step.get(character, 0) for character in ALPHABET] for step in steps], float)


@pytest.mark.parametrize(
    ("steps", "text", "probability"),
    [
        ([{"A": 1}, {"A": 1}, {"_": 1}, {"A": 1}], "AA", 1),
        ([{"A": 1}, {"A": 0.5, "B": 0.5}, {"B": 1}], "AB", 1),  # both alignments spell AB
        ([{"A": 1}, {"_": 0.7, "7": 0.3}, {"B": 0.5, "8": 0.4, "_": 0.1}], "AB", 0.35),
        ([{"O": 0.35, "0": 0.25, "D": 0.4}], "O", 0.6),
        ([{"_": 1}], "", 1),
    ],
)
def test_search_beams_sums_all_alignments_of_best_text(steps, text, probability):
    best = search_beams(make_probabilities(steps), ALPHABET)[0]
    assert best == (text, pytest.approx(probability))


def test_search_beams_matches_exhaustive_enumeration():
    rows = np.random.default_rng(0).dirichlet(
        np.full(3, 4), 3
    )  # few enough texts to need no pruning
    steps, expected = [dict(zip("_AB", row, strict=True)) for row in rows], Counter()
    for path in product("_AB", repeat=len(steps)):
        text = "".join(character for character, _ in groupby(path)).replace("_", "")
        expected[text] += np.prod([step[c] for step, c in zip(steps, path, strict=True)])
    actual = search_beams(make_probabilities(steps), ALPHABET)
    assert actual[:5] == [(text, pytest.approx(p)) for text, p in expected.most_common(5)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("A9", [("B0", 0.1)]), ("9A", [("8O", 0.9)]), ("999", []), ("Ö9", [])],
)
def test_search_beams_returns_only_texts_that_match_pattern(pattern, expected):
    probabilities = make_probabilities([{"8": 0.9, "B": 0.1}, {"_": 1}, {"0": 1}])
    (tokens,) = PatternSet(pattern).token_lists
    assert search_beams(probabilities, ALPHABET, tokens) == expected
