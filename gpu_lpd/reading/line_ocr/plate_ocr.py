"""Reading rectified plates row by row, with more crop variants for the uncertain ones."""

import math
from collections.abc import Sequence

from gpu_lpd.errors import LpdError
from gpu_lpd.reading.line_ocr.hypotheses import (
    EARLY_EXIT_SCORE,
    MIN_LEGIBLE_SCORE,
    PRIMARY_VARIANT,
    SECONDARY_VARIANTS,
    TIEBREAK_VARIANTS,
    get_best_score,
    needs_tiebreak,
    select_reading,
)
from gpu_lpd.reading.line_ocr.line_reader import LineReader
from gpu_lpd.reading.line_ocr.rectification import CropVariant, RectifiedPlate
from gpu_lpd.reading.line_ocr.rows import RowBounds, get_row_height
from gpu_lpd.reading.patterns import PatternSet
from gpu_lpd.reading.texts import (
    CONFIDENT_SCORE,
    ILLEGIBLE,
    MIN_PLATE_HEIGHT,
    MIN_TEXT_LENGTH,
    Reading,
    fold,
    normalize_text,
)

_MAX_SIDEWAYS_ASPECT = 1.4  # a plate with a lower aspect ratio may also be on its side
_MIN_EXTENDED_SCORE_RATIO = 0.5  # a longer text needs this fraction of the shorter one's score
# A row that scores under _MAX_CAPTION_SCORE, and has under _MAX_CAPTION_HEIGHT_RATIO of the other
# row's height, is a caption with _CAPTION_PROBABILITY.
_MAX_CAPTION_SCORE, _MAX_CAPTION_HEIGHT_RATIO, _CAPTION_PROBABILITY = 0.5, 0.75, 0.6
_MAX_ROW_LENGTH = 7  # characters in one row of two
_MIN_REGION_NAME_LENGTH = 4  # a small row of this many letters and no digit names a region


