"""The names that the manual documents keep their import paths."""

import subprocess
import sys
from importlib import import_module
from importlib.metadata import version

import pytest

import gpu_lpd

PUBLIC_NAMES = {
    "gpu_lpd": [
        *("Detector", "Model", "Plate", "PlateReader", "Settings", "load_model"),
        *("cover", "crop", "draw", "detect_folder", "redact_folder"),
        *("DeviceError", "ImageError", "LabelError", "LpdError", "ModelError"),
    ],
    "gpu_lpd.jobs.batch": ["Action", "Passage", "Record", "SavedRecords", "Step", "run_job"],
    "gpu_lpd.jobs.evaluation": ["evaluate", "measure"],
    "gpu_lpd.jobs.reports": ["write_evaluation_report"],
    "gpu_lpd.jobs.training": ["train"],
    "gpu_lpd.jobs.training.tune": ["tune"],
    "gpu_lpd.media.labels": ["Photo", "read_dataset"],
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_public_name_is_defined_in_documented_module(module):
    for name in PUBLIC_NAMES[module]:
        defining_module = getattr(import_module(module), name).__module__
        assert f"{defining_module}.".startswith(f"{module}.")  # not a re-export


def test_package_exports_public_names_and_version():
    assert set(PUBLIC_NAMES["gpu_lpd"]) <= set(gpu_lpd.__all__)
    assert all(hasattr(gpu_lpd, name) for name in gpu_lpd.__all__)
    assert gpu_lpd.__version__ == version("gpu-lpd")


def test_package_preserves_global_state_of_other_libraries():
    script = """
import io, warnings
import cv2, numpy, threadpoolctl
from PIL import Image
def get_state():
    threads = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
    return Image.MAX_IMAGE_PIXELS, list(warnings.filters), threads, cv2.getNumThreads()
before = get_state()
from gpu_lpd import Detector, detect_folder, redact_folder
Image.new("L", (320, 240)).save(file := io.BytesIO(), "PNG")
Detector(device="cpu").detect(file)
assert get_state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
