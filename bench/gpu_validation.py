"""Validate and benchmark gpu-lpd on this machine's GPU, and write one report.

    python bench/gpu_validation.py [STEP ...] [--photos DATASET] [--report FILE]

It needs gpu-lpd's own dependencies, CuPy and pytest, and no network. A step that fails or times out
does not stop the next one, and makes the exit code 1.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import click

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = str(ROOT), str(ROOT / "tests")

# Imported as `cupy`, this module replaces itself with the emulator.
_FAKE_CUPY = "import sys, support.emulator\nsys.modules['cupy'] = support.emulator.Emulator()\n"
_SELF_TEST_SCRIPT = """
import sys, gpu_lpd.backends.cuda as cuda
from gpu_lpd import Detector, DeviceError
try:
    for device in cuda.list_supported_devices():
        print(Detector(device=device).device, "passed the self-test")
except DeviceError as error:
    sys.exit(str(error))
import cupy
print(", ".join(cuda.list_device_names()))
print(f"Python {sys.version.split()[0]}, CuPy {cupy.__version__},",
      f"NVRTC {cupy.cuda.nvrtc.getVersion()}, driver {cupy.cuda.runtime.driverGetVersion()}")
"""
_PYTEST = sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"


class StepFailedError(Exception):
    """A step failed, for the reason in the message."""


class StepSkippedError(Exception):
    """A step needs a program that is not installed."""


class StepRunner:
    """Runs one step's commands as subprocesses under a shared timeout, and logs their output."""

    def __init__(self, dataset: Path, environment: dict[str, str], timeout_seconds: int) -> None:
        self.dataset, self._environment = dataset, environment
        self._deadline = time.monotonic() + timeout_seconds
        self.log = ""

    def run(self, *command: object, log_stdout: bool = True) -> bytes:
        """Run `command` in the repository's root, and return its standard output."""
        with subprocess.Popen(
            list(map(str, command)),
            cwd=ROOT,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                process.communicate(timeout=self._deadline - time.monotonic())
                failure = f"exit code {process.returncode}" if process.returncode else None
            except subprocess.TimeoutExpired:
                failure = "timed out"
            finally:
                with suppress(ProcessLookupError):  # its children too, which may hold the GPU
                    os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
        self.log += (stdout + stderr if log_stdout else stderr).decode(errors="replace")
        if failure:
            raise StepFailedError(failure)
        return stdout

    def require_gpu(self) -> None:
        """Fail without a GPU: tests and benchmarks would skip, and appear to pass."""
        self.run(sys.executable, "-c", "import gpu_lpd.backends.cuda as c; c.list_device_names()")

    def run_tests(self, markers: str, *, wrapper: tuple = ()) -> None:
        """Run the tests that the pytest expression `markers` selects, under `wrapper`."""
        self.require_gpu()
        is_dry_run = "GPU_LPD_DRY_RUN" in self._environment
        self.run(*wrapper, *_PYTEST, "-m", "gpu and dry_run" if is_dry_run else markers)


def run_self_test(runner: StepRunner) -> None:
    runner.run(sys.executable, "-c", _SELF_TEST_SCRIPT)


def compare_cli_output(runner: StepRunner) -> None:
    for options in ("--threshold", 0), ("--read", "--no-second-opinion", "--alternatives"):
        command = sys.executable, "-m", "gpu_lpd", "detect", runner.dataset, *options
        actual, expected = (
            runner.run(*command, "--device", device, log_stdout=False).splitlines()
            for device in ("cuda", "cpu")
        )
        for cuda_line, cpu_line in zip_longest(actual, expected):
            if cuda_line != cpu_line:
                runner.log += f"cuda: {cuda_line!s:.2000}\ncpu:  {cpu_line!s:.2000}\n"
                raise StepFailedError("the GPU's output differs from the CPU's")
        box_count = sum(line.count(b'"box"') for line in actual)
        runner.log += f"{len(actual)} images, {box_count} boxes: identical output on both devices\n"


def run_parity_tests(runner: StepRunner) -> None:
    runner.run_tests("gpu")


def run_benchmark(sections: str, runner: StepRunner) -> None:
    runner.require_gpu()
    runner.run(sys.executable, "bench/speed", runner.dataset, "--only", sections)


def run_sanitizer(tool: str, runner: StepRunner) -> None:
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
    if not (program := shutil.which("compute-sanitizer", path=search_path)):
        raise StepSkippedError("compute-sanitizer is not installed")
    options = "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"
    runner.run_tests("gpu and sanitizer", wrapper=(program, *options))


class Step(NamedTuple):
    run: Callable[[StepRunner], None]
    timeout_seconds: int
    """Several times the expected duration."""


STEPS = {
    "check": Step(run_self_test, 120),
    "detect": Step(compare_cli_output, 300),
    "parity": Step(run_parity_tests, 600),
    "benchmark": Step(partial(run_benchmark, "gpu,kernels,host"), 600),
    "folder": Step(partial(run_benchmark, "folder"), 300),
    "memcheck": Step(partial(run_sanitizer, "memcheck"), 300),
    "racecheck": Step(partial(run_sanitizer, "racecheck"), 300),
}


def prepare_default_dataset(scratch_directory: Path, *, dry_run: bool) -> Path:
    """Return an evaluation set if `$GPU_LPD_DATA` is set, and otherwise render one."""
    if (data_directory := os.environ.get("GPU_LPD_DATA")) and not dry_run:
        return Path(data_directory, "eval", "openalpr-br").resolve()
    from support.datasets import write_coco_dataset

    return write_coco_dataset(scratch_directory / "rendered", 2 if dry_run else 32)


@click.command(help=__doc__)
@click.argument("steps", nargs=-1, type=click.Choice(list(STEPS)))
@click.option(
    "--photos",
    "dataset_path",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="A labeled dataset. By default $GPU_LPD_DATA/eval/openalpr-br, or rendered images.",
)
@click.option("--report", type=Path, default="card-report.md", show_default=True)
@click.option(
    "--dry-run", "--rehearse", is_flag=True, help="Run a small part of each step on the emulator."
)
def main(steps: tuple[str, ...], dataset_path: Path | None, report: Path, dry_run: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        dataset_path = dataset_path or prepare_default_dataset(Path(scratch), dry_run=dry_run)
        paths = [scratch, *sys.path[:2], *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
        title = "# gpu-lpd GPU validation"
        if dry_run:
            Path(scratch, "cupy.py").write_text(_FAKE_CUPY)
            environment["GPU_LPD_DRY_RUN"] = "1"
            title = "# Dry run on the emulator: no GPU was used, and the times are meaningless"

        summary, details = [f"{title}\n\nDataset: `{dataset_path.name}`\n"], []
        for name in steps or STEPS:
            runner = StepRunner(dataset_path, environment, STEPS[name].timeout_seconds)
            start = time.monotonic()
            try:
                STEPS[name].run(runner)
                outcome = "passed"
            except StepFailedError as reason:
                outcome = f"FAILED ({reason})"
            except StepSkippedError as reason:
                outcome = f"skipped ({reason})"
            summary.append(f"- {name}: {outcome}, {time.monotonic() - start:.0f} s")
            details.append(f"\n## {name}\n\n```\n{runner.log.strip()}\n```")
            click.echo(summary[-1])
            report.write_text("\n".join([*summary, *details, ""]), encoding="utf-8")
    click.echo(f"Wrote {report}")
    sys.exit(any(": FAILED" in line for line in summary))


if __name__ == "__main__":
    main()
