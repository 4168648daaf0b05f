"""A dry run of `make card` on the emulator, so that no step fails on a GPU for a trivial reason."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
STEPS = "check", "detect", "parity", "benchmark", "folder", "memcheck", "racecheck"


def run_make_card(tmp_path, arguments, sanitizer_script, **variables):
    """Run without any extra, and with `sanitizer_script` as compute-sanitizer."""
    for extra in "av", "pillow_heif", "pycocotools", "distributed", "hypothesis", "ultralytics":
        with (tmp_path / "sitecustomize.py").open("a") as file:
            print(f"__import__('sys').modules['{extra}'] = None", file=file)
    program = tmp_path / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\n{sanitizer_script}\n")
    program.chmod(0o755)
    paths = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(tmp_path)}
    environment = os.environ | paths | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    environment.pop("GPU_LPD_DATA", None)
    report = tmp_path / "report.md"
    command = "make", "card", f"PYTHON={sys.executable}", f"ARGS={arguments} --report {report}"
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False)
    assert report.exists(), result.stderr
    return result.returncode, report.read_text()


def test_dry_run_passes_every_step(tmp_path):
    exit_code, report = run_make_card(tmp_path, "--dry-run", 'echo "with $2"; shift 6; exec "$@"')
    assert exit_code == 0, report
    assert re.findall(r"^- (\w+): passed", report, re.M) == list(STEPS)
    assert "no GPU was used" in report
    assert re.search(r"2 images, [1-9]\d* boxes: identical output", report)
    assert len(re.findall(r"^1 passed", report, re.M)) == 3
    assert "with racecheck" in report
    assert re.search(r"`nms_detections` \| \S+ (ms|s) ", report)
    assert "skipped: " not in report


def test_failed_step_is_reported_and_next_step_runs(tmp_path):
    arguments = "--rehearse racecheck check"  # the option's other name
    exit_code, report = run_make_card(tmp_path, arguments, "echo a hazard; exit 1")
    assert exit_code
    assert re.search(r"racecheck: FAILED \(exit code 1\).*\n- check: passed", report)
    assert "a hazard" in report


def test_every_step_fails_without_gpu(tmp_path):
    exit_code, report = run_make_card(tmp_path, "", 'shift 6; exec "$@"', CUDA_VISIBLE_DEVICES="")
    assert exit_code
    assert re.findall(r"^- (\w+): FAILED", report, re.M) == list(STEPS)
