"""Render the face of a plate: its text, captions, bands, stickers, frame and wear."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import (
    choose_one,
    fill_box,
    generate_smooth_noise,
    paint_mask,
    sample_string,
)
from gpu_lpd.jobs.training.recognizer import text_formats
from gpu_lpd.jobs.training.recognizer.glyph_atlas import GlyphAtlas
from gpu_lpd.jobs.training.recognizer.typesetting import Typesetter

FACE_SIZE = (208, 78)
"""Width and height in pixels, whatever the plate's aspect ratio, as in a rectified patch."""


class CharacterBox(NamedTuple):
    """A labeled character. Its edges are fractions of the face's width and height."""

    character: str
    left: float
    top: float
    right: float
    bottom: float


class PlateFace:
    """A plate being drawn. Coordinates are fractions of its width and height.

    Attributes:
        pixels: float32 (height, width) gray levels.
        aspect: The physical width divided by the height.
        characters: In reading order.
    """

    def __init__(self, rng: Generator, atlas: GlyphAtlas, aspect: float, is_dark: bool) -> None:
        self.rng, self.atlas, self.aspect = rng, atlas, aspect
        self.characters: list[CharacterBox] = []
        if is_dark:
            self.background, self.foreground = rng.uniform(5, 110), rng.uniform(165, 255)
        else:
            self.background = rng.triangular(90, 230, 255)
            self.foreground = self.background * rng.triangular(0, 0.12, 0.6)
        self.pixels = np.full(FACE_SIZE[::-1], self.background, np.float32)
        self._typesetter = Typesetter(rng, atlas)
        self._stroke_change = choose_one(rng, (0, 0, 0, 0, 1, 2, -1))
        self._relief = rng.normal(0, 1.2, 2) / FACE_SIZE if rng.random() < 0.35 else None

    def choose_gray(self, min_contrast: float = 0.3, max_contrast: float = 1.0) -> float:
        """Return a random gray level between the background (0) and the foreground (1)."""
        contrast = self.rng.uniform(min_contrast, max_contrast)
        return self.background + (self.foreground - self.background) * contrast

    def draw_row(
        self,
        symbols: str,
        left: float,
        right: float,
        y: float,
        height: float,
        *,
        is_labeled: bool = True,
    ) -> None:
        """Draw a row of capitals of `height`, centered on `y`. A short row keeps its shape."""
        rng = self.rng
        mask, spans = self._typesetter.typeset_row(symbols)
        if self._stroke_change:
            kernel = np.ones((abs(self._stroke_change) + 1,) * 2, np.uint8)
            mask = (cv2.dilate if self._stroke_change > 0 else cv2.erode)(mask, kernel)
        if rng.random() < 0.12:  # worn paint
            wear = generate_smooth_noise(rng, mask.shape, (10, 40)) * rng.uniform(0.15, 0.5)
            mask = (mask * (1.1 - wear).clip(0.1, 1)).astype(np.uint8)
        natural_width = mask.shape[1] / len(mask) * 1.5 * height / self.aspect
        spare_width = max(right - left - natural_width * rng.uniform(1, 2), 0)
        width = right - left - spare_width
        left += spare_width * rng.triangular(0.2, 0.5, 0.8)
        overflow = max(0.75 * height - min(y, 1 - y), 0)  # of the mask's margins, past the face
        rows = int(len(mask) * overflow / (1.5 * height))
        half_height = 0.75 * height - overflow
        mask = mask[rows : len(mask) - rows]
        box = np.array([left, y - half_height, left + width, y + half_height])
        if self._relief is not None:  # the lit and the shaded side of embossed characters
            offset = np.tile(self._relief, 2)
            paint_mask(
                self.pixels, mask, (box + offset).tolist(), rng.uniform(self.background, 255)
            )
            paint_mask(
                self.pixels, mask, (box - offset).tolist(), self.background * rng.uniform(0.4, 0.9)
            )
        paint_mask(self.pixels, mask, box.tolist(), self.foreground)
        if is_labeled:
            self.characters += [
                CharacterBox(
                    label, left + start * width, y - height / 2, left + end * width, y + height / 2
                )
                for label, start, end in spans
            ]

    def draw_caption(self, y: float, height: float, gray: float, category: str = "caption") -> None:
        """Draw a centered line of small print, which the label omits."""
        mask = choose_one(self.rng, self.atlas[category])
        natural_width = mask.shape[1] / len(mask) * height / self.aspect
        half_width = min(natural_width * self.rng.uniform(0.4, 0.9), 0.43)
        box = 0.5 - half_width, y - height / 2, 0.5 + half_width, y + height / 2
        paint_mask(self.pixels, mask, box, gray)

    def draw_emblem(self, x: float, y: float, height: float, gray: float) -> None:
        """Draw a symbol or a sticker centered on (`x`, `y`)."""
        rng, half_width = self.rng, height / 2 / self.aspect * self.rng.uniform(0.8, 1.3)
        mask = choose_one(rng, self.atlas["emblem"])
        if rng.random() < 0.5:
            mask = cv2.resize(rng.integers(60, 256, (4, 5), np.uint8), (15, 12))
        paint_mask(
            self.pixels,
            mask,
            (x - half_width, y - height / 2, x + half_width, y + height / 2),
            gray,
        )

    def draw_country_band(self, left: float, right: float, bottom: float = 1.0) -> None:
        """Draw a side band with an emblem above a small country code."""
        rng, width = self.rng, right - left
        is_filled = rng.random() < 0.8
        if is_filled:
            fill_box(self.pixels, (left, 0, right, bottom), self.choose_gray(0.35, 1))
        gray = self.choose_gray(0, 0.3) if is_filled else self.choose_gray(0.6, 1)
        self.draw_emblem(left + width / 2, 0.3 * bottom, width * self.aspect * 0.55, gray)
        code = self._typesetter.typeset_row(sample_string(rng, "ABDEFGHILNPRSZ", 1, 3)).mask
        box = (
            left + 0.15 * width,
            0.55 * bottom,
            right - 0.15 * width,
            rng.uniform(0.8, 0.97) * bottom,
        )
        paint_mask(self.pixels, code, box, gray)


