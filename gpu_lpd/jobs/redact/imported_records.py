"""Reading the files of `redact --from` and `--add`: JSON Lines, or any labels that `eval` reads.

An invalid record becomes an error record, which fails only its own source.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpu_lpd.errors import LabelError, LpdError, NoLabelsError
from gpu_lpd.geometry.boxes import Plate, offset_tracks, round_corners
from gpu_lpd.jobs.batch import Record
from gpu_lpd.jobs.batch.saved_records import parse_record, read_json_lines
from gpu_lpd.media.labels import ALL_CLASSES, Dataset, Photo, load_dataset
from gpu_lpd.utils.atomic_write import PathName
from gpu_lpd.utils.json_fields import get_number, parse_json

_LABEL_SUFFIXES = (".json", ".xml", ".yaml", ".yml")
_MAX_BOX_OVERHANG = 1.5  # pixels by which rounding may extend a box past its own corners


@dataclass(frozen=True)
class ImportedFile:
    """The contents of one `--from` or `--add` path."""

    path: Path
    records: list[Record]
    is_run_output: bool = False  # written by `detect` or `redact`, which record every input
    class_names: frozenset[str] = frozenset()  # as in `Dataset`


@dataclass(frozen=True)
class RecordImporter:
    """Reads records and labels.

    Attributes:
        classes: The label classes to mask; all if empty.
        image_directory: The directory to search for images that are not next to their labels.
        marks_explicit: Set `Plate.explicit` on every box that is not a detector's result.
    """

    classes: Sequence[str]
    image_directory: Path
    marks_explicit: bool

    def read_files(self, paths: Sequence[PathName]) -> list[ImportedFile]:
        """Read each path, and renumber its tracks so that no two files share a track ID.

        Raises:
            LpdError: A file is missing or malformed, or one of `classes` matches no label.
        """
        files, offset = [], 0
        for path in map(Path, paths):
            file = self._read_file(path)
            records = [_offset_record_tracks(record, offset) for record in file.records]
            plates = (plate for record in records for plate in record.plates + record.uncovered)
            offset = max((p.track + 1 for p in plates if p.track is not None), default=offset)
            files.append(replace(file, records=records))
        class_names = frozenset[str]().union(*(file.class_names for file in files))
        for name in map(str, self.classes):
            if class_names and name != ALL_CLASSES and name.casefold() not in class_names:
                raise LpdError(
                    f"--class {name} matches no label: got {', '.join(sorted(class_names))}"
                )
        return files

    def _read_file(self, path: Path) -> ImportedFile:
        if not path.exists():
            raise LpdError(f"{path}: no such file or directory")
        if path.is_dir() or (path.suffix.lower() in _LABEL_SUFFIXES and not _is_json_lines(path)):
            return self._read_labels(path)
        records, is_run_output = [], True
        for fields, location in read_json_lines(path):
            record = parse_record(fields, location)
            is_run_output = is_run_output and record.to_dict() == fields
            records.append(self._normalize_record(record, fields))
        is_run_output = is_run_output and all(r.width or r.error is not None for r in records)
        return ImportedFile(path, records, is_run_output)

    def _read_labels(self, path: Path) -> ImportedFile:
        coco = _read_generated_coco(path)
        records = [
            self._normalize_record(parse_record(fields, str(path)), fields)
            for fields in (coco["frames"] + coco["errors"] if coco else ())
        ]
        try:
            dataset = self._load_dataset(path)
        except NoLabelsError:
            if not records:
                raise
            return ImportedFile(path, records, is_run_output=True)
        annotations = (coco.get("annotations") or ()) if coco else ()
        detected_boxes = {tuple(item["bbox"]) for item in annotations if _is_detection(item)}
        multipage_names = {Path(record.source).resolve() for record in records if record.page}
        for image in dataset.photos:
            record = self._convert_labels(image, dataset, detected_boxes)
            is_first_page = bool(multipage_names) and image.path.resolve() in multipage_names
            records.append(replace(record, page=1) if is_first_page else record)
        return ImportedFile(path, records, bool(coco), dataset.class_names)

    def _load_dataset(self, path: Path) -> Dataset:
        """Load the labels, with their images next to them or else in `image_directory`."""
        classes = self.classes or [ALL_CLASSES]
        try:
            return load_dataset(path, classes=classes, union=True)
        except LabelError as error:
            try:
                return load_dataset(path, classes=classes, photos=self.image_directory, union=True)
            except LabelError:
                raise error from None

    def _convert_labels(
        self, image: Photo, dataset: Dataset, detected_boxes: Collection[tuple[float, ...]]
    ) -> Record:
        name = str(image.path)
        if image.path in dataset.invalid_box_counts:
            return Record(name, error="a labeled shape has no area inside the image")
        shapes: list[dict[str, Any]] = [
            {"box": box} | ({} if np.isnan(corners).any() else {"corners": corners.tolist()})
            for box, corners in zip(image.boxes.tolist(), image.corners, strict=True)
        ]
        shapes += [{"box": box} for box in image.crowd.tolist()]
        fields = {"source": name, "width": image.width, "height": image.height, "plates": shapes}
        record = parse_record(fields, "the labels")
        are_detections = [tuple(shape["box"]) in detected_boxes for shape in shapes]
        return replace(record, plates=self._normalize_plates(record.plates, are_detections))

    def _normalize_record(self, record: Record, fields: dict[str, Any]) -> Record:
        """Keep only the fields that locate a mask, so that no plate text reaches the output."""
        if record.error is not None:
            return Record(record.source, error=record.error)
        are_detections = [
            bool(record.width and shape.get("corners")) and _is_detection(shape)
            for shape in fields["plates"]
        ]
        return replace(
            record,
            plates=self._normalize_plates(record.plates, are_detections),
            uncovered=self._normalize_plates(record.uncovered, [True] * len(record.uncovered)),
            clock=None,
            skipped=0,
            gap=None,
        )

    def _normalize_plates(
        self, plates: Iterable[Plate], are_detections: Iterable[bool]
    ) -> tuple[Plate, ...]:
        """Split a plate whose box and corners disagree in two, since either may be intended."""
        normalized: list[Plate] = []
        for plate, is_detection in zip(plates, are_detections, strict=False):
            explicit = True if self.marks_explicit and not is_detection else None
            box_only = Plate(plate.box, plate.score, track=plate.track, explicit=explicit)
            with_corners = replace(box_only, corners=round_corners(plate.corners))
            if plate.measure_box_overhang() <= _MAX_BOX_OVERHANG:
                normalized.append(with_corners)
            else:
                normalized += replace(with_corners, track=None), box_only
        return tuple(normalized)


def _is_detection(shape: dict[str, Any]) -> bool:
    """Return whether `shape` came from a detector. A drawn box has a score of 1, or no score."""
    score = get_number(shape, "score")
    return score is not None and score < 1 and not shape.get("explicit")


def _offset_record_tracks(record: Record, offset: int) -> Record:
    if not offset:
        return record
    plates, uncovered = (
        offset_tracks(group, offset) for group in (record.plates, record.uncovered)
    )
    return replace(record, plates=plates, uncovered=uncovered)


def _is_json_lines(path: Path) -> bool:
    """Return whether `path` is JSON Lines under another suffix, as from `redact > plates.json`."""
    with path.open("rb") as file:
        head = file.read(64)
    return head.decode(json.detect_encoding(head), "replace").startswith('{"source"')


def _read_generated_coco(path: Path) -> dict[str, Any] | None:
    """Return the document if gpu-lpd wrote it: it then has the lists `frames` and `errors`."""
    if not (path.is_file() and b'"frames"' in (data := path.read_bytes())):
        return None
    try:
        document = parse_json(data)
    except ValueError:
        return None  # the label reader reports the cause
    match document:
        case {"frames": list(), "errors": list()}:
            return document
    return None
