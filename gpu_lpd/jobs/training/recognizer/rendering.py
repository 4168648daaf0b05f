"""Render training crops: a plate on a vehicle, as a camera and the detector would deliver it."""

import math
import re
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import (
    choose_one,
    fill_box,
    generate_smooth_noise,
    paint_mask,
)
from gpu_lpd.jobs.training.recognizer.glyph_atlas import GlyphAtlas
from gpu_lpd.jobs.training.recognizer.plate_layouts import (
    FACE_SIZE,
    CharacterBox,
    PlateFace,
    render_plate_face,
)
from gpu_lpd.jobs.training.recognizer.samples import CROP_PLATE_SIZE, CROP_SIZE
from gpu_lpd.modeling.recognizer import PATCH_SIZE, PLATE_SIZE, UNREADABLE

_MARGIN = np.array([56, 32])  # of the scene around the face, in pixels
_SCENE_SIZE = FACE_SIZE + 2 * _MARGIN
_PATCH_MARGIN = (np.divide(PATCH_SIZE, PLATE_SIZE) - 1) / 2  # in plate widths and heights
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_CROP_CORNERS = (_UNIT_SQUARE - 0.5) * CROP_PLATE_SIZE + np.divide(CROP_SIZE, 2) - 0.5
_TRUNCATION_PROBABILITY = 0.11
_POLE_PROBABILITY = 0.015
_UPSIDE_DOWN_PROBABILITY = 0.015
_MIN_VISIBLE_FRACTION = 0.72  # of a character's box; below it, the label is UNREADABLE

Box = np.ndarray
"""Left, top, right and bottom, as fractions of the face's width and height."""


def render_crop(
    rng: Generator,
    atlas: GlyphAtlas,
    backgrounds: Sequence[np.ndarray],
    resolution_factor: float = 1.0,
) -> tuple[np.ndarray, str]:
    """Render one training sample.

    Args:
        rng: The only source of randomness.
        atlas: The glyphs.
        backgrounds: uint8 gray images without plates.
        resolution_factor: Multiplies the lowest resolution of the plate.

    Returns:
        A uint8 crop of `CROP_SIZE`, and its label. Each run of hidden characters is one
        `UNREADABLE`. An upside-down plate has an empty label.
    """
    face = render_plate_face(rng, atlas)
    scene = _mount_plate(face, choose_one(rng, backgrounds))
    _illuminate(rng, scene)
    detected, visible, in_frame = _choose_detected_box(face), _make_open_box(), _make_open_box()
    if rng.random() < _TRUNCATION_PROBABILITY:
        side = choose_one(rng, (0, 0, 0, 2, 2, 2, 1, 3))
        depth = rng.uniform(-0.06, 0.55)
        edge = depth if side < 2 else 1 - depth
        cause = choose_one(rng, ("occluder", "occluder", "frame edge", "short detection"))
        if cause != "short detection":
            visible[side] = edge
        if cause == "occluder":
            hidden = _make_open_box()
            hidden[side ^ 2] = edge
            _draw_occluder(rng, scene, hidden, choose_one(rng, backgrounds))
        elif cause == "frame edge":
            in_frame[side] = edge
        if cause == "short detection" or rng.random() < 0.7:  # the detector fits the visible part
            detected[side] += (edge - detected[side]) * min(rng.uniform(0.5, 1.4), 1.05)
    patch_margin = _PATCH_MARGIN * (detected[2:] - detected[:2])
    visible[:2] = np.maximum(visible[:2], detected[:2] - patch_margin)
    visible[2:] = np.minimum(visible[2:], detected[2:] + patch_margin)
    fractions = _compute_covered_fractions(face.characters, visible)
    if rng.random() < _POLE_PROBABILITY:
        left = rng.uniform(0.1, 0.75)
        pole = np.array([left, -9, left + rng.uniform(0.05, 0.3), 9])
        _draw_occluder(rng, scene, pole, choose_one(rng, backgrounds))
        fractions -= _compute_covered_fractions(face.characters, pole)
    label = "".join(
        box.character if fraction >= _MIN_VISIBLE_FRACTION else UNREADABLE
        for box, fraction in zip(face.characters, fractions, strict=True)
    )
    crop = _rectify(rng, _simulate_camera(face, scene, resolution_factor), detected, in_frame)
    if rng.random() < _UPSIDE_DOWN_PROBABILITY:
        return crop[::-1, ::-1], ""
    return crop, re.sub(f"[{UNREADABLE}]+", UNREADABLE, label)


