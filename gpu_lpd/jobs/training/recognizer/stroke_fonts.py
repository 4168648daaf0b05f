"""Random monoline fonts, in the style of embossing dies.

Few plate typefaces are openly licensed. Nearly all are strokes of constant width with rounded
corners, so they are approximated by choosing a skeleton for each character, a corner radius and a
stroke width.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import choose_one

_RING = "50,0 100,0* 100,100* 0,100* 0,0* 50,0"
_BOWL = "0,100 0,0 100,0* 100,54* 0,54"
_SIX_BOWL = "0,100* 100,100* 100,42* 0,42"

# Skeletons are polylines separated by "|". Points are x,y in percent of the character cell, and "*"
# rounds a corner. A font picks one variant per character; a repeated variant is more frequent.
_SKELETONS = {
    "0": (
        *[_RING] * 9,
        *["100,34 100,100* 0,100* 0,0* 66,0 82,7"] * 2,  # FE-Schrift
        f"{_RING}|88,14 12,86",
    ),
    "1": (
        *["50,0 50,100"] * 3,
        *["14,24 60,0 60,100"] * 2,
        "30,12 56,0 56,100",
        "28,2 56,0 56,100",
        "20,18 52,0 52,100|16,100 88,100",
        "22,0 52,0 52,100|16,100 88,100",
        "4,28 52,0 52,100|0,100 100,100",
    ),
    "2": (
        "0,24 0,0* 100,0* 100,38* 0,100 100,100",
        "2,16 10,0* 100,0* 100,42* 2,94 2,100 100,100",
        "0,24 0,0* 100,0* 100,44* 0,66* 0,100 100,100",
        "0,22 0,0* 100,0* 100,50* 0,76* 0,100 100,100",
        "0,20 0,0* 100,0* 100,50* 0,54* 0,100 100,100",
    ),
    "3": (
        "0,18 0,0* 96,0* 96,48* 38,48|38,48 100,48* 100,100* 0,100* 0,80",
        "4,0 96,0* 96,48* 30,48|30,48 100,48* 100,100* 0,100",
        "2,0 96,0 40,40 100,40* 100,100* 0,100* 0,82",
        "2,0 96,0 36,42 100,42* 100,100* 20,100 0,92",
    ),
    "4": (
        "76,100 76,0 0,72 100,72",
        "74,100 74,0 62,0 0,66 0,74 100,74",
        "54,0 0,76 100,76|76,46 76,100",
        "62,0 0,70 0,76 100,76|78,54 78,100",
        "34,0 0,68 100,68|74,24 74,100",
        "4,0 0,64 100,64|78,4 78,100",
    ),
    "5": (
        "94,0 6,0 4,40 100,40* 100,100* 0,100* 0,80",
        "94,0 4,0 4,42 100,42* 100,100* 0,100",
        "92,0 14,0 4,48 26,36* 100,36* 100,100* 10,100* 0,84",
    ),
    "6": (
        *[f"98,18 98,0* 0,0* {_SIX_BOWL}"] * 2,
        f"80,0 0,0* {_SIX_BOWL}",
        "66,0 0,56* 0,100* 100,100* 100,42* 20,42",
        "72,0 6,16* 0,100* 100,100* 100,40* 24,40 2,52",
    ),
    "7": (
        *["0,0 100,0 30,100"] * 2,
        "0,16 0,0 100,0 34,100",
        "0,0 100,0 100,10 38,56* 36,100",
        "0,0 100,0 100,12 20,100",
    ),
    "8": (
        "50,48 6,48* 6,0* 94,0* 94,48* 50,48|50,48 100,48* 100,100* 0,100* 0,48* 50,48",
        "50,46 12,46* 12,0* 88,0* 88,46* 50,46|50,46 100,46* 100,100* 0,100* 0,46* 50,46",
        "50,48 4,36* 4,0* 96,0* 96,36* 50,48|50,48 100,60* 100,100* 0,100* 0,60* 50,48",
    ),
    "A": (
        *["0,100 50,0 100,100|16,72 84,72"] * 2,
        "0,100 40,0 60,0 100,100|14,70 86,70",
        "0,100 0,0* 100,0* 100,100|0,60 100,60",
    ),
    "B": (
        *["0,48 94,48* 94,0* 0,0 0,100 100,100* 100,48* 0,48"] * 2,
        "18,48 94,48* 94,0* 0,0|18,0 18,100|0,100 100,100* 100,48* 18,48",
    ),
    "C": (
        "100,24 100,0* 0,0* 0,100* 100,100* 100,76",
        "98,14 90,0* 0,0* 0,100* 90,100* 98,86",
        "96,0 0,0* 0,100* 96,100",
    ),
    "D": (*["0,0 100,0* 100,100* 0,100 0,0"] * 2, "0,0 100,0* 100,100* 0,100|20,0 20,100"),
    "E": ("100,0 0,0 0,100 100,100|0,50 78,50", "96,0 0,0 0,100 100,100|0,48 60,48"),
    "F": ("100,0 0,0 0,100|0,50 78,50", "100,14 100,0 0,0 0,100|0,48 64,48"),
    "G": (
        "100,22 100,0* 0,0* 0,100* 100,100* 100,52 52,52",
        "92,0 0,0* 0,100* 100,100 100,52 56,52",
        "96,14 88,0* 0,0* 0,100* 100,100* 100,56 60,56",
    ),
    "H": ("0,0 0,100|100,0 100,100|0,50 100,50",),
    "I": (
        "50,0 50,100",
        "50,0 50,100|22,0 78,0|22,100 78,100",
        "50,0 50,100|6,0 94,0|6,100 94,100",
    ),
    "J": (
        "96,0 96,100* 0,100* 0,72",
        "84,0 84,100* 8,100",
        "30,0 96,0 96,100* 0,100* 0,78",
    ),
    "K": (
        "0,0 0,100|96,0 0,64|36,42 100,100",
        "0,0 0,100|96,0 14,50 100,100",
        "0,0 0,100|0,50 36,50|96,0 36,50 100,100",
    ),
    "L": (*["0,0 0,100 100,100"] * 3, "0,0 0,100 100,100 100,86"),
    "M": (
        "0,100 0,0 50,62 100,0 100,100",
        "0,100 0,0 50,42 100,0 100,100",
        "0,100 0,0 50,90 100,0 100,100",
    ),
    "N": ("0,100 0,0 100,100 100,0", "0,100 0,0|0,10 100,84|100,100 100,0"),
    "O": (*[_RING] * 4, "50,0 84,0* 116,100* -16,100* 16,0* 50,0"),  # the last: FE-Schrift
    "P": (_BOWL, "0,100 0,0 100,0* 100,60* 0,60"),
    "Q": (f"{_RING}|54,68 108,104", f"{_RING}|44,64 84,108", f"{_RING}|62,82 104,112"),
    "R": (f"{_BOWL}|48,54 100,100", f"{_BOWL}|26,54 98,100", f"{_BOWL}|30,54 98,54* 98,100"),
    "S": (
        "98,22 98,0* 2,0* 2,42* 100,56* 100,100* 0,100* 0,78",
        "94,12 84,0* 2,0* 2,38* 100,60* 100,100* 12,100* 0,86",
        "96,18 96,0* 0,0* 0,48* 100,50* 100,100* 0,100* 0,82",
        "88,0 0,0* 0,44* 100,54* 100,100* 6,100",
    ),
    "T": (*["0,0 100,0|50,0 50,100"] * 4, "0,14 0,0 100,0 100,14|50,0 50,100"),
    "U": ("0,0 0,100* 100,100* 100,0",),
    "V": ("0,0 50,100 100,0", "0,0 42,100 58,100 100,0", "0,0 2,36 50,100 98,36 100,0"),
    "W": (
        "-4,0 22,100 50,20 78,100 104,0",
        "0,0 0,100 50,48 100,100 100,0",
        "0,0 16,100 50,44 84,100 100,0",
        "-6,0 22,100 50,0 78,100 106,0",
    ),
    "X": ("0,0 100,100|100,0 0,100",),
    "Y": ("0,0 50,54 100,0|50,54 50,100", "0,0 50,44 100,0|50,44 50,100"),
    "Z": ("2,0 100,0 0,100 100,100", "2,0 100,0 100,10 0,90 0,100 100,100"),
}
_HEIGHT, _MARGIN = 96, 32  # of the skeleton, in pixels
_CURVE_TIMES = np.linspace(0, 1, 9)[:, None]


@dataclass(frozen=True)
class _StrokeStyle:
    """Lengths are in pixels."""

    cell_width: float
    waist: float  # where the skeleton's y = 50 lies, in percent
    radii: np.ndarray  # of rounded corners, along x and y
    corner_weight: float  # of the rational Bézier curve: 0 is a chamfer, 0.71 an ellipse
    thickness: int
    has_square_ends: bool


def draw_stroke_font(rng: Generator) -> dict[str, np.ndarray]:
    """Draw a random font: a uint8 mask, with margins, for each digit and capital letter."""
    cell_width = rng.uniform(34, 60)
    radius = cell_width * min(rng.uniform(0.2, 0.8), 0.55)
    style = _StrokeStyle(
        cell_width=cell_width,
        waist=rng.uniform(46, 53),
        radii=np.array([radius, radius * choose_one(rng, (1, 1, 1, 1.3, 1.8))]),
        corner_weight=choose_one(rng, (0.71, 0.71, 0.71, 0.71, 0.71, 0.55, 0.9, 0.0)),
        thickness=round(cell_width * rng.uniform(0.17, 0.34) + 2),
        has_square_ends=rng.random() < 0.7,
    )
    if style.corner_weight == 0:
        style.radii[:] = cell_width * 0.25
    font = {
        name: _draw_glyph(choose_one(rng, variants), style) for name, variants in _SKELETONS.items()
    }
    font["9"] = np.ascontiguousarray(font["6"][::-1, ::-1])
    return font


def draw_random_ideograph(rng: Generator) -> np.ndarray:
    """Draw a uint8 mask of horizontal, vertical and diagonal strokes, like a Chinese character."""
    mask, thickness = np.zeros((_HEIGHT, _HEIGHT), np.uint8), int(rng.integers(5, 10))
    for _ in range(rng.integers(5, 14)):
        direction = choose_one(rng, ((1, 0), (1, 0), (0, 1), (0, 1), (0.4, 0.6), (-0.4, 0.6)))
        center, half = rng.integers(1, 8, 2) * _HEIGHT / 8, rng.uniform(0.1, 0.5) * _HEIGHT
        start, end = np.rint(center + np.outer((-half, half), direction)).astype(int).tolist()
        cv2.line(mask, start, end, 255, thickness)
    return mask


def draw_random_curve(rng: Generator) -> np.ndarray:
    """Draw a uint8 mask of one Bézier curve and up to two dots, like an Arabic letter."""
    mask, thickness = np.zeros((_HEIGHT, _HEIGHT), np.uint8), int(rng.integers(7, 13))
    t = _CURVE_TIMES
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    curve = weights @ (rng.uniform(0.1, 0.9, (4, 2)) * _HEIGHT)
    cv2.polylines(mask, [np.rint(curve).astype(np.int32)], False, 255, thickness)
    for center in rng.integers(thickness, _HEIGHT - thickness, (rng.integers(3), 2)).tolist():
        cv2.circle(mask, center, thickness * 2 // 3, 255, -1)
    return mask


def _draw_glyph(skeleton: str, style: _StrokeStyle) -> np.ndarray:
    mask = np.zeros((_HEIGHT + 2 * _MARGIN, round(style.cell_width) + 2 * _MARGIN), np.uint8)
    for stroke in skeleton.split("|"):
        tokens = stroke.split()
        is_rounded = [token.endswith("*") for token in tokens]
        points = np.array([token.rstrip("*").split(",") for token in tokens], float)
        points[:, 1] += (style.waist - 50) * (1 - np.abs(points[:, 1] / 50 - 1))
        points = points * (style.cell_width, _HEIGHT) / 100 + _MARGIN
        path = [
            _round_corner(points, is_rounded, index, style) if is_rounded[index] else point[None]
            for index, point in enumerate(points)
        ]
        cv2.polylines(
            mask, [np.rint(np.vstack(path)).astype(np.int32)], False, 255, style.thickness
        )
        for index, (x, y) in enumerate(np.rint(points).astype(int)):
            is_on_edge = _MARGIN in (y, y - _HEIGHT) or index in (0, len(points) - 1)
            if style.has_square_ends and is_on_edge and not is_rounded[index]:
                half = style.thickness // 2
                mask[y - half : y + half + 1, x - half : x + half + 1] = 255
    return mask


def _round_corner(
    points: np.ndarray, is_rounded: list[bool], index: int, style: _StrokeStyle
) -> np.ndarray:
    """Return the points of the curve that replaces the corner `points[index]`."""
    corner, ends = points[index], []
    for neighbor in (index - 1, index + 1):
        edge = points[neighbor] - corner
        max_fraction = 0.5 if is_rounded[neighbor] else 1.0
        ends.append(corner + edge * min(1 / np.hypot(*edge / style.radii), max_fraction))
    t = _CURVE_TIMES
    weights = np.hstack([(1 - t) ** 2, 2 * style.corner_weight * t * (1 - t), t**2])
    return weights @ np.array([ends[0], corner, ends[1]]) / weights.sum(axis=1, keepdims=True)
