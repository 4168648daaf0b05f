"""Compose one row of a plate's text into a mask, and record where each character lies."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import choose_one
from gpu_lpd.jobs.training.recognizer.glyph_atlas import CATEGORY_SYMBOLS, GLYPH_HEIGHT, GlyphAtlas
from gpu_lpd.modeling.recognizer import LATIN_CHARACTERS, MOROCCAN_LETTERS, UNREADABLE

_UNREADABLE_SYMBOLS = "cn"
_NARROW_CHARACTERS = "1I"
_ROW_HEIGHT = GLYPH_HEIGHT * 3 // 2  # bars and diacritics extend past the capitals
_TOP = (_ROW_HEIGHT - GLYPH_HEIGHT) // 2


class TextRow(NamedTuple):
    """A typeset row. Its capitals fill the middle two thirds of the mask's height."""

    mask: np.ndarray
    spans: list[tuple[str, float, float]]
    """Each labeled character, with its left and right edge as fractions of the mask's width."""


@dataclass
class Typesetter:
    """One plate's font and spacing. Lengths are in pixels of the atlas."""

    rng: Generator
    atlas: GlyphAtlas

    def __post_init__(self) -> None:
        rng, font_count = self.rng, len(self.atlas["0"])
        self._digit_font = int(rng.integers(font_count))
        self._letter_font = self._digit_font if rng.random() < 0.85 else rng.integers(font_count)
        self._mixes_fonts = rng.random() < 0.1
        self._width = self.atlas["8"][self._digit_font].shape[1]
        self._has_equal_widths = rng.random() < 0.55
        self._has_fixed_pitch = rng.random() < 0.6
        self._has_bare_one = rng.random() < 0.12
        self._gap = max(round(self._width * rng.triangular(0.03, 0.17, 0.45)), 1)
        self._small_scale = rng.uniform(0.66, 0.85)

    def typeset_row(self, symbols: str) -> TextRow:
        """Compose symbols, as `text_formats` defines them, from left to right."""
        cells, spans, x, alignment = [], [], self._gap, ""
        for symbol in symbols:
            if symbol in "(<)>":
                alignment = symbol.strip(")>")
                continue
            mask, top, side_bearing = self._draw_symbol(symbol)
            if alignment:
                mask = self._resize(mask, *np.multiply(mask.shape[::-1], self._small_scale))
                top = 0 if alignment == "<" else GLYPH_HEIGHT - len(mask)
            left = x + side_bearing
            cells.append((mask, _TOP + top, left))
            if symbol in _UNREADABLE_SYMBOLS or symbol in self.atlas:
                label = symbol if symbol in self.atlas else UNREADABLE
                spans.append((label, left, left + mask.shape[1]))
            x = left + mask.shape[1] + side_bearing + self._gap
        row = np.zeros((_ROW_HEIGHT, x), np.uint8)
        for mask, top, left in cells:
            row[top : top + len(mask), left : left + mask.shape[1]] = mask
        return TextRow(row, [(label, left / x, right / x) for label, left, right in spans])

    def _draw_symbol(self, symbol: str) -> tuple[np.ndarray, int, int]:
        """Return a symbol's mask, its offset below the cap line, and the space on each side."""
        rng, width = self.rng, self._width
        if symbol in LATIN_CHARACTERS:
            return self._draw_latin(symbol)
        if symbol in " _":
            return (
                np.zeros((1, 1), np.uint8),
                0,
                round(width * rng.uniform(0.1, 0.45 + (symbol == "_"))),
            )
        if symbol in "-·.":
            thickness = int(rng.integers(5, 9))
            length = round(width * rng.uniform(0.3, 0.7)) if symbol == "-" else thickness
            top = GLYPH_HEIGHT - thickness if symbol == "." else int(rng.integers(18, 25))
            return np.full((thickness, length), 255, np.uint8), top, int(rng.integers(4))
        if symbol == "|":
            overhang = int(rng.integers(-2, _TOP + 1))
            bar = np.full((GLYPH_HEIGHT + 2 * overhang, rng.integers(2, 7)), 255, np.uint8)
            return bar, -overhang, round(width * rng.uniform(0.05, 0.6))
        if symbol == "o":
            return self._draw_seals(), 0, int(rng.integers(3))
        if symbol == "s":
            return self._draw_stacked_letters(), 0, int(rng.integers(3))
        mask = choose_one(rng, self.atlas[CATEGORY_SYMBOLS.get(symbol, symbol)])
        aspect = mask.shape[1] / len(mask)
        if symbol in MOROCCAN_LETTERS:
            height = GLYPH_HEIGHT * min(
                rng.uniform(0.65, 1.15), rng.uniform(0.7, 1.2) / aspect**0.5
            )
            mask = self._resize(mask, height * aspect * rng.uniform(0.75, 1.3) * width / 27, height)
            mask = cv2.dilate(np.pad(mask, 1), np.ones((1, choose_one(rng, (1, 2, 3))), np.uint8))
            bearing = max(round(width * rng.uniform(0.7, 2)) - mask.shape[1], 0) // 2
            return mask, (GLYPH_HEIGHT - len(mask)) // 2 + int(rng.integers(-3, 5)), bearing
        if symbol == "e":
            height = GLYPH_HEIGHT * rng.uniform(0.3, 0.95)
            mask = self._resize(mask, min(height * aspect, width * 1.3), height)
            if rng.random() < 0.5:  # a coat of arms or a sticker
                mask = cv2.resize(rng.integers(60, 256, (5, 4), np.uint8), mask.shape[::-1])
            mask = cv2.convertScaleAbs(mask, alpha=rng.uniform(0.35, 1))
        elif symbol in "wa":
            height = GLYPH_HEIGHT * rng.uniform(0.6, 1.05)
            mask = self._resize(mask, min(aspect, 4) * width * rng.uniform(0.9, 1.5), height)
        else:
            mask = self._resize(mask, width * rng.uniform(1, 1.25), GLYPH_HEIGHT)
            weight = choose_one(rng, (1, 1, 2))
            mask = cv2.dilate(mask, np.ones((weight, weight), np.uint8))
        return mask, (GLYPH_HEIGHT - len(mask)) // 2, 0

    def _draw_latin(self, character: str) -> tuple[np.ndarray, int, int]:
        font = self._digit_font if character.isdigit() else self._letter_font
        variants = self.atlas[character]
        mask = choose_one(self.rng, variants) if self._mixes_fonts else variants[font]
        if character in _NARROW_CHARACTERS:
            if self._has_bare_one:
                mask = np.full((GLYPH_HEIGHT, max(self._width // 4, 4)), 255, np.uint8)
            bearing = max(self._width - mask.shape[1], 0) // 2
            return mask, 0, bearing if self._has_fixed_pitch else min(bearing, 1)
        if self._has_equal_widths or self._mixes_fonts:
            mask = self._resize(mask, self._width * (1.1 if character in "MW" else 1), GLYPH_HEIGHT)
        if character in "AOU" and self.rng.random() < 0.02:  # an umlaut, which the label omits
            dots = np.zeros((9, mask.shape[1]), np.uint8)
            dots[:6, 2:8] = dots[:6, -8:-2] = 255
            return np.vstack([dots, self._resize(mask, mask.shape[1], GLYPH_HEIGHT - 9)]), 0, 0
        return mask, 0, 0

    def _draw_seals(self) -> np.ndarray:
        """Draw an inspection sticker above a registration seal."""
        rng, width = self.rng, round(self._width * self.rng.uniform(0.7, 1.1))
        mask = np.zeros((GLYPH_HEIGHT, width), np.uint8)
        for y, scale in ((10, rng.uniform(0.7, 0.9)), (36, 1))[rng.random() < 0.35 :]:
            for radius in (scale, scale * rng.uniform(0.3, 0.8)):
                axes = round(width / 2 * radius), round(11 * radius)
                cv2.ellipse(mask, (width // 2, y), axes, 0, 0, 360, rng.uniform(20, 210), -1)
        return mask

    def _draw_stacked_letters(self) -> np.ndarray:
        count = choose_one(self.rng, (2, 2, 2, 3))
        width, pitch = round(self._width * self.rng.uniform(0.45, 0.75)), GLYPH_HEIGHT // count
        mask = np.zeros((GLYPH_HEIGHT, width), np.uint8)
        for top in range(1, GLYPH_HEIGHT, pitch):
            letter = self.atlas[choose_one(self.rng, "ABCDEFGHKLMNPRSTUVW")][self._letter_font]
            mask[top : top + pitch - 3] = self._resize(letter, width, pitch - 3)
        return mask

    @staticmethod
    def _resize(mask: np.ndarray, width: float, height: float) -> np.ndarray:
        return cv2.resize(mask, (max(round(width), 1), max(round(height), 1)))
