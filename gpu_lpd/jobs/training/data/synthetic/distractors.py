"""Synthetic distractors: badges, painted text, signs, lamps, grilles and facades."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.plates import Sprite
from gpu_lpd.jobs.training.data.synthetic.text import (
    DIGITS,
    DISPLAY_FONTS,
    LOWERCASE,
    PLATE_FONTS,
    SCRIPTS,
    UPPERCASE,
    choose_one,
    generate_smooth_noise,
    paint_mask,
    render_text_mask,
    sample_string,
)

_OVAL_EXPONENTS, _SUPERELLIPSE_EXPONENTS = ((2, 2, 3), (2, 2, 3, 5, 12))


def render_distractor(rng: Generator, *, on_vehicle: bool) -> Sprite:
    """Render a random plate-like object that is not a plate.

    Args:
        rng: Random generator.
        on_vehicle: Whether the scene shows a vehicle. Signs are then rare, as they are in reality;
            otherwise the model would learn to reject unfamiliar plates as signs.

    Returns:
        A sprite whose `box` is its plate-sized part.
    """
    signs = [_render_sign] * (1 if on_vehicle else 8)
    exponents = _OVAL_EXPONENTS if on_vehicle else _SUPERELLIPSE_EXPONENTS
    logo: Callable[[Generator], Sprite] = partial(_render_logo, exponent=choose_one(rng, exponents))
    renderers = (
        _render_badge,
        _render_badge,
        logo,
        logo,
        _render_painted_text,
        _render_timestamp,
        _render_grid,
        _render_lamp,
        *signs,
    )
    return choose_one(rng, renderers)(rng)


def _sample_phrase(rng: Generator) -> str:
    name = sample_string(rng, UPPERCASE, 1, 1) + sample_string(rng, LOWERCASE + "aeiou", 3, 9)
    phone = choose_one(rng, "- .").join(sample_string(rng, DIGITS, 3, 4) for _ in range(3))
    return choose_one(rng, (*[name, name.upper()] * 3, f"www.{name.lower()}.com", f"Tel {phone}"))


def _make_sprite(pixels: np.ndarray, alpha: np.ndarray, box_fraction: float = 1) -> Sprite:
    height, width = pixels.shape
    box = (
        width * (1 - box_fraction) / 2 + 1,
        height * (1 - box_fraction) / 2 + 1,
        width * box_fraction,
        height * box_fraction,
    )
    return Sprite(np.pad(pixels, 1, "edge"), np.pad(alpha, 1), box)


def _render_badge(rng: Generator) -> Sprite:
    """Render raised chrome letters on a transparent background."""
    model = sample_string(rng, UPPERCASE + DIGITS + DIGITS, 3, 5) + choose_one(
        rng, ("", "i", " 2.0", " TDI", " 4x4")
    )
    text, font = (
        choose_one(rng, (model, _sample_phrase(rng))),
        choose_one(rng, DISPLAY_FONTS + PLATE_FONTS),
    )
    mask = np.pad(render_text_mask(rng, text, font, rng.uniform(0.03, 0.3)), 4) / np.float32(255)
    shadow = np.roll(mask, tuple(rng.integers(-1, 4, 2)), (0, 1))
    shine = rng.uniform(120, 255) + generate_smooth_noise(rng, mask.shape, (4, 6)) * rng.uniform(
        0, 60
    )
    return _make_sprite(shine * mask, np.maximum(mask, shadow * np.float32(rng.random())))


def _render_text_line(rng: Generator, font: str) -> np.ndarray:
    """Render words in `font`, words in a non-Latin script, or pseudo-glyphs."""
    uniform = rng.random()
    if uniform < 0.22:
        font, letters = choose_one(rng, SCRIPTS)
        return render_text_mask(rng, sample_string(rng, letters, 3, 9), font, rng.uniform(0, 0.04))
    if uniform < 0.35:
        return np.hstack([_render_pseudo_glyph(rng) for _ in range(rng.integers(2, 8))])
    text = " ".join(_sample_phrase(rng) for _ in range(choose_one(rng, (1, 1, 1, 2))))
    return render_text_mask(rng, text, font, rng.uniform(0.04, 0.14))


def _render_pseudo_glyph(rng: Generator, side: int = 44) -> np.ndarray:
    """Render random strokes that resemble a Chinese or Korean character."""
    mask = np.zeros((side, side + 6), np.uint8)
    for _ in range(rng.integers(4, 10)):
        start, end = rng.integers(3, side // 2, 2), rng.integers(side // 2, side - 2, 2)
        if (axis := rng.integers(3)) < 2:
            start[axis] = end[axis] = rng.integers(3, side - 2)
        cv2.line(mask, start.tolist(), end.tolist(), [255], 3)
    return mask


def _render_text_lines(rng: Generator, line_count: int, font: str) -> np.ndarray:
    """Render centered lines of different sizes as one float32 alpha mask."""
    masks = [_render_text_line(rng, font) for _ in range(line_count)]
    width = max(mask.shape[1] for mask in masks) + 24
    canvas = np.zeros((56 * line_count, width), np.float32)
    for row, mask in enumerate(masks):
        size = rng.uniform(0.55, 1)
        half_width, half_height = size * mask.shape[1] / width / 2, size * 0.4
        paint_mask(
            canvas,
            mask,
            (
                0.5 - half_width,
                (row + 0.5 - half_height) / line_count,
                0.5 + half_width,
                (row + 0.5 + half_height) / line_count,
            ),
            1,
        )
    return canvas


def _render_painted_text(rng: Generator) -> Sprite:
    """Render text as painted on a van or a window."""
    alpha = _render_text_lines(
        rng, choose_one(rng, (1, 1, 2, 3)), choose_one(rng, DISPLAY_FONTS + PLATE_FONTS)
    )
    return _make_sprite(
        np.full_like(alpha, choose_one(rng, (rng.uniform(0, 70), rng.uniform(190, 255)))), alpha
    )


def _render_sign(rng: Generator) -> Sprite:
    """Render a sign or sticker with text, and optionally a border and a symbol."""
    foreground = _render_text_lines(
        rng, choose_one(rng, (1, 1, 1, 2, 2, 3, 4)), choose_one(rng, DISPLAY_FONTS + PLATE_FONTS)
    )
    if rng.random() < 0.25:
        symbol = (
            cv2.resize(rng.integers(0, 2, (5, 5)).astype(np.float32), (len(foreground),) * 2) > 0.5
        )
        foreground = np.hstack([symbol, foreground][:: choose_one(rng, (1, -1))]).astype(np.float32)
    foreground = np.pad(foreground, rng.integers(1, choose_one(rng, (10, 50)), (2, 2)))
    if rng.random() < 0.35:
        foreground = np.pad(
            np.pad(foreground, int(rng.integers(1, 5)), constant_values=1), int(rng.integers(5))
        )
    background, gray = rng.permutation([rng.uniform(0, 110), rng.uniform(160, 255)]).tolist()
    return _make_sprite(
        background + (gray - background) * foreground, np.ones_like(foreground), 0.9
    )


def _render_logo(rng: Generator, exponent: int) -> Sprite:
    """Render a brand name on a superellipse, often beside a symbol."""
    name = choose_one(rng, (str.upper, str.title))(sample_string(rng, LOWERCASE + "aeiou", 3, 10))
    mask = render_text_mask(rng, name, choose_one(rng, DISPLAY_FONTS), rng.uniform(0.03, 0.12))
    height = 48
    width = int(height * np.clip(mask.shape[1] / mask.shape[0] * rng.uniform(0.6, 1), 1.5, 6))
    background, gray = rng.permutation([rng.uniform(0, 90), rng.uniform(160, 255)]).tolist()
    pixels = np.full((height, width), background, np.float32)
    margin_x, margin_y, symbol_width = rng.uniform(0.05, 0.17), rng.uniform(0.18, 0.33), 0.0
    if rng.random() < 0.4:
        symbol_width = 0.7 * height / width
        symbol_mask = rng.integers(0, 2, (4, 4), np.uint8) * np.uint8(255)
        paint_mask(
            pixels, symbol_mask, (margin_x, 0.18, margin_x + 0.85 * symbol_width, 0.82), gray
        )
    paint_mask(pixels, mask, (margin_x + symbol_width, margin_y, 1 - margin_x, 1 - margin_y), gray)
    alpha = _render_superellipse(height, width, exponent)
    inner = cv2.erode(alpha, np.ones((3, 3)), iterations=int(rng.integers(4)), borderValue=[0])
    border = alpha - inner
    return _make_sprite(pixels + (gray - pixels) * border, alpha)


def _render_lamp(rng: Generator) -> Sprite:
    """Render a ribbed lens or a row of bulbs."""
    height, width = 48, int(rng.integers(60, 260))
    y, x = np.ogrid[:height, :width]
    ribs = np.sin(x / rng.uniform(0.8, 5) + y * rng.normal(0, 0.05))
    ribs = ribs * np.cos((y - height / 2) / rng.uniform(3, 40))
    glints = generate_smooth_noise(
        rng, ribs.shape, (int(rng.integers(2, 7)), int(rng.integers(3, 20)))
    )
    pixels = rng.uniform(70, 230) + ribs * rng.uniform(0, 80) + glints * rng.uniform(10, 70)
    alpha = _render_superellipse(height, width, choose_one(rng, _SUPERELLIPSE_EXPONENTS))
    return _make_sprite(pixels.clip(0, 255).astype(np.float32), alpha)


def _render_superellipse(height: int, width: int, exponent: int) -> np.ndarray:
    """Render the alpha mask of a superellipse. An `exponent` of 2 gives an ellipse."""
    y, x = np.ix_(np.linspace(-1, 1, height), np.linspace(-1, 1, width))
    return (np.abs(x) ** exponent + np.abs(y) ** exponent < 1).astype(np.float32)


def _render_timestamp(rng: Generator) -> Sprite:
    """Render a camera's date and time overlay."""
    date, time = (
        separator.join(sample_string(rng, DIGITS, 2, 2) for _ in range(3))
        for separator in (choose_one(rng, "-/."), ":")
    )
    text = f"{sample_string(rng, UPPERCASE, 0, 4)} 20{date}  {time}"
    foreground = np.pad(render_text_mask(rng, text, choose_one(rng, PLATE_FONTS)), 10) / np.float32(
        255
    )
    outlined = cv2.dilate(foreground, np.ones((5, 5), np.uint8))
    return _make_sprite(
        255 * foreground, choose_one(rng, (outlined, np.ones_like(foreground))), 0.5
    )


def _render_grid(rng: Generator) -> Sprite:
    """Render a periodic pattern such as a grille, a fence or a facade."""
    height, width = int(rng.integers(40, 160)), int(rng.integers(140, 320))
    y, x = np.ogrid[:height, :width]
    period, shear = rng.uniform(9, 40), choose_one(rng, (0, 0, 0, rng.normal(0, 0.7)))
    phase = (x + shear * y) / period + generate_smooth_noise(
        rng, (1, width), (1, 12)
    ) * rng.uniform(0, 0.2)
    bars = phase % 1 < rng.uniform(0.15, 0.7)
    rails = (y / rng.uniform(12, 110) + rng.random()) % 1 < rng.uniform(0.05, 0.55)
    solid = np.pad(bars | rails, int(rng.integers(12)), constant_values=True).astype(np.float32)
    foreground, background = rng.permutation([rng.uniform(0, 110), rng.uniform(120, 255)]).tolist()
    backdrop = background + generate_smooth_noise(rng, solid.shape, (8, 20)) * rng.uniform(0, 50)
    pixels = backdrop + (foreground - backdrop) * solid
    return _make_sprite(pixels, choose_one(rng, (solid, np.ones_like(solid))), rng.uniform(0.4, 1))
