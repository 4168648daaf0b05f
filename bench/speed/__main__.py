"""Verify results, then time gpu-lpd against baselines and hardware lower bounds.

    python bench/speed DATASET [--only SECTION,SECTION]

DATASET is a directory of labeled images that the models were not trained on. A row whose baseline
or device is unavailable is reported as skipped.
"""

import argparse
import os
import platform
import re
import tempfile
from pathlib import Path

import commands
import cpu
import cv2
import gpu
import host_overhead
import numpy as np
from inputs import BenchmarkInputs
from threadpoolctl import threadpool_info, threadpool_limits
from timing import print_rows

import kernels

SECTIONS = {
    "scan": ("Sliding-window scoring, one core", cpu.benchmark_scans),
    "frames": ("`Detector`, one core", cpu.benchmark_frames),
    "cores": ("`Detector`, every core", cpu.benchmark_threads),
    "texture": ("The texture method, one core", cpu.benchmark_texture),
    "host": (
        "Host overhead per 1080p frame, with a no-op GPU",
        host_overhead.benchmark_host_overhead,
    ),
    "gpu": ("CUDA", gpu.benchmark_gpu),
    "kernels": ("Kernel time per frame", kernels.benchmark_kernels),
    "folder": ("The command line, on a GPU", commands.benchmark_gpu_commands),
    "commands": ("The command line", commands.benchmark_commands),
    "training": ("Training", commands.benchmark_training),
}


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    cpu_model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    blas = {pool["architecture"] for pool in threadpool_info() if "numpy" in pool["filepath"]}
    return (
        f"{cpu_model[1] if cpu_model else platform.processor()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, NumPy {np.__version__} "
        f"(BLAS kernel {', '.join(blas) or 'unknown'}), OpenCV {cv2.__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--only", default=",".join(SECTIONS), help="sections: %(default)s")
    arguments = parser.parse_args()
    print(describe_machine())
    cv2.setNumThreads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
        inputs = BenchmarkInputs(arguments.dataset, Path(scratch))
        for name in arguments.only.split(","):
            title, run_section = SECTIONS[name]
            print_rows(title, run_section(inputs))


if __name__ == "__main__":
    main()
