"""Instruction counts and inner loops of compiled kernels, read from their SASS."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
from cuda.pathfinder import find_nvidia_binary_utility
from support.nvrtc import KernelResources, compile_source

from gpu_lpd.backends.cuda.compiler import ModuleSource


class CompiledKernel(NamedTuple):
    resources: KernelResources
    instructions: int
    loops: list[tuple[str, ...]]
    """The instructions of each innermost loop, in order."""


def compile_kernels(module: ModuleSource, architecture: int) -> dict[str, CompiledKernel]:
    compiled = compile_source(module, architecture)
    listings = _disassemble(compiled.cubin)
    return {
        name: _parse_listing(resources, listings[name])
        for name, resources in reversed(compiled.kernels.items())
    }


def _disassemble(cubin: bytes) -> dict[str, str]:
    nvdisasm = find_nvidia_binary_utility("nvdisasm")
    if not nvdisasm:
        raise click.ClickException("nvdisasm is missing: pip install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "module.cubin")
        path.write_bytes(cubin)
        listing = subprocess.check_output([nvdisasm, "--print-code", path], text=True)
    _, *parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _parse_listing(resources: KernelResources, sass: str) -> CompiledKernel:
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops: list[slice] = []
    for label, instruction in re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*);", sass, re.M):
        if label:
            labels[label] = len(instructions)
        elif not instruction.startswith("NOP"):
            instructions.append(instruction)
            target = re.match(r"@\S+ BRA.*`\((.*)\)", instruction)
            if target and target[1] in labels:
                loops.append(slice(labels[target[1]], len(instructions)))
    innermost = [
        tuple(instructions[loop])
        for loop in loops
        if not any(other != loop and loop.start <= other.start < loop.stop for other in loops)
    ]
    return CompiledKernel(resources, len(instructions), innermost)
