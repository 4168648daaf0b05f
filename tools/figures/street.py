"""Render a synthetic street with two cars and a motorcycle. The plate numbers are fictitious."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIZE = 1200, 520
_SUPERSAMPLING = 2  # rendered at this scale, then downscaled
_SPRITE_SIZE = 1000, 860
_FONT = "RobotoCondensed-Medium.ttf"

Panel = tuple[tuple[int, int, int, int], int, str]  # bounds, corner radius, color


def render_street() -> np.ndarray:
    """Render the scene as a uint8 (height, width, 3) BGR image."""
    image = _render_background()
    for sprite, corners in [
        (_render_motorcycle(), [(470, 150), (790, 178), (750, 470), (430, 436)]),
        (_render_car("#a8322d", "KX 408 LPD"), [(760, 120), (1170, 62), (1170, 500), (760, 452)]),
        (_render_car("#2f5884", "GP 27 LPD"), [(20, 84), (510, 84), (510, 505), (20, 505)]),
    ]:
        sprite_corners = np.float32([(0, 0), (1, 0), (1, 1), (0, 1)]) * np.float32(_SPRITE_SIZE)
        homography = cv2.getPerspectiveTransform(
            sprite_corners, np.float32(corners) * _SUPERSAMPLING
        )
        warped = cv2.warpPerspective(np.asarray(sprite), homography, image.size)
        image.alpha_composite(Image.fromarray(warped))
    return cv2.cvtColor(np.asarray(image.reduce(_SUPERSAMPLING)), cv2.COLOR_RGBA2BGR)


def _render_background() -> Image.Image:
    width, height = (side * _SUPERSAMPLING for side in SIZE)
    image = Image.new("RGBA", (width, height), "#cfe0ee")
    draw, rng, horizon = ImageDraw.Draw(image), np.random.default_rng(1), height // 2
    for left in range(0, width, 200):
        top, shade = int(rng.integers(20, 260)), int(rng.integers(165, 205))
        draw.rectangle((left, top, left + 190, horizon), (shade, shade + 4, shade + 12))
        for row, column in np.ndindex((horizon - top - 30) // 70, 3):
            x, y = left + 22 + 54 * column, top + 30 + 70 * row
            draw.rectangle((x, y, x + 34, y + 42), (shade - 35, shade - 22, shade))
    draw.rectangle((0, horizon, width, height), "#74777c")
    return image.filter(ImageFilter.GaussianBlur(5))


def _render_car(body_color: str, text: str) -> Image.Image:
    return _render_vehicle(
        [
            ((70, 620, 230, 820), 36, "#151515"),  # tires
            ((770, 620, 930, 820), 36, "#151515"),
            ((150, 60, 850, 440), 130, body_color),  # roof and window
            ((205, 105, 795, 300), 70, "#222d38"),
            ((40, 320, 960, 740), 90, body_color),  # body and bumper
            ((40, 640, 960, 745), 44, "#25282c"),
            ((60, 385, 260, 460), 26, "#e0303a"),  # lamps
            ((740, 385, 940, 460), 26, "#e0303a"),
            ((470, 375, 530, 435), 30, "#d5d8dc"),  # badge
            ((310, 495, 690, 595), 12, "#18181a"),  # holder and plate
            ((320, 504, 680, 584), 7, "#f4f4ef"),
            ((320, 504, 348, 584), 7, "#1c3f9e"),
        ],
        [(text, (514, 545))],
    )


def _render_motorcycle() -> Image.Image:
    return _render_vehicle(
        [
            ((420, 540, 580, 830), 70, "#151515"),  # tire
            ((220, 190, 780, 215), 12, "#2b2b2e"),  # handlebar and mirrors
            ((170, 110, 270, 200), 40, "#2b2b2e"),
            ((730, 110, 830, 200), 40, "#2b2b2e"),
            ((330, 170, 670, 470), 110, "#2f7d5b"),  # tank, seat and lamp
            ((375, 230, 625, 380), 60, "#1d1f22"),
            ((420, 370, 580, 425), 24, "#e0303a"),
            ((360, 450, 640, 660), 14, "#18181a"),  # holder and plate
            ((370, 460, 630, 650), 9, "#f6cf3a"),
        ],
        [("LPD 5", (500, 512)), ("73 194", (500, 600))],
    )


def _render_vehicle(
    panels: list[Panel], text_rows: list[tuple[str, tuple[int, int]]]
) -> Image.Image:
    sprite = Image.new("RGBA", _SPRITE_SIZE)
    left, right = min(p[0][0] for p in panels), max(p[0][2] for p in panels)
    ImageDraw.Draw(sprite).ellipse((left, 770, right, 840), (0, 0, 0, 150))  # shadow
    sprite = sprite.filter(ImageFilter.GaussianBlur(10))
    draw = ImageDraw.Draw(sprite)
    for panel in panels:
        draw.rounded_rectangle(*panel)
    font = ImageFont.truetype(_FONT, 68 if len(text_rows) == 1 else 88)
    for text, center in text_rows:
        draw.text(center, text, "#111111", font, "mm")
    return sprite
