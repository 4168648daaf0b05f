"""Each kernel's compiled resource usage, and its operation counts for one 1080p frame.

    python bench/kernel_report.py [--arch 90] [--model MODEL ...] [--photo FILE]

It needs no GPU: only g++, and NVRTC and nvdisasm, which come with the `dev` extra.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import click
import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from kernel_work import KernelWork, count_work
from sass import CompiledKernel, compile_kernels
from support.scenes import render_scene

from gpu_lpd import Model, load_model
from gpu_lpd.backends.cuda.compiler import (
    make_common_source,
    make_recognizer_source,
    make_scan_source,
)
from gpu_lpd.backends.cuda.tiling import Tiling
from gpu_lpd.media.image_decoding import read_gray

SCANS = {"default": ("default", None), "dense scan": ("paper", 4), "paper": ("paper", None)}
SIZE = 1920, 1080
PLATES = (300, 700, 150, 36), (1000, 500, 90, 22), (1500, 300, 60, 15)
MIN_LOOP_INSTRUCTIONS = 50


def compile_common_kernels(architecture: int) -> dict[str, CompiledKernel]:
    common = compile_kernels(make_common_source(), architecture)
    return common | compile_kernels(make_recognizer_source(), architecture)


def compile_scan_kernels(
    model: Model, stride: int | None, architecture: int
) -> dict[str, CompiledKernel]:
    tiling = Tiling.from_model(model, stride or model.stride)
    return compile_kernels(make_scan_source(model, tiling), architecture)


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(f"{c:,}" if isinstance(c, int) else str(c) for c in cells), "|")


def print_compiled(modules: dict[str, dict[str, CompiledKernel]]) -> None:
    print("| Model | Kernel | Registers | Spilled bytes | Shared bytes | SASS | Inner loops |")
    print("|---|---|--:|--:|--:|--:|---|")
    for title, kernels in modules.items():
        for name, (resources, instructions, loops) in kernels.items():
            sizes = (
                resources.registers,
                resources.spilled_bytes,
                resources.shared_bytes,
                instructions,
            )
            lengths = (_describe_loop(loop) for loop in loops if len(loop) >= MIN_LOOP_INSTRUCTIONS)
            print_row([title, f"`{name}`", *sizes, ", ".join(lengths)])


def _describe_loop(loop: tuple[str, ...]) -> str:
    mma_count = sum("IMMA" in instruction for instruction in loop)
    return f"{len(loop)} ({mma_count} mma)" if mma_count else str(len(loop))


def print_work(name: str, work: dict[str, KernelWork], stored_bytes: int) -> None:
    print(f"\n`{Path(name).stem}`, whose octaves and maps take {stored_bytes / 1e6:.1f} MB:\n")
    print("| Kernel | Launches | Warp instructions, thousands | mma | MB loaded |")
    print("|---|--:|--:|--:|--:|")
    rows = {f"`{kernel}`": counts for kernel, counts in work.items()}
    rows["All"] = KernelWork(*map(sum, zip(*work.values(), strict=True)))
    for title, (launches, instructions, mma, loaded) in rows.items():
        print_row(
            [title, launches, round(instructions / 1e3) or "", mma or "", f"{loaded / 1e6:.1f}"]
        )


@click.command(help=__doc__)
@click.option("--arch", default=90, show_default=True, help="The compute capability.")
@click.option("--model", "models", multiple=True, default=["default"], show_default=True)
@click.option("--photo", help="Resized to 1080p. By default, a rendered scene with three plates.")
def main(arch: int, models: tuple[str, ...], photo: str | None) -> None:
    common = compile_common_kernels(arch)
    scans = {
        t: compile_scan_kernels(load_model(name), stride, arch)
        for t, (name, stride) in SCANS.items()
    }
    print_compiled(scans | {"any": common})

    frame = (
        cv2.resize(read_gray(photo), SIZE)
        if photo
        else np.copy(render_scene(*SIZE, PLATES)[..., 1])
    )
    for name in models:
        model = load_model(name)
        print_work(
            name, *count_work(model, frame, common | compile_scan_kernels(model, None, arch), arch)
        )


if __name__ == "__main__":
    main()
