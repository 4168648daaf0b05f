"""Each stage of the texture method, on inputs with known results."""

import cv2
import numpy as np
import pytest

from gpu_lpd.methods.texture.boundary import find_plate_boundary
from gpu_lpd.methods.texture.characters import find_connected_components, is_character_candidate
from gpu_lpd.methods.texture.grouping import TextRow, group_characters
from gpu_lpd.methods.texture.segmentation import (
    compute_block_histograms,
    find_textured_blocks,
    iter_class_masks,
)


def test_find_textured_blocks_selects_only_striped_block():
    gray = np.full((128, 192), 90, np.uint8)
    gray[68:124, 132:188:4] = 200
    textured = find_textured_blocks(gray)
    assert textured.tolist() == [[False, False, False], [False, False, True]]
    [histogram] = compute_block_histograms(gray, textured)
    assert (histogram[200], histogram[90]) == (56 * 14, 64 * 64 - 56 * 14)


def test_class_masks_segment_text_under_uneven_illumination():
    foreground = np.zeros((64, 512), bool)
    foreground[16:48] = np.arange(512) % 16 < 5
    gray = (np.linspace(80, 250, 512) - 60 * foreground).astype(np.uint8)
    assert gray[foreground].max() > gray[~foreground].min()  # no global threshold separates them
    assert any(dark and np.array_equal(mask, foreground) for mask, dark in iter_class_masks(gray))


@pytest.mark.parametrize("density", [0.3, 0.5, 0.7])
def test_hole_counts_match_inner_contours(density):
    mask = (np.random.default_rng(0).random((41, 53)) < density).astype(np.uint8)
    boxes, holes = find_connected_components(mask)
    contours, [hierarchy] = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parents = hierarchy[:, 3]
    expected = [
        [*cv2.boundingRect(contours[i]), (parents == i).sum()] for i in np.flatnonzero(parents < 0)
    ]
    assert sorted(np.column_stack([boxes, holes]).tolist()) == sorted(expected)


@pytest.mark.parametrize(
    ("width", "height", "holes", "expected"),
    [
        (12, 20, 3, True),
        (3, 20, 0, True),
        (12, 20, 4, False),
        (2, 20, 0, False),
        (40, 20, 0, False),
        (6, 7, 0, False),
        (30, 60, 0, False),
    ],
)
def test_is_character_candidate_filters_by_geometry(width, height, holes, expected):
    assert is_character_candidate(
        np.array([[0, 0, width, height]]), np.array([holes])
    ).tolist() == [expected]


@pytest.mark.parametrize("rise", [-8, 0, 8])
def test_group_characters_joins_collinear_characters(rise):
    boxes = [(100 + 16 * i, 80 + rise * i, 12, 20) for i in (3, 0, 4, 1, 2)]
    outliers = [(180, 80 + rise * 5, 20, 40), (400, 80, 12, 20), (110, 300, 12, 20)]
    rows = list(group_characters(np.array(boxes + outliers)))
    assert rows == [TextRow(138, 90 + 2 * rise, 76, 20, rise / 16, 5)]


def test_group_characters_ignores_vertical_stack():
    assert not list(group_characters(np.array([(50, 24 * i, 12, 20) for i in range(5)])))


def test_find_plate_boundary_crosses_bar_and_stops_at_edge():
    gray = np.full((200, 500), 30, np.uint8)
    gray[80:120, 100:290] = gray[80:120, 310:400] = 220  # the plate, and a sign beside it
    gray[80:120, 215:218] = 30
    for x in 110, 130, 150, 170, 240, 260, 320, 340:
        gray[90:110, x : x + 14] = 30
        gray[93:107, x + 3 : x + 11] = 220
    boundary = find_plate_boundary(gray, TextRow(127, 100, 34, 20, 0, 2), dark_text=True)
    assert len(boundary.glyphs) == 6
    assert all(boundary.edges_visible)
    np.testing.assert_allclose(boundary.corners[[0, 2]], [(100, 80), (290, 120)], atol=1.5)
