"""The score of a plate boundary: logistic regression on ten features."""

import math

import numpy as np

from gpu_lpd.methods.texture.boundary import PlateBoundary
from gpu_lpd.methods.texture.strip import TEXT_BOTTOM, TEXT_TOP

BIAS = -11.9
FEATURE_WEIGHTS = {
    "aligned_glyph_count": 0.35,
    "multi_stroke_glyph_count": 0.55,
    "excess_glyph_count": -1.2,
    "dark_text": 1.1,
    "visible_edge_count": 0.6,
    "margin_foreground_fraction": -3.5,
    "glyph_foreground_fraction": 2.3,
    "background_std": -9.3,
    "gradient_anisotropy": -1.35,
    "log_height": 2.1,
}
LEGIBLE_HEIGHT = 30  # pixels; taller characters do not raise the score


def compute_plate_score(features: dict[str, float]) -> float:
    """Map the result of `compute_features` to a score in [0, 1]."""
    logit = BIAS + sum(FEATURE_WEIGHTS[name] * value for name, value in features.items())
    return 1 / (1 + math.exp(-logit))


def compute_features(boundary: PlateBoundary, height: float) -> dict[str, float]:
    """Return each feature of `FEATURE_WEIGHTS`. `height` is the character height in pixels."""
    x, y, glyph_width, glyph_height, glyph_area = boundary.glyphs.T
    first, last = x[0], (x + glyph_width).max()
    foreground = boundary.foreground[:, first:last]
    text = boundary.strip.pixels[TEXT_TOP:TEXT_BOTTOM, first:last]
    band = foreground[TEXT_TOP - 2 : TEXT_BOTTOM + 2]
    is_aligned = (abs(y - TEXT_TOP) <= 2) & (abs(y + glyph_height - TEXT_BOTTOM) <= 2)
    # Most characters have columns that cross two strokes; the bars of a grille have none.
    crossing_twice = np.concatenate([[0], ((band[1:] > band[:-1]).sum(axis=0) >= 2).cumsum()])
    is_multi_stroke = crossing_twice[x + glyph_width - first] - crossing_twice[x - first] >= 2
    row_fill = foreground.mean(axis=1)
    margin_fill = row_fill[TEXT_TOP - 4 : TEXT_TOP].min() + row_fill[TEXT_BOTTOM:][:4].min()
    background = text[~foreground[TEXT_TOP:TEXT_BOTTOM]]
    # In text, the mean vertical gradient is about half of the horizontal one.
    mean_dy, mean_dx = (abs(np.diff(text, axis=axis)).mean() + 0.01 for axis in (0, 1))
    return {
        "aligned_glyph_count": min(is_aligned.sum(), 6),
        "multi_stroke_glyph_count": min((is_aligned & is_multi_stroke).sum(), 5),
        "excess_glyph_count": min(max(len(x) - 10, 0), 10),
        "dark_text": boundary.strip.dark_text,
        "visible_edge_count": sum(boundary.edges_visible),
        "margin_foreground_fraction": margin_fill,
        "glyph_foreground_fraction": min(glyph_area.sum() / band.sum(), 1),
        "background_std": min(float(background.std()), 1) if background.size else 1,
        "gradient_anisotropy": abs(math.log(2 * mean_dy / mean_dx)),
        "log_height": math.log(min(height, LEGIBLE_HEIGHT)),
    }
