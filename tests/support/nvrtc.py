"""Compiling kernels with NVRTC alone, which needs neither CuPy nor a driver."""

import re
from typing import NamedTuple

from cuda.bindings import nvrtc

ARCHITECTURES = 75, 80, 90, 120

_ADDED_BY_CUPY = "-ftz=true", "--device-as-default-execution-space"
_REPORT = re.compile(
    r"properties for (\w+)\n.*?(\d+) bytes spill stores.*\n"
    r".*Used (\d+) registers(?:.* (\d+) bytes smem)?"
)


class KernelResources(NamedTuple):
    spilled_bytes: int
    registers: int
    shared_bytes: int


class CompiledModule(NamedTuple):
    cubin: bytes
    log: str
    kernels: dict[str, KernelResources]


def compile_source(source, architecture):
    """Compile to SASS for `sm_XX`: PTX for `compute_XX` would accept illegal instructions."""
    options = *source.options, *_ADDED_BY_CUPY, f"-arch=sm_{architecture}"
    options += "--ptxas-options=-v", "--no-cache"  # a cached build has no report
    _, program = nvrtc.nvrtcCreateProgram(source.code.encode(), b"module.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = _read_output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
    if failed:
        raise RuntimeError(log)
    cubin = _read_output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    nvrtc.nvrtcDestroyProgram(program)
    kernels = {
        name: KernelResources(*(int(n or 0) for n in usage))
        for name, *usage in _REPORT.findall(log)
    }
    return CompiledModule(cubin, log, kernels)


def _read_output(program, get_size, copy):
    buffer = bytearray(get_size(program)[1])
    copy(program, buffer)
    return bytes(buffer)
