"""Save output images and select each track's best crop. Images are (h, w, 3) uint8 BGR."""

from collections.abc import Callable, Container, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.media.video.frame_result import FrameResult
from gpu_lpd.media.video.pixel_aspect import correct_pixel_aspect
from gpu_lpd.utils.atomic_write import replacing

_JPEG_QUALITY = 92
# A suffix in neither of these collections is saved as JPEG.
_OPENCV_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp")
_PILLOW_FORMATS = {
    ".avif": "AVIF",
    ".gif": "GIF",
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    **dict.fromkeys((".jp2", ".j2k"), "JPEG2000"),
    **dict.fromkeys((".pbm", ".pgm", ".ppm", ".pnm"), "PPM"),
}


def get_crop_path(directory: Path, source: Source, number: int) -> Path:
    """Return the path of a crop; `number` is a track ID, or a 1-based plate index in an image."""
    return directory / f"{source.relative_path}_{number}.png"


def save_image(image: np.ndarray, target: Path) -> None:
    """Save `image` atomically, in the format of `target`'s suffix. OpenCV releases the GIL.

    Raises:
        ImageError: The encoder rejects the image.
    """
    suffix = target.suffix.lower()
    with replacing(target) as path:
        if suffix in _PILLOW_FORMATS:
            _save_with_pillow(image, path, _PILLOW_FORMATS[suffix])
            return
        if suffix in _OPENCV_SUFFIXES:
            is_encoded, data = cv2.imencode(suffix, image)
        else:
            is_encoded, data = cv2.imencode(
                ".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY)
            )
        if not is_encoded:
            raise ImageError(f"cannot encode the image as {suffix}")
        path.write_bytes(data.data)


def _save_with_pillow(image: np.ndarray, path: Path, image_format: str) -> None:
    pillow_image = Image.fromarray(image[..., ::-1])
    if image_format != "HEIF":
        pillow_image.save(path, image_format)
        return
    try:
        import pillow_heif
    except ImportError:  # the input was decoded, so it is another format with a HEIF suffix
        pillow_image.save(path, "JPEG", quality=_JPEG_QUALITY)
    else:
        pillow_heif.from_pillow(pillow_image).save(path)


class BestCropSelector:
    """Keeps the best crop so far of each active track in a video.

    For OCR, a fully visible plate ranks above one that is truncated by the frame border; then
    plates rank by score times width.
    """

    def __init__(self, crop_plate: Callable[[np.ndarray, Plate], np.ndarray]) -> None:
        self._crop_plate = crop_plate
        self._best: dict[int, tuple[tuple[bool, float], np.ndarray]] = {}

    def update(self, frame: FrameResult) -> None:
        """Replace the crop of each track whose plate in `frame` ranks higher."""
        for track_id, plate in frame.plates_by_track.items():
            quality = (frame.is_fully_visible(plate), plate.score * plate.box[2])
            if track_id not in self._best or quality > self._best[track_id][0]:
                image, (corrected_plate,) = correct_pixel_aspect(
                    frame.image, [plate], frame.frame.pixel_aspect
                )
                self._best[track_id] = quality, self._crop_plate(image, corrected_plate)

    def __getitem__(self, track_id: int) -> np.ndarray:
        return self._best[track_id][1]

    def pop_finished(self, *, active_track_ids: Container[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield and remove the ID and crop of each track that is not in `active_track_ids`."""
        for track_id in [track_id for track_id in self._best if track_id not in active_track_ids]:
            yield track_id, self[track_id]
            del self._best[track_id]  # after the yield, since a signal may interrupt the save
