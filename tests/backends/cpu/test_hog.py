import cv2
import numpy as np
import pytest
from support.models import PAPER_HOG, SPLIT_HOG, SQRT_HOG, make_random_model

from gpu_lpd.backends.cpu import hog, window_scores
from gpu_lpd.modeling.hog_config import HogConfig


def make_texture(height, width, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    return cv2.GaussianBlur(noise, (0, 0), 0.7)


def compute_paper_descriptor(window):
    """Prates et al. in floating point: 9 bins over π, 4 px cells, 2×2 blocks, L1."""
    window = window.astype(float)
    dx, dy = window[1:-1, 2:] - window[1:-1, :-2], window[2:, 1:-1] - window[:-2, 1:-1]
    bins = (np.arctan2(dy, dx) % np.pi // (np.pi / 9)).astype(int) % 9
    cells = np.zeros((9, 27, 9))
    for (y, x), magnitude in np.ndenumerate(np.hypot(dx, dy)):
        cells[y // 4, x // 4, bins[y, x]] += magnitude
    blocks = np.array([[cells[y : y + 2, x : x + 2].ravel() for x in range(26)] for y in range(8)])
    return blocks / blocks.sum(axis=2, keepdims=True)


def test_descriptor_matches_paper_within_quantization_error():
    window = make_texture(38, 110)
    actual = hog.compute_window_descriptor(window, PAPER_HOG)
    assert actual.size == 7488
    error = actual - 255 * compute_paper_descriptor(window)
    assert np.quantile(np.abs(error), 0.999) < 1.3  # the outliers lie on bin edges
    assert -0.6 < error.mean() < 0  # values are rounded down


@pytest.mark.parametrize(
    ("slope", "magnitude", "paper_bin", "centered_bin"),
    [
        ((3, 0), 6, 0, 0),
        ((0, 3), 6, 4, 4),
        ((3, 4), 10, 2, 2),
        ((-3, 4), 10, 6, 6),
        ((-3, -4), 10, 2, 2),
        ((-9, 1), 18, 8, 0),
    ],
)
def test_ramp_votes_in_its_orientation_bin(slope, magnitude, paper_bin, centered_bin):
    y, x = np.mgrid[:6, :6]
    ramp = (100 + slope[0] * x + slope[1] * y).astype(np.uint8)
    for hog_config, expected_bin in ((PAPER_HOG, paper_bin), (SQRT_HOG, centered_bin)):
        cell = hog.compute_cells_fused(ramp, hog_config)[0, :, 0]
        assert cell.tolist() == [
            16 * magnitude * (k == expected_bin) for k in range(hog_config.bins)
        ]


@pytest.mark.parametrize(
    ("slope", "votes"),
    [
        ((5, 0), [10, 0, 0, 0]),
        ((5, 2), [6, 4, 0, 0]),
        ((-1, 4), [0, 0, 6, 2]),
        ((-3, -3), [0, 6, 0, 0]),
    ],
)
def test_split_gradient_ramp_votes_in_axial_and_diagonal_bins(slope, votes):
    y, x = np.mgrid[:6, :6]
    ramp = (100 + slope[0] * x + slope[1] * y).astype(np.uint8)
    cell = hog.compute_cells_fused(ramp, SPLIT_HOG)[0, :, 0]
    assert cell.tolist() == [16 * vote for vote in votes]


@pytest.mark.parametrize("gray_level", [0, 255])
def test_flat_window_has_zero_descriptor(gray_level):
    assert not hog.compute_window_descriptor(
        np.full((38, 110), gray_level, np.uint8), PAPER_HOG
    ).any()


def test_edge_divides_block_equally_between_its_cells():
    window = np.zeros((10, 10), np.uint8)
    window[:, 3:] = 200
    block = hog.compute_window_descriptor(window, PAPER_HOG).ravel()
    assert np.flatnonzero(block).tolist() == [0, 18]
    assert block[0] == block[18] == 127


@pytest.mark.parametrize("hog_config", [PAPER_HOG, SQRT_HOG, SPLIT_HOG, HogConfig(cell_size=13)])
def test_integral_cells_match_fused_cells_despite_overflow(hog_config):
    pixels = np.random.default_rng(1).choice(np.uint8([0, 255]), (131, 977))
    side = hog_config.cell_size
    integral_cells = hog.compute_cells_integral(pixels, hog_config, 1)[::side, :, ::side]
    np.testing.assert_array_equal(integral_cells, hog.compute_cells_fused(pixels, hog_config))


@pytest.mark.parametrize("stride", [1, 4, 6, 8, 9, 50])
@pytest.mark.parametrize(
    "hog_config",
    [
        PAPER_HOG,
        SQRT_HOG,
        SPLIT_HOG,
        HogConfig(cell_size=6, cells_per_block=3),
        HogConfig(cells_per_block=1),
    ],
)
def test_score_windows_equals_descriptor_dot_template(hog_config, stride, monkeypatch):
    # Split the level into several bands and strips.
    monkeypatch.setattr(window_scores, "_MAX_BAND_CELLS", 1)
    monkeypatch.setattr(window_scores, "_MAX_STRIP_BLOCKS", 1)
    model = make_random_model(hog_config, templates=2, rows=3, columns=5)
    (width, height), pixels = model.window_size, make_texture(211, 97)
    scores = window_scores.score_windows(pixels, model, stride)
    assert scores.shape == ((209 - height) // stride + 1, 2, (95 - width) // stride + 1)
    for row in range(len(scores)):
        for column in (0, scores.shape[2] - 1):
            window = pixels[row * stride :, column * stride :][: height + 2, : width + 2]
            products = hog.compute_window_descriptor(window, hog_config).astype(int) * model.weights
            assert (scores[row, :, column] == products.sum(axis=(1, 2, 3)) + model.biases).all()
