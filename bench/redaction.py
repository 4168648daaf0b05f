"""Benchmark `redact` at its defaults: plate coverage, excess masked area and time.

    python bench/redaction.py [--hard DIR] [--only photos|seam|clips|time] [--keep DIR]

Runs the redaction job on $GPU_LPD_DATA/eval and $GPU_LPD_DATA/video, and measures the output files.
The manual defines each metric. The exit code is 1 if a target is missed.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.filter
import click
import cv2
import numpy as np

from gpu_lpd import Detector, Plate, Settings, detect_folder, redact_folder
from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.jobs.batch import Record
from gpu_lpd.media.image_decoding import read_color, read_gray
from gpu_lpd.media.labels import Photo, read_dataset
from gpu_lpd.media.masking import Masker
from gpu_lpd.media.video.reader import read_frames

MIN_COVERAGE, MAX_BLACK_LEVEL, MIN_PLATE_SIDE = 0.95, 40, 32
PLATE_MARGIN = 1.0  # in box heights; masked pixels within it are not excess
LOOPED_IMAGE = "eval/openalpr-us/images/wts-lg-000067.jpg"
READABLE_VIDEOS = ("barrier.mov", "parked.mp4")


class Row(NamedTuple):
    name: str
    value: str
    target: str = ""
    is_met: bool = True


class RedactionBenchmark:
    def __init__(
        self, data_directory: Path, output_directory: Path, model: str, device: str, image_step: int
    ) -> None:
        self.data_directory, self.output_directory = data_directory, output_directory
        self.model, self.device, self.image_step = model, device, image_step

    def redact(self, path: Path | list[Path], name: str, **options: Any) -> list[Record]:
        records: list[Record] = []
        options |= {"model": self.model, "device": self.device, "on_record": records.append}
        redact_folder(path, self.output_directory / name, overwrite=True, **options)
        for record in (record for record in records if record.error):
            raise click.ClickException(f"{record.source}: {record.error}")
        return records

    def measure_images(self, hard: Path | None) -> Iterator[Row]:
        results = {
            path: self._measure_dataset(path)
            for path in sorted((self.data_directory / "eval").iterdir())
        }
        for path, (coverages, excess_fractions) in results.items():
            value = f"{format_coverage(coverages)}; {np.mean(excess_fractions):.2%} excess"
            yield Row(path.name, value)
        coverages, excess_fractions = (
            np.concatenate(column) for column in zip(*results.values(), strict=True)
        )
        yield Row(
            "Plates covered: all sets",
            format_coverage(coverages),
            "99%",
            meets_target(coverages, 0.99),
        )
        mean_excess = np.mean(excess_fractions)
        value = f"{mean_excess:.2%}; worst image {excess_fractions.max():.0%}"
        yield Row("Masked pixels away from any plate", value, "under 1%", mean_excess < 0.01)
        for path in sorted(hard.iterdir()) if hard else ():
            coverages, _ = self._measure_dataset(path)
            yield Row(
                f"Plates covered: {path.name}",
                format_coverage(coverages),
                "97%",
                meets_target(coverages, 0.97),
            )

    def measure_seam(self) -> Iterator[Row]:
        """Pad images to 2:1, and roll them so that 1/4, 1/2 or 3/4 of the plate wraps around."""
        input_directory = self.output_directory / "rolled"
        input_directory.mkdir(exist_ok=True)
        boxes_and_shifts = {}
        for index, photo in enumerate(
            read_dataset(self.data_directory / "eval/openalpr-eu")[:: self.image_step]
        ):
            x, _, width, _ = box = photo.boxes[0]
            padded_height = max(photo.height, (photo.width + 1) // 2)
            padding = (
                (0, padded_height - photo.height),
                (0, 2 * padded_height - photo.width),
                (0, 0),
            )
            shift = -round(x + width * (1 + index % 3) / 4)
            rolled = np.roll(np.pad(read_color(photo.path), padding, "edge"), shift, axis=1)
            cv2.imwrite(input_directory / photo.path.name, rolled)
            boxes_and_shifts[photo.path.name] = box, shift
        coverages = []
        for record in self.redact([input_directory / name for name in boxes_and_shifts], "seam"):
            box, shift = boxes_and_shifts[name := Path(record.source).name]
            redacted = compute_redaction_mask(record) & (
                read_gray(self.output_directory / "seam" / name) <= MAX_BLACK_LEVEL
            )
            detections = [plate.translate(-shift, 0) for plate in record.plates]
            coverages.append(compute_coverage(np.roll(redacted, -shift, axis=1), box, detections))
            warn_if_unredacted(record.source, coverages[-1])
        coverage = np.array(coverages)
        yield Row(
            "Plates covered: across a seam",
            format_coverage(coverage),
            "all",
            meets_target(coverage, 1),
        )

    def measure_videos(self) -> Iterator[Row]:
        looped = write_looped_video(
            self.data_directory / LOOPED_IMAGE, self.output_directory / "looped.mp4"
        )
        for path in [*sorted((self.data_directory / "video").iterdir()), looped]:
            records = self.redact(
                path, "clips", output=self.output_directory / f"{path.name}.jsonl"
            )
            black = np.array([compute_redaction_mask(record).mean() for record in records])
            value = f"{black.mean():.2%}; {black.max():.2%}"
            is_met = black.mean() < 0.03 and black.max() < 0.1
            yield Row(f"Masked area, mean and worst: {path.name}", value, "under 3%; 10%", is_met)
            if path.name in READABLE_VIDEOS:
                unredacted = self._find_unredacted_frames(
                    path, self.output_directory / "clips" / path.name
                )
                value = f"{len(unredacted)} of {len(records)} {unredacted or ''}".strip()
                yield Row(
                    f"Frames with an unredacted plate: {path.name}", value, "none", not unredacted
                )

    def measure_time(self) -> Iterator[Row]:
        """Compare CPU seconds. The minimum of three runs excludes interference from other load."""
        video = self.data_directory / "video/highway.mp4"
        settings = Settings.of(self.model)
        jobs = (
            partial(self.redact, video, "timed", workers=1),
            partial(detect_folder, video, detector=settings, device=self.device, workers=1),
            partial(transcode, video, self.output_directory / "transcoded.mp4"),
        )
        redact, detect, transcoding = np.min(
            [[measure_cpu_time(job) for job in jobs] for _ in range(3)], axis=0
        )
        ratio = redact / (detect + transcoding)
        value = f"{ratio:.2f}×: {redact:.2f} s against {detect:.2f} + {transcoding:.2f} s"
        yield Row("Time for a 720p video", value, "within 2×", ratio <= 2)

    def _measure_dataset(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return each plate's `compute_coverage`, and each image's excess masked fraction."""
        photos = {str(photo.path): photo for photo in read_dataset(path)[:: self.image_step]}
        root = os.path.commonpath([Path(name).parent for name in photos])
        coverages, excess_fractions = [], []
        for record in self.redact(list(map(Path, photos)), path.name):
            photo, mask = photos[record.source], compute_redaction_mask(record)
            output_image = read_gray(
                self.output_directory / path.name / photo.path.relative_to(root)
            )
            for box in photo.boxes[photo.boxes[:, 2:].max(axis=1) >= MIN_PLATE_SIDE]:
                coverages.append(
                    compute_coverage(mask & (output_image <= MAX_BLACK_LEVEL), box, record.plates)
                )
                warn_if_unredacted(record.source, coverages[-1])
            excess_fractions.append((mask & ~compute_label_mask(photo)).mean())
        return np.reshape(coverages, (-1, 2)), np.array(excess_fractions)

    def _find_unredacted_frames(self, original: Path, redacted_path: Path) -> list[int]:
        """Find the frames in which the video's one readable plate is not black.

        That plate is the track with the best detection. A frame where the track has no detection
        uses the nearest one in time.
        """
        detector = Detector(self.model, threshold=0.01, device=self.device)
        detections = [
            (result.index, plate)
            for result in detector.detect_clip(original)
            for plate in result.plates
        ]
        track = max(detections, key=lambda pair: pair[1].score * pair[1].box[2])[1].track
        track_detections = [(index, plate) for index, plate in detections if plate.track == track]
        unredacted = []
        for frame in read_frames(redacted_path):
            _, plate = min(track_detections, key=lambda pair: abs(pair[0] - frame.index))
            if (
                compute_masked_fraction(frame.to_gray() <= MAX_BLACK_LEVEL, np.array(plate.corners))
                < MIN_COVERAGE
            ):
                unredacted.append(frame.index)
        return unredacted