def _make_open_box() -> Box:
    """Return a box that contains the whole scene."""
    return np.array([-9.0, -9.0, 9.0, 9.0])


def _to_scene_fractions(points: np.ndarray) -> np.ndarray:
    """Convert x, y pairs from fractions of the face to fractions of the scene."""
    return ((points.reshape(-1, 2) * FACE_SIZE + _MARGIN) / _SCENE_SIZE).reshape(points.shape)


def _compute_covered_fractions(characters: Sequence[CharacterBox], box: Box) -> np.ndarray:
    """Return the fraction of each character's area that lies inside `box`."""
    edges = np.array([character[1:] for character in characters]).reshape(-1, 4)
    overlap = np.minimum(edges[:, 2:], box[2:]) - np.maximum(edges[:, :2], box[:2])
    return (overlap.clip(0) / (edges[:, 2:] - edges[:, :2])).prod(axis=1)


def _mount_plate(face: PlateFace, background: np.ndarray) -> np.ndarray:
    """Paste the face, often in a holder, on the background: float32 of `_SCENE_SIZE`."""
    rng = face.rng
    scene = cv2.resize(background, tuple(_SCENE_SIZE)).astype(np.float32)
    if rng.random() < 0.3:  # smooth bodywork, possibly of the plate's own color
        scene *= rng.uniform(0, 0.3)
        scene += choose_one(rng, (face.background * rng.uniform(0.6, 1), rng.uniform(0, 200)))
    if rng.random() < 0.6:
        thickness, gray = rng.uniform(0.02, 0.16), choose_one(rng, (15, 35, rng.uniform(0, 255)))
        bottom = thickness + rng.uniform(0.05, 0.22) * (rng.random() < 0.5)
        holder = np.array(
            [-thickness / face.aspect, -thickness, 1 + thickness / face.aspect, 1 + bottom]
        )
        fill_box(scene, _to_scene_fractions(holder).tolist(), gray)
        if bottom > 0.14:
            box = _to_scene_fractions(np.array([0.15, 1 + 0.2 * bottom, 0.85, 1 + 0.8 * bottom]))
            paint_mask(
                scene, choose_one(rng, face.atlas["caption"]), box.tolist(), (gray + 140) % 256
            )
    scene[_MARGIN[1] : -_MARGIN[1], _MARGIN[0] : -_MARGIN[0]] = face.pixels
    return scene


def _illuminate(rng: Generator, scene: np.ndarray) -> None:
    """Add dirt, uneven light and cast shadows, in place."""
    scene *= 1 + generate_smooth_noise(rng, scene.shape, (3, 4)) * rng.uniform(0, 0.18)
    scene += generate_smooth_noise(rng, scene.shape, (18, 40)) * min(rng.exponential(4), 16)
    if rng.random() < 0.3:
        height, width = scene.shape
        y, x = np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)
        slope = rng.normal(0, choose_one(rng, (0.03, 0.03, 0.8)))
        edge = rng.uniform(0.28, 0.62) * height + slope * (x - width / 2)
        scene *= 1 - rng.uniform(0.2, 0.72) * ((edge - y) / rng.uniform(1, 10)).clip(0, 1)


def _draw_occluder(rng: Generator, scene: np.ndarray, box: Box, texture: np.ndarray) -> None:
    """Cover `box` with a flat or textured object whose edges are slightly slanted."""
    corners = _to_scene_fractions(box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)).clip(-0.1, 1.1)
    corners += rng.normal(0, 0.015, (4, 2))
    mask = np.zeros(scene.shape, np.uint8)
    cv2.fillConvexPoly(mask, np.rint(corners * _SCENE_SIZE).astype(np.int32), 1)
    contrast = choose_one(rng, (0, 0.3, 1, 1))
    pixels = cv2.resize(texture, scene.shape[::-1]) * np.float32(contrast)
    np.copyto(scene, pixels + (1 - contrast) * rng.uniform(0, 255), where=mask > 0)


