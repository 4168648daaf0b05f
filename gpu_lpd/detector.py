"""`Detector`: license plate detection in images and videos, on the CPU or a GPU."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self, Unpack

from gpu_lpd.backends import check_cuda_not_forked
from gpu_lpd.backends.frames import Frame, get_frame_area, get_frame_size, view_array
from gpu_lpd.errors import LpdError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.image_inputs import ImageLike, as_frame, is_array, reject_single_image
from gpu_lpd.media.video.container import DEFAULT_TIMEOUT_SECONDS
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.frames import VideoFrame
from gpu_lpd.media.video.reader import ReadOptions
from gpu_lpd.media.video.reconnect import ReconnectingReader
from gpu_lpd.media.video.urls import is_stream_url
from gpu_lpd.modeling.model import Model
from gpu_lpd.settings import Settings, SettingsKeywords
from gpu_lpd.utils.prefetch import iter_batches, prefetch_in_thread

_MAX_BATCH_FRAMES = 256  # limits a batch of small frames


class Detector:
    """A license plate detector. Its results are bit-identical on every device.

    Args:
        model: `default`, `paper`, the path of a model file, a `Model`, or complete `Settings`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU.
        options: `method`, `threshold`, `min_width`, `max_width`, `down_to`, `stride` and `region`.
            See `Settings.of`.

    Raises:
        LpdError: An option is invalid, or is passed together with `Settings`.
        ModelError: The model cannot be loaded.
        DeviceError: `device` is unknown or unavailable.
    """

    def __init__(
        self,
        model: str | Path | Model | Settings = "default",
        *,
        device: str = "auto",
        **options: Unpack[SettingsKeywords],
    ) -> None:
        if isinstance(model, Settings) and options:
            raise LpdError(f"model is a Settings object: pass {', '.join(options)} to Settings.of")
        settings = model if isinstance(model, Settings) else Settings.of(model, **options)
        self.settings = settings
        self._engine = settings.method.create_engine(
            device, settings.scan_options, settings.threshold
        )

    @property
    def device(self) -> str:
        """The device in use: `cpu` or `cuda:N`."""
        return self._engine.backend.device

    @property
    def batch_pixels(self) -> int:
        """The preferred total pixel count of a batch passed to `detect_batch`."""
        return self._engine.backend.batch_pixels

    @property
    def threshold(self) -> float:
        """The minimum score of a reported plate."""
        return self.settings.threshold

    def on(self, device: str) -> Self:
        """Return a detector with the same settings on `device`."""
        return type(self)(self.settings, device=device)

    def __reduce__(self) -> tuple[Callable[[Settings], Self], tuple[Settings]]:
        return partial(type(self), device=self.device), (self.settings,)

    def detect(self, image: ImageLike, *, rgb: bool | None = None) -> list[Plate]:
        """Detect the plates in one image.

        Args:
            image: A path, encoded bytes, an open file, a Pillow image, or a uint8 array or tensor
                of shape (h, w), (h, w, c) or (c, h, w).
            rgb: Whether an array's first channel is red. By default (h, w, c) is BGR, as in
                OpenCV, and (c, h, w) is RGB, as in torchvision.

        Returns:
            The plates in descending score order.

        Raises:
            ImageError: `image` cannot be decoded, or has an unsupported dtype or shape.
            DeviceError: The GPU failed, or was opened before this process was forked.
        """
        return self._detect_arrays([as_frame(image, rgb=rgb)])[0]

    def detect_batch(
        self, images: Sequence[ImageLike], *, rgb: bool | None = None
    ) -> list[list[Plate]]:
        """Detect the plates in a batch of images. On CUDA, the batch shares its kernel launches.

        Args:
            images: A sequence of images, which may differ in size, or one array of shape
                (n, c, h, w), (n, h, w, c) or (n, h, w).
            rgb: See `detect`.

        Returns:
            One list of plates per image.

        Raises:
            ImageError, DeviceError: See `detect`.
        """
        return self._detect_arrays([as_frame(image, rgb=rgb) for image in _split_batch(images)])

    def detect_many(
        self, images: Iterable[ImageLike], *, rgb: bool | None = None
    ) -> Iterator[list[Plate]]:
        """Detect the plates in an iterable of images, which is consumed one batch at a time.

        Args:
            images: The images, of any type that `detect` accepts.
            rgb: See `detect`.

        Returns:
            An iterator over each image's plates, in input order.

        Raises:
            ImageError: An image cannot be read. The results of all earlier images come first.
            DeviceError: See `detect`.
        """
        self._check_not_forked()
        # An iterator may reuse one buffer for every image, as camera libraries do.
        may_reuse_buffer = not (isinstance(images, list | tuple) or is_array(images))
        images = _split_batch(images)

        def to_frame(image: ImageLike) -> Frame:
            frame = as_frame(image, rgb=rgb)
            if may_reuse_buffer and is_array(image):
                return self._engine.backend.copy_frame(frame)
            return frame

        batches = iter_batches(
            map(to_frame, images), get_frame_area, self.batch_pixels, max_items=_MAX_BATCH_FRAMES
        )
        return (plates for batch in batches for plates in self._detect_arrays(batch))

    def detect_clip(
        self, source: str | Path, *, every: int = 1, timeout: float = DEFAULT_TIMEOUT_SECONDS
    ) -> Iterator[FrameResult]:
        """Detect and track the plates in a video file or live stream, in constant memory.

        A live stream is reconnected after a disconnection, and its frames are dropped when
        detection falls behind.

        Args:
            source: The path of a video, or the URL of a stream.
            every: Run detection on one of every `every` frames.
            timeout: Seconds without data after which a connection is closed.

        Returns:
            An iterator over the frames, each with its plates and their track IDs.

        Raises:
            ImageError: `source` cannot be opened or decoded.
            DeviceError: See `detect`.
        """
        from gpu_lpd.tracking import assign_track_ids  # imported lazily to reduce start-up time

        frames = chain.from_iterable(ReconnectingReader(str(source), ReadOptions(every, timeout)))
        if is_stream_url(source):  # prefetching live frames would add latency
            return assign_track_ids(
                (frame, self._detect_arrays([frame.to_gray()])[0]) for frame in frames
            )
        return assign_track_ids(self.detect_frames(frames))

    def detect_frames(
        self, frames: Iterable[VideoFrame]
    ) -> Generator[tuple[VideoFrame, list[Plate]]]:
        """Yield each video frame with its plates, while a thread decodes the next batch.

        An exception from `frames` is raised after the results of all earlier frames.
        """
        self._check_not_forked()
        decoded = ((frame, frame.to_gray(self._engine.backend.allocate_frame)) for frame in frames)
        batches = iter_batches(
            decoded, lambda pair: pair[1].size, self.batch_pixels, max_items=_MAX_BATCH_FRAMES
        )
        with closing(prefetch_in_thread(batches, 1)) as prefetched:
            for batch in prefetched:
                frame_plates = self._detect_arrays([gray for _, gray in batch])
                yield from zip([frame for frame, _ in batch], frame_plates, strict=True)

    def _check_not_forked(self) -> None:
        if self.device != "cpu":
            check_cuda_not_forked()

    def _detect_arrays(self, frames: list[Frame]) -> list[list[Plate]]:
        self._check_not_forked()
        region, scan_options = self.settings.region, self.settings.scan_options
        areas = [get_frame_area(frame) for frame in frames]
        if region is None:
            frame_plates = self._engine.detect(frames, areas)
        else:
            crops = [frame[region.get_crop_slices(*get_frame_size(frame))] for frame in frames]
            crop_results = zip(self._engine.detect(crops, areas), frames, strict=True)
            frame_plates = [
                region.filter_plates(plates, *get_frame_size(frame))
                for plates, frame in crop_results
            ]
        return [
            [plate for plate in plates if scan_options.accepts_width(plate.box[2])]
            for plates in frame_plates
        ]


def _split_batch(images: Iterable[ImageLike]) -> Iterable[ImageLike]:
    """Split a batch into images. A stacked tensor is exported once, not once per image."""
    if not (hasattr(images, "__dlpack_device__") and getattr(images, "ndim", 4) > 1):
        reject_single_image(images)
        return images
    batch = view_array(images)
    reject_single_image(batch)
    return [batch[index] for index in range(batch.shape[0])]