def compute_redaction_mask(record: Record) -> np.ndarray:
    return rasterize_plates(record.plates, Masker(), (record.width, record.height))


def compute_label_mask(photo: Photo) -> np.ndarray:
    boxes = np.vstack([photo.boxes, photo.crowd]).round().astype(int).tolist()
    plates = [Plate(tuple(box), 1) for box in boxes]
    return rasterize_plates(plates, Masker(margin=PLATE_MARGIN), (photo.width, photo.height))


def rasterize_plates(plates: Sequence[Plate], masker: Masker, size: tuple[int, int]) -> np.ndarray:
    full_mask = np.zeros(size[::-1], bool)
    for window, mask in masker.compute_patches(plates, size):
        full_mask[window] |= mask
    return full_mask


def compute_coverage(
    redacted: np.ndarray, box: np.ndarray, detections: Sequence[Plate]
) -> list[float]:
    """Compute the redacted fraction of a labeled plate, and of its whole box.

    A slanted plate fills only part of its box. Its shape is taken from the best-matching detection,
    stretched to touch all four sides of the box.
    """
    x, y, width, height = box
    box_coverage = compute_masked_fraction(
        redacted, np.add([(0, 0), (width, 0), (width, height), (0, height)], (x, y))
    )
    quads = [np.array(detection.corners) for detection in detections]
    ious = [box_iou(box, np.r_[quad.min(axis=0), np.ptp(quad, axis=0)]).item() for quad in quads]
    if max(ious, default=0) < 0.3:
        return [box_coverage, box_coverage]
    quad = quads[np.argmax(ious)]
    stretched = (quad - quad.min(axis=0)) / np.ptp(quad, axis=0) * (width, height) + (x, y)
    return [max(compute_masked_fraction(redacted, stretched), box_coverage), box_coverage]


