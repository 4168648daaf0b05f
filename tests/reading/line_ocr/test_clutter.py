import numpy as np
import pytest

from gpu_lpd.reading.line_ocr.clutter import remove_clutter

both_polarities = pytest.mark.parametrize("inverted", [False, True])


def draw_line(lefts, stroke=5):
    line = np.full((48, 128, 3), 230, np.uint8)
    for left in lefts:
        line[8:40, left : left + stroke] = 20
    return line


@both_polarities
@pytest.mark.parametrize("rows", [slice(18, 30), slice(20, 46)], ids=["a seal", "a tall emblem"])
def test_remove_clutter_removes_only_short_components(inverted, rows):
    clean = draw_line((20, 36, 90, 106))
    cluttered = clean.copy()
    cluttered[rows, 60:70] = 20
    np.testing.assert_allclose(remove_clutter(~cluttered if inverted else cluttered), clean, atol=1)


@both_polarities
def test_remove_clutter_keeps_polarity_of_bold_characters(inverted):
    bold = draw_line(range(8, 116, 12), stroke=8)
    np.testing.assert_allclose(remove_clutter(~bold if inverted else bold), bold, atol=1)


def test_remove_clutter_keeps_shaded_and_broken_characters():
    line = draw_line(range(8, 120, 16))
    line[:, 80:] //= 5
    line[22:25, 8:13] = 230
    strokes = (line == 20) | (line == 4)
    np.testing.assert_allclose(remove_clutter(line)[strokes], line[strokes], atol=1)
