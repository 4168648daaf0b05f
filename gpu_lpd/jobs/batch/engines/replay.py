"""Run a job on saved records in a thread pool, without opening a device."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain

from gpu_lpd.jobs.batch.inputs import Source, dispatch_by_type
from gpu_lpd.jobs.batch.job_spec import SOURCE_ERRORS, JobSpec, make_error_record
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.saved_records import SavedRecords
from gpu_lpd.utils.prefetch import prefetch


class ReplayEngine:
    """The `Engine` that takes its detections from `SavedRecords`."""

    description = "cpu, from saved records"

    def __init__(self, saved_records: SavedRecords, job_spec: JobSpec, thread_count: int) -> None:
        self._saved_records, self._job_spec = saved_records, job_spec
        self._pool, self._prefetch_depth = ThreadPoolExecutor(thread_count), 2 * thread_count

    def iter_records(self, sources: Sequence[Source]) -> Generator[Record]:
        return dispatch_by_type(sources, self._process_images, self._process_video)

    def drain_records(self) -> list[Record]:
        return []

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _process_images(self, sources: Iterator[Source]) -> Iterator[Record]:
        futures = (self._pool.submit(self._process_image, source) for source in sources)
        return chain.from_iterable(map(Future.result, prefetch(futures, self._prefetch_depth)))

    def _process_image(self, source: Source) -> list[Record]:
        try:
            return self._job_spec.process_image(source, self._saved_records.replay_image(source))
        except SOURCE_ERRORS as error:
            return [make_error_record(source, error)]

    def _process_video(self, source: Source) -> Iterator[Record]:
        return self._job_spec.process_video(
            source, partial(self._saved_records.replay_video, source)
        )
