"""Synthetic license plates in many national layouts, with exact ground-truth quads."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import (
    ARABIC_DIGITS,
    ARABIC_FONTS,
    ARABIC_LETTERS,
    DIGITS,
    DISPLAY_FONTS,
    LOWERCASE,
    PLATE_FONTS,
    SCRIPTS,
    UPPERCASE,
    choose_one,
    fill_box,
    generate_smooth_noise,
    paint_mask,
    render_text_mask,
    sample_string,
)

_CANVAS_AREA_PIXELS = 11_000  # the canvas is downscaled when it is pasted


@dataclass(frozen=True)
class Sprite:
    """A grayscale image to paste. `pixels` and `alpha` are float32 (height, width)."""

    pixels: np.ndarray
    alpha: np.ndarray
    box: tuple[float, float, float, float]
    """The annotated part: left, top, width and height, in sprite pixels."""


class _PlateCanvas:
    """A plate being drawn. Coordinates and sizes are fractions of its width and height."""

    def __init__(self, rng: Generator, aspect: float) -> None:
        self.rng = rng
        # Display fonts represent non-standard plates.
        self.font = choose_one(rng, DISPLAY_FONTS if rng.random() < 0.1 else PLATE_FONTS)
        self.background, self.foreground = rng.uniform(130, 255), rng.uniform(0, 70)
        if (uniform := rng.random()) < 0.3:  # white on black, red, blue or green
            self.background, self.foreground = rng.uniform(0, 125), rng.uniform(170, 255)
        elif uniform < 0.38:  # black on red or blue
            self.background, self.foreground = rng.uniform(65, 130), rng.uniform(0, 25)
        if rng.random() < 0.15:  # faded, dusty or overexposed
            self.foreground = self.sample_gray(0.2, 0.6)
        height = round((_CANVAS_AREA_PIXELS / aspect) ** 0.5)
        self.pixels = np.full((height, round(height * aspect)), self.background, np.float32)
        self.relief = []  # (gray level, offset) of the highlight and shadow of embossed text
        if rng.random() < 0.3:
            offset = rng.normal(0, 1.1, 2) / self.pixels.shape[::-1]
            self.relief = [
                (rng.uniform(self.background, 255), offset),
                (self.background / 2, -offset),
            ]

    def sample_gray(self, min_contrast: float = 0.3, max_contrast: float = 1.0) -> float:
        """Sample a gray level, where contrast 0 is the background and 1 the foreground."""
        return self.background + (self.foreground - self.background) * self.rng.uniform(
            min_contrast, max_contrast
        )

    def draw_text(
        self, text: str, left: float, right: float, center_y: float, size: float, font: str = ""
    ) -> None:
        """Draw the main characters. Short text is centered instead of stretched."""
        mask = render_text_mask(self.rng, text, font or self.font, self.rng.uniform(0.05, 0.22))
        natural_width = (
            mask.shape[1] / mask.shape[0] * size * self.pixels.shape[0] / self.pixels.shape[1]
        )
        available_width = right - left
        margin = (
            np.clip(
                available_width - natural_width * self.rng.uniform(0.9, 1.4),
                0,
                0.35 * available_width,
            )
            / 2
        )
        box = left + margin, center_y - size / 2, right - margin, center_y + size / 2
        for gray, (dx, dy) in self.relief:
            paint_mask(self.pixels, mask, np.add(box, (dx, dy, dx, dy)).tolist(), gray)
        paint_mask(self.pixels, mask, box, self.foreground)

    def draw_caption(self, center_y: float, size: float, gray: float) -> None:
        """Draw a centered line of small text."""
        text = sample_string(
            self.rng, choose_one(self.rng, (UPPERCASE, UPPERCASE + "   ", LOWERCASE + "  ")), 6, 16
        )
        mask = render_text_mask(
            self.rng, f"A{text}", choose_one(self.rng, PLATE_FONTS + DISPLAY_FONTS)
        )
        half_width = self.rng.uniform(0.12, 0.4)
        paint_mask(
            self.pixels,
            mask,
            (0.5 - half_width, center_y - size / 2, 0.5 + half_width, center_y + size / 2),
            gray,
        )

    def draw_emblem(self, x: float, y: float, size: float) -> None:
        """Draw a random square that represents a seal, flag or sticker."""
        mask = self.rng.integers(60, 256, (4, 4), np.uint8)
        half_width = size / 2 * self.pixels.shape[0] / self.pixels.shape[1]
        paint_mask(
            self.pixels,
            mask,
            (x - half_width, y - size / 2, x + half_width, y + size / 2),
            self.sample_gray(),
        )

    def sample_serial(self, min_length: int, max_length: int) -> str:
        """Sample a registration number: letters and digits, with up to two separators."""
        text = sample_string(
            self.rng, choose_one(self.rng, (UPPERCASE + DIGITS * 3, DIGITS)), min_length, max_length
        )
        for _ in range(self.rng.integers(3)):
            index = self.rng.integers(1, len(text))
            text = (
                text[:index]
                + choose_one(self.rng, (" ", " ", "  ", " " * 5, "-", "·"))
                + text[index:]
            )
        return text


def _draw_european(canvas: _PlateCanvas) -> None:
    rng = canvas.rng
    left = rng.uniform(0.07, 0.1) * (rng.random() < 0.75)
    right = rng.uniform(0.07, 0.1) * (rng.random() < 0.2)
    for start, end in ((0, left), (1 - right, 1)):
        fill_box(canvas.pixels, (start, 0, end, 1), canvas.sample_gray(0.5, 1))
        paint_mask(
            canvas.pixels,
            render_text_mask(rng, "DE", canvas.font),
            (start + 0.02, 0.62, end - 0.02, 0.85),
            canvas.sample_gray(0, 0.5),
        )
    margin = rng.uniform(0.015, 0.06)
    canvas.draw_text(
        canvas.sample_serial(5, 9), left + margin, 1 - right - margin, 0.5, rng.uniform(0.58, 0.78)
    )


def _draw_american(canvas: _PlateCanvas) -> None:
    rng = canvas.rng
    canvas.pixels += generate_smooth_noise(
        rng, canvas.pixels.shape, (4, choose_one(rng, (1, 6)))
    ) * rng.uniform(0, 25)
    if rng.random() < 0.3:
        fill_box(
            canvas.pixels,
            choose_one(rng, ((0, 0, 1, 0.25), (0, 0.8, 1, 1))),
            canvas.sample_gray(0.2, 0.7),
        )
    canvas.draw_caption(rng.uniform(0.13, 0.2), rng.uniform(0.1, 0.2), canvas.sample_gray(0.4))
    if rng.random() < 0.75:
        canvas.draw_caption(0.89, rng.uniform(0.06, 0.13), canvas.sample_gray(0.4))
    for x in (0.09, 0.91):
        if rng.random() < 0.5:
            canvas.draw_emblem(x, choose_one(rng, (0.14, 0.14, 0.87)), 0.2)
    left, center_y, size = rng.uniform(0.03, 0.09), rng.uniform(0.5, 0.6), rng.uniform(0.4, 0.54)
    canvas.foreground = canvas.sample_gray(0.6)
    if rng.random() < 0.35:
        canvas.draw_emblem(0.5, center_y, rng.uniform(0.12, 0.35))
        canvas.draw_text(sample_string(rng, UPPERCASE + DIGITS, 3, 3), left, 0.43, center_y, size)
        canvas.draw_text(sample_string(rng, DIGITS, 3, 4), 0.57, 1 - left, center_y, size)
    elif rng.random() < 0.15:
        canvas.draw_emblem(0.14, center_y, 0.45)
        canvas.draw_text(canvas.sample_serial(4, 6), 0.28, 1 - left, center_y, size)
    else:
        canvas.draw_text(canvas.sample_serial(5, 7), left, 1 - left, center_y, size)


def _draw_banded(canvas: _PlateCanvas) -> None:
    """Draw a Mercosur plate, or an older one with a city name at the top."""
    rng = canvas.rng
    has_band = rng.random() < 0.5
    if has_band:
        fill_box(canvas.pixels, (0, 0, 1, 0.24), canvas.sample_gray(0.5))
    canvas.draw_caption(
        0.13 if has_band else 0.19,
        rng.uniform(0.08, 0.13),
        canvas.background if has_band else canvas.foreground,
    )
    margin = rng.uniform(0.04, 0.11)
    canvas.draw_text(
        canvas.sample_serial(6, 7),
        margin,
        1 - margin,
        rng.uniform(0.58, 0.64),
        rng.uniform(0.46, 0.58),
    )


def _draw_plain(canvas: _PlateCanvas) -> None:
    margin = canvas.rng.uniform(0.03, 0.1)
    canvas.draw_text(
        canvas.sample_serial(5, 8), margin, 1 - margin, 0.5, canvas.rng.uniform(0.45, 0.75)
    )


def _draw_moroccan(canvas: _PlateCanvas) -> None:
    """Draw digits, an Arabic letter and more digits, separated by vertical bars."""
    rng = canvas.rng
    first = rng.uniform(0.48, 0.62)
    second, size = first + rng.uniform(0.14, 0.22), rng.uniform(0.52, 0.76)
    canvas.draw_text(
        sample_string(rng, DIGITS, choose_one(rng, (3, 4, 5, 5)), 5), 0.04, first - 0.03, 0.5, size
    )
    letter = choose_one(rng, ARABIC_LETTERS)
    canvas.draw_text(
        letter,
        first + 0.03,
        second - 0.03,
        0.5,
        size * rng.uniform(0.5, 1),
        choose_one(rng, ARABIC_FONTS),
    )
    canvas.draw_text(sample_string(rng, DIGITS, 1, 2), second + 0.03, 0.96, 0.5, size)
    width, top = rng.uniform(0.003, 0.009), rng.uniform(0.0, 0.22)
    for x in (first, second):
        fill_box(canvas.pixels, (x - width, top, x + width, 1 - top), canvas.foreground)


def _draw_arabic(canvas: _PlateCanvas) -> None:
    """Draw Eastern Arabic digits and letters, optionally below a band or above a Latin row."""
    rng, font = canvas.rng, choose_one(canvas.rng, ARABIC_FONTS)
    center_y, size = choose_one(rng, ((0.64, 0.45), (0.28, 0.34), (0.5, 0.6)))
    if center_y > 0.5:
        fill_box(canvas.pixels, (0, 0, 1, 0.32), canvas.sample_gray(0.1, 0.7))
        canvas.draw_caption(0.17, 0.17, canvas.foreground)
    elif center_y < 0.5:
        canvas.draw_text(canvas.sample_serial(6, 7), 0.06, 0.94, 0.74, size)
    canvas.draw_text(sample_string(rng, ARABIC_DIGITS, 3, 4), 0.05, 0.5, center_y, size, font)
    canvas.draw_text(
        sample_string(rng, ARABIC_LETTERS + ARABIC_DIGITS, 2, 3), 0.58, 0.95, center_y, size, font
    )
    fill_box(canvas.pixels, (0.535, 0, 0.545, 1), canvas.sample_gray(0))


def _draw_script_word(canvas: _PlateCanvas) -> None:
    """Draw two numbers around a word in a non-Latin script."""
    rng, size = canvas.rng, canvas.rng.uniform(0.5, 0.75)
    first = rng.uniform(0.22, 0.34)
    second = first + rng.uniform(0.22, 0.3)
    font, letters = choose_one(rng, SCRIPTS)
    canvas.draw_text(sample_string(rng, DIGITS, 2, 3), 0.04, first - 0.02, 0.5, size)
    canvas.draw_text(
        sample_string(rng, letters, 2, 4), first, second, 0.5, size * rng.uniform(0.5, 1), font
    )
    canvas.draw_text(sample_string(rng, DIGITS, 3, 4), second + 0.02, 0.96, 0.5, size)


def _draw_dated(canvas: _PlateCanvas) -> None:
    """Draw a main row above a smaller row with a date or a province code."""
    rng, margin = canvas.rng, canvas.rng.uniform(0.03, 0.1)
    canvas.draw_text(
        canvas.sample_serial(6, 9),
        margin,
        1 - margin,
        rng.uniform(0.33, 0.4),
        rng.uniform(0.4, 0.54),
    )
    if rng.random() < 0.4:
        fill_box(canvas.pixels, (0, 0.69, 1, 0.71), canvas.foreground)
    left = rng.uniform(0.3, 0.6)
    date = f"{sample_string(rng, DIGITS, 2, 2)}·{sample_string(rng, DIGITS, 2, 2)}"
    canvas.draw_text(date, left, left + rng.uniform(0.2, 0.35), 0.82, rng.uniform(0.12, 0.2))


def _draw_two_rows(canvas: _PlateCanvas) -> None:
    rng = canvas.rng
    split, margin = rng.uniform(0.34, 0.52), rng.uniform(0.04, 0.12)
    if band := 0.14 * (rng.random() < 0.2):
        fill_box(canvas.pixels, (0, 0, band, choose_one(rng, (0.5, 1))), canvas.sample_gray(0.4))
    top, font, inset = canvas.sample_serial(2, 6), "", rng.uniform(0, 0.12)
    if rng.random() < 0.15:
        font, letters = choose_one(rng, SCRIPTS)
        top = sample_string(rng, letters, 3, 6)
    height = rng.uniform(0.6, 0.8)
    canvas.draw_text(
        top, band + margin + inset, 1 - margin - inset, split / 2 + 0.03, split * height, font
    )
    canvas.draw_text(
        canvas.sample_serial(4, 7),
        band + margin,
        1 - margin,
        split / 2 + 0.48,
        (1 - split) * height,
    )


_LAYOUTS: tuple[tuple[Callable[[_PlateCanvas], None], float, float], ...] = (
    # Drawing function, typical aspect ratio, sampling weight.
    (_draw_european, 4.6, 1.0),
    (_draw_moroccan, 4.4, 0.6),
    (_draw_script_word, 4.4, 0.4),
    (_draw_banded, 3.08, 0.8),
    (_draw_dated, 3.0, 0.8),
    (_draw_plain, 3.0, 0.5),
    (_draw_arabic, 2.6, 0.3),
    (_draw_american, 2.0, 1.3),
    (_draw_two_rows, 2.0, 1.0),
    (_draw_two_rows, 1.3, 1.0),
)


def sample_plate_aspect(rng: Generator) -> float:
    """Sample width / height, oversampling the near-square plates that datasets lack."""
    return choose_one(rng, (1.1, 1.3, 1.4, 1.5, 1.7, 2.0, 2.0, 3.0, 4.0, 4.7))


def render_plate(rng: Generator, aspect: float) -> Sprite:
    """Render a weathered plate, often in a holder.

    Args:
        rng: Random generator.
        aspect: Target width / height. Layouts with a similar aspect ratio are more likely.

    Returns:
        A sprite whose `box` is the plate without its holder.
    """
    weights = np.array(
        [
            weight * np.exp(-2 * np.log(typical_aspect / aspect) ** 2) + 1e-9
            for _, typical_aspect, weight in _LAYOUTS
        ]
    )
    draw_layout, layout_aspect, _ = _LAYOUTS[rng.choice(len(weights), p=weights / weights.sum())]
    canvas = _PlateCanvas(rng, layout_aspect)
    draw_layout(canvas)
    height, width = canvas.pixels.shape
    if rng.random() < 0.55:
        inset = int(rng.integers(3))
        corner = width - 1 - inset, height - 1 - inset
        cv2.rectangle(
            canvas.pixels, (inset, inset), corner, canvas.sample_gray(), int(rng.integers(1, 3))
        )
    if rng.random() < 0.5:
        x, y = rng.uniform(0.04, 0.25), choose_one(rng, (0.1, 0.1, 0.5))
        for side in (x, 1 - x):
            canvas.draw_emblem(side, y, 0.07)
    if draw_layout is _draw_american and rng.random() < 0.4:  # dealer frame over the plate
        gray = choose_one(rng, (rng.uniform(0, 60), rng.uniform(0, 255)))
        cv2.rectangle(canvas.pixels, (0, 0), (width - 1, height - 1), gray, int(rng.integers(3, 9)))
        fill_box(canvas.pixels, (choose_one(rng, (0, 0.15)), rng.uniform(0.82, 0.9), 0.92, 1), gray)
        canvas.draw_caption(0.93, 0.1, (gray + 128) % 256)
    _add_weathering(canvas)
    return _add_holder(canvas)


def _add_weathering(canvas: _PlateCanvas) -> None:
    """Add dirt, uneven lighting and the shadow of a trunk lid, in place."""
    rng, pixels = canvas.rng, canvas.pixels
    pixels *= 1 + generate_smooth_noise(rng, pixels.shape, (2, 3)) * rng.uniform(0, 0.16)
    pixels += generate_smooth_noise(rng, pixels.shape, (10, 24)) * rng.exponential(4)
    if rng.random() < 0.3:
        y, x = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
        edge = rng.uniform(0.1, 0.6) * len(pixels) + rng.normal(0, 0.06) * (x - x.mean())
        pixels *= 1 - rng.uniform(0.2, 0.7) * np.clip((edge - y) / rng.uniform(1, 10), 0, 1)


def _add_holder(canvas: _PlateCanvas) -> Sprite:
    """Add a holder, so that the blending edge does not reveal the plate's quad."""
    rng, (height, width) = canvas.rng, canvas.pixels.shape
    has_holder = rng.random() < 0.6
    side = round(height * rng.uniform(0.02, 0.14)) * has_holder
    top, bottom = (
        side,
        side + round(height * rng.uniform(0.05, 0.22)) * (rng.random() < 0.5) * has_holder,
    )
    gray = choose_one(rng, (rng.uniform(0, 50), rng.uniform(0, 50), rng.uniform(0, 255)))
    pixels = np.pad(canvas.pixels, ((top, bottom), (side, side)), constant_values=gray)
    if bottom > 0.14 * height:
        mask = render_text_mask(
            rng, sample_string(rng, UPPERCASE + DIGITS, 12, 24), choose_one(rng, DISPLAY_FONTS)
        )
        box = 0.15, 1 - 0.8 * bottom / len(pixels), 0.85, 1 - 0.25 * bottom / len(pixels)
        paint_mask(pixels, mask, box, (gray + rng.uniform(80, 170)) % 256)
    if rng.random() < 0.15:  # surround with a panel of nearly the plate's color
        above, beside = (int(height * rng.uniform(*bounds)) for bounds in ((0.15, 0.5), (0.3, 1.6)))
        pixels = np.pad(pixels, 1, constant_values=canvas.sample_gray(0, 0.5))
        panel = canvas.background * rng.uniform(0.75, 1.1)
        pixels = np.pad(pixels, ((above, above), (beside, beside)), constant_values=panel)
        side, top = side + 1 + beside, top + 1 + above
    alpha = np.zeros((len(pixels) + 2, pixels.shape[1] + 2), np.float32)
    radius = int(rng.integers(5))
    alpha[1 + radius : -1 - radius, 1 + radius : -1 - radius] = 1
    alpha = cv2.dilate(alpha, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2))
    return Sprite(np.pad(pixels, 1, "edge"), alpha, (side + 1, top + 1, width, height))
