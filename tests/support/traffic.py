"""Synthetic videos of cars at a gate, made by zooming into rendered images."""

from typing import NamedTuple

import numpy as np
from support.commands import IMAGE_SIZE
from support.scenes import render_scene
from support.videos import render_pan

TEXTS = ["KLM4827", "BXT7395", "RHE2648", "ZAF9573", "NPC3284", "TDV6759"]
ROAD_GRAY_LEVEL = 110  # of a frame with no car


class Car(NamedTuple):
    image: np.ndarray
    box: tuple
    text: str


def render_car(car_index, text=None):
    text, box = text or TEXTS[car_index], (240, 260, 160, 40)
    return Car(render_scene(640, 480, [box], car_index, [f"{text[:3]} {text[3:]}"]), box, text)


def render_approach(car, count, *, size=IMAGE_SIZE, growth=1.15):
    """Return `count` frames in which a centered plate grows from 100 px wide, and its boxes."""
    x, y, w, h = car.box

    def compute_viewport(plate_width):
        width = size[0] * w / plate_width
        return x + w / 2 - width / 2, y + h / 2 - width * size[1] / size[0] / 2, width

    frames, boxes = render_pan(
        car.image,
        [car.box],
        start=compute_viewport(100),
        end=compute_viewport(100 * growth),
        size=size,
        count=count,
    )
    return frames, list(boxes[:, 0])


def render_six_cars(cars, *, size=IMAGE_SIZE, rate=10):
    """Return the frames, their times, and each frame's box or None. All cars share one position.

    The second car appears 0.6 s after the first leaves, and the third is occluded for 1.4 s.
    """
    frames, boxes = [], []
    for car_index, car in enumerate(cars):
        car_frames, car_boxes = render_approach(
            car, round((3 if car_index == 2 else 1) * rate), size=size
        )
        if car_index == 2:
            for occluded in range(round(0.8 * rate), round(2.2 * rate)):
                x, _, w, _ = np.int_(car_boxes[occluded])
                car_frames[occluded][:, x - w // 4 : x + w + w // 4], car_boxes[occluded] = 60, None
        empty_count = round((0.6 if car_index == 0 else 1.2) * rate)
        frames += [*car_frames, *[np.full_like(car_frames[0], ROAD_GRAY_LEVEL)] * empty_count]
        boxes += [*car_boxes, *[None] * empty_count]
    return frames, [index / rate for index in range(len(frames))], boxes
