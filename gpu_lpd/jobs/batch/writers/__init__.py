"""Incremental record writers for JSON Lines, CSV and COCO."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.writers.appenders import CsvAppender, LineAppender
from gpu_lpd.jobs.batch.writers.csv_cells import escape_path_cell, escape_text_cell
from gpu_lpd.utils.atomic_write import replacing

CLASS_NAME = "license_plate"
RECORD_COLUMNS = ("source", "frame", "time", "width", "height")
PLATE_COLUMNS = ("x", "y", "w", "h", "score", "track")
PART_COLUMNS = ("page", "video_track")
TEXT_COLUMNS = ("text", "text_score")
TIMING_COLUMNS = ("clock", "skipped", "gap")

WriteRecord = Callable[[Record], object]


def is_json_lines(output: Path) -> bool:
    """Whether the suffix of `output` selects JSON Lines."""
    return output.suffix.lower() not in (".csv", ".json")


def open_writer(output: Path | TextIO | None) -> AbstractContextManager[WriteRecord]:
    """Open the writer for `output`. Written records are saved even if the block raises.

    Args:
        output: A path, whose suffix selects the format; a text stream for JSON Lines; or None to
            discard the records.

    Returns:
        A context manager that yields the function that writes one record.
    """
    if output is None:
        return nullcontext(lambda record: None)
    if not isinstance(output, Path):
        return nullcontext(_make_stream_writer(output))
    if is_json_lines(output):
        return _open_json_lines_writer(output)
    return (
        _open_csv_writer(output) if output.suffix.lower() == ".csv" else _open_coco_writer(output)
    )


def _make_stream_writer(file: TextIO) -> WriteRecord:
    def write(record: Record) -> None:
        file.write(record.to_json() + "\n")
        file.flush()

    return write


@contextmanager
def _open_json_lines_writer(output: Path) -> Iterator[WriteRecord]:
    """Append to `output`, from which `Checkpoint` has already removed the outdated records."""
    with closing(LineAppender(output)) as file:
        yield lambda record: file.append_line(record.to_json())


@contextmanager
def _open_csv_writer(output: Path) -> Iterator[WriteRecord]:
    """Write one row per plate, and one row for a record with no plate."""
    columns = [*RECORD_COLUMNS, *PLATE_COLUMNS, "error", *PART_COLUMNS]
    columns += [*TEXT_COLUMNS, *TIMING_COLUMNS]
    with closing(CsvAppender(output, columns, truncate=True)) as table:
        yield lambda record: table.append_rows(_make_csv_rows(record))


def _make_csv_rows(record: Record) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = record.to_dict() | {"source": escape_path_cell(record.source)}
    for plate in row.get("plates") or [{}]:
        box = dict(zip("xywh", plate.get("box", ()), strict=False))
        yield row | plate | box | {"text": escape_text_cell(plate.get("text"))}


class _SpooledJsonArray:
    """A JSON array that is accumulated in a temporary file."""

    def __init__(self, file: TextIO) -> None:
        self._file, self.length = file, 0

    def append(self, item: str) -> None:
        self._file.write(f"{',' if self.length else ''}\n{item}")
        self.length += 1

    def copy_to(self, file: TextIO) -> None:
        self._file.seek(0)
        file.write("[")
        shutil.copyfileobj(self._file, file)
        file.write("\n]")


@contextmanager
def _open_coco_writer(output: Path) -> Iterator[WriteRecord]:
    """COCO cannot represent frames, later pages or errors; they go in extra top-level arrays."""
    directory = output.parent.resolve()
    with ExitStack() as stack:
        arrays = {
            key: _SpooledJsonArray(stack.enter_context(tempfile.TemporaryFile("w+", dir=directory)))
            for key in ("images", "annotations", "frames", "errors")
        }
        images, annotations = arrays["images"], arrays["annotations"]

        def write(record: Record) -> None:
            if record.error is not None or record.frame is not None or (record.page or 1) > 1:
                arrays["frames" if record.error is None else "errors"].append(record.to_json())
                return
            image_id, name = images.length + 1, Path(os.path.relpath(record.source, directory))
            size = {"width": record.width, "height": record.height}
            images.append(json.dumps({"id": image_id, "file_name": name.as_posix(), **size}))
            for plate in record.plates:
                ids = {"id": annotations.length + 1, "image_id": image_id, "category_id": 1}
                annotations.append(json.dumps(ids | _make_coco_annotation(plate)))

        try:
            yield write
        finally:
            _save_coco(output, arrays)


def _save_coco(output: Path, arrays: dict[str, _SpooledJsonArray]) -> None:
    with replacing(output) as path, path.open("w", encoding="ascii", newline="\n") as file:
        file.write('{"info": {"description": "Plates found by gpu-lpd"}, "licenses": [],\n')
        file.write(f'"categories": [{{"id": 1, "name": "{CLASS_NAME}"}}]')
        for key, items in arrays.items():
            file.write(f',\n"{key}": ')
            items.copy_to(file)
        file.write("}\n")


def _make_coco_annotation(plate: Plate) -> dict[str, Any]:
    """Convert the box and corners to COCO's keys, and keep the plate's other fields."""
    fields = plate.to_dict()
    box, corners = fields.pop("box"), fields.pop("corners")
    polygon = [coordinate for point in corners for coordinate in point]
    return {"bbox": box, "area": box[2] * box[3], "segmentation": [polygon], "iscrowd": 0, **fields}