class LinePlateOcr:
    """Reads whole plates with a `LineReader`. Each plate's result is independent of the others."""

    def __init__(self, line_reader: LineReader, patterns: PatternSet) -> None:
        self._line_reader, self._patterns = line_reader, patterns

    def check(self, plate: RectifiedPlate, expected_text: str | None) -> Reading:
        """Like `read` for one plate, but stop after one crop if that gives `expected_text`."""
        if plate.height < MIN_PLATE_HEIGHT:
            return ILLEGIBLE
        ((_, primary),) = self._read_variants([plate], [(0, PRIMARY_VARIANT)])
        if expected_text and not plate.extended and fold(primary.text or "") == fold(expected_text):
            return primary
        return self.read([plate], [primary])[0]

    def read(
        self, plates: Sequence[RectifiedPlate], primaries: Sequence[Reading] = ()
    ) -> list[Reading]:
        """Return one reading per plate. `primaries` are known `PRIMARY_VARIANT` readings."""
        plates, upright = self._choose_extents(plates, primaries)
        readings = list(map(select_reading, upright))
        rotations = [
            (index, plate.rotate(quarter_turns))
            for index, plate in enumerate(plates)
            if readings[index].score < CONFIDENT_SCORE
            for quarter_turns in ((1, 2, 3) if plate.aspect < _MAX_SIDEWAYS_ASPECT else (2,))
        ]
        min_scores = [max(readings[index].score, MIN_LEGIBLE_SCORE / 2) for index, _ in rotations]
        rotated = self._collect_hypotheses([plate for _, plate in rotations], min_scores)
        # 6090 reads as well as 0609, so the given orientation has a prior.
        thresholds = [max(math.sqrt(get_best_score(h)), MIN_LEGIBLE_SCORE) for h in upright]
        for (index, _), reading in zip(rotations, map(select_reading, rotated), strict=True):
            if reading.score > thresholds[index]:
                readings[index], thresholds[index] = reading, reading.score
        return readings

    def _choose_extents(
        self, plates: Sequence[RectifiedPlate], primaries: Sequence[Reading]
    ) -> tuple[list[RectifiedPlate], list[list[Reading]]]:
        """Return each plate, or its extension if that has more characters, and its hypotheses."""
        extensions = {i: plate.extended for i, plate in enumerate(plates) if plate.extended}
        choices = [*plates, *extensions.values()]
        hypotheses = self._collect_hypotheses(choices, [0.0] * len(choices), primaries)
        for extension_index, index in enumerate(extensions, len(plates)):
            original, extended = (select_reading(hypotheses[i]) for i in (index, extension_index))
            is_longer = len(extended.text or "") > len(original.text or "")
            if is_longer and extended.score >= _MIN_EXTENDED_SCORE_RATIO * original.score:
                choices[index] = choices[extension_index]
                hypotheses[index] = hypotheses[extension_index]
        return choices[: len(plates)], hypotheses[: len(plates)]

    def _collect_hypotheses(
        self,
        plates: Sequence[RectifiedPlate],
        min_scores: Sequence[float],
        primaries: Sequence[Reading] = (),
    ) -> list[list[Reading]]:
        """Read each plate's variants. A primary reading under its minimum score is the only one."""
        hypotheses: list[list[Reading]] = [[primary] for primary in primaries]
        hypotheses += [[] for _ in plates[len(primaries) :]]

        def add_variants(indices: list[int], variants: Sequence[CropVariant]) -> None:
            tasks = [(index, variant) for index in indices for variant in variants]
            for index, reading in self._read_variants(plates, tasks):
                hypotheses[index].append(reading)

        legible = [i for i, plate in enumerate(plates) if plate.height >= MIN_PLATE_HEIGHT]
        add_variants([i for i in legible if not hypotheses[i]], [PRIMARY_VARIANT])
        uncertain = [
            i for i in legible if min_scores[i] <= hypotheses[i][0].score < EARLY_EXIT_SCORE
        ]
        add_variants(uncertain, SECONDARY_VARIANTS)
        add_variants([i for i in uncertain if needs_tiebreak(hypotheses[i])], TIEBREAK_VARIANTS)
        return hypotheses

    def _read_variants(
        self, plates: Sequence[RectifiedPlate], tasks: list[tuple[int, CropVariant]]
    ) -> list[tuple[int, Reading]]:
        """Read every (plate index, variant) in one call of the line reader."""
        lines = [line for index, variant in tasks for line in plates[index].crop_lines(variant)]
        results = list(self._line_reader(lines)) if lines else []
        if len(results) != len(lines):
            raise LpdError(f"the reader returned {len(results)} results for {len(lines)} lines")
        remaining, readings = iter(results), []
        for index, _ in tasks:
            rows = plates[index].rows
            reading = _merge_rows([next(remaining) for _ in rows], rows)
            readings.append((index, self._patterns.apply(reading)))
        return readings


def _merge_rows(results: list[tuple[str, float]], rows: list[RowBounds]) -> Reading:
    """Concatenate a plate's rows, without a row that is a caption."""
    parts = [(normalize_text(text), float(score)) for text, score in results]
    if len(rows) == 2:
        heights = list(map(get_row_height, rows))
        smaller = int(heights[1] < heights[0])
        text, score = parts[smaller]
        is_small = heights[smaller] < _MAX_CAPTION_HEIGHT_RATIO * heights[1 - smaller]
        is_region_name = text.isalpha() and len(text) >= _MIN_REGION_NAME_LENGTH
        if len(text) > _MAX_ROW_LENGTH or (is_small and is_region_name):
            del parts[smaller]
        elif is_small and score < _MAX_CAPTION_SCORE:
            parts[smaller] = ("", _CAPTION_PROBABILITY)
    text = "".join(text for text, _ in parts)
    if len(text) < MIN_TEXT_LENGTH:
        return ILLEGIBLE
    return Reading(text, math.prod(score for _, score in parts))