def _draw_long_plate(face: PlateFace, text: str) -> None:
    rng = face.rng
    left = rng.uniform(0.06, 0.1) * (rng.random() < 0.7)
    right = rng.uniform(0.06, 0.1) * (rng.random() < 0.15)
    if left:
        face.draw_country_band(0, left)
    if right:
        face.draw_country_band(1 - right, 1)
    margin = rng.uniform(0.005, 0.05)
    face.draw_row(
        text, left + margin, 1 - right - margin, rng.normal(0.5, 0.015), rng.uniform(0.58, 0.8)
    )


def _draw_plain_plate(face: PlateFace, text: str) -> None:
    rng = face.rng
    left, right = rng.uniform(0.005, 0.08) + rng.uniform(0, 0.02, 2)
    if rng.random() < 0.12:
        face.draw_country_band(0.01, left := rng.uniform(0.06, 0.1))
    height = rng.triangular(0.36, 0.66, 0.84)
    if height < 0.6:
        for y in (0.25 - height / 4 + 0.02, 0.75 + height / 4 - 0.02):
            if rng.random() < 0.35:
                category = choose_one(rng, ("caption", "caption", "caption", "foreign word"))
                face.draw_caption(y, rng.uniform(0.08, 0.15), face.choose_gray(0.6), category)
    face.draw_row(text, left, 1 - right, rng.normal(0.5, 0.015), height)


def _draw_chinese_plate(face: PlateFace, text: str) -> None:
    margin = face.rng.uniform(0.01, 0.04)
    face.draw_row(text, margin, 1 - margin, 0.5, face.rng.uniform(0.6, 0.7))


