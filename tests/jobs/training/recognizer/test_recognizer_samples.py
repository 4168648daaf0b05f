"""Rendered, spliced and real samples. None of these tests needs PyTorch or system fonts."""

import re

import numpy as np
import pytest

from gpu_lpd.jobs.training.recognizer.glyph_atlas import build_stroke_atlas
from gpu_lpd.jobs.training.recognizer.real_plates import RealPlate, assign_roles
from gpu_lpd.jobs.training.recognizer.rendering import render_crop
from gpu_lpd.jobs.training.recognizer.samples import CROP_SIZE, normalize_label
from gpu_lpd.jobs.training.recognizer.splicing import (
    find_character_boundaries,
    replace_province,
    splice_crop,
)
from gpu_lpd.jobs.training.recognizer.text_formats import generate_text
from gpu_lpd.modeling.recognizer import ALPHABET, PROVINCES

BACKGROUNDS = [np.zeros(CROP_SIZE[::-1], np.uint8)]
GRAY_LEVELS = dict(zip("ABC123", range(130, 250, 20), strict=True))
CENTERS = np.arange(46, 160, 20)


def make_bar_plate():
    """Draw each character of `GRAY_LEVELS` as a bar of its gray level, 8 px wide."""
    crop = np.full(CROP_SIZE[::-1], 20, np.uint8)
    for center, level in zip(CENTERS, GRAY_LEVELS.values(), strict=True):
        crop[22:58, center - 4 : center + 4] = level
    return crop


def read_bars(pixel_row):
    """Read the bars of which at least 5 px are visible."""
    characters = {level: character for character, level in GRAY_LEVELS.items()}
    columns = "".join(characters.get(level, " ") for level in pixel_row.tolist())
    columns = columns.lstrip(columns[0]).rstrip(columns[-1])  # a replicated edge is not a bar
    return "".join(re.findall(r"(\w)\1{4,}", columns))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mü-ab 12", "MUAB12"),
        ("Mu\u0308 12", "MU12"),
        ("А123ВС 77", "A123BC77"),
        ("ＡＢ１２", "AB12"),
        ("皖A·F3425", "皖AF3425"),
        ("12345|ا|6", "12345أ6"),
        ("123 هـ 4", "123ه4"),
        ("Ж123", ""),
        ("1234567890123", ""),
    ],
)
def test_normalize_label(text, expected):
    assert normalize_label(text) == expected


def test_generate_text_follows_the_format():
    rng = np.random.default_rng(0)
    texts = [generate_text(rng, "DL[XY]-*{2,4}") for _ in range(50)]
    assert all(re.fullmatch("DL[XY]-[A-Z0-9]{2,4}", text) for text in texts)
    assert {len(text) for text in texts} == {6, 7, 8}


def test_render_crop_is_seeded_and_labels_use_the_alphabet():
    atlas = build_stroke_atlas(np.random.default_rng(0), 2)
    samples = [render_crop(np.random.default_rng(seed), atlas, BACKGROUNDS) for seed in range(100)]
    crops, texts = zip(*samples, strict=True)
    assert np.array(crops).shape == (100, *CROP_SIZE[::-1])
    assert set("".join(texts)) <= set(ALPHABET[1:])
    assert any("?" in text for text in texts)
    assert not any("??" in text for text in texts)
    assert np.array_equal(render_crop(np.random.default_rng(7), atlas, BACKGROUNDS)[0], crops[7])


@pytest.mark.parametrize("is_inverted", [False, True])
def test_find_character_boundaries_finds_gaps_from_inexact_centers(is_inverted):
    crop = 255 - make_bar_plate() if is_inverted else make_bar_plate()
    boundaries = find_character_boundaries(crop, CENTERS + np.array([4, -4, 3, 4, -3, 0]))
    assert (boundaries[:-1] < CENTERS - 4).all()
    assert (boundaries[1:] >= CENTERS + 4).all()


def test_find_character_boundaries_rejects_touching_characters():
    crop = make_bar_plate()
    crop[36:44, CENTERS[4] : CENTERS[5]] = 230
    assert find_character_boundaries(crop, CENTERS) == []


def test_splice_crop_labels_match_the_pixels():
    rng, boundaries = np.random.default_rng(0), [*(CENTERS - 10), CENTERS[-1] + 10]
    labels = []
    for _ in range(100):
        crop, label = splice_crop(rng, make_bar_plate(), "ABC123", boundaries, BACKGROUNDS)
        is_two_row = len(label) > 6
        text = read_bars(crop[28]) + read_bars(crop[52]) if is_two_row else read_bars(crop[40])
        assert text == label.strip("?")
        labels.append(label)
    assert len(set(labels)) > 30
    assert max(map(len, labels)) > 6
    assert any(label[0] == "?" for label in labels)
    assert any(label[-1] == "?" for label in labels)


def test_replace_province_paints_the_labeled_glyph_over_the_first_character():
    rng, crop = np.random.default_rng(0), make_bar_plate()
    boundaries = [*(CENTERS - 10), CENTERS[-1] + 10]
    solid_provinces = PROVINCES[::2]
    atlas = {p: [np.full((4, 4), 255 * (p in solid_provinces), np.uint8)] for p in PROVINCES}
    for _ in range(10):
        replaced, label = replace_province(rng, crop, "皖BC123", boundaries, atlas)
        assert label[1:] == "BC123"
        assert (replaced[40, CENTERS[0]] > 100) == (label[0] in solid_provinces)
        assert np.array_equal(replaced[:, boundaries[1] :], crop[:, boundaries[1] :])


def test_assign_roles_trains_on_no_validation_text():
    def make_plate(dataset, text, score=1.0):
        return RealPlate(dataset, "", [], text, score)

    cases = [
        (make_plate("held out", "AB100"), "validation"),
        (make_plate("held out", "CD200", 0.6), "unused"),
        (make_plate("other", "ABI0O"), "unused"),
        (make_plate("other", "EF300"), "train"),
        (make_plate("other", "EF400", 0.6), "uncertain"),
        (make_plate("other", None), "negative"),
    ]
    plates, expected = zip(*cases, strict=True)
    padding = [make_plate("other", "ZZ999")] * 20  # the first detections are always held out
    assert assign_roles([*padding, *plates], "held out")[20:] == list(expected)
