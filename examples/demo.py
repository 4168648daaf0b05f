"""Render the rear of a car with a license plate, as the input image of `make demo`."""

import sys

from PIL import Image, ImageDraw, ImageFilter, ImageFont

image = Image.linear_gradient("L").resize((960, 640)).point(lambda y: 215 - y // 2).convert("RGB")
draw = ImageDraw.Draw(image)
for corners, radius, color in [
    ((190, 480, 300, 600), 24, "#161616"),  # tires
    ((660, 480, 770, 600), 24, "#161616"),
    ((230, 90, 730, 330), 90, "#27496d"),  # roof and window
    ((270, 120, 690, 260), 50, "#1a222b"),
    ((160, 270, 800, 540), 60, "#2f5884"),  # body and bumper
    ((160, 470, 800, 540), 30, "#1f3a57"),
    ((180, 315, 310, 370), 18, "#b3202a"),  # lamps
    ((650, 315, 780, 370), 18, "#b3202a"),
    ((360, 385, 600, 440), 6, "#eeeeea"),  # plate
    ((360, 385, 382, 440), 4, "#1c3f9e"),
]:
    draw.rounded_rectangle(corners, radius, color)
draw.text((491, 412), "GP 27 LPD", "#111111", ImageFont.load_default(42), "mm", stroke_width=1)
image.filter(ImageFilter.GaussianBlur(0.7)).save(sys.argv[1], quality=92)
