"""Render synthetic rear views of cars, with a license plate in each given box."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

LETTERS, DIGITS = list("ABCDEFHKLMNPRSTUVXZ"), list("23456789")


def sample_plate_text(rng):
    letters, digits = "".join(rng.choice(LETTERS, 3)), "".join(rng.choice(DIGITS, 4))
    return f"{letters} {digits}"


def render_plate(width, height, text):
    """Render a white plate with a dark border and bold text, as (height, width, 3) uint8 BGR."""
    font = ImageFont.load_default(96)
    text_mask = Image.new("L", (800, 140), 0)
    ImageDraw.Draw(text_mask).text((10, 10), text, 255, font, stroke_width=2)
    w, h = 480, round(480 * height / width)
    text_mask = text_mask.crop(text_mask.getbbox()).resize((round(0.86 * w), round(0.62 * h)))
    plate = Image.new("RGB", (w, h), (228, 232, 232))
    ImageDraw.Draw(plate).rounded_rectangle((0, 0, w - 1, h - 1), 8, outline=(40, 40, 40), width=4)
    plate.paste((22, 20, 20), (round(0.07 * w), round(0.2 * h)), text_mask)
    return cv2.resize(np.asarray(plate), (width, height), interpolation=cv2.INTER_AREA)


def render_scene(width, height, boxes, seed=0, texts=None):
    """Render a (height, width, 3) uint8 BGR image with a plate in each (x, y, w, h) box.

    The plates show `texts`, or random text. A box may extend past the image.
    """
    rng = np.random.default_rng(seed)
    patches = rng.integers(85, 135, (4, 5, 1)) + rng.integers(-8, 9, (4, 5, 3))
    background = cv2.resize(
        patches.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
    )
    image = Image.fromarray(background)
    boxes = [tuple(round(value) for value in box) for box in boxes]
    for box in boxes:
        _draw_car(ImageDraw.Draw(image), box, rng)
    for (x, y, w, h), text in zip(
        boxes, texts or [sample_plate_text(rng) for _ in boxes], strict=True
    ):
        image.paste(Image.fromarray(render_plate(w, h, text)), (x, y))
    pixels = cv2.GaussianBlur(np.asarray(image), (0, 0), 0.6)
    return cv2.add(pixels, rng.integers(0, 5, (height, width, 1), np.uint8).repeat(3, axis=2))


def _draw_car(draw, box, rng):
    x, y, w, h = box
    body_color = rng.integers(45, 125, 3)

    def draw_panel(left, top, right, bottom, color):
        """Draw a rounded rectangle, with coordinates in plate widths from the plate's center."""
        cx, cy = x + w / 2, y + h / 2
        corners = (cx + left * w, cy + top * w, cx + right * w, cy + bottom * w)
        draw.rounded_rectangle(corners, w * 0.08, fill=tuple(int(value) for value in color))

    draw_panel(-1.5, 0.5, -1.05, 1.05, (18, 18, 18))  # tires
    draw_panel(1.05, 0.5, 1.5, 1.05, (18, 18, 18))
    draw_panel(-1.3, -1.7, 1.3, -0.6, body_color)  # roof and window
    draw_panel(-1.15, -1.55, 1.15, -0.9, (60, 50, 42))
    draw_panel(-1.6, -0.8, 1.6, 0.75, body_color)  # body and bumper
    draw_panel(-1.6, 0.45, 1.6, 0.75, body_color * 0.6)
    draw_panel(-1.55, -0.6, -1.0, -0.25, (35, 30, 150))  # lamps
    draw_panel(1.0, -0.6, 1.55, -0.25, (35, 30, 150))
