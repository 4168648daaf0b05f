"""Benchmark inputs, all derived from one labeled dataset."""

from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from string import ascii_uppercase

import cv2
import dry_run
import numpy as np

from gpu_lpd import Detector, Model, load_model
from gpu_lpd.media.image_decoding import read_color
from gpu_lpd.media.labels import read_dataset

FRAME_SIZES = {
    "VGA": dry_run.scale_size(640, 480),
    "720p": dry_run.scale_size(1280, 720),
    "1080p": dry_run.scale_size(1920, 1080),
    "4K": dry_run.scale_size(3840, 2160),
    "12 megapixels": dry_run.scale_size(4000, 3000),
}
DENSE_SIZE = dry_run.scale_size(800, 600)
PAPER_SCALE_FACTORS = 1.3, 1.25, 1.2, 1.15, 1.1, 1.0, 0.9, 0.85, 0.8, 0.75, 0.7
_UPPERCASE = list(ascii_uppercase)


def load_dense_scan_model() -> Model:
    """Load `paper` with the paper's 11 scales. The "dense scan" case runs it at stride 4."""
    return replace(load_model("paper"), scales=PAPER_SCALE_FACTORS, pad=0)


class BenchmarkInputs:
    def __init__(self, dataset: Path, scratch_directory: Path) -> None:
        self.dataset, self.scratch_directory = dataset, scratch_directory
        self.photos = [photo for photo in read_dataset(dataset) if len(photo.boxes)]

    def make_color_frames(self, size: tuple[int, int], count: int) -> list[np.ndarray]:
        """Resize `count` evenly spaced images of the dataset to `size` (width, height)."""
        photos = islice(cycle(self.photos[:: len(self.photos) // count or 1]), count)
        return [
            cv2.resize(read_color(photo.path), size, interpolation=cv2.INTER_CUBIC)
            for photo in photos
        ]

    def make_gray_frames(self, size: tuple[int, int], count: int) -> list[np.ndarray]:
        return [
            cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in self.make_color_frames(size, count)
        ]

    def make_mixed_size_frames(self, count: int) -> list[np.ndarray]:
        """Make `count` grayscale frames, each of a random size."""
        sizes = (
            np.random.default_rng(0)
            .integers(dry_run.scale_size(480, 360), FRAME_SIZES["1080p"], (count, 2))
            .tolist()
        )
        return list(map(cv2.resize, self.make_gray_frames(FRAME_SIZES["1080p"], count), sizes))

    def make_extreme_frames(self) -> dict[str, np.ndarray]:
        """Make the best-case and worst-case 1080p frames."""
        shape = FRAME_SIZES["1080p"][::-1]
        return {
            "flat": np.full(shape, 128, np.uint8),
            "noise": np.random.default_rng(0).integers(0, 256, shape, np.uint8),
            "100 plates": self._make_plate_mosaic(),
        }

    def _make_plate_mosaic(self) -> np.ndarray:
        tiles = []
        for photo in islice(cycle(self.photos), 100):
            x, y, width, height = photo.boxes[0]
            zoom = 80 / width
            transform = np.array(
                [[zoom, 0, 96 - zoom * (x + width / 2)], [0, zoom, 54 - zoom * (y + height / 2)]]
            )
            tiles.append(cv2.warpAffine(read_color(photo.path), transform, (192, 108)))
        frame = np.vstack([np.hstack(tiles[i : i + 10]) for i in range(0, 100, 10)])
        return cv2.cvtColor(cv2.resize(frame, FRAME_SIZES["1080p"]), cv2.COLOR_BGR2GRAY)

    def make_text_frame(self, size: tuple[int, int], max_word_length: int) -> np.ndarray:
        """Fill a frame with 12 px uppercase words of at most `max_word_length` letters."""
        rng, (width, height) = np.random.default_rng(0), size
        page = np.full((height, width), 235, np.uint8)
        for y in range(24, height, 24):
            words = (
                rng.choice(_UPPERCASE, n) for n in rng.integers(2, max_word_length + 1, width // 30)
            )
            line = "     ".join(map("".join, words))
            cv2.putText(page, line, (4, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 20, 1, cv2.LINE_AA)
        return page

    def write_image_directory(self, size: tuple[int, int], count: int) -> Path:
        """Write a directory of `count` JPEGs. Those after the first 32 are hard links."""
        directory = self.scratch_directory / f"{size[0]}x{size[1]}-{count}"
        directory.mkdir(exist_ok=True)
        for i, image in enumerate(self.make_color_frames(size, min(count, 32))):
            cv2.imwrite(directory / f"{i:05}.jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])
        for i in range(32, count):
            (directory / f"{i:05}.jpg").hardlink_to(directory / f"{i % 32:05}.jpg")
        return directory

    def write_video(self, frame_count: int) -> Path:
        """Write a 720p H.264 video that pans across one image at 2 px per frame."""
        import av

        path, (image,) = (
            self.scratch_directory / "pan.mp4",
            self.make_color_frames((1280 + 2 * frame_count, 720), 1),
        )
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", 25, width=1280, height=720)
            for i in range(frame_count):
                frame = av.VideoFrame.from_ndarray(image[:, 2 * i :][:, :1280].copy(), "bgr24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path


def has_expected_recall(detector: Detector, inputs: BenchmarkInputs) -> bool:
    """Check that recall exceeds 0.7 on the first 12 images."""
    from gpu_lpd.jobs.evaluation import detect_labeled_images, measure

    return (measure(detect_labeled_images(detector, inputs.photos[:12])).recall or 0) > 0.7
