"""License plate recognition: the text of detected plates."""

from gpu_lpd.reading.line_ocr.line_reader import LineReader
from gpu_lpd.reading.line_ocr.rapid_ocr import RapidReader
from gpu_lpd.reading.plate_reader import PlateReader
from gpu_lpd.reading.texts import CONFIDENT_SCORE, Reading, fold, normalize_text

__all__ = [
    "CONFIDENT_SCORE",
    "LineReader",
    "PlateReader",
    "RapidReader",
    "Reading",
    "fold",
    "normalize_text",
]
