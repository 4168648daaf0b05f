"""The lists of a detector's misses and false positives, with image crops."""

import os
from collections import defaultdict
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.jobs.evaluation import Evaluation
from gpu_lpd.jobs.evaluation.detection_metrics import ImageResult, Matches
from gpu_lpd.jobs.reports.html import CaptionedImage
from gpu_lpd.media.data_urls import encode_jpeg_url
from gpu_lpd.media.image_decoding import read_color

MAX_CROP_COUNT = 200
"""The number of errors in a gallery that get a crop. The rest are listed by caption."""

_CROP_SIZE = np.array([288, 192])  # width, height in pixels
_JPEG_QUALITY = 85
_LABEL_COLOR, _DETECTION_COLOR = (80, 220, 0), (200, 0, 255)  # BGR: green, magenta


class Gallery(NamedTuple):
    """All errors of one type, worst first: `crops`, followed by `remaining_captions`."""

    title: str
    crops: list[CaptionedImage]
    remaining_captions: list[str]


def build_galleries(evaluation: Evaluation, matches: Matches) -> list[Gallery]:
    """List every miss in ascending score order, and every false positive in descending order."""
    threshold, labels, detections = evaluation.metrics.threshold, matches.labels, matches.detections
    misses = np.sort(labels[labels["score"] < threshold], order="score")
    false_positives = detections[(detections["score"] >= threshold) & (detections["iou"] == 0)]
    return [
        _build_gallery("Misses", misses, evaluation),
        _build_gallery("False positives", false_positives, evaluation),
    ]


def format_score(score: float, threshold: float) -> str:
    """Format `score` with 3 decimals, or as many more as keep it on its side of `threshold`."""
    texts = (f"{score:.{decimal_count}f}" for decimal_count in count(3))
    return next(text for text in texts if (float(text) >= threshold) == (score >= threshold))


def _build_gallery(title: str, errors: np.ndarray, evaluation: Evaluation) -> Gallery:
    """Build the gallery of `errors`, a structured array of labels or detections."""
    if not len(errors):
        return Gallery(title, [], [])
    threshold = evaluation.metrics.threshold
    paths = [annotations.path.absolute() for annotations, _ in evaluation.results]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    captions = [
        _format_caption(paths[error["image_index"]].relative_to(root), error, threshold)
        for error in errors
    ]
    urls = _render_crops(errors[:MAX_CROP_COUNT], evaluation)
    return Gallery(title, list(map(CaptionedImage, captions, urls)), captions[len(urls) :])


def _format_caption(relative_path: Path, error: np.void, threshold: float) -> str:
    x, y, width, _ = error["box"]
    score = float(error["score"])
    outcome = f"score {format_score(score, threshold)}" if score >= 0 else "no matching detection"
    return f"{relative_path}: {width:.0f} px wide at ({x:.0f}, {y:.0f}), {outcome}"


def _render_crops(errors: np.ndarray, evaluation: Evaluation) -> list[str]:
    """Return a JPEG URL for each of `errors`, decoding each image once."""
    error_indices_by_image = defaultdict(list)
    for error_index, image_index in enumerate(errors["image_index"].tolist()):
        error_indices_by_image[image_index].append(error_index)
    urls = [""] * len(errors)
    for image_index, error_indices in error_indices_by_image.items():
        result = evaluation.results[image_index]
        image = read_color(result[0].path)
        for index in error_indices:
            crop = _draw_crop(image, errors["box"][index], result, evaluation.metrics.threshold)
            urls[index] = encode_jpeg_url(crop, _JPEG_QUALITY)
    return urls


def _draw_crop(
    image: np.ndarray, box: np.ndarray, result: ImageResult, threshold: float
) -> np.ndarray:
    """Crop the BGR `image` around `box`, and draw the labels and the detections that overlap it."""
    annotations, detections = result
    half_size = _CROP_SIZE * (box[2:] / _CROP_SIZE).max()
    center = box[:2] + box[2:] / 2
    top_left = np.maximum(center - half_size, 0).astype(int)
    bottom_right = np.ceil(np.minimum(center + half_size, image.shape[1::-1])).astype(int)
    scale = (_CROP_SIZE / (bottom_right - top_left)).min()
    crop = cv2.resize(
        image[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]],
        np.maximum((bottom_right - top_left) * scale, 1).round().astype(int).tolist(),
        interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC,
    )
    overlapping_boxes = [
        detection.box
        for detection in detections
        if detection.score >= threshold and box_iou(detection.box, box).any()
    ]
    for boxes, color in ((annotations.boxes, _LABEL_COLOR), (overlapping_boxes, _DETECTION_COLOR)):
        for crop_box in (np.reshape(boxes, (-1, 4)) - (*top_left, 0, 0)) * scale:
            cv2.rectangle(crop, crop_box.round().astype(int).tolist(), color, 2)
    return crop
