"""The redaction job: `redact_folder`, and the batch action that writes the masked files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch import (
    Action,
    Inputs,
    JobOptions,
    Record,
    RunOptions,
    Source,
    Summary,
    replacing,
    run_job,
)
from gpu_lpd.jobs.batch.inputs import find_inputs
from gpu_lpd.jobs.redact.added_boxes import AddBoxesStep
from gpu_lpd.jobs.redact.images import redact_image_file
from gpu_lpd.jobs.redact.imported_detections import ImportedDetections
from gpu_lpd.jobs.redact.policy import RedactionPolicy
from gpu_lpd.jobs.redact.report import RedactionArguments, RedactionReport
from gpu_lpd.jobs.redact.thresholds import MIN_READABLE_WIDTH
from gpu_lpd.media.masking import DEFAULT_MASK_MARGIN, Masker
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.modeling.model import Model, load_model
from gpu_lpd.settings import RegionLike, load_region
from gpu_lpd.utils.atomic_write import PathName

# FFmpeg's format names for the containers that browsers play, by file suffix.
_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}


def redact_folder(
    paths: PathName | Iterable[PathName],
    folder: PathName,
    *,
    style: str = "fill",
    margin: float = DEFAULT_MASK_MARGIN,
    always: RegionLike | Sequence[RegionLike] = (),
    never: RegionLike | Sequence[RegionLike] = (),
    keep_metadata: bool = False,
    report: PathName | None = None,
    from_records: PathName | Sequence[PathName] = (),
    add_records: PathName | Sequence[PathName] = (),
    classes: Sequence[str] = (),
    model: str | Path | Model = "default",
    threshold: float | None = None,
    min_width: float = MIN_READABLE_WIDTH,
    **run_options: Unpack[RunOptions],
) -> Summary:
    """Copy images and videos to an output directory, with their license plates masked.

    An input that fails gets an error record and no output file. With `overwrite`, existing outputs
    are deleted first, so that neither a failure nor an interruption leaves a stale one.

    Args:
        paths: The input files and directories.
        folder: The output directory. It mirrors the directory structure of the inputs.
        style: The mask style: `"fill"`, `"blur"` or `"pixelate"`.
        margin: The mask margin on each side of a plate, in plate heights.
        always: The regions to mask in every image and frame: a box (x, y, width, height), a mask
            array, the path of a mask image, or a list of these.
        never: The regions in which detections are not masked, in the same forms as `always`.
        keep_metadata: Keep the camera, time, caption and GPS metadata. Previews are never kept.
        report: The path of an HTML page for reviewing and correcting the masks. It shows the
            unmasked plates.
        from_records: Record or label files whose boxes are masked instead of running detection.
        add_records: Record or label files whose boxes, such as faces, are also masked.
        classes: The label classes to mask. Defaults to all.
        model: A `Model`, the name of a bundled model, or the path of a model file.
        threshold: The minimum score that is masked, in [0, 1]; a track needs to reach it in only
            one frame. By default, the threshold depends on a detection's area and character count,
            and on a track's persistence.
        min_width: Detect plates at least down to this width in pixels. Narrower detections are
            also masked.
        **run_options: Options of `run_job`, such as `output`, `on_record`, `resume` and `device`.

    Returns:
        The summary of the run.

    Raises:
        LpdError: If an option, an input path or an imported file is invalid.
    """
    masker = Masker(
        style=style,
        margin=margin,
        always=tuple(map(load_region, _to_list(always))),
        never=tuple(map(load_region, _to_list(never))),
    )
    job = JobOptions(**run_options)
    action = RedactAction(
        Path(folder).absolute(), masker, keep_metadata, job.get("overwrite", False)
    )
    from_files, add_files = _to_list(from_records), _to_list(add_records)
    if from_files and (model, threshold, min_width) != ("default", None, MIN_READABLE_WIDTH):
        raise LpdError(
            "--from runs no detection: omit --model, --threshold and --min-width, or use --add"
        )
    replayed = added = None
    if from_files or add_files:
        paths, inputs = _preview_inputs(paths, action)
        _check_not_overwritten(from_files + add_files, job.get("output"))
        replayed, added = _import_records(from_files, add_files, classes, inputs, masker)
    elif classes:
        raise LpdError("--class selects label classes, and requires --from or --add")
    if replayed is not None:
        job["detector"] = replayed
    else:
        model = model if isinstance(model, Model) else load_model(model)
        policy = RedactionPolicy.from_model(model, masker, threshold, min_width)
        job["detector"] = policy.detector_settings
        job["steps"] = [policy]
    if added is not None:
        job["steps"] = [*job.get("steps", ()), AddBoxesStep(added)]
    if report is None:
        summary = run_job(paths, action, **job)
    else:
        arguments = RedactionArguments(
            output_directory=Path(folder),
            style=style,
            margin=margin,
            always=_to_list(always),
            never=_to_list(never),
            keep_metadata=keep_metadata,
        )
        redaction_report = RedactionReport(Path(report), paths, arguments, job)
        summary = run_job(redaction_report.paths, action, **redaction_report.job_options)
        redaction_report.write()
    return replace(summary, detection_skipped=replayed is not None)


def _to_list(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and wrap any other value. A box is a single value."""
    is_list = isinstance(value, list | tuple) and not any(map(_is_coordinate, value))
    return list(value) if is_list else [value]


