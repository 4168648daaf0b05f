import pytest

from gpu_lpd.reading import Reading
from gpu_lpd.reading.text_posterior import TextPosterior


def accumulate(readings, aspect_ratios=None):
    posterior = TextPosterior()
    for reading, aspect_ratio in zip(readings, aspect_ratios or [4] * len(readings), strict=True):
        posterior.add(Reading(*reading), aspect_ratio)
    return posterior


@pytest.mark.parametrize(
    ("readings", "expected_text", "expected_score", "is_settled"),
    [
        ([(None, 0)] * 2, None, 0, False),
        ([("AB12", 1), (None, 0)], "AB12", 1, False),
        ([("AB12", 0.6)] * 500, "AB12", 0.6, False),
        ([("AB12", 0.99), ("AB12", 0.1)], "AB12", 0.99, True),
        ([("AB12", 1), ("A812", 1)], "AB12", 0.5, False),
        ([("A812", 0.6)] * 500 + [("AB12", 0.99)] * 3, "AB12", 0.96, True),
        ([("A812", 0.99)] + [("AB12", 0.99)] * 20, "AB12", 0.93, True),
        ([("ABI2", 1), ("AB12", 1), ("AB12", 1)], "AB12", 1, True),
    ],
)
def test_posterior_averages_by_confidence(readings, expected_text, expected_score, is_settled):
    posterior = accumulate(readings)
    assert (posterior.reading.text, posterior.is_settled) == (expected_text, is_settled)
    assert posterior.reading.score == pytest.approx(expected_score, abs=0.01)


def test_posterior_combines_characters_of_different_frames():
    reading = accumulate([("XLM482", 0.6), ("KLN482", 0.6), ("KLM483", 0.6)]).reading
    assert (reading.text, reading.score) == ("KLM482", pytest.approx(0.6 * (2 / 3) ** 3, abs=1e-3))


def test_posterior_sums_alternatives():
    readings = [(text, 0.4, (("AB12", 0.35),)) for text in ("A812", "AB17")]
    assert accumulate(readings).reading == Reading("AB12", 0.35, (("A812", 0.2), ("AB17", 0.2)))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("fragment", "aspect_ratio", "full_score"),
    [("KLM48", 4, 0.6), ("KLM482", 4, 0.97), ("KLM482", 3.4, 0.3), ("KLM4B", 3, 0.99)],
)
def test_posterior_excludes_confident_fragment(order, fragment, aspect_ratio, full_score):
    readings = [(fragment, 0.999)] * 50 + [("KLM4827", full_score)] * 2
    posterior = accumulate(readings[::order], ([aspect_ratio] * 50 + [4] * 2)[::order])
    assert posterior.reading == Reading("KLM4827", full_score)


def test_posterior_rejects_uncertain_insertion():
    posterior = accumulate([("KLM4827", 0.99)] * 5 + [("KLM14827", 0.6)] * 5)
    assert (posterior.reading.text, posterior.is_settled) == ("KLM4827", True)
