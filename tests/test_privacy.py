"""A run on local files opens no network socket, and ONNX Runtime's telemetry is off."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import CLI_COMMAND, IMAGE_SIZE, PLATE_BOX, write_test_images
from support.datasets import write_coco_dataset
from support.recognizers import make_random_recognizer
from support.scenes import render_scene
from support.videos import write_video

FAKE_ONNXRUNTIME = """
import os

with open("imports.log", "a") as log:
    print(os.getpid(), os.environ.get("ORT_DISABLE_TELEMETRY"), file=log)
raise RuntimeError("this fake only logs its import")
"""

ON_CPU = ["--device", "cpu"]
READ = ["--read", "--recognizer", "untrained.npz"]  # so every plate gets a second opinion
COMMANDS = {
    "detect": ["images", "a.mp4", *READ, "--workers", "2", "--crops", "crops", *ON_CPU],
    "redact": ["images/00.jpg", "a.mp4", "-o", "public", "--workers", "1", *ON_CPU],
    "eval": ["images", "--report", "report.html", *ON_CPU],
    "train": ["images", "-o", "model.npz", "--preset", "paper", *ON_CPU],
    "tune": ["images", "-o", "model.npz", *ON_CPU],
    "info": [],
}

# A full search takes minutes. These values leave a few trials, on the same code paths.
SHORT_TUNE = """
from gpu_lpd.cli import main
from gpu_lpd.jobs.training import tune
from gpu_lpd.jobs.training.hog_svm.trainer import TrainingBudget

tune.PADDINGS, tune.CELL_SIZES, tune.CELLS_PER_BLOCK, tune.SCALE_COUNTS = (0,), (12,), (1,), (7,)
tune.TRIAL_BUDGET = TrainingBudget(
    max_positives=64, max_negative_images=4, max_mined_images=1, max_hard_negatives=20,
    svm_costs=(1,),
)
main()
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_random_recognizer().save("untrained.npz")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_read_disables_telemetry_before_importing_onnxruntime(worker_count):
    write_test_images("images", 2)
    Path("fakes").mkdir()
    Path("fakes/onnxruntime.py").write_text(FAKE_ONNXRUNTIME)
    search_path = os.pathsep.join([str(Path("fakes").resolve()), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search_path}
    del environment["ORT_DISABLE_TELEMETRY"]
    command = [*CLI_COMMAND, "detect", "images", *READ, "--workers", str(worker_count), *ON_CPU]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        pass
    imports = [line.split() for line in Path("imports.log").read_text().splitlines()]
    assert {value for _, value in imports} == {"1"}
    assert any(int(pid) != process.pid for pid, _ in imports) == (worker_count > 1)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("command", COMMANDS)
def test_command_on_local_files_opens_no_network_socket(command):
    """`strace` also sees native libraries and worker processes, which an audit hook would not."""
    write_coco_dataset(Path("images"), 10 if command in ("train", "tune") else 2)
    write_video("a.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)
    program = [CLI_COMMAND[0], "-c", SHORT_TUNE] if command == "tune" else CLI_COMMAND
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=socket,execve", "-o", "calls.log"]
    subprocess.run([*strace, *program, command, *COMMANDS[command]], check=True)
    calls = Path("calls.log").read_text().splitlines()
    assert "execve(" in calls[0]
    assert [call for call in calls if "socket(" in call and "AF_UNIX" not in call] == []
