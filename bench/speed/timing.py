"""Timing functions, and Markdown output of the results."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dry_run import IS_DRY_RUN


class Timing(NamedTuple):
    """A named duration. `seconds` is None if the measurement was skipped."""

    name: str
    seconds: float | None


class ResultRow(NamedTuple):
    case: str
    ours: float | str
    """Seconds, or a formatted value in other units."""
    baseline: Timing | None = None
    lower_bound: Timing | None = None


def measure_median_time(function: Callable[[], object], repeats: int = 9) -> float:
    """Return the median seconds of `repeats` calls, after one warm-up call."""
    return measure_interleaved(function, repeats=repeats)[0]


def measure_interleaved(*functions: Callable[[], object], repeats: int = 9) -> list[float]:
    """Return each function's median seconds. Interleaving exposes all to the same system noise."""
    rounds = [
        [measure_once(function) for function in functions]
        for _ in range(1 if IS_DRY_RUN else 1 + repeats)
    ]
    return [statistics.median(times) for times in zip(*rounds[-repeats:], strict=True)]


def measure_once(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def check_result(condition: bool, description: str) -> None:
    """Exit if `condition` is false, so that an incorrect result is never timed."""
    if not condition:
        raise SystemExit(f"result check failed: {description}")


def print_rows(title: str, rows: Iterable[ResultRow]) -> None:
    print(f"\n### {title}\n")
    print("| Case | gpu-lpd | Baseline | Speedup | Lower bound |\n|---|---|---|---|---|")
    for case, ours, baseline, lower_bound in rows:
        if isinstance(ours, str):
            print(f"| {case} | {ours} | | | |", flush=True)
            continue
        ratio = f"{baseline.seconds / ours:.2f}" if baseline and baseline.seconds else ""
        print(
            f"| {case} | {_format_duration(ours)} | {_format_timing(baseline)} | {ratio} "
            f"| {_format_timing(lower_bound)} |",
            flush=True,
        )


def _format_timing(timing: Timing | None) -> str:
    if not timing:
        return ""
    return f"{timing.name}: {_format_duration(timing.seconds) if timing.seconds else 'skipped'}"


def _format_duration(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"
