"""Reconstruct a manifest from modification times for runs of version 0.1, which wrote none."""

from os.path import lexists
from pathlib import Path

from gpu_lpd.errors import ImageError
from gpu_lpd.jobs.batch.checkpoint.manifest import CompletedSource, Manifest, get_fingerprint
from gpu_lpd.jobs.batch.checkpoint.spans import SourceSpans
from gpu_lpd.jobs.batch.hooks import Action
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.media.image_decoding import list_page_indices, open_image
from gpu_lpd.media.masking import DEFAULT_MASK_MARGIN
from gpu_lpd.media.video.container import list_video_streams, open_video
from gpu_lpd.utils.atomic_write import get_sidecar_path

DEFAULT_MODEL_DIGEST = "2e16b3b85f1dcd22c34492f97f0b2a22a0141e77878c1b5166f8bc741f5bceb8"
# The default `redact` margin in 0.1 and now. A run begun with the first may resume with the second.
DEFAULT_MASK_MARGINS = (0.35, DEFAULT_MASK_MARGIN)

_MAX_WRITE_LAG_SECONDS = 60  # between the last record and the workers' last output


def reconstruct_manifest(
    manifest: Manifest,
    output: Path,
    spans_by_source: dict[str, SourceSpans],
    sources: list[Source],
    action: Action,
) -> None:
    """Add the sources that a 0.1 run completed, and its unmodified outputs, to `manifest`.

    Args:
        manifest: An empty manifest, updated in place.
        output: The run's records file.
        spans_by_source: The index of `output`.
        sources: The current inputs.
        action: Lists each source's outputs.
    """
    start_time, end_time = (
        get_sidecar_path(output, "settings").stat().st_mtime,
        output.stat().st_mtime,
    )
    last_name = max(
        spans_by_source, key=lambda name: spans_by_source[name].spans[-1].stop, default=None
    )
    for source in (source for source in sources if not source.is_stream):
        spans, results = spans_by_source.get(source.name), list(action.results(source))
        is_unfinished = spans is None or (source.is_video and source.name == last_name)
        earliest, latest = (
            (0 if spans else start_time),
            end_time + _MAX_WRITE_LAG_SECONDS * is_unfinished,
        )
        for path in results:
            if path.is_file() and earliest <= path.stat().st_mtime <= latest:
                manifest.register_file(path)
        if spans and not is_unfinished and _was_fully_read(source, spans, end_time):
            output_paths = [
                str(path) for path in results if lexists(path) or not spans.totals["errors"]
            ]
            manifest.completed[source.name] = CompletedSource(
                source.name, get_fingerprint(source, action), spans.record_count, output_paths
            )


def _was_fully_read(source: Source, spans: SourceSpans, end_time: float) -> bool:
    """Version 0.1 read only one page or video stream, and treated Motion JPEG as an image."""
    try:
        if Path(source.location).stat().st_mtime > end_time:
            return False
        if source.is_video:
            with open_video(source.location) as container:
                return len(list_video_streams(container)) == 1 and not spans.totals["photos"]
        with open_image(source.location) as image:
            return len(list_page_indices(image)) == 1
    except (ImageError, OSError):
        return False
