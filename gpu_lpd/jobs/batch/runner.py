"""The entry point of a batch job, which connects validation, planning, the engine and output."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TextIO, TypedDict

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.checkpoint.locks import lock_outputs
from gpu_lpd.jobs.batch.checkpoint.resume import RECORDS_REQUIRED_MESSAGE
from gpu_lpd.jobs.batch.engines import DetectionProvider, Engine, start_engine
from gpu_lpd.jobs.batch.hooks import Action, Step
from gpu_lpd.jobs.batch.inputs import Inputs, Source, find_inputs
from gpu_lpd.jobs.batch.job_spec import JobSpec
from gpu_lpd.jobs.batch.output_validation import list_output_markers, validate_output_paths
from gpu_lpd.jobs.batch.outputs import Outputs, ReportRecord, normalize_output
from gpu_lpd.jobs.batch.planning import load_checkpoint, plan_new_run, plan_resumed_run
from gpu_lpd.jobs.batch.records import Record, Summary
from gpu_lpd.jobs.batch.signals import SHUTDOWN_EXCEPTIONS, ShutdownHandler
from gpu_lpd.media.video.container import DEFAULT_TIMEOUT_SECONDS
from gpu_lpd.media.video.reader import ReadOptions
from gpu_lpd.settings import Settings
from gpu_lpd.utils.atomic_write import PathName

if TYPE_CHECKING:
    from gpu_lpd.jobs.batch.writers.passage_log import PassageLog


class RunOptions(TypedDict, total=False):
    """The options of `run_job` that select where a job runs and where its records go."""

    output: PathName | TextIO | None
    on_record: Callable[[Record], object] | None
    overwrite: bool
    resume: bool
    device: str | None
    workers: int | None
    cluster: str | None
    progress: bool


class JobOptions(RunOptions, total=False):
    """All options of `run_job`."""

    detector: DetectionProvider | None
    steps: Sequence[Step]
    every: int
    timeout: float
    ca_file: PathName | None


def run_job(
    paths: PathName | Iterable[PathName],
    action: Action,
    *,
    detector: DetectionProvider | None = None,
    steps: Sequence[Step] = (),
    every: int = 1,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ca_file: PathName | None = None,
    output: PathName | TextIO | None = None,
    on_record: Callable[[Record], object] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
    log: "PassageLog | None" = None,
) -> Summary:
    """Detect plates in every source at `paths`, apply `action`, and report in sorted order.

    A source that cannot be read gets an error record, and the run continues.

    Args:
        paths: Files, directories (scanned recursively) and streams, as `URL` or `NAME=URL`.
        action: Writes the job's output files for each source.
        detector: The source of detections: `Settings`, which open a device only once the job's
            size is known; a `Detector`; or `SavedRecords`. None uses the default settings.
        steps: Transform each record, in this order, before `action` receives it.
        every: Process every n-th frame of a video.
        timeout: Seconds without data after which a connection fails.
        ca_file: A PEM file of the TLS certificates to trust instead of the system's.
        output: A file for the records (`.csv`, `.json` for COCO, else JSON Lines), or an open text
            stream for JSON Lines.
        on_record: Called with each new record, in order.
        overwrite: Replace existing outputs.
        resume: Process only what a JSON Lines `output` lacks, and replace only this job's outputs.
        device: Defaults to the `Detector`'s device, or else to "auto", which uses the CPU for a
            job that would finish before a GPU is initialized. "cuda:all" uses every GPU.
        workers: The number of cores to use; all by default.
        cluster: The address of a Dask scheduler whose workers share the file system.
        progress: Print the device, the progress and each error to stderr.
        log: The destinations of passages, or None to build none.

    Returns:
        The totals of the run.

    Raises:
        LpdError: An argument is invalid, or an output conflicts with an existing file or another
            run. Nothing has been written.
        OSError: An output cannot be written.
        KeyboardInterrupt: On Ctrl-C, after the results so far are saved.
        SystemExit: On SIGTERM or SIGHUP, after the results so far are saved.
    """
    start_time = time.perf_counter()
    outputs = Outputs(normalize_output(output), log, on_record, progress)
    _validate_resume(outputs, resume=resume, overwrite=overwrite)
    provider = Settings.of() if detector is None else detector
    job_spec = JobSpec(action, tuple(steps), _create_read_options(every, timeout, ca_file))
    inputs = find_inputs(
        [paths] if isinstance(paths, str | os.PathLike) else paths, action.media_directories
    )
    validate_output_paths(inputs, action, outputs.files)
    markers, shutdown = list_output_markers(inputs, action), ShutdownHandler()

    with (
        ExitStack() as after_shutdown,
        shutdown.handle_signals(),
        lock_outputs(inputs, action, outputs.files),
        ExitStack() as stack,
    ):
        if checkpoint := load_checkpoint(inputs, outputs, provider, job_spec):
            job_spec = replace(job_spec, manifest_path=checkpoint.manifest.path)
        if resume:
            sources, totals = plan_resumed_run(inputs, outputs, job_spec, checkpoint)
        else:
            sources, totals = plan_new_run(inputs, outputs, job_spec, overwrite=overwrite)

        engine = start_engine(
            sources, provider, job_spec, device=device, workers=workers, cluster=cluster
        )
        stack.callback(engine.close)
        for marker in markers:
            marker.touch()
        action.prepare(inputs)
        description = "; ".join(
            [engine.description, *(s.description for s in steps if s.description)]
        )
        report_record = stack.enter_context(
            outputs.open(sources, totals, checkpoint, shutdown, device=description, resume=resume)
        )
        summarize = partial(_build_summary, engine.description, start_time, inputs, totals)
        try:
            _process_sources(engine, sources, report_record)
        except SHUTDOWN_EXCEPTIONS:
            if progress and any(source.is_stream for source in sources):  # a camera's normal end
                after_shutdown.callback(lambda: print(summarize(), file=sys.stderr))
            raise
        with shutdown.defer_signals():
            stack.close()
    return summarize()


def _validate_resume(outputs: Outputs, *, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise LpdError("use either --resume or --overwrite")
    if resume and not outputs.is_resumable:
        raise LpdError(RECORDS_REQUIRED_MESSAGE)


def _create_read_options(every: int, timeout: float, ca_file: PathName | None) -> ReadOptions:
    if ca_file is not None:
        from gpu_lpd.media.video.tls import validate_ca_file

        validate_ca_file(ca_file := os.fspath(ca_file))
    return ReadOptions(every, timeout, ca_file)


def _process_sources(
    engine: Engine, sources: Sequence[Source], report_record: ReportRecord
) -> None:
    """Report every record. On a shutdown signal, first report those that the workers hold."""
    try:
        with closing(engine.iter_records(sources)) as records:
            for record in records:
                report_record(record)
    except SHUTDOWN_EXCEPTIONS:
        for record in engine.drain_records():
            report_record(record, is_drained=True)
        raise


def _build_summary(device: str, start_time: float, inputs: Inputs, totals: Counter[str]) -> Summary:
    suffix_counts = inputs.skipped_suffix_counts
    suffixes = tuple(sorted(suffix_counts, key=lambda suffix: (-suffix_counts[suffix], suffix)))
    return Summary(
        device,
        time.perf_counter() - start_time,
        skipped_files=suffix_counts.total(),
        skipped_suffixes=suffixes,
        excluded_directories=tuple(inputs.excluded_directories),
        detection_skipped=False,
        **totals,
    )
