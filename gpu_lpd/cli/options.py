"""Click options common to several commands. Each is a decorator named after its parameter.

`add_scan_options` adds keyword arguments of `Settings.of`; `add_run_options`, those of `run_job`.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_PIXEL_COUNT_TYPE = click.IntRange(min=1)
DIRECTORY_TYPE = click.Path(file_okay=False, readable=False)


def parse_box_or_mask(value: str) -> tuple[int, ...] | str:
    """Parse the value of a region option.

    Args:
        value: `X,Y,W,H` in pixels, or the path of a mask image.

    Returns:
        The box as `(x, y, width, height)`, or the path unchanged.

    Raises:
        click.BadParameter: If `value` is a list of numbers other than four non-negative integers.
    """
    if not re.fullmatch(r"[-\d\s.]*(,[-\d\s.]*)+", value):
        return value  # the path of a mask
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", value):
        raise click.BadParameter(f"a box must be four non-negative integers X,Y,W,H, got {value!r}")
    return tuple(map(int, value.split(",")))


def _parse_regions(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[tuple[int, ...] | str] | None:
    return [parse_box_or_mask(value) for value in values] or None


paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
device = click.option(
    "--device",
    default="auto",
    metavar="DEVICE",
    help="auto (the default), cpu, cuda or cuda:N. Only auto falls back to the CPU.",
)
model = click.option(
    "--model", default="default", metavar="NAME|FILE", help="default, paper, or a model file."
)
method = click.option(
    "--method",
    type=click.Choice(["hog", "texture"]),
    default="hog",
    help="hog (the default), or texture, which needs no model and runs on the CPU.",
)
threshold = click.option(
    "--threshold", type=float, metavar="T", help="Minimum detection score, from 0 to 1."
)
min_width = click.option(
    "--min-width", type=_PIXEL_COUNT_TYPE, metavar="PX", help="Minimum plate width, in pixels."
)
max_width = click.option(
    "--max-width", type=_PIXEL_COUNT_TYPE, metavar="PX", help="Maximum plate width, in pixels."
)
stride = click.option(
    "--stride",
    type=_PIXEL_COUNT_TYPE,
    metavar="PX",
    help="Sliding-window stride, in pixels. Default: the model's stride.",
)
region = click.option(
    "--region",
    metavar="X,Y,W,H|MASK",
    multiple=True,
    callback=_parse_regions,
    help="Detect only in this box, or in the white area of a mask image. May be repeated.",
)
read = click.option("--read", is_flag=True, help="Recognize the text of each plate.")
patterns = click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="FORMAT",
    help="Expected plate format, such as AAA9999. May be repeated.",
)
recognizer = click.option(
    "--recognizer", metavar="FILE", help="A fine-tuned recognizer. Default: the built-in one."
)
no_second_opinion = click.option(
    "--no-second-opinion",
    is_flag=True,
    help="Do not reread uncertain plates with RapidOCR, which the ocr extra installs.",
)
workers = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Number of CPU cores to use. Default: all.",
)
cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Run on a Dask cluster whose workers can access the same paths.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Overwrite existing outputs.")
resume = click.option(
    "--resume",
    is_flag=True,
    help="Resume an earlier run: skip the inputs completed in its JSON Lines output.",
)
_multi_gpu_device = click.option(
    "--device",
    default="auto",
    metavar="DEVICE",
    help="auto (the default), cpu, cuda, cuda:N or cuda:all. Only auto falls back to the CPU.",
)


def combine_options(*options: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that applies `options`, which `--help` lists in the same order."""
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def add_scan_options(command: F) -> F:
    """Add the `threshold`, `min_width`, `max_width`, `stride` and `region` options to `command`."""
    return combine_options(threshold, min_width, max_width, stride, region)(command)


def add_run_options(command: F) -> F:
    """Add the `overwrite`, `resume`, `device`, `workers` and `cluster` options to `command`."""
    return combine_options(overwrite, resume, _multi_gpu_device, workers, cluster)(command)


def drop_unset(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` without the None entries, so that the job's defaults apply to them."""
    return {name: value for name, value in values.items() if value is not None}


def expand_stdin_paths(paths: Sequence[str]) -> Iterable[str]:
    """Return `paths` without `-`, followed by the paths on stdin if `-` was present."""
    if "-" not in paths:
        return paths
    return chain((path for path in paths if path != "-"), _read_stdin_paths())


def _read_stdin_paths() -> Iterator[str]:
    """Yield the paths on stdin: one per line, or NUL-separated as `find -print0` writes them."""
    data = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf")
    if re.search(rb"[\x01-\x08]|\0\0\0", data[:1024]):
        raise click.UsageError("- takes a list of paths on stdin, not the contents of a file")
    names = data.split(b"\0") if b"\0" in data else data.splitlines()
    yield from (os.fsdecode(name) for name in names if name)


def merge_reader_options(job_options: dict[str, Any]) -> dict[str, Any]:
    """Replace the options that configure reading by a `PlateReader` under the key `read`."""
    job_options = dict(job_options)
    recognizer, is_alone = job_options.pop("recognizer"), job_options.pop("no_second_opinion")
    if recognizer is None and not is_alone:
        return job_options
    if not job_options["read"]:
        raise click.UsageError("--recognizer and --no-second-opinion require --read")
    from gpu_lpd.reading import PlateReader

    patterns = job_options.pop("patterns")
    reader = PlateReader(patterns=patterns, recognizer=recognizer, second_opinion=not is_alone)
    return job_options | {"read": reader}
