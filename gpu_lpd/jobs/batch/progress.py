"""Progress and error output on stderr."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import Record

_LOG_INTERVAL_SECONDS = 30  # between updates when stderr is not a terminal


@contextmanager
def show_progress(
    device: str, sources: Sequence[Source], *, bar: bool
) -> Iterator[Callable[[Record], None]]:
    """Print the device, then report progress and errors.

    Args:
        device: The engine's description.
        sources: The sources to be processed.
        bar: Whether to show a progress bar.

    Yields:
        A callback for each record.
    """
    print(f"Device: {device}", file=sys.stderr)
    has_videos = any(source.is_video for source in sources)
    # A single image avoids the cost of importing tqdm.
    if not bar or (len(sources) <= 1 and not has_videos):
        yield lambda record: _log_record(record, print)
        return

    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS
    total = None if has_videos else len(sources)
    with tqdm(total=total, unit=" images", mininterval=interval, delay=interval) as progress_bar:
        skipped_count = 0

        def update_progress(record: Record) -> None:
            nonlocal skipped_count
            _log_record(record, progress_bar.write if sys.stderr.isatty() else print)
            if record.skipped:
                skipped_count += record.skipped
                progress_bar.set_postfix_str(f"{skipped_count:,} skipped", refresh=False)
            progress_bar.update()

        yield update_progress


def _log_record(record: Record, write_line: Callable[..., None]) -> None:
    if record.error is not None:
        write_line(f"{record.source}: {record.error}", file=sys.stderr)
    elif record.gap is not None:
        write_line(f"{record.source}: reconnected after {record.gap:.1f} s", file=sys.stderr)
