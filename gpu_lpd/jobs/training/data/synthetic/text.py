"""Text rendering with openly licensed system fonts, and mask compositing."""

import string
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from gpu_lpd.errors import LpdError

T = TypeVar("T")

DEBIAN_PACKAGES = (
    "fonts-b612 fonts-bebas-neue fonts-dejavu fonts-kaushanscript fonts-league-spartan "
    "fonts-liberation2 fonts-lobster fonts-noto-core fonts-opendin fonts-roadgeek "
    "fonts-roboto-unhinted fonts-routed-gothic"
)
PLATE_FONTS = (
    *("B612Mono-Bold.otf", "BebasNeue-Bold.otf", "BebasNeue-Regular.otf", "BebasNeue-Book.otf"),
    *("DejaVuSansMono-Bold.ttf", "LiberationSans-Bold.ttf", "LiberationSans-Regular.ttf"),
    *("OSP-DIN.ttf", "RG2014B.ttf", "RG2014C.ttf", "RG2014D.ttf", "RobotoCondensed-Medium.ttf"),
    *("RobotoCondensed-Regular.ttf", "routed-gothic.ttf", "routed-gothic-narrow.ttf"),
)
DISPLAY_FONTS = (
    *("DejaVuSans-BoldOblique.ttf", "KaushanScript-Regular.otf", "LeagueSpartan-Black.otf"),
    *("LeagueSpartan-Medium.otf", "LiberationSerif-Bold.ttf", "LiberationSerif-Italic.ttf"),
    *("lobster.otf", "RG2014F.ttf", "Roboto-BlackItalic.ttf", "Roboto-Regular.ttf"),
    *("Roboto-Bold.ttf", "routed-gothic-wide-italic.ttf"),
)
ARABIC_FONTS = ("NotoKufiArabic-Bold.ttf", "NotoNaskhArabic-Bold.ttf", "NotoSansArabic-Regular.ttf")

DIGITS, UPPERCASE, LOWERCASE = string.digits, string.ascii_uppercase, string.ascii_lowercase
ARABIC_LETTERS, ARABIC_DIGITS = "أأأببجدهوطسعقلمن", "٠١٢٣٤٥٦٧٨٩"
SCRIPTS = (
    *((font, "ابتجدرسصطعفقلمنهوي") for font in ARABIC_FONTS),
    ("NotoSansDevanagari-Bold.ttf", "कखगचजटडतदनपबमयरलवसह"),
    ("NotoSansBengali-Bold.ttf", "কখগচজটডতদনপবমযরলসহ"),
    ("NotoSansThai-Bold.ttf", "กขคงจชดตทนบปพมยรลวสหอ"),
)
"""Pairs of a non-Latin font and a subset of its letters."""

_FONT_SIZE = 48


def choose_one(rng: Generator, options: Sequence[T]) -> T:
    """Choose one of `options` uniformly. Unlike `rng.choice`, this preserves its type."""
    return options[int(rng.integers(len(options)))]


def sample_string(rng: Generator, alphabet: str, min_length: int, max_length: int) -> str:
    """Sample a string from `alphabet` with a length in [min_length, max_length]."""
    return "".join(
        choose_one(rng, alphabet) for _ in range(rng.integers(min_length, max_length + 1))
    )


def render_text_mask(rng: Generator, text: str, font: str, spacing: float = 0.1) -> np.ndarray:
    """Render one line of text with a random stroke weight.

    Args:
        rng: Random generator.
        text: The characters to render.
        font: File name of a system font.
        spacing: Gap between characters, in ems.

    Returns:
        A uint8 (height, width) mask, cropped to the glyphs.

    Raises:
        LpdError: `font` is not installed.
    """
    gap = np.zeros((2 * _FONT_SIZE, round(spacing * _FONT_SIZE)), np.uint8)
    line = np.hstack(
        [part for letter in text for part in (gap, _render_glyph(letter, font))] + [gap]
    )
    if weight := choose_one(rng, (0, 0, 2, 3)):
        line = cv2.dilate(line, np.ones((weight, weight), np.uint8))
    x, y, width, height = cv2.boundingRect(line)
    if not weight and rng.random() < 0.25:  # thin the strokes, as blooming does
        line = line // 3 + cv2.erode(line, np.ones((3, 3), np.uint8)) // 3 * 2
    return line[y : y + height, x : x + width]


def paint_mask(canvas: np.ndarray, mask: np.ndarray, box: Sequence[float], gray: float) -> None:
    """Blend `gray` into `canvas` in place, through `mask` resized to `box`.

    Args:
        canvas: float32 (height, width).
        mask: uint8 alpha mask.
        box: Left, top, right and bottom, as fractions of the canvas size.
        gray: The gray level to paint.
    """
    height, width = canvas.shape
    left, top, right, bottom = np.rint(np.clip(box, 0, 1) * [width, height, width, height]).astype(
        int
    )
    region = canvas[top:bottom, left:right]
    if region.size:
        alpha = cv2.resize(mask, region.shape[::-1], interpolation=cv2.INTER_AREA)
        region += (np.float32(gray) - region) * alpha / np.float32(255)


def fill_box(canvas: np.ndarray, box: Sequence[float], gray: float) -> None:
    """Fill `box`, given as for `paint_mask`, with `gray` in place."""
    paint_mask(canvas, np.full((1, 1), 255, np.uint8), box, gray)


def generate_smooth_noise(
    rng: Generator, shape: tuple[int, ...], grid_shape: tuple[int, int]
) -> np.ndarray:
    """Generate float32 noise of `shape` by upsampling a standard normal grid of `grid_shape`."""
    return cv2.resize(rng.standard_normal(grid_shape, np.float32), shape[::-1])


@cache
def _render_glyph(letter: str, font: str) -> np.ndarray:
    if letter == " ":
        return np.zeros((2 * _FONT_SIZE, _FONT_SIZE // 5), np.uint8)
    try:
        loaded_font = ImageFont.truetype(font, _FONT_SIZE)
    except OSError:
        raise LpdError(
            f"the font {font} is missing; on Debian or Ubuntu, apt-get install {DEBIAN_PACKAGES}"
        ) from None
    image = Image.new("L", (2 * _FONT_SIZE, 2 * _FONT_SIZE))
    ImageDraw.Draw(image).text(
        (_FONT_SIZE // 4, _FONT_SIZE * 4 // 3), letter, 255, loaded_font, anchor="ls"
    )
    x, _, width, _ = cv2.boundingRect(np.asarray(image))
    return np.asarray(image)[:, x : x + width]
