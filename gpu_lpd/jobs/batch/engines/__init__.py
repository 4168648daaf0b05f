"""Execution engines: in this process, in worker processes, or on a Dask cluster.

Each worker runs a `LocalEngine` on its chunk of the sources, so all engines produce identical
records. The device is selected here, once the size of the job is known.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from gpu_lpd.detector import Detector
from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.engines.local import LocalEngine
from gpu_lpd.jobs.batch.engines.replay import ReplayEngine
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.job_spec import JobSpec
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.saved_records import SavedRecords
from gpu_lpd.settings import Settings
from gpu_lpd.utils.cpu_threads import count_usable_cores

if TYPE_CHECKING:
    from gpu_lpd.jobs.batch.engines.remote import RemoteEngine

# One core processes this many images in about the time that a GPU or a worker takes to start.
SMALL_JOB_IMAGE_COUNT = 4

DetectionProvider = Detector | Settings | SavedRecords
"""The source of a job's detections."""


class Engine(Protocol):
    """Runs detection and a `JobSpec` over sources."""

    description: str  # the device, as shown to the user

    def iter_records(self, sources: Sequence[Source]) -> Generator[Record]:
        """Process `sources`, and yield their records in order."""

    def drain_records(self) -> Iterable[Record]:
        """Stop the workers after an interrupted `iter_records`; return the unreported records."""

    def close(self) -> None:
        """Cancel the pending tasks, and release the threads and workers."""


def start_engine(
    sources: Sequence[Source],
    provider: DetectionProvider,
    job_spec: JobSpec,
    *,
    device: str | None,
    workers: int | None,
    cluster: str | None,
) -> Engine:
    """Select and start the engine for a job.

    Args:
        sources: The sources to be processed; their number and types affect the choice.
        provider: The detector, detector settings or saved records.
        job_spec: The steps and the action.
        device: As in `run_job`.
        workers: As in `run_job`.
        cluster: As in `run_job`.

    Returns:
        The engine, which the caller must close.

    Raises:
        LpdError: `workers` is less than 1, or the job cannot run on `cluster` or `device`.
    """
    if workers is not None and workers < 1:
        raise LpdError(f"workers must be at least 1, got {workers}")
    if isinstance(provider, SavedRecords):
        if cluster is not None:
            raise LpdError("cluster cannot be used with saved records, which need no detection")
        return ReplayEngine(provider, job_spec, workers or count_usable_cores())
    engine = _start_detection_engine(sources, provider, job_spec, device, workers, cluster)
    if not (stream_count := sum(source.is_stream for source in sources)):
        return engine
    from gpu_lpd.jobs.batch.engines.multi_stream import MultiStreamEngine
    from gpu_lpd.jobs.batch.engines.retry import RetryingJobSpec

    return MultiStreamEngine(
        engine, RetryingJobSpec(**vars(job_spec)) if stream_count > 1 else job_spec
    )


def _start_detection_engine(
    sources: Sequence[Source],
    provider: Detector | Settings,
    job_spec: JobSpec,
    device: str | None,
    workers: int | None,
    cluster: str | None,
) -> "LocalEngine | RemoteEngine":
    thread_count = workers or count_usable_cores()
    is_picklable = all(step.is_picklable for step in job_spec.steps)
    if cluster is not None and not is_picklable:
        raise LpdError("cluster cannot be used with a custom reader or an unpicklable step")
    user_detector = provider if isinstance(provider, Detector) else None
    settings = provider.settings if isinstance(provider, Detector) else provider
    if cluster is not None:  # GPU indices are local to each Dask worker
        from gpu_lpd.jobs.batch.engines.dask import DaskEngine

        device = device or (user_detector.device.partition(":")[0] if user_detector else "auto")
        return DaskEngine(cluster, settings, job_spec, device.removesuffix(":all"), workers)

    image_count = math.inf if any(source.is_video for source in sources) else len(sources)
    device = device or (user_detector.device if user_detector else "auto")
    if device == "auto" and image_count <= SMALL_JOB_IMAGE_COUNT:
        device = "cpu"
    if device == "cuda:all":
        if is_picklable and len(gpus := _select_gpus(sources)) > 1:
            from gpu_lpd.jobs.batch.engines.process import ProcessEngine

            return ProcessEngine(settings, job_spec, gpus, max(1, thread_count // len(gpus)))
        device = "cuda"

    detector = (
        user_detector
        if user_detector and user_detector.device == device
        else Detector(settings, device=device)
    )
    if detector.device == "cpu":
        cores = thread_count
        useful_count = image_count if workers else image_count / SMALL_JOB_IMAGE_COUNT
        thread_count = int(min(cores, max(1, useful_count)))
        if thread_count > 1 and is_picklable:
            from gpu_lpd.jobs.batch.engines.process import ProcessEngine

            return ProcessEngine(
                settings, job_spec, ["cpu"] * thread_count, 1, cores=cores // thread_count
            )
    return LocalEngine(detector, job_spec, thread_count, cores=workers)


def _select_gpus(sources: Sequence[Source]) -> list[str]:
    """Select at most one GPU per file: a GPU processes frames faster than they can be sent."""
    from gpu_lpd.backends.cuda import list_supported_devices

    file_count = sum(not source.is_stream for source in sources)
    return list_supported_devices()[:file_count] if file_count > 1 else []
