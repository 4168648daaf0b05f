"""Compiling the kernels with g++, and launching them through ctypes."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

HEADER = Path(__file__).with_name("cuda.h")
BUILD_DIRECTORY = Path(__file__).with_name("__pycache__")
COUNTERS = "mma", "approximate_roots", "ieee_roots", "dot_products", "byte_loads", "loaded_bytes"

_FLAGS = [
    *("-shared", "-fPIC", "-O2", "-march=native", "-fvisibility=hidden", "-fcf-protection=none"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-gnu-unique"),
]
_SANITIZERS = ["-g1", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class CompileException(Exception):
    pass


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("grid", "size", "reverse_order", "count")),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("bytes", ctypes.POINTER(ctypes.c_int)),
    )


def build(code, options, *, capability, sanitize, counting):
    """Return a library with a `launch_NAME` for each kernel. Builds are cached by digest."""
    directory = next(Path(option[2:]) for option in options if option.startswith("-I"))
    text = "".join((directory / name).read_text() for name in re.findall(r'#include "(.*)"', code))
    kernels = re.findall(r"__global__ void __launch_bounds__\(.*?\)\s+(\w+)\(", text)
    source = code + "".join(f"EXPORT({kernel})\n" for kernel in kernels)
    flags = [*_FLAGS, *options, f"-D__CUDA_ARCH__={capability}0", *_SANITIZERS * sanitize]
    flags.append(f"-DCOUNTING={int(counting)}")

    key = [source, HEADER.read_text(), os.uname(), [f for f in flags if not f.startswith("-I")]]
    library = BUILD_DIRECTORY / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        BUILD_DIRECTORY.mkdir(exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        command = ["g++", *flags, "-include", HEADER, "-x", "c++", "-", "-o", partial]
        result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
        if result.returncode:
            raise CompileException(result.stderr)
        partial.replace(library)
    return ctypes.CDLL(library)


def pop_counters(library):
    """Return the library's instruction counters, and reset them."""
    counts = (ctypes.c_longlong * len(COUNTERS)).in_dll(library, "counts")
    values, counts[:] = dict(zip(COUNTERS, counts, strict=True)), [0] * len(COUNTERS)
    return values


def run(function, grid, size, arguments, *, reverse_order):
    """Run a `launch_NAME` to completion. Each argument is the bytes of one parameter."""
    buffers = [ctypes.create_string_buffer(argument, 32) for argument in arguments]
    pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
    sizes = (ctypes.c_int * len(buffers))(*map(len, arguments))
    function.restype = ctypes.c_char_p
    error = function(ctypes.byref(Launch(grid, size, reverse_order, len(buffers), pointers, sizes)))
    assert not error, f"{function.__name__}: {error.decode()}"
