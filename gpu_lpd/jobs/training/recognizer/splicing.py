"""Make new samples from real one-row plates, by reordering or hiding their characters."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

from gpu_lpd.jobs.training.data.synthetic.text import choose_one
from gpu_lpd.jobs.training.recognizer.glyph_atlas import GlyphAtlas
from gpu_lpd.jobs.training.recognizer.samples import CROP_PLATE_SIZE, CROP_SIZE
from gpu_lpd.modeling.recognizer import LATIN_CHARACTERS, PROVINCES, UNREADABLE

_PLATE_LEFT, _PLATE_TOP = np.subtract(CROP_SIZE, CROP_PLATE_SIZE) // 2
_TEXT_ROWS = slice(CROP_SIZE[1] // 2 - 9, CROP_SIZE[1] // 2 + 13)  # captions lie outside them
_PROVINCE_HEIGHT = 31  # pixels; 90 mm of a Chinese plate's 140
_PROVINCE_WIDTH = 0.79  # of the character pitch
_MAX_GAP_LEVEL = 0.55  # between the background (0) and the characters (1)
_MIN_CHARACTER_PITCH = 6  # pixels
_TRUNCATION_PROBABILITY = 0.15
_TWO_ROW_PROBABILITY = 0.2
_REPEAT_PROBABILITY = 0.08
_MIXING_PROBABILITY = 0.3  # that letters and digits also change positions with each other


def find_character_boundaries(crop: np.ndarray, centers: np.ndarray) -> list[int]:
    """Find the gaps before, between and after the characters of a one-row plate.

    Args:
        crop: uint8, of `CROP_SIZE`.
        centers: The approximate x of each character, in pixels of the crop.

    Returns:
        `len(centers) + 1` columns, or none if two characters have no clear gap between them.
    """
    pitches = np.diff(centers)
    if not len(pitches) or pitches.min() < _MIN_CHARACTER_PITCH:
        return []
    band = crop[_TEXT_ROWS].astype(np.float32)
    text_band = band[:, max(int(centers[0]), 0) : int(centers[-1])]
    low, high = np.percentile(text_band, (5, 95))
    band = (band - low) / max(high - low, 1)
    if np.median(text_band) > text_band.mean():  # the characters are the dark minority
        band = 1 - band
    levels = (band.max(axis=0) + band.mean(axis=0)) / 2
    pitch = np.median(pitches)
    boundaries = []
    for left, right in pairwise([centers[0] - pitch, *centers, centers[-1] + pitch]):
        offsets = np.linspace(-0.36, 0.36, 25)
        columns = np.rint((left + right) / 2 + offsets * (right - left)).astype(int)
        columns = columns.clip(0, CROP_SIZE[0] - 1)
        boundaries.append(int(columns[np.argmin(levels[columns] + offsets**2)]))
    is_clear = levels[boundaries[1:-1]].max() < _MAX_GAP_LEVEL
    return boundaries if is_clear and np.diff(boundaries).min() >= _MIN_CHARACTER_PITCH else []


def reorder_characters(
    crop: np.ndarray, text: str, boundaries: Sequence[int], order: Sequence[int]
) -> tuple[np.ndarray, str]:
    """Replace the plate's characters with those at the indices in `order`, in the same width."""
    strips = [crop[:, boundaries[index] : boundaries[index + 1]] for index in order]
    spliced, left, right = crop.copy(), boundaries[0], boundaries[-1]
    spliced[:, left:right] = cv2.resize(np.hstack(strips), (right - left, len(crop)))
    return spliced, "".join(text[index] for index in order)


def splice_crop(
    rng: Generator,
    crop: np.ndarray,
    text: str,
    boundaries: Sequence[int],
    backgrounds: Sequence[np.ndarray],
) -> tuple[np.ndarray, str]:
    """Shuffle a plate's letters and its digits, and sometimes stack two rows or hide one end.

    Args:
        rng: The only source of randomness.
        crop: uint8, of `CROP_SIZE`.
        text: Its label.
        boundaries: From `find_character_boundaries`.
        backgrounds: uint8 crops without plates, which serve as occluders.

    Returns:
        The new crop and its label.
    """
    if text.isascii() and rng.random() < _TWO_ROW_PROBABILITY:
        return _stack_rows(rng, crop, text, boundaries)
    order = _sample_order(rng, text)
    spliced, label = reorder_characters(crop, text, boundaries, order)
    if rng.random() >= _TRUNCATION_PROBABILITY:
        return spliced, label
    widths = np.diff(boundaries)[order]
    edges = boundaries[0] + np.cumsum([0, *widths]) * np.ptp(boundaries) / widths.sum()
    if rng.random() < 0.5:
        return _hide_left_end(rng, spliced, label, edges, choose_one(rng, backgrounds))
    mirrored, label = _hide_left_end(
        rng, spliced[:, ::-1], label[::-1], CROP_SIZE[0] - edges[::-1], choose_one(rng, backgrounds)
    )
    return mirrored[:, ::-1], label[::-1]