def _is_coordinate(value: object) -> bool:
    return isinstance(value, Real)


def _preview_inputs(
    paths: PathName | Iterable[PathName], action: Action
) -> tuple[Iterable[PathName], Inputs]:
    """Return an unconsumed equivalent of `paths`, which may be an iterator, and its inputs."""
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    if isinstance(names, Sequence):
        return names, find_inputs(names, action.media_directories)
    names, preview = tee(names)
    return names, find_inputs(preview, action.media_directories)


def _check_not_overwritten(files: Iterable[PathName], output: object) -> None:
    for file in files:
        if isinstance(output, str | os.PathLike) and Path(output).resolve() == Path(file).resolve():
            raise LpdError(f"{file} is an input, and inputs are never overwritten")


def _import_records(
    from_files: list[PathName],
    add_files: list[PathName],
    classes: Sequence[str],
    inputs: Inputs,
    masker: Masker,
) -> tuple[ImportedDetections | None, ImportedDetections | None]:
    """Return the records of `--from` and of `--add`; None for an option that was not given."""
    # Imported here so that a plain run does not load the label readers.
    from gpu_lpd.jobs.redact.imported_records import RecordImporter
    from gpu_lpd.jobs.redact.matching import find_missing_detections, match_inputs

    importer = RecordImporter(classes, inputs.root, marks_explicit=bool(masker.never))
    files = [match_inputs(f, inputs.sources) for f in importer.read_files(from_files + add_files)]
    record_lists, from_count = [file.records for file in files], len(from_files)
    errors = find_missing_detections(files[:from_count])
    replayed = ImportedDetections([*record_lists[:from_count], errors], masker=masker)
    added = ImportedDetections(record_lists[from_count:], masker=masker, partial=True)
    return replayed if from_files else None, added if add_files else None


@dataclass(frozen=True)
class RedactAction(Action):
    """Writes each source to `output_directory`, with the plates of its records masked."""

    output_directory: Path
    masker: Masker
    keep_metadata: bool
    overwrite: bool = False

    @property
    def media_directories(self) -> list[Path]:
        return [self.output_directory]

    @property
    def settings(self) -> dict[str, Any]:
        regions_by_key = {"always": self.masker.always, "never": self.masker.never}
        return {
            "redacted folder": str(self.output_directory),
            "keep metadata": self.keep_metadata,
            "style": self.masker.style,
            "margin": self.masker.margin,
        } | {
            key: [region.digest for region in regions]
            for key, regions in regions_by_key.items()
            if regions
        }

    def results(self, source: Source) -> Iterable[Path]:
        if source.is_stream:
            raise LpdError(f"{source.name}: redact takes files, not streams; record it first")
        return [self._get_output_path(source)]

    def prepare(self, inputs: Inputs) -> None:
        videos_by_path: dict[Path, Source] = {}
        for video in (source for source in inputs.sources if source.is_video):
            if (
                other := videos_by_path.setdefault(self._get_output_path(video), video)
            ) is not video:
                raise LpdError(
                    f"{other.name} and {video.name} have the same output path: rename one"
                )
        if self.overwrite:
            for output_path in filter(os.path.isfile, map(self._get_output_path, inputs.sources)):
                output_path.unlink()

    def pages(self, source: Source, records: Sequence[Record]) -> None:
        plates = [record.plates for record in records]
        data = redact_image_file(
            source.location, plates, masker=self.masker, keep_metadata=self.keep_metadata
        )
        with replacing(self._get_output_path(source)) as path:
            path.write_bytes(data)

    def clip(self, source: Source, frames: Iterator[FrameResult]) -> Iterator[Record]:
        # Decode a frame before the import: if PyAV is missing, the reader's error names the extra.
        first_frames = list(islice(frames, 1))
        from gpu_lpd.media.video.writer import open_masked_video_writer

        output_path = self._get_output_path(source)
        with (
            replacing(output_path) as path,
            open_masked_video_writer(
                source.location,
                path,
                container=_CONTAINERS[output_path.suffix.lower()],
                masker=self.masker,
                keep_metadata=self.keep_metadata,
            ) as writer,
        ):
            for frame in chain(first_frames, frames):
                writer.write_frame(frame.frame, frame.plates)
                yield Record.from_frame(source.name, frame)

    def _get_output_path(self, source: Source) -> Path:
        """Return the output path. A container not in `_CONTAINERS` becomes MP4: a.avi.mp4."""
        output_path = self.output_directory / source.relative_path
        if source.is_video and output_path.suffix.lower() not in _CONTAINERS:
            return output_path.with_name(f"{output_path.name}.mp4")
        return output_path
