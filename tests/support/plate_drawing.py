"""Plain drawn plates with known texts and boxes."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpu_lpd import Plate

LEFT, TOP = 60, 70


def draw_plate(width, height, *rows, background=235, foreground=20):
    """Return a gray image and its plate. Each row is (text, center in plate heights, font size)."""
    image = Image.new("L", (width + 2 * LEFT, height + 2 * TOP), 90)
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((LEFT, TOP, LEFT + width, TOP + height), background)
    for text, center, size in rows:
        position, font = (LEFT + width / 2, TOP + center * height), ImageFont.load_default(size)
        canvas.text(position, text, foreground, font, anchor="mm", stroke_width=size // 30)
    return np.array(image), Plate((LEFT, TOP, width, height), 1.0)


ONE_ROW = draw_plate(240, 54, ("KT-47 RXE", 0.5, 44))
TWO_ROWS = draw_plate(130, 110, ("MH7", 0.28, 46), ("4253", 0.73, 46))
PLATES = {
    "one row": (ONE_ROW, "KT47RXE"),
    "two rows": (TWO_ROWS, "MH74253"),
    "light on dark": (
        draw_plate(240, 54, ("007123", 0.5, 46), background=20, foreground=230),
        "007123",
    ),
    "captions": (
        draw_plate(
            200, 100, ("TEXAS", 0.14, 20), ("7HK 392", 0.53, 48), ("CITY MOTORS 24", 0.9, 14)
        ),
        "7HK392",
    ),
}
