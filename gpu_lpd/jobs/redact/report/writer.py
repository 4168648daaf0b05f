"""Collecting a redaction job's records, and assembling the review page."""

import json
import os
from collections.abc import Iterable, Sequence
from importlib import resources
from itertools import tee
from pathlib import Path
from string import Template
from typing import Any, TextIO

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch import JobOptions, Record
from gpu_lpd.jobs.redact.report.arguments import RedactionArguments
from gpu_lpd.jobs.redact.report.images import TILE_SIZE, ImageEmbedder
from gpu_lpd.jobs.redact.report.views import build_views
from gpu_lpd.media.data_urls import encode_data_url
from gpu_lpd.utils.atomic_write import PathName, replacing

# The titles by which a resumed job recognizes its page: the current one, and that of 0.2.0.
_GENERATED_TITLES = (
    b"<title>Redaction review (private)</title>",
    b"<title>Review of covers (private)</title>",
)
_DATA_PLACEHOLDER = "<!-- data -->"


class RedactionReport:
    """The review page of one job. Run the job on `paths` with `job_options`, then call `write`.

    Args:
        report_path: The HTML file to write.
        paths: The job's inputs. An iterator is not consumed until the job reads `self.paths`.
        arguments: The job's other arguments that affect its copies.
        job_options: The keyword arguments of `run_job`.

    Raises:
        LpdError: `report_path` is not a writable HTML file outside the output directory, or it
            exists and the job may not replace it.
    """

    def __init__(
        self,
        report_path: Path,
        paths: PathName | Iterable[PathName],
        arguments: RedactionArguments,
        job_options: JobOptions,
    ) -> None:
        _validate_report_path(report_path, arguments.output_directory, job_options)
        self._report_path, self._arguments = report_path, arguments
        self._records: list[Record] = []
        self._on_record = job_options.get("on_record")
        self.job_options: JobOptions = job_options | {"on_record": self._collect_record}
        self.paths = self._command_paths = paths
        if not isinstance(paths, os.PathLike | Sequence):
            self.paths, self._command_paths = tee(paths)

    def write(self) -> None:
        """Write the page atomically. That of a resumed job includes the earlier records."""
        records, output = self._records, self.job_options.get("output")
        if self.job_options.get("resume") and isinstance(output, str | os.PathLike):
            records = list(map(Record.from_json, Path(output).read_bytes().splitlines()))
        head, tail = _render_template().split(_DATA_PLACEHOLDER)
        with replacing(self._report_path) as path, path.open("w", encoding="utf-8") as file:
            file.write(head)
            self._write_data(file, records)
            file.write(tail)

    def _collect_record(self, record: Record) -> None:
        self._records.append(record)
        if self._on_record:
            self._on_record(record)

    def _write_data(self, file: TextIO, records: Sequence[Record]) -> None:
        """Write each image in an inert element, which is read on demand, and the rest as JSON."""
        views = build_views(records)
        embedder = ImageEmbedder(views)
        for image_id, url in embedder.encode_images():
            file.write(f'<script type="text/plain" id="{image_id}">{url}</script>\n')
        report = {
            "directory": str(Path.cwd()),
            "command": self._arguments.format_command(self._command_paths, self._report_path),
            "margin": float(self._arguments.margin),
            "areas": self._arguments.serialize_areas(),
            "tileSize": TILE_SIZE,
            "errorRecords": [record.to_dict() for record in records if record.error is not None],
            "views": [
                {
                    "storageKey": view.compute_storage_key(),
                    "records": [record.to_dict() for record in view.records],
                    "displayedFrames": view.displayed_frames,
                    "initialFrame": view.initial_frame,
                    **embedder.serialize_view(view_index),
                }
                for view_index, view in enumerate(views)
            ],
        }
        file.write(f'<script type="application/json" id="report">{_encode_json(report)}</script>')


def _validate_report_path(path: Path, output_directory: Path, job_options: JobOptions) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise LpdError(f"{path}: the report must be a .html file")
    real_paths = path.resolve(), path.parent.resolve()  # `path` may be a symbolic link
    if any(real_path.is_relative_to(output_directory.resolve()) for real_path in real_paths):
        raise LpdError(f"{path} would show readable plates: keep it out of the output directory")
    if path.exists() and not (
        job_options.get("overwrite") or (job_options.get("resume") and _is_generated_report(path))
    ):
        raise LpdError(f"{path} exists: use --overwrite to replace it")
    existing_parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not os.access(existing_parent, os.W_OK):
        raise LpdError(f"{path}: the directory {existing_parent} is not writable")


def _is_generated_report(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1000)
    return any(title in head for title in _GENERATED_TITLES)


def _render_template() -> str:
    """Inline the styles, and the JavaScript modules as an import map of `data:` URLs."""
    static_directory = resources.files(__package__) / "static"
    module_urls = {
        file.name: encode_data_url(file.read_bytes(), "text/javascript")
        for file in sorted(static_directory.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".js")
    }
    return Template((static_directory / "page.html").read_text("utf-8")).substitute(
        styles=(static_directory / "page.css").read_text("utf-8"),
        import_map=_encode_json({"imports": module_urls}),
    )


def _encode_json(value: Any) -> str:
    """Encode `value` for a script element, in which a file name must not be parsed as markup."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
