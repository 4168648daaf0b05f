"""Generate hard variants of a labeled dataset, each in a directory that `gpu-lpd eval` reads.

    python bench/hard_cases.py $GPU_LPD_DATA/eval/openalpr-eu hard && gpu-lpd eval hard/*

Uses the images with exactly one plate, at least 80 px wide. The variants are for evaluation only:
no model is trained on them.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np

from gpu_lpd.geometry.boxes import Box
from gpu_lpd.media.labels import read_dataset

MIN_PLATE_WIDTH = 80
Sample = tuple[np.ndarray, Box]  # BGR image and plate box


def _to_slices(box: Box) -> tuple[slice, slice]:
    x, y, width, height = box
    return np.s_[y : y + height, x : x + width]


def _to_corners(box: Box) -> np.ndarray:
    return (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * box[2:] + box[:2]).astype(float)


def _warp(matrix: np.ndarray, image: np.ndarray, box: Box) -> Sample:
    """Warp the whole image by the (2, 2) `matrix`, onto a gray background."""
    frame = _to_corners((0, 0, image.shape[1], image.shape[0])) @ matrix.T
    origin, plate = frame.min(axis=0), _to_corners(box) @ matrix.T
    size = np.ceil(frame.max(axis=0) - origin).astype(int).tolist()
    image = cv2.warpAffine(image, np.c_[matrix, -origin], size, borderValue=(110,) * 3)
    return image, tuple(np.rint([*plate.min(axis=0) - origin, *np.ptp(plate, axis=0)]).tolist())


def _make_rotation(degrees: float) -> np.ndarray:
    return cv2.getRotationMatrix2D((0, 0), -degrees, 1)[:, :2]


def _compute_background_mask(image: np.ndarray, box: Box) -> np.ndarray:
    """Map the plate's pixels from 0 (characters) to 1 (background): (height, width, 1)."""
    gray_levels = cv2.cvtColor(image[_to_slices(box)], cv2.COLOR_BGR2GRAY)
    return np.interp(gray_levels, np.percentile(gray_levels, (5, 85)), (0, 1))[..., None]


def _add_noise(intensity: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).normal(intensity, 3).clip(0, 255).astype(np.uint8)


def _truncate_plate(image: np.ndarray, box: Box) -> Sample:
    x, y, width, height = box
    visible_width = int(0.7 * width)
    return image[:, : x + visible_width], (x, y, visible_width, height)


def _add_infrared_glare(image: np.ndarray, box: Box) -> Sample:
    """Simulate infrared illumination at night: the plate loses contrast and blooms."""
    intensity, reflection = 0.08 * image, np.zeros(image.shape)
    intensity[_to_slices(box)] = reflection[_to_slices(box)] = 120 + 130 * _compute_background_mask(
        image, box
    )
    intensity += 0.45 * cv2.GaussianBlur(reflection, (0, 0), box[3] / 4)
    return _add_noise(cv2.GaussianBlur(intensity, (0, 0), 0.7)), box


def _recolor_red(image: np.ndarray, box: Box) -> Sample:
    recolored = image.copy()
    recolored[_to_slices(box)] = _compute_background_mask(image, box) * (10, 5, 170) + 20
    return recolored, box


TRANSFORMS: dict[str, Callable[[np.ndarray, Box], Sample]] = {
    "sideways": partial(_warp, _make_rotation(90)),
    "tilted-50": partial(_warp, _make_rotation(-50)),
    "side-view": partial(_warp, np.array([[0.4, 0], [0.33, 1]])),
    "cut-by-edge": _truncate_plate,
    "plate-alone": lambda image, box: (image[_to_slices(box)], (0, 0, *box[2:])),
    "low-light": lambda image, box: (_add_noise(image * 0.12), box),
    "motion-blur": lambda image, box: (cv2.blur(image, (box[2] // 10, 1)), box),
    "infrared-glare": _add_infrared_glare,
    "black-on-red": _recolor_red,
}


@click.command(help=__doc__)
@click.argument("dataset", type=click.Path(exists=True))
@click.argument("output", type=Path)
def main(dataset: str, output: Path) -> None:
    samples = [
        (cv2.imread(str(photo.path)), tuple(np.rint(photo.boxes[0]).astype(int).tolist()))
        for photo in read_dataset(dataset)
        if len(photo.boxes) == 1 and photo.boxes[0, 2] >= MIN_PLATE_WIDTH
    ]
    for name, transform in TRANSFORMS.items():
        (output / name).mkdir(parents=True)
        coco: dict[str, list[object]] = {"images": [], "annotations": []}
        for index, sample in enumerate(samples):
            image, box = transform(*sample)
            cv2.imwrite(str(output / name / f"{index}.jpg"), image)
            coco["images"].append({"id": index, "file_name": f"{index}.jpg"})
            coco["annotations"].append({"image_id": index, "category_id": 1, "bbox": box})
        (output / name / "annotations.json").write_text(json.dumps(coco))


if __name__ == "__main__":
    main()
