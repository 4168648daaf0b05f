import pytest

from gpu_lpd.errors import LpdError
from gpu_lpd.reading import Reading, fold
from gpu_lpd.reading.patterns import PatternSet
from gpu_lpd.reading.texts import is_fragment, vote_hypotheses


def test_fold_merges_confusable_characters():
    assert fold("io-10 b·é") == "1010BÉ"


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([], (None, 0)),
        ([(None, 0), (None, 0)], (None, 0)),
        ([("AB1", 1), (None, 0)], ("AB1", 1)),
        ([("AB1", 0.6)] * 9, ("AB1", 0.6)),
        ([("AB1", 1), ("AB1", 0.5), ("AB1", 0.5)], ("AB1", 0.9)),
        ([("AB1", 1), ("A81", 1)], ("AB1", 0.5)),
        ([("AB1", 0.5), ("AB1", 0.5), ("A81", 1)], ("A81", 0.5)),
        ([("ABI", 1), ("AB1", 1), ("AB1", 1)], ("AB1", 1)),
    ],
)
def test_vote_hypotheses_weights_readings_by_score(readings, expected):
    readings = [Reading(*reading) for reading in readings]
    assert vote_hypotheses(readings) == Reading(*expected)


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        *[(part, True) for part in ("KLM4", "827", "KL27", "KLM4B", "N4827")],
        *[(part, False) for part in ("", "K", "KLX", "KXM48", "KLM4827", "KLM4823", "7284")],
    ],
)
def test_is_fragment_allows_hidden_characters_and_one_misread_end(part, expected):
    assert is_fragment(part, "KLM4827") == expected


@pytest.mark.parametrize(
    ("patterns", "text", "expected"),
    [
        ([], "0AB12I4", ("0AB12I4", 1)),
        ("AAA-9999", "0AB12I4", ("OAB1214", 1)),
        (["aaa9999", "AAA9A99"], "ABC1D23", ("ABC1D23", 1)),
        (["AAA9999", "AAA9A99"], "ABC1I23", ("ABC1I23", 1)),
        ("AA 99", "8A12", ("BA12", 0.8)),
        (r"B\A??", "BAO1", ("BAO1", 1)),
        (r"B\A??", "BCO1", ("BCO1", 0.5)),
        ("AA99", "AB123", ("AB123", 0.5)),
        ("AA99", None, (None, 1)),
    ],
)
def test_pattern_respells_confusable_characters_by_position(patterns, text, expected):
    assert PatternSet(patterns).apply(Reading(text, 1)) == Reading(*expected)


@pytest.mark.parametrize("pattern", ["", "[A-Z]{3}", "AA*", "AA\\"])
def test_invalid_pattern_is_rejected(pattern):
    with pytest.raises(LpdError, match="bad pattern"):
        PatternSet([pattern])