def _draw_american_plate(face: PlateFace, text: str) -> None:
    rng = face.rng
    knots = choose_one(rng, ((4, 1), (4, 6), (8, 14)))
    face.pixels += generate_smooth_noise(rng, face.pixels.shape, knots) * rng.uniform(0, 25)
    if rng.random() < 0.3:
        fill_box(
            face.pixels,
            choose_one(rng, ((0, 0, 1, 0.25), (0, 0.8, 1, 1))),
            face.choose_gray(0.2, 0.9),
        )
    if rng.random() < 0.35:  # artwork behind the text
        x, y = choose_one(rng, (0.5, 0.5, rng.random())), rng.uniform(0.4, 0.7)
        face.draw_emblem(x, y, rng.uniform(0.4, 0.9), face.choose_gray(0.1, 0.5))
    face.draw_caption(rng.uniform(0.12, 0.19), rng.uniform(0.1, 0.21), face.choose_gray(0.4))
    if rng.random() < 0.75:
        face.draw_caption(0.89, rng.uniform(0.06, 0.13), face.choose_gray(0.4))
    for x in (0.09, 0.91):
        if rng.random() < 0.55:
            face.draw_emblem(x, choose_one(rng, (0.14, 0.14, 0.88)), 0.18, face.choose_gray())
    margin, y, height = rng.uniform(0.015, 0.08), rng.uniform(0.5, 0.59), rng.uniform(0.4, 0.54)
    face.draw_row(text, margin, 1 - margin, y, height)
    if rng.random() < 0.45:  # a dealer's frame, which overlaps the plate
        gray = choose_one(rng, (rng.uniform(0, 60), rng.uniform(0, 255)))
        cv2.rectangle(face.pixels, (0, 0), FACE_SIZE, gray, int(rng.integers(3, 10)))
        inset, top = choose_one(rng, (0, 0.15)), y + height / 2 + rng.uniform(-0.01, 0.08)
        fill_box(face.pixels, (inset, top, 1 - inset, 1), gray)
        face.draw_caption((top + 1) / 2, (1 - top) * 0.6, (gray + 128) % 256)
        if rng.random() < 0.5:
            fill_box(face.pixels, (inset, 0, 1 - inset, rng.uniform(0.12, 0.2)), gray)
            face.draw_caption(0.07, 0.1, (gray + 128) % 256)


def _draw_captioned_plate(face: PlateFace, text: str) -> None:
    """Draw a row under the name of a town."""
    rng = face.rng
    if rng.random() < 0.5:
        fill_box(face.pixels, (0.12, 0.08, 0.88, 0.28), face.choose_gray(-0.1, 0.25))
    face.draw_caption(rng.uniform(0.16, 0.2), rng.uniform(0.09, 0.14), face.foreground)
    margin = rng.uniform(0.02, 0.08)
    face.draw_row(text, margin, 1 - margin, rng.uniform(0.58, 0.64), rng.uniform(0.46, 0.58))


def _draw_mercosur_plate(face: PlateFace, text: str) -> None:
    rng = face.rng
    fill_box(face.pixels, (0, 0, 1, rng.uniform(0.2, 0.26)), face.choose_gray(0.5))
    face.draw_caption(0.13, rng.uniform(0.08, 0.13), face.background)
    face.draw_emblem(0.93, 0.13, 0.16, face.choose_gray(0, 0.4))
    for y in (0.4, 0.85):
        face.draw_emblem(0.05, y, 0.14, face.choose_gray())
    face.draw_row(
        text, rng.uniform(0.08, 0.11), 0.94, rng.uniform(0.58, 0.63), rng.uniform(0.48, 0.58)
    )


def _draw_dated_plate(face: PlateFace, text: str) -> None:
    """Draw a row above an expiry date or a province, which the label omits."""
    rng, margin = face.rng, face.rng.uniform(0.02, 0.08)
    face.draw_row(text, margin, 1 - margin, rng.uniform(0.34, 0.41), rng.uniform(0.42, 0.54))
    if rng.random() < 0.3:
        fill_box(face.pixels, (0, 0.7, 1, 0.72), face.foreground)
    if rng.random() < 0.25:
        category = choose_one(rng, ("caption", "foreign word"))
        face.draw_caption(0.83, rng.uniform(0.12, 0.2), face.foreground, category)
    else:
        left, date = rng.uniform(0.3, 0.6), text_formats.generate_text(rng, "[01]#[·. ][12]#")
        right = left + rng.uniform(0.2, 0.35)
        face.draw_row(date, left, right, 0.82, rng.uniform(0.12, 0.2), is_labeled=False)


