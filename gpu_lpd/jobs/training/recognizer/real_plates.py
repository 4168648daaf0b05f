"""Collect real crops from labeled images, at the detector's poses, with pseudo-labels."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.backends.cpu.roi_align import roi_align
from gpu_lpd.detector import Detector
from gpu_lpd.geometry.boxes import Plate, box_iou
from gpu_lpd.geometry.quad_params import CORNER_COEFFICIENTS, QUAD_FRACTION_BITS
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.samples import (
    CROP_PLATE_SIZE,
    CROP_SIZE,
    normalize_label,
)
from gpu_lpd.media.image_inputs import as_frame
from gpu_lpd.media.labels import Photo
from gpu_lpd.modeling.pyramid_plan import count_octaves
from gpu_lpd.reading import PlateReader, RapidReader, fold
from gpu_lpd.utils.atomic_write import replacing

DETECTION_THRESHOLD = 0.05
_MIN_IOU = 0.3
_MIN_PLATE_WIDTH = 40  # pixels; narrower plates without a labeled text are skipped
_MIN_PSEUDO_LABEL_SCORE = 0.8
_MIN_UNCERTAIN_SCORE = 0.45  # below it, both readers tend to drop the same faint character
_MIN_PSEUDO_LABEL_LENGTH = 4
_VALIDATION_PERIOD, _VALIDATION_RUN_LENGTH = 200, 20  # neighboring images are often near-duplicates
_BACKGROUND_PROBABILITY = 0.5


@dataclass(frozen=True)
class RealPlate:
    """A detection in a labeled image.

    Attributes:
        dataset: The name of the image's dataset.
        path: Of the image.
        corners: Four x, y pairs, clockwise from the plate's top left.
        text: The dataset's text, or else a pseudo-label. None for a false detection.
        text_score: The pseudo-label's score, or 1.
    """

    dataset: str
    path: str
    corners: Sequence[Sequence[float]]
    text: str | None
    text_score: float


def label_plates(datasets: dict[str, list[Photo]]) -> Iterator[RealPlate]:
    """Detect the labeled plates, and read those without a text. This needs the `ocr` extra.

    Args:
        datasets: The images of each dataset, by name.

    Yields:
        Each detected plate, and each detection in an image without plates.
    """
    detector, reader = Detector(threshold=DETECTION_THRESHOLD), PlateReader(reader=RapidReader())
    for name, photos in datasets.items():
        for photo in photos:
            plates, path = detector.detect(photo.path), str(photo.path)
            if not len(photo.boxes):
                yield from (RealPlate(name, path, plate.corners, None, 1.0) for plate in plates)
            for plate, box, text in match_labels(photo, plates):
                if text:
                    yield RealPlate(name, path, plate.corners, text, 1.0)
                elif box[2] >= _MIN_PLATE_WIDTH:
                    (reading,) = reader.read(photo.path, [plate])
                    yield RealPlate(name, path, plate.corners, reading.text or "", reading.score)


def match_labels(
    photo: Photo, plates: Sequence[Plate]
) -> Iterator[tuple[Plate, np.ndarray, str | None]]:
    """Yield the best detection among `plates`, the box and the text of each detected label."""
    for box, text in zip(photo.boxes, photo.texts, strict=True):
        overlaps = box_iou([plate.box for plate in plates], box)[:, 0]
        if overlaps.max(initial=0) > _MIN_IOU:
            yield plates[int(overlaps.argmax())], box, text


def save_real_plates(plates: Iterable[RealPlate], path: Path) -> None:
    """Write one JSON line per plate."""
    with replacing(path) as partial_path:
        partial_path.write_text("".join(json.dumps(asdict(plate)) + "\n" for plate in plates))


def load_real_plates(path: Path) -> list[RealPlate]:
    """Read a file that `save_real_plates` wrote."""
    return [RealPlate(**json.loads(line)) for line in path.read_text().splitlines()]


def assign_roles(plates: Sequence[RealPlate], validation_dataset: str) -> list[str]:
    """Return each plate's role, as `RealCrops` defines it, or `unused`.

    The validation split is all of `validation_dataset` and a tenth of the other detections. No
    text of the validation split is trained on.
    """
    is_held_out = [
        plate.dataset == validation_dataset or index % _VALIDATION_PERIOD < _VALIDATION_RUN_LENGTH
        for index, plate in enumerate(plates)
    ]
    held_out_texts = {
        fold(p.text) for p, held in zip(plates, is_held_out, strict=True) if held and p.text
    }

    def choose_role(plate: RealPlate, held_out: bool) -> str:
        if plate.text is None:
            return "unused" if held_out else "negative"
        text = normalize_label(plate.text)
        if len(text) < _MIN_PSEUDO_LABEL_LENGTH:
            return "unused"
        is_reliable = plate.text_score >= _MIN_PSEUDO_LABEL_SCORE
        if held_out or fold(text) in held_out_texts:
            return "validation" if held_out and is_reliable else "unused"
        if is_reliable:
            return "train"
        return "uncertain" if plate.text_score >= _MIN_UNCERTAIN_SCORE else "unused"

    return list(map(choose_role, plates, is_held_out))


def extract_real_crops(
    rng: Generator, plates: Sequence[RealPlate], roles: Sequence[str]
) -> RealCrops:
    """Sample the crop of each plate in use, and backgrounds from above or below some of them.

    Args:
        rng: Chooses the backgrounds.
        plates: Detections, whose images are read from disk.
        roles: Each plate's role, from `assign_roles`.

    Returns:
        The crops, with normalized texts and without character boundaries.
    """
    entries: list[tuple[np.ndarray, str, str]] = []
    for plate, role in zip(plates, roles, strict=True):
        if role == "unused":
            continue
        octaves, corners = load_octaves(plate.path), np.array(plate.corners)
        entries.append((_sample_crop(octaves, corners), normalize_label(plate.text or ""), role))
        if role in ("train", "negative") and rng.random() < _BACKGROUND_PROBABILITY:
            corners += (corners[3] - corners[0]) * rng.choice([-1, 1]) * rng.uniform(1.6, 3)
            if ((corners >= 0) & (corners <= octaves[0].shape[::-1])).all():
                entries.append((_sample_crop(octaves, corners), "", "background"))
    return RealCrops.from_entries(entries)


def load_octaves(path: str) -> list[np.ndarray]:
    """Decode an image to gray, and build the octaves that patches are sampled from."""
    frame = np.asarray(as_frame(path))
    return build_octaves(frame, count_octaves(*frame.shape[::-1]))


def convert_to_quad_params(corners: np.ndarray) -> np.ndarray:
    """Convert (n, 4, 2) corners in pixels to int64 (n, 8) quad parameters."""
    return (
        np.rint(CORNER_COEFFICIENTS.T @ corners * (1 << QUAD_FRACTION_BITS) / 4)
        .astype(np.int64)
        .reshape(-1, 8)
    )


def _sample_crop(octaves: list[np.ndarray], corners: np.ndarray) -> np.ndarray:
    size_without_border = CROP_SIZE[0] - 2, CROP_SIZE[1] - 2
    return roi_align(
        octaves, convert_to_quad_params(corners), CROP_PLATE_SIZE, size_without_border
    )[0]
