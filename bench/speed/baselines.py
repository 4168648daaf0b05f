"""Baselines and lower bounds for the speed benchmark. Missing baselines are skipped."""

import io
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from timing import Timing, measure_median_time, measure_once

from gpu_lpd import Model

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_VERBOSE": "false", "YOLO_AUTOINSTALL": "false"}


def create_opencv_scan(model: Model, frame: np.ndarray, stride: int) -> Callable[[], None] | None:
    """Create an OpenCV 4 HOG scan with the model's window, descriptor and scales, or None."""
    if not hasattr(cv2, "HOGDescriptor"):
        return None
    cell, block = (model.hog_config.cell_size,) * 2, (model.hog_config.compute_span(1),) * 2
    hog = cv2.HOGDescriptor(model.window_size, block, cell, cell, model.hog_config.bins)
    hog.setSVMDetector(model.weights.ravel().astype(np.float32))

    def scan() -> None:
        for scale in model.scales:
            hog.detect(cv2.resize(frame, None, fx=scale, fy=scale), 1e9, (stride, stride))

    return scan


def create_yolo11n() -> Any:
    """Create a single-class YOLO11n. Untrained weights run as fast as trained ones."""
    from ultralytics.nn.tasks import DetectionModel

    return DetectionModel("yolo11n.yaml", nc=1, verbose=False)


def fuse_for_export(network: Any) -> Any:
    """Fuse an Ultralytics network's layers and put it in export mode."""
    network = network.fuse(verbose=False).eval()
    network.model[-1].export, network.model[-1].format = True, "onnx"  # one output tensor
    return network.requires_grad_(False)


def _create_fused_yolo11n() -> Any:
    return fuse_for_export(create_yolo11n())


def create_onnx_session(network: Any, shape: tuple[int, int] | None = None) -> Any:
    """Create a single-threaded session for inputs of `shape` (height, width), or any if None."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import torch

    network.model[-1].dynamic = shape is None
    image, exported = torch.rand(1, 3, *(shape or (64, 64))), io.BytesIO()
    axes = None if shape else {"image": {2: "height", 3: "width"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (image,), exported, input_names=["image"], dynamic_axes=axes, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])


@cache
def create_cpu_yolo(height: int, width: int) -> Callable[[], object] | None:
    """Create a callable that runs the forward pass in ONNX Runtime on one core, or None."""
    if not (find_spec("ultralytics") and find_spec("onnxruntime")):
        return None
    image = np.random.default_rng(0).random((1, 3, height, width), np.float32)
    return partial(
        create_onnx_session(_create_fused_yolo11n(), (height, width)).run, None, {"image": image}
    )


def _is_ultralytics_gpu_available() -> bool:
    return bool(find_spec("ultralytics")) and import_module("torch").cuda.is_available()


@cache
def time_gpu_yolo(height: int, width: int, batch_size: int) -> Timing:
    """Time the forward pass per frame: fp16, channels-last, replayed as a CUDA graph."""
    name = f"YOLO11n at {height}×{width}"
    if not _is_ultralytics_gpu_available():
        return Timing(name, None)
    import torch

    torch.backends.cudnn.benchmark = True
    layout = {"device": "cuda", "dtype": torch.half, "memory_format": torch.channels_last}
    network = _create_fused_yolo11n().cuda().half().to(memory_format=torch.channels_last)
    images = torch.rand(batch_size, 3, height, width).to(**layout)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            network(images)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        network(images)
    return Timing(
        name, measure_median_time(lambda: (graph.replay(), torch.cuda.synchronize())) / batch_size
    )


def _create_predictor() -> Callable[..., Any]:
    """Create Ultralytics' standard fp16 GPU predictor. It is untrained, so it detects nothing."""
    from ultralytics import YOLO

    return partial(YOLO("yolo11n.yaml").predict, half=True, verbose=False)


def time_ultralytics_call(frame: np.ndarray) -> Timing:
    """Time one BGR frame, host to host."""
    if not _is_ultralytics_gpu_available():
        return Timing("Ultralytics", None)
    return Timing("Ultralytics", measure_median_time(partial(_create_predictor(), frame), 29))


def time_ultralytics_directory(directory: Path) -> Timing:
    """Time batched prediction on `directory`, per file, excluding start-up."""
    if not _is_ultralytics_gpu_available():
        return Timing("Ultralytics", None)
    predict = partial(_create_predictor(), directory, batch=32, stream=True)
    seconds = measure_median_time(lambda: deque(predict(), maxlen=0), 1)
    return Timing("Ultralytics", seconds / len(list(directory.iterdir())))


def get_ultralytics_command(directory: Path) -> tuple[str, ...] | None:
    """Return a command that runs Ultralytics on `directory` on the CPU, as its docs advise."""
    program = (
        "import sys; from ultralytics import YOLO\n"
        "for result in YOLO('yolo11n.yaml').predict(sys.argv[1], device='cpu', stream=True): pass"
    )
    return (sys.executable, "-c", program, str(directory)) if find_spec("ultralytics") else None


def time_gray_decoding(directory: Path, thread_count: int) -> Timing:
    """Time grayscale JPEG decoding per file: the lower bound of `detect` on a directory."""
    return Timing(
        "decoding",
        _time_per_file(directory, thread_count, partial(_decode, flags=cv2.IMREAD_GRAYSCALE)),
    )


def time_color_decoding(directory: Path, thread_count: int) -> Timing:
    """Time color decoding per file, which `--crops` needs in addition to detection."""
    return Timing("color decoding", _time_per_file(directory, thread_count, _decode))


def time_reencoding(directory: Path, thread_count: int) -> Timing:
    """Time color decoding and encoding per file, which `--draw` and `redact` need."""
    seconds = _time_per_file(
        directory, thread_count, lambda path: cv2.imencode(".jpg", _decode(path))
    )
    return Timing("color decoding and encoding", seconds)


def _decode(path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    return cv2.imdecode(np.fromfile(path, np.uint8), flags)


def _time_per_file(
    directory: Path, thread_count: int, process_file: Callable[[Path], object]
) -> float:
    files = sorted(directory.iterdir())
    with ThreadPoolExecutor(thread_count) as pool:
        return measure_once(lambda: deque(pool.map(process_file, files), maxlen=0)) / len(files)
