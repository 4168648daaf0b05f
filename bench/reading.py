"""Measure plate recognition on the evaluation sets that have texts.

    python bench/reading.py [--recognizer FILE]

The sets are in $GPU_LPD_DATA/eval. A plate counts as right if its whole text is, with O as 0 and I
as 1, and with no pattern. A plate that the `default` model does not detect counts as wrong. Times
are CPU time on one core, without decoding the image or building its octaves.
"""

import os
import time
from pathlib import Path

import click
import cv2

from gpu_lpd import PlateReader, load_model
from gpu_lpd.jobs.evaluation import evaluate
from gpu_lpd.jobs.evaluation.text_metrics import match_labeled_plates
from gpu_lpd.media.image_decoding import read_color, read_gray
from gpu_lpd.reading import CONFIDENT_SCORE, fold
from gpu_lpd.reading.plate_images import PlateImage
from gpu_lpd.reading.texts import ILLEGIBLE

DATA = Path(os.environ.get("GPU_LPD_DATA", "data"), "eval")
GROUPS = {
    "br, eu and us": ("openalpr-br", "openalpr-eu", "openalpr-us"),
    "`india`": ("india",),
    "`vietnam-motorcycles`": ("vietnam-motorcycles",),
    "`morocco`, with its letter": ("morocco",),
}


def format_fraction(flags: list[bool]) -> str:
    return f"{sum(flags) / max(len(flags), 1):.1%} ({sum(flags)} of {len(flags)})"


def measure_reader(reader: PlateReader, samples: list[tuple]) -> list[str]:
    """Return one table column for (group, path, text, plate or None) `samples`."""
    rows, seconds = [], []
    for group, path, text, plate in samples:
        reading = ILLEGIBLE
        if plate:
            image = PlateImage(read_gray(path).view, read_color(path).view)
            assert image.octaves  # the detector has already built them
            start = time.thread_time()
            (reading,) = reader.read_plates(image, [plate])
            seconds.append(time.thread_time() - start)
        is_right = fold(reading.text or "") == fold(text)
        rows.append((group, is_right, reading.score >= CONFIDENT_SCORE))
    return [
        *(format_fraction([right for g, right, _ in rows if g == group]) for group in GROUPS),
        format_fraction([right for _, right, is_confident in rows if is_confident]),
        format_fraction([is_confident for _, _, is_confident in rows]),
        f"{1e3 * sum(seconds) / len(seconds):.1f} ms",
    ]


@click.command(help=__doc__)
@click.option("--recognizer", type=click.Path(exists=True), help="By default, the built-in one.")
def main(recognizer: str | None) -> None:
    cv2.setNumThreads(1)
    threshold = load_model("default").threshold
    samples = [
        (group, result[0].path, text, plate)
        for group, names in GROUPS.items()
        for evaluation in evaluate([DATA / name for name in names], device="cpu", workers=1)
        for result in evaluation.results
        for text, plate in match_labeled_plates(result, threshold)
    ]
    readers = [PlateReader(recognizer=recognizer, second_opinion=flag) for flag in (False, True)]
    titles = [*GROUPS, "Confident readings that are right", "Confident readings", "Time a plate"]
    print("| |", " | ".join(f"With {reader.description}" for reader in readers), "|\n|---|---|---|")
    for row in zip(titles, *(measure_reader(reader, samples) for reader in readers), strict=True):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
