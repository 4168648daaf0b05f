"""Locating a plate's rows of large characters, from the vertical profile of its vertical edges."""

import cv2
import numpy as np

RowBounds = tuple[float, float]  # top and bottom, in plate heights from the plate's top

ROW_PROFILE_SIZE = (128, 72)  # width and height of the input of `find_rows`
DEFAULT_ROW = (0.2, 0.8)

_MAX_OVERHANG = 0.08  # of a row past the plate
_PROFILE_THRESHOLD = 0.35  # as a fraction of a row's peak
_MIN_ROW_HEIGHT = 0.18
# A second row needs these fractions of the first row's peak and height. Less is a caption.
_MIN_SECOND_PEAK_RATIO, _MIN_SECOND_HEIGHT_RATIO = 0.25, 0.52
_MIN_SECOND_ROW_SPACE = 0.35  # above or below the first row
_BORDER_HEIGHT = 0.17  # a row whose center is closer to the plate's edge is on its frame


def find_rows(gray: np.ndarray, margin: float) -> list[RowBounds]:
    """Return one or two rows, top first, of a plate with `margin` plate heights above and below."""
    smooth = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 0.8)
    edge_strength = cv2.erode(np.abs(smooth[:, 2:] - smooth[:, :-2]), np.ones((3, 1)))
    profile = np.convolve(edge_strength.mean(axis=1), np.ones(3), "same")
    boundaries = np.linspace(-margin, 1 + margin, len(gray) + 1)
    center_distances = np.abs((boundaries[:-1] + boundaries[1:]) / 2 - 0.5)
    is_allowed = center_distances < 0.5 + _MAX_OVERHANG
    profile = (profile - profile[is_allowed].min()) * is_allowed

    peak = np.percentile(profile[center_distances < 0.5], 85)
    start, end = _find_longest_run(profile > _PROFILE_THRESHOLD * peak)
    first = (boundaries[start], boundaries[end])
    if get_row_height(first) < _MIN_ROW_HEIGHT:
        return [DEFAULT_ROW]
    if first[0] < _MIN_SECOND_ROW_SPACE and first[1] > 1 - _MIN_SECOND_ROW_SPACE:
        return [first]

    # A row of two characters has a much lower peak than a row of six, so it gets its own threshold.
    while start > 0 and profile[start - 1] < profile[start]:
        start -= 1
    while end < len(profile) and profile[end] < profile[end - 1]:
        end += 1
    profile[start:end] = 0
    second_peak = profile[center_distances < 0.5 - _BORDER_HEIGHT].max()
    start, end = _find_longest_run(profile > _PROFILE_THRESHOLD * second_peak)
    second = (boundaries[start], boundaries[end])
    min_height = max(_MIN_ROW_HEIGHT, _MIN_SECOND_HEIGHT_RATIO * get_row_height(first))
    is_row = (
        second_peak > _MIN_SECOND_PEAK_RATIO * peak
        and get_row_height(second) >= min_height
        and _BORDER_HEIGHT < sum(second) / 2 < 1 - _BORDER_HEIGHT
    )
    return sorted([first, second]) if is_row else [first]


def get_row_height(row: RowBounds) -> float:
    return row[1] - row[0]


def _find_longest_run(mask: np.ndarray) -> tuple[int, int]:
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    start, end = max(runs, key=lambda run: run[1] - run[0], default=[0, 0])
    return start, end