def _choose_detected_box(face: PlateFace) -> Box:
    """Return the plate's box with an error like the detector's, which has heavy tails."""
    rng = face.rng
    deviation = np.array([0.016, 0.035] * 2) * choose_one(rng, (0.6, 1, 1, 1, 2))
    box = np.array([0, 0, 1, 1]) + rng.standard_normal(4) * deviation
    if rng.random() < 0.12:  # the holder is included
        box += np.array([-0.08, -0.2, 0.08, 0.25]) * rng.random(4)
    elif rng.random() < 0.1:  # the box fits the text
        edges = np.array([character[1:] for character in face.characters])
        text_box = np.concatenate([edges[:, :2].min(axis=0), edges[:, 2:].max(axis=0)])
        box += (text_box - box) * rng.uniform(0.2, 0.9, 4)
    return box


def _simulate_camera(face: PlateFace, scene: np.ndarray, resolution_factor: float) -> np.ndarray:
    """Apply a camera's resolution, blur, exposure, noise and compression: uint8, any size."""
    rng = face.rng
    min_width = resolution_factor * 4.7 * face.aspect**0.5 * max(len(face.characters), 6) ** 0.75
    plate_width = min_width * math.exp(rng.triangular(0, 0.9, 2.1))
    plate_height = plate_width / face.aspect * rng.uniform(0.9, 1.5)
    scale = np.minimum(np.divide((plate_width, plate_height), FACE_SIZE), (0.85, 0.85))
    size = tuple(np.rint(_SCENE_SIZE * scale).astype(int))
    image = cv2.resize(scene, size, interpolation=cv2.INTER_AREA)
    blur_scale = min(plate_width / min_width / 2, 1.5) * scale[0] * FACE_SIZE[0] / plate_width
    image = cv2.GaussianBlur(image, (0, 0), 0.3 + rng.triangular(0, 0.05, 0.95) * blur_scale)
    if rng.random() < 0.12:  # motion blur
        kernel, angle = np.zeros((9, 9), np.float32), rng.normal(0, 0.9)
        radius = min(rng.uniform(0.8, 2.4) * blur_scale, 4)
        dx, dy = round(radius * math.cos(angle)), round(radius * math.sin(angle))
        cv2.line(kernel, (4 - dx, 4 - dy), (4 + dx, 4 + dy), 1)
        image = cv2.filter2D(image, -1, kernel / kernel.sum())
    if rng.random() < 0.35:  # in-camera sharpening
        image += (image - cv2.GaussianBlur(image, (0, 0), 1.2)) * rng.uniform(0, 1.5)
    exposure = choose_one(rng, (*[math.exp(rng.normal(-0.15, 0.3))] * 6, rng.uniform(0.08, 0.4)))
    haze = rng.uniform(0, 0.6) * (rng.random() < 0.2)
    noise = min(rng.exponential(2.5), 12) * exposure**0.7 * (1 - haze)
    np.multiply(image, exposure * (1 - haze), out=image)
    image += rng.standard_normal(image.shape, np.float32) * noise + haze * rng.uniform(40, 220)
    pixels = image.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.2:
        return pixels
    quality = int(rng.integers(25 if exposure > 0.5 else 60, 96))
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))


def _rectify(rng: Generator, image: np.ndarray, detected: Box, in_frame: Box) -> np.ndarray:
    """Sample the crop around `detected`, replicating the edge pixels beyond `in_frame`."""
    size = np.array(image.shape[::-1])
    left, top, right, bottom = np.rint(
        _to_scene_fractions(in_frame).clip(0, 1) * np.tile(size, 2)
    ).astype(int)
    s, t = (_UNIT_SQUARE - 0.5).T
    shear, rotation, taper = (
        rng.standard_normal(3) * (0.025, 0.05, 0.09) * choose_one(rng, (0.5, 1, 1, 2))
    )
    corners = detected[:2] + _UNIT_SQUARE * (detected[2:] - detected[:2])
    corners += np.stack([shear * t, rotation * s + taper * s * t], axis=1)
    source = _to_scene_fractions(corners) * size - (left, top) - 0.5
    matrix = cv2.getPerspectiveTransform(
        source.astype(np.float32), _CROP_CORNERS.astype(np.float32)
    )
    frame = np.ascontiguousarray(image[top:bottom, left:right])
    return cv2.warpPerspective(frame, matrix, CROP_SIZE, borderMode=cv2.BORDER_REPLICATE)
