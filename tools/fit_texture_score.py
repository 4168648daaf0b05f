"""Fit the texture method's score weights on labeled images, and compare with the shipped ones.

    python tools/fit_texture_score.py $GPU_LPD_DATA/train/{openlpr,darkplate,romania,open-images}

The output gives `BIAS` and `FEATURE_WEIGHTS` for gpu_lpd/methods/texture/score.py.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from gpu_lpd.geometry.boxes import box_area, box_intersection, box_iou
from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.labels import Photo, read_dataset
from gpu_lpd.methods.texture.pipeline import generate_proposals
from gpu_lpd.methods.texture.score import BIAS, FEATURE_WEIGHTS

POSITIVE_IOU = 0.5  # minimum IoU of a positive with a label
MAX_NEGATIVE_OVERLAP = 0.1  # maximum fraction of a negative's area that lies on labels
INVERSE_REGULARIZATION = 10  # scikit-learn's C; so few features need little regularization


def generate_samples(photo: Photo) -> Iterator[tuple[list[float], bool]]:
    """Yield each proposal's features and label, skipping those that partly overlap a plate."""
    labeled = np.vstack([photo.boxes, photo.crowd])
    for box, features in generate_proposals(read_gray(photo.path)):
        is_plate = box_iou(box, photo.boxes).max(initial=0) >= POSITIVE_IOU
        if (
            is_plate
            or box_intersection(box, labeled).sum() <= MAX_NEGATIVE_OVERLAP * box_area(box).item()
        ):
            yield [features[name] for name in FEATURE_WEIGHTS], is_plate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("datasets", nargs="+", metavar="DATASET")
    parser.add_argument("--photos", type=int, default=50, help="images per dataset, evenly spaced")
    arguments = parser.parse_args()

    samples = []
    for photos in map(read_dataset, arguments.datasets):
        step = max(len(photos) // arguments.photos, 1)
        for photo in photos[::step][: arguments.photos]:
            samples += generate_samples(photo)
    if len({is_plate for _, is_plate in samples}) < 2:
        parser.error("the images must yield both positive and negative proposals")
    features, is_plate = map(np.array, zip(*samples, strict=True))
    classifier = LogisticRegression(C=INVERSE_REGULARIZATION, max_iter=10_000).fit(
        features, is_plate
    )

    fitted, shipped = (
        [*classifier.coef_[0], *classifier.intercept_],
        [*FEATURE_WEIGHTS.values(), BIAS],
    )
    print(f"{len(features)} proposals, of which {is_plate.sum()} are plates")
    print(f"{'':<20}{'fitted':>8}{'shipped':>9}")
    for name, fitted_value, shipped_value in zip(
        [*FEATURE_WEIGHTS, "bias"], fitted, shipped, strict=True
    ):
        print(f"{name:<20}{fitted_value:>8.2f}{shipped_value:>9.2f}")
    fitted_value, shipped_value = (
        average_precision_score(is_plate, features @ weights[:-1]) for weights in (fitted, shipped)
    )
    print(f"{'average precision':<20}{fitted_value:>8.3f}{shipped_value:>9.3f}")


if __name__ == "__main__":
    main()
