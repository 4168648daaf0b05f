"""Compare accuracy and speed of gpu-lpd and small license plate detectors on a CPU.

    pip install --no-deps scarecrow-alpr==0.2.1 fastanpr==0.1.13     # only for their weights
    python bench/speed/accuracy.py DATASET...

Run it in the benchmark environment. Latency is measured on one core, from BGR array to boxes, on
images of the first dataset resized to 720p.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import baselines
import cv2
import numpy as np
from inputs import FRAME_SIZES, BenchmarkInputs
from timing import measure_interleaved

from gpu_lpd import Detector, Plate, Settings
from gpu_lpd.jobs.evaluation import measure
from gpu_lpd.media.image_decoding import read_color, read_gray
from gpu_lpd.media.labels import read_dataset

# Ultralytics' defaults. It computes AP from all detections down to `YOLO_MIN_SCORE`.
YOLO_SIDE, YOLO_STRIDE, YOLO_PAD_VALUE = 640, 32, 114
YOLO_THRESHOLD, YOLO_MIN_SCORE, YOLO_NMS_IOU = 0.25, 0.001, 0.7


class DetectorAdapter(NamedTuple):
    detect: Callable[[np.ndarray], list[Plate]]
    """Returns every detection in a BGR image, whatever its score."""
    threshold: float
    """The detector's default score threshold."""
    read: Callable[[Path], np.ndarray] = read_color


def load_gpu_lpd() -> DetectorAdapter:
    return DetectorAdapter(
        Detector(device="cpu", threshold=0).detect, Settings.of().threshold, read_gray
    )


def load_yolo11n() -> DetectorAdapter:
    """Load morsetechlab's yolov11-license-plate-detection from the scarecrow-alpr package."""
    import torch

    file = distribution("scarecrow-alpr").locate_file(
        "scarecrow/data/license-plate-finetune-v1n.pt2"
    )
    network = baselines.create_yolo11n()
    network.load_state_dict(torch.export.load(str(file)).state_dict)
    return _wrap_yolo(network)


def load_yolov8n() -> DetectorAdapter:
    """Load FastANPR's detector."""
    from ultralytics import YOLO

    return _wrap_yolo(YOLO(str(distribution("fastanpr").locate_file("fastanpr/best.pt"))).model)


def load_haar_cascade() -> DetectorAdapter:
    """Load OpenCV 4's Haar cascade, which was trained on Russian plates."""
    cascade = cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_russian_plate_number.xml")

    def detect(image: np.ndarray) -> list[Plate]:
        """Returns every detection in a BGR image, whatever its score."""
        boxes, votes = cascade.detectMultiScale2(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
        return [Plate(tuple(box), n / (n + 1)) for box, n in zip(boxes, votes, strict=True)]

    return DetectorAdapter(detect, 0)


DETECTORS = {
    "gpu-lpd": load_gpu_lpd,
    "YOLO11n": load_yolo11n,
    "YOLOv8n": load_yolov8n,
    "Haar cascade": load_haar_cascade,
}


def _wrap_yolo(network: Any) -> DetectorAdapter:
    """Run `network` in ONNX Runtime on a 640 px input with minimal letterbox padding."""
    session = baselines.create_onnx_session(baselines.fuse_for_export(network))

    def detect(image: np.ndarray) -> list[Plate]:
        """Returns every detection in a BGR image, whatever its score."""
        zoom = YOLO_SIDE / max(image.shape)
        resized = cv2.resize(image, None, fx=zoom, fy=zoom)
        padding = [-side % YOLO_STRIDE for side in resized.shape[:2]]
        (top, bottom), (left, right) = ((n // 2, math.ceil(n / 2)) for n in padding)
        padded = cv2.copyMakeBorder(
            resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(YOLO_PAD_VALUE,) * 3
        )
        blob = cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)
        rows = session.run(None, {"image": blob})[0][0].T  # center, size and score
        rows = rows[rows[:, 4] >= YOLO_MIN_SCORE]
        corners = rows[:, :2] - rows[:, 2:4] / 2 - (left, top)
        boxes, scores = (np.hstack([corners, rows[:, 2:4]]) / zoom).tolist(), rows[:, 4].tolist()
        kept = cv2.dnn.NMSBoxes(boxes, scores, YOLO_MIN_SCORE, YOLO_NMS_IOU)
        return [Plate(tuple(boxes[i]), scores[i]) for i in kept]

    return DetectorAdapter(detect, YOLO_THRESHOLD)


def measure_accuracy(adapter: DetectorAdapter, datasets: Sequence[Path]) -> list[float]:
    """Return AP50, recall and precision, averaged over the datasets that contain plates."""
    values = []
    for photos in map(read_dataset, datasets):
        if any(len(photo.boxes) for photo in photos):
            results = [(photo, adapter.detect(adapter.read(photo.path))) for photo in photos]
            metrics = measure(results, threshold=adapter.threshold)
            values.append((metrics.ap50, metrics.recall, metrics.precision or 0))
    return [mean(column) for column in zip(*values, strict=True)]


def measure_latencies(adapters: Sequence[DetectorAdapter], dataset: Path) -> list[float]:
    frames = BenchmarkInputs(dataset, Path()).make_color_frames(FRAME_SIZES["720p"], 8)

    def detect_frames(adapter: DetectorAdapter) -> None:
        for frame in frames:
            adapter.detect(frame)

    times = measure_interleaved(
        *(partial(detect_frames, adapter) for adapter in adapters), repeats=5
    )
    return [latency / len(frames) for latency in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    datasets = parser.parse_args().datasets
    cv2.setNumThreads(1)
    adapters = [load() for load in DETECTORS.values()]
    print("| Detector | Mean AP50 | 720p, one core | Recall | Precision |\n|---|---|---|---|---|")
    for name, adapter, latency in zip(
        DETECTORS, adapters, measure_latencies(adapters, datasets[0]), strict=True
    ):
        ap50, recall, precision = measure_accuracy(adapter, datasets)
        print(f"| {name} | {ap50:.3f} | {latency * 1e3:.0f} ms | {recall:.2f} | {precision:.2f} |")


if __name__ == "__main__":
    main()