def replace_province(
    rng: Generator, crop: np.ndarray, text: str, boundaries: Sequence[int], atlas: GlyphAtlas
) -> tuple[np.ndarray, str]:
    """Paint a random province over that of a Chinese plate, in the plate's own gray levels.

    Args:
        rng: The only source of randomness.
        crop: uint8, of `CROP_SIZE`.
        text: Its label, which starts with a province.
        boundaries: From `find_character_boundaries`.
        atlas: The glyphs.

    Returns:
        The new crop and its label.
    """
    pitch, right = float(np.median(np.diff(boundaries[1:-1]))), boundaries[1]
    width = min(round(pitch * _PROVINCE_WIDTH), right - 4)
    strip = crop[:, right - width - 4 : right].astype(np.float32)
    neighborhood = crop[_TEXT_ROWS, right : boundaries[3]]
    background, foreground = np.percentile(neighborhood, (25, 96))
    if np.median(neighborhood) > neighborhood.mean():  # the characters are the dark minority
        foreground, background = np.percentile(neighborhood, (4, 75))
    row_levels = np.abs(strip[:, 2:-2] - background).max(axis=1)
    tops = range(_PLATE_TOP + 4, _PLATE_TOP + 14)
    top = max(tops, key=lambda row: row_levels[row : row + _PROVINCE_HEIGHT].sum())
    province = choose_one(rng, PROVINCES)
    size = width, _PROVINCE_HEIGHT
    glyph = cv2.resize(choose_one(rng, atlas[province]), size, interpolation=cv2.INTER_AREA)
    alpha = cv2.GaussianBlur(np.pad(glyph, 2) / 255, (0, 0), rng.uniform(0.4, 1.0))
    pixels = background + (foreground - background) * alpha * rng.uniform(0.9, 1.3)
    replaced = crop.copy()
    replaced[top - 2 : top + _PROVINCE_HEIGHT + 2, right - width - 4 : right] = pixels.clip(0, 255)
    return replaced, province + text[1:]


def _sample_order(rng: Generator, text: str) -> list[int]:
    """Shuffle the letters and the digits separately, which keeps the plate's format.

    The first and last characters stay: their strips can include the plate's edge.
    """
    order = np.arange(len(text))
    is_latin = np.array([character in LATIN_CHARACTERS for character in text])
    is_latin[[0, -1]] = False
    is_digit = is_latin & [character.isdigit() for character in text]
    is_mixed = rng.random() < _MIXING_PROBABILITY
    for mask in [is_latin] if is_mixed else [is_digit, is_latin & ~is_digit]:
        indices = rng.permutation(order[mask])
        is_repeated = rng.random(len(indices)) < _REPEAT_PROBABILITY
        order[mask] = np.where(is_repeated, np.roll(indices, 1), indices)
    return order.tolist()


def _stack_rows(
    rng: Generator, crop: np.ndarray, text: str, boundaries: Sequence[int]
) -> tuple[np.ndarray, str]:
    """Compose a two-row plate. Each row has the first and the last character, and some others."""
    height, rows, label = CROP_SIZE[1], [], ""
    inset = _PLATE_TOP + int(rng.integers(2, 6))
    edges = [0, *boundaries[1:-1], CROP_SIZE[0]]
    for band, middle_count in (
        (crop[:-inset], rng.integers(1, 4)),
        (crop[inset:], rng.integers(2, 4)),
    ):
        order = [0, *rng.permutation(np.arange(1, len(text) - 1))[:middle_count], len(text) - 1]
        row = np.hstack([band[:, edges[index] : edges[index + 1]] for index in order])
        margin = (row.shape[1] - 2 * _PLATE_LEFT) * _PLATE_LEFT // CROP_PLATE_SIZE[0]
        excess = max(_PLATE_LEFT - margin, 0)
        rows.append(cv2.resize(row[:, excess : row.shape[1] - excess], band.shape[::-1]))
        label += "".join(text[index] for index in order)
    scale = CROP_PLATE_SIZE[1] / (2 * (height - inset - _PLATE_TOP))
    stacked = cv2.resize(np.vstack(rows), None, fx=1, fy=scale, interpolation=cv2.INTER_AREA)
    top = (height - len(stacked)) // 2
    return np.pad(stacked, ((top, height - len(stacked) - top), (0, 0)), "edge"), label


def _hide_left_end(
    rng: Generator, crop: np.ndarray, text: str, edges: np.ndarray, texture: np.ndarray
) -> tuple[np.ndarray, str]:
    """Hide up to half of the characters behind an occluder, or beyond the edge of the frame."""
    index = int(rng.integers((len(text) + 1) // 2))
    edge = round(edges[index] + rng.uniform(0.55, 1) * (edges[index + 1] - edges[index]))
    hidden = crop.copy()
    if rng.random() < 0.3:  # sampling replicates the frame's last column
        hidden[:, :edge] = crop[:, edge, None]
    else:
        contrast = choose_one(rng, (0, 0.3, 1, 1))
        hidden[:, :edge] = texture[:, :edge] * float(contrast) + (1 - contrast) * rng.uniform(
            0, 255
        )
    if rng.random() < 0.7:  # the detector fits the visible part
        plate_right = CROP_SIZE[0] - _PLATE_LEFT
        detected_left = _PLATE_LEFT + (edge - _PLATE_LEFT) * rng.uniform(0.5, 1.05)
        scale = CROP_PLATE_SIZE[0] / (plate_right - detected_left)
        matrix = np.array([[scale, 0, plate_right * (1 - scale)], [0, 1, 0]])
        hidden = cv2.warpAffine(hidden, matrix, CROP_SIZE, borderMode=cv2.BORDER_REPLICATE)
    return hidden, UNREADABLE + text[index + 1 :]