def _draw_two_row_plate(face: PlateFace, text: str) -> None:
    rng = face.rng
    top_text, bottom_text = text.split("/")
    split = choose_one(rng, (0.5, 0.5, rng.uniform(0.36, 0.52)))
    margin, fraction = rng.uniform(0.015, 0.1), rng.uniform(0.62, 0.86)
    top_band = bottom_band = 0.0
    if rng.random() < 0.2:
        top_band, bottom = rng.uniform(0.1, 0.2), choose_one(rng, (0.5, 1.0))
        bottom_band = top_band * (bottom == 1)
        face.draw_country_band(0, top_band, bottom)
    inset = margin + rng.uniform(0, 0.1)
    face.draw_row(top_text, top_band + inset, 1 - inset, split / 2 + 0.02, split * fraction)
    face.draw_row(
        bottom_text, bottom_band + margin, 1 - margin, split / 2 + 0.48, (1 - split) * fraction
    )


class _Layout(NamedTuple):
    weight: float
    draw: Callable[[PlateFace, str], None]
    formats: Sequence[str]
    aspect: float
    dark_probability: float


_LAYOUTS = (
    _Layout(15, _draw_long_plate, text_formats.EUROPEAN, 4.6, 0.08),
    _Layout(3, _draw_plain_plate, text_formats.EUROPEAN, 4.2, 0.3),
    _Layout(16, _draw_american_plate, text_formats.AMERICAN, 2.0, 0.14),
    _Layout(2, _draw_american_plate, text_formats.UNSTRUCTURED, 2.2, 0.25),
    _Layout(8, _draw_plain_plate, text_formats.UNSTRUCTURED, 3.4, 0.35),
    _Layout(2, _draw_long_plate, text_formats.UNSTRUCTURED, 4.6, 0.15),
    _Layout(8, _draw_plain_plate, text_formats.INDIAN, 4.4, 0.12),
    _Layout(1, _draw_plain_plate, text_formats.VIETNAMESE, 4.4, 0.25),
    _Layout(4, _draw_plain_plate, text_formats.OTHER_SCRIPTS, 4.2, 0.5),
    _Layout(8, _draw_plain_plate, text_formats.MOROCCAN, 4.6, 0.04),
    _Layout(4, _draw_captioned_plate, text_formats.BRAZILIAN, 3.1, 0.2),
    _Layout(2, _draw_mercosur_plate, text_formats.MERCOSUR, 3.1, 0.02),
    _Layout(3, _draw_dated_plate, text_formats.INDONESIAN, 3.0, 0.65),
    _Layout(8, _draw_chinese_plate, text_formats.CHINESE, 3.1, 0.6),
    _Layout(10, _draw_two_row_plate, text_formats.TWO_ROW, 1.35, 0.15),
    _Layout(6, _draw_two_row_plate, text_formats.TWO_ROW, 1.9, 0.25),
)
_CUMULATIVE_WEIGHTS = np.cumsum([layout.weight for layout in _LAYOUTS])


def render_plate_face(rng: Generator, atlas: GlyphAtlas) -> PlateFace:
    """Render a plate with a random layout and text."""
    layout = _LAYOUTS[_CUMULATIVE_WEIGHTS.searchsorted(rng.random() * _CUMULATIVE_WEIGHTS[-1])]
    face = PlateFace(rng, atlas, layout.aspect, rng.random() < layout.dark_probability)
    if rng.random() < 0.6:
        inset = int(rng.integers(4))
        corner = FACE_SIZE[0] - 1 - inset, FACE_SIZE[1] - 1 - inset
        cv2.rectangle(
            face.pixels, (inset, inset), corner, face.choose_gray(), int(rng.integers(1, 3))
        )
    layout.draw(face, text_formats.generate_text(rng, choose_one(rng, layout.formats)))
    _draw_bolts(face)
    return face


def _draw_bolts(face: PlateFace) -> None:
    """Draw a symmetric pair of bolts, and spots of dirt. Both may overlap characters."""
    rng, (width, height) = face.rng, FACE_SIZE
    centers = [(rng.random(), rng.random()) for _ in range(rng.poisson(0.6))]
    if rng.random() < 0.6:
        x, y = rng.uniform(0.03, 0.3), choose_one(rng, (0.1, 0.15, 0.5, 0.5, rng.uniform(0.1, 0.5)))
        centers += [(x, y), (1 - x, y)]
    radius, gray = rng.uniform(0.03, 0.085), face.choose_gray(-0.1, 1)
    axes = round(radius * width / 4), round(radius * height * face.aspect / 4)
    for x, y in centers:
        cv2.ellipse(face.pixels, (round(x * width), round(y * height)), axes, 0, 0, 360, gray, -1)
