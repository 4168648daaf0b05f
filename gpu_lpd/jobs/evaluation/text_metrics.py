"""End-to-end text recognition accuracy on labeled plates."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gpu_lpd.geometry.boxes import Plate, box_iou
from gpu_lpd.jobs.evaluation.detection_metrics import MATCH_IOU, ImageResult, format_metrics
from gpu_lpd.reading import CONFIDENT_SCORE, PlateReader, Reading, fold, normalize_text
from gpu_lpd.reading.texts import ILLEGIBLE
from gpu_lpd.utils.cpu_threads import count_usable_cores


@dataclass(frozen=True)
class TextMetrics:
    """Recognition accuracy on the labels that have a text. An undetected plate counts as wrong.

    Attributes:
        texts: The number of labels with a text.
        read_right: The fraction read correctly, treating O as 0 and I as 1.
        read_to_the_letter: The fraction read correctly without those equivalences.
        confident: The number of readings with a score of at least `CONFIDENT_SCORE` (0.9).
        confident_right: The fraction of the confident readings that are correct.
    """

    texts: int
    read_right: float | None
    read_to_the_letter: float | None
    confident: int
    confident_right: float | None

    def to_dict(self) -> dict[str, float | None]:
        """Return the metrics under their `eval --json` keys. The keys are fixed."""
        return {
            "texts": self.texts,
            "read_right": self.read_right,
            "read_to_the_letter": self.read_to_the_letter,
            "confident": self.confident,
            "confident_right": self.confident_right,
        }

    def format_row(self) -> dict[str, str]:
        """Return the metrics as table cells, keyed by column header."""
        return {
            "texts": str(self.texts),
            **format_metrics(
                {"read right": self.read_right, "to the letter": self.read_to_the_letter}
            ),
            "confident": str(self.confident),
            **format_metrics({"of those right": self.confident_right}),
        }


def measure_texts(
    results: Sequence[ImageResult],
    reader: PlateReader,
    *,
    threshold: float,
    workers: int | None = 1,
) -> TextMetrics:
    """Read the plates whose labels have a text, and compare the readings with the labels.

    Args:
        results: `(labeled image, detections)` pairs.
        reader: The text recognizer.
        threshold: The minimum score of a detection that is read.
        workers: The number of threads, or None for one per usable core.

    Returns:
        The recognition metrics.
    """
    with ThreadPoolExecutor(workers or count_usable_cores()) as pool:
        per_image = pool.map(
            lambda result: _read_labeled_plates(result, reader, threshold), results
        )
        pairs = [pair for image_pairs in per_image for pair in image_pairs]
    folded_matches = [fold(reading.text or "") == fold(text) for text, reading in pairs]
    exact_matches = [reading.text == normalize_text(text) for text, reading in pairs]
    confident_matches = [
        is_match
        for is_match, (_, reading) in zip(folded_matches, pairs, strict=True)
        if reading.score >= CONFIDENT_SCORE
    ]
    return TextMetrics(
        len(pairs),
        _compute_fraction(folded_matches),
        _compute_fraction(exact_matches),
        len(confident_matches),
        _compute_fraction(confident_matches),
    )


def match_labeled_plates(result: ImageResult, threshold: float) -> list[tuple[str, Plate | None]]:
    """Pair each label's text with the best matching detection that reaches `threshold`, or None."""
    image, plates = result
    detections = sorted((p for p in plates if p.score >= threshold), key=lambda plate: -plate.score)
    pairs = []
    for box, text in zip(image.boxes, image.texts, strict=False):
        if text and normalize_text(text):
            is_match = box_iou([plate.box for plate in detections], box).ravel() >= MATCH_IOU
            pairs.append((text, detections[int(is_match.argmax())] if is_match.any() else None))
    return pairs


def _read_labeled_plates(
    result: ImageResult, reader: PlateReader, threshold: float
) -> list[tuple[str, Reading]]:
    """Pair each label's text with its reading, which is `ILLEGIBLE` if it was not detected."""
    pairs = match_labeled_plates(result, threshold)
    readings = iter(reader.read(result[0].path, [plate for _, plate in pairs if plate]))
    return [(text, next(readings) if plate else ILLEGIBLE) for text, plate in pairs]


def _compute_fraction(flags: list[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None
