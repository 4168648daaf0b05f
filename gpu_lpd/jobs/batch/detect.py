"""The `detect` job: records, and optionally OCR text, passages, crops, drawings and labels."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from os.path import lexists
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, Unpack

import numpy as np

from gpu_lpd.errors import LpdError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.hooks import Action
from gpu_lpd.jobs.batch.inputs import Inputs, ResumeOffset, Source
from gpu_lpd.jobs.batch.outputs import normalize_output
from gpu_lpd.jobs.batch.records import Passage, Record, Summary
from gpu_lpd.jobs.batch.runner import JobOptions, run_job
from gpu_lpd.jobs.batch.saved_records import SavedRecords
from gpu_lpd.jobs.batch.writers import yolo
from gpu_lpd.jobs.batch.writers.images import BestCropSelector, get_crop_path, save_image
from gpu_lpd.media.crops import DEFAULT_CROP_MARGIN, crop
from gpu_lpd.media.drawing import draw_in_place
from gpu_lpd.media.image_decoding import read_pages
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.pixel_aspect import correct_pixel_aspect
from gpu_lpd.utils.atomic_write import PathName, replacing

if TYPE_CHECKING:
    from gpu_lpd.reading import PlateReader

_CROP_FILENAME = re.compile(r"(.+)_([1-9]\d*)\.png", re.DOTALL)
_DRAWING_FILENAME = re.compile(r"\d{6,}(_\d+)?\.jpg")


def detect_folder(
    paths: PathName | Iterable[PathName],
    *,
    crops: PathName | None = None,
    margin: float = DEFAULT_CROP_MARGIN,
    straighten: bool = False,
    draw: PathName | None = None,
    labels: PathName | None = None,
    read: "bool | PlateReader" = False,
    patterns: str | Sequence[str] = (),
    alternatives: bool = False,
    passages: PathName | TextIO | None = None,
    on_passage: Callable[[Passage], object] | None = None,
    **job: Unpack[JobOptions],
) -> Summary:
    """Detect plates in images, videos and streams, as `gpu-lpd detect` does.

    Args:
        paths: Files, directories (scanned recursively) and streams, as `URL` or `NAME=URL`.
        crops: Output directory for a color PNG of each plate; for a video, the best of each track.
        margin: Margin on each side of a crop, in plate heights, in [0, 100].
        straighten: Correct the rotation and perspective of each crop.
        draw: Output directory for annotated copies; for a video, each frame that has a plate.
        labels: Output directory for a YOLO label file of each image.
        read: Run OCR on each plate: True for the default `PlateReader`, or the reader to use.
        patterns: Expected text formats, such as `AAA9999`.
        alternatives: Add each plate's other likely texts to JSON records.
        passages: A file (`.csv`, else JSON Lines) or text stream that gets one line per passage.
        on_passage: Called with each `Passage` when it is emitted.
        job: Options of `run_job`, such as `detector`, `every`, `output`, `on_record`, `device`.

    Returns:
        The totals of the run.

    Raises:
        LpdError: An argument is invalid, or an output conflicts with an existing file.
        OSError: An output cannot be written.
    """
    if not 0 <= margin <= 100:
        raise LpdError(f"margin must be in [0, 100] plate heights, got {margin}")
    if straighten and crops is None:
        raise LpdError("--straighten requires --crops")
    class_id = 0 if labels is None else yolo.find_plate_class_id(Path(labels))
    action = _DetectAction(
        _resolve_directory(crops),
        margin,
        straighten,
        _resolve_directory(draw),
        _resolve_directory(labels),
        class_id,
    )
    if alternatives and (not read or str(job.get("output")).lower().endswith(".csv")):
        raise LpdError("--alternatives requires --read, and JSON Lines or COCO output")
    if read or patterns:
        from gpu_lpd.jobs.batch.ocr_step import OcrStep, add_recognition, resolve_plate_reader

        reader = resolve_plate_reader(read, patterns)
        job["detector"] = detector = add_recognition(job.get("detector"), reader)
        step = OcrStep(reader, not isinstance(detector, SavedRecords), alternatives)
        job["steps"] = [step, *job.get("steps", ())]
    log = None
    if passages is not None or on_passage is not None:
        from gpu_lpd.jobs.batch.writers.passage_log import PassageLog

        log = PassageLog(
            normalize_output(passages), on_passage, None if crops is None else Path(crops)
        )
    return run_job(paths, action, log=log, **job)


def _resolve_directory(directory: PathName | None) -> Path | None:
    return None if directory is None else Path(directory).resolve()


@dataclass(frozen=True)
class _DetectAction(Action):
    crop_directory: Path | None
    crop_margin: float
    straighten: bool
    drawing_directory: Path | None
    label_directory: Path | None
    label_class: int

    @property
    def media_directories(self) -> list[Path]:
        return [
            directory for directory in (self.crop_directory, self.drawing_directory) if directory
        ]

    @property
    def output_directories(self) -> list[Path]:
        return (
            [*self.media_directories, self.label_directory]
            if self.label_directory
            else self.media_directories
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The keys are stored in resume settings files, and never change."""
        settings = {
            "crops": self.crop_directory,
            "margin": self.crop_margin,
            "straighten": self.straighten,
            "draw": self.drawing_directory,
            "labels": self.label_directory,
            "label_class": self.label_class,
        }
        return {
            key: str(value) if isinstance(value, Path) else value for key, value in settings.items()
        }

    @property
    def processes_images(self) -> bool:
        return bool(self.crop_directory or self.drawing_directory or self.label_directory)

    def results(self, source: Source) -> Iterator[Path]:
        yield from self._list_saved_images(source)
        if self.label_directory and not source.is_video:
            yield yolo.get_label_path(self.label_directory, source)

    def list_all_results(self, sources: Sequence[Source]) -> Iterator[Path]:
        """Also list image crops that follow a gap in the numbering, by scanning the directory."""
        yield from super().list_all_results(sources)
        if self.crop_directory and any(self.crop_directory.glob("[!.]*")):
            image_paths = {
                self.crop_directory / source.relative_path
                for source in sources
                if not source.is_video
            }
            for directory in {path.parent for path in image_paths}:
                yield from (
                    file
                    for name, _, file in _iter_crop_files(directory)
                    if directory / name in image_paths
                )

    def get_resume_offset(self, stream: Source) -> ResumeOffset:
        frame_indices = [
            int(file.stem.partition("_")[0]) for file in self._list_saved_drawings(stream)
        ]
        return ResumeOffset(
            max(frame_indices, default=-1) + 1, max(self._list_saved_crops(stream), default=0)
        )

    def prepare(self, inputs: Inputs) -> None:
        if self.label_directory:
            yolo.write_dataset_config(self.label_directory, inputs.root)

    def pages(self, source: Source, records: Sequence[Record]) -> None:
        self._delete_saved_images(source)
        if self.drawing_directory or (
            self.crop_directory and any(record.plates for record in records)
        ):
            crop_numbers = count(1)
            for record, color_image in zip(
                records, read_pages(source.location, "RGB"), strict=False
            ):
                if self.crop_directory:
                    for plate in record.plates:
                        target = get_crop_path(self.crop_directory, source, next(crop_numbers))
                        save_image(self._crop_plate(color_image, plate), target)
                if self.drawing_directory:
                    save_image(
                        draw_in_place(color_image, record.plates),
                        _get_drawing_path(self.drawing_directory, source, record),
                    )
        if self.label_directory:  # labeling tools show only the first page
            with replacing(yolo.get_label_path(self.label_directory, source)) as path:
                path.write_text(yolo.format_labels(records[0], self.label_class), newline="\n")

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[Record]:
        self._delete_saved_images(source)
        best_crops, saved_track_ids = BestCropSelector(self._crop_plate), frozenset[int]()
        try:
            for frame in frames:
                if self.crop_directory:
                    best_crops.update(frame)
                    if frame.frame.is_live:  # the crop must exist when the passage is emitted
                        for track_id in frame.settled_track_ids - saved_track_ids:
                            save_image(
                                best_crops[track_id],
                                get_crop_path(self.crop_directory, source, track_id),
                            )
                        saved_track_ids = (
                            saved_track_ids | frame.settled_track_ids
                        ) & frame.active_track_ids
                    for track_id, crop_image in best_crops.pop_finished(
                        active_track_ids=frame.active_track_ids
                    ):
                        save_image(crop_image, get_crop_path(self.crop_directory, source, track_id))
                record = Record.from_frame(source.name, frame)
                if self.drawing_directory and frame.plates:
                    image, plates = correct_pixel_aspect(
                        frame.image, frame.plates, frame.frame.pixel_aspect
                    )
                    save_image(
                        draw_in_place(image.copy(), plates),
                        _get_drawing_path(self.drawing_directory, source, record),
                    )
                yield record
        finally:  # also after a truncated file or a shutdown signal
            if self.crop_directory:
                for track_id, crop_image in best_crops.pop_finished(active_track_ids=()):
                    save_image(crop_image, get_crop_path(self.crop_directory, source, track_id))

    def _crop_plate(self, color_image: np.ndarray, plate: Plate) -> np.ndarray:
        return crop(color_image, plate, margin=self.crop_margin, straighten=self.straighten)

    def _list_saved_images(self, source: Source) -> list[Path]:
        """List the existing crops and drawings to replace; none for a resumed stream."""
        return (
            []
            if source.resume_offset
            else [*self._list_saved_crops(source).values(), *self._list_saved_drawings(source)]
        )

    def _list_saved_crops(self, source: Source) -> dict[int, Path]:
        if (directory := self.crop_directory) is None:
            return {}
        if source.is_video:  # tracks end in any order, so a killed run leaves gaps
            base_path = directory / source.relative_path
            return {
                number: file
                for name, number, file in _iter_crop_files(base_path.parent)
                if name == base_path.name
            }
        files = (get_crop_path(directory, source, number) for number in count(1))
        return dict(enumerate(takewhile(lexists, files), 1))

    def _list_saved_drawings(self, source: Source) -> list[Path]:
        if self.drawing_directory is None or not lexists(
            base_path := self.drawing_directory / source.relative_path
        ):
            return []
        if base_path.is_dir():
            return [file for file in base_path.iterdir() if _DRAWING_FILENAME.fullmatch(file.name)]
        return [base_path]

    def _delete_saved_images(self, source: Source) -> None:
        """Delete the previous outputs, since this run may detect fewer plates."""
        for path in self._list_saved_images(source)[::-1]:
            path.unlink()
        if self.drawing_directory:
            with suppress(OSError):  # a file may need the name of the now empty directory
                (self.drawing_directory / source.relative_path).rmdir()


def _iter_crop_files(directory: Path) -> Iterator[tuple[str, int, Path]]:
    """Yield the source name, number and path of each crop in `directory`."""
    for file in directory.glob("*.png"):
        if match := _CROP_FILENAME.fullmatch(file.name):
            yield match[1], int(match[2]), file


def _get_drawing_path(directory: Path, source: Source, record: Record) -> Path:
    """An image's drawing has its name; pages and frames go in a directory of that name."""
    if (number := record.page or record.frame) is None:
        return directory / source.relative_path
    track_suffix = f"_{record.video_track}" if record.video_track else ""
    return directory / source.relative_path / f"{number:06}{track_suffix}.jpg"