def compute_masked_fraction(pixel_mask: np.ndarray, corners: np.ndarray) -> float:
    """Compute the fraction of the pixels inside `corners` that are set in `pixel_mask`."""
    plate = Plate((0, 0, 1, 1), 1, tuple(map(tuple, corners)))
    patches = Masker(margin=0).compute_patches([plate], (pixel_mask.shape[1], pixel_mask.shape[0]))
    return next((float(pixel_mask[window][mask].mean()) for window, mask in patches), 1)


def meets_target(coverages: np.ndarray, target: float) -> bool:
    return bool((coverages[:, 0] >= MIN_COVERAGE).mean() >= target)


def format_coverage(coverages: np.ndarray) -> str:
    covered_count, covered_box_count = (coverages >= MIN_COVERAGE).sum(axis=0)
    if not len(coverages):
        return "no plates"
    fraction = covered_count / len(coverages)
    return f"{covered_count} of {len(coverages)}, {fraction:.1%} (whole boxes: {covered_box_count})"


def warn_if_unredacted(name: str, coverage: list[float]) -> None:
    if coverage[0] < MIN_COVERAGE:
        click.echo(f"{name}: a plate is {coverage[0]:.0%} covered", err=True)


def write_looped_video(image_path: Path, target: Path) -> Path:
    """Write one image as 3 s of video at 8 fps, with 2 px of jitter and FFmpeg's noise filter."""
    pixels, graph = read_color(image_path), av.filter.Graph()
    height, width = (side - 4 for side in pixels.shape[:2])
    source = graph.add_buffer(
        width=width, height=height, format="yuv420p", time_base=av.AVRational(1, 8)
    )
    graph.link_nodes(
        source, graph.add("noise", "alls=6:allf=t"), graph.add("buffersink")
    ).configure()
    with av.open(target, "w") as container:
        video = container.add_stream("libx264", 8, width=width, height=height)
        for index, (x, y) in enumerate(np.random.default_rng(0).integers(0, 5, (24, 2))):
            frame = av.VideoFrame.from_ndarray(
                pixels[y : y + height, x : x + width].copy(), "bgr24"
            )
            frame.pts = index
            graph.vpush(frame.reformat(format="yuv420p"))
            container.mux(video.encode(graph.vpull()))
        container.mux(video.encode())
    return target


def transcode(source: Path, target: Path) -> None:
    """Decode and re-encode `source` with the encoder settings that `redact` uses."""
    with av.open(source) as original, av.open(target, "w") as output:
        stream = original.streams.video[0]
        video = output.add_stream(
            "libx264", stream.guessed_rate, {"crf": "20", "preset": "veryfast"}
        )
        encoder = video.codec_context
        encoder.width, encoder.height = stream.codec_context.width, stream.codec_context.height
        encoder.thread_type = stream.codec_context.thread_type = "AUTO"
        for frame in original.decode(stream):
            frame.pict_type = 0  # otherwise the encoder copies the input's frame type
            output.mux(video.encode(frame))
        output.mux(video.encode())


def measure_cpu_time(job: partial[Any]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
SECTIONS = ("photos", "seam", "clips", "time")


@click.command(help=__doc__)
@click.option("--data", "data_directory", envvar="GPU_LPD_DATA", required=True, type=DIRECTORY)
@click.option("--hard", type=DIRECTORY, help="Directory of datasets from hard_cases.py.")
@click.option("--only", multiple=True, type=click.Choice(SECTIONS), default=SECTIONS)
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the redacted files here.")
@click.option("--model", default="default")
@click.option("--device", default="auto")
@click.option(
    "--every", "image_step", default=1, type=click.IntRange(1), help="Use every Nth image."
)
def main(hard: Path | None, only: Sequence[str], keep: Path | None, **options: Any) -> None:
    click.echo("| At the defaults | Measured | Target |\n|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = RedactionBenchmark(output_directory=keep or Path(scratch), **options)
        benchmark.output_directory.mkdir(parents=True, exist_ok=True)
        rows = (
            benchmark.measure_images(hard),
            benchmark.measure_seam(),
            benchmark.measure_videos(),
            benchmark.measure_time(),
        )
        for row in (
            row
            for name, section in zip(SECTIONS, rows, strict=True)
            if name in only
            for row in section
        ):
            click.echo(
                f"| {row.name} | {row.value} | {row.target}{'' if row.is_met else ': MISSED'} |"
            )
            missed |= not row.is_met
    sys.exit(missed)


if __name__ == "__main__":
    main()
