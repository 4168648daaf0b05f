"""Run one detector in this process, with a thread pool for decoding and for the action."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime
from functools import cached_property
from itertools import chain

import cv2
import numpy as np

from gpu_lpd.detector import Detector
from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.inputs import Source, dispatch_by_type
from gpu_lpd.jobs.batch.job_spec import SOURCE_ERRORS, JobSpec, make_error_record
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.media.image_decoding import read_page_and_capture_time, read_pages
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.utils.prefetch import iter_batches, prefetch, prefetch_in_thread

_PREFETCH_PER_THREAD = 3  # enough tasks to keep a thread busy while a batch is on the GPU
_MIN_BATCH_WEIGHT_PIXELS = 1 << 16  # bounds the length of a batch of tiny or failed images

# The image is None for a multi-page file, which is decoded later. The time is from EXIF.
_DecodedImage = tuple[Source, np.ndarray | Exception | None, datetime | None]


class LocalEngine:
    """The `Engine` for one GPU, or for sequential detection on the CPU."""

    slot_count = 1

    def __init__(
        self, detector: Detector, job_spec: JobSpec, thread_count: int, *, cores: int | None = None
    ) -> None:
        self.description = detector.device
        self._detector, self._job_spec = detector, job_spec
        self._prefetch_depth = _PREFETCH_PER_THREAD * thread_count
        self._pool = ThreadPoolExecutor(thread_count)
        self._exit_stack = ExitStack()
        if cores:  # the number of cores for a single image
            self._exit_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(cores)

    def iter_records(self, sources: Sequence[Source]) -> Generator[Record]:
        return dispatch_by_type(sources, self._process_images, self.process_video)

    def process_video(
        self, source: Source, on_frame: Callable[[], None] = lambda: None
    ) -> Generator[Record]:
        """Yield a video's records. `on_frame` is called for each frame, and may raise to stop."""

        def detect_frames(frames: Iterable[VideoFrame]) -> Iterator[FrameResult]:
            for frame in self._job_spec.track_plates(self._detector.detect_frames(frames)):
                on_frame()
                yield frame

        return self._job_spec.process_video(source, detect_frames)

    def detect_batch(self, gray_images: Sequence[np.ndarray]) -> list[list[Plate]]:
        """Detect the plates in each (h, w) uint8 video frame."""
        return self._detector.detect_batch(gray_images) if gray_images else []

    def drain_records(self) -> list[Record]:
        return []

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._exit_stack.close()

    @cached_property
    def _image_detector(self) -> Detector:
        job_settings = settings = self._detector.settings
        for step in self._job_spec.steps:
            settings = step.for_photos(settings)
        device = self._detector.device
        return self._detector if settings is job_settings else Detector(settings, device=device)

    def _detect_images(self, gray_images: Sequence[np.ndarray]) -> list[list[Plate]]:
        return self._image_detector.detect_batch(gray_images) if gray_images else []

    def _process_images(self, sources: Iterable[Source]) -> Iterator[Record]:
        decode_futures = prefetch(
            (self._pool.submit(_decode_image, source) for source in sources), self._prefetch_depth
        )
        detections = (
            pair
            for batch in iter_batches(
                map(Future.result, decode_futures), _get_batch_weight, self._detector.batch_pixels
            )
            for pair in self._detect_decoded(batch)
        )
        if not self._job_spec.processes_images:
            return (record for _, records in detections for record in records)
        action_futures = (
            self._pool.submit(self._job_spec.process_image, *pair) for pair in detections
        )
        return chain.from_iterable(
            map(Future.result, prefetch(action_futures, self._prefetch_depth))
        )

    def _detect_decoded(self, batch: list[_DecodedImage]) -> Iterator[tuple[Source, list[Record]]]:
        """Yield each image's records. An image that fails does not fail the rest of its batch."""
        try:
            gray_images = [gray for _, gray, _ in batch if isinstance(gray, np.ndarray)]
            detections = iter(self._detect_images(gray_images))
        except SOURCE_ERRORS as error:
            if len(batch) == 1:
                yield batch[0][0], [make_error_record(batch[0][0], error)]
            else:  # retry one by one to isolate the failing image
                yield from chain.from_iterable(self._detect_decoded([item]) for item in batch)
            return
        for source, gray, clock in batch:
            if gray is None:
                yield source, self._detect_pages(source, clock)
            elif isinstance(gray, Exception):
                yield source, [make_error_record(source, gray)]
            else:
                yield source, [_make_record(source, gray, next(detections), clock)]

    def _detect_pages(self, source: Source, clock: datetime | None) -> list[Record]:
        """Detect in a multi-page image batch by batch, since an animation may not fit in memory."""
        records: list[Record] = []
        page_batches = iter_batches(
            read_pages(source.location), np.size, self._detector.batch_pixels
        )
        try:
            with closing(prefetch_in_thread(page_batches, 1)) as prefetched:
                for gray_images in prefetched:
                    for gray, plates in zip(
                        gray_images, self._detect_images(gray_images), strict=True
                    ):
                        page = len(records) + 1
                        records.append(_make_record(source, gray, plates, clock, page))
        except SOURCE_ERRORS as error:
            return [make_error_record(source, error)]
        return records


def _make_record(
    source: Source,
    gray: np.ndarray,
    plates: list[Plate],
    clock: datetime | None,
    page: int | None = None,
) -> Record:
    return Record(source.name, gray.shape[1], gray.shape[0], tuple(plates), page=page, clock=clock)


def _decode_image(source: Source) -> _DecodedImage:
    try:
        return source, *read_page_and_capture_time(source.location)
    except ImageError as error:  # a new exception drops the traceback, which holds the file's bytes
        return source, ImageError(str(error)), None


def _get_batch_weight(decoded: _DecodedImage) -> int:
    return max(getattr(decoded[1], "size", 0), _MIN_BATCH_WEIGHT_PIXELS)
