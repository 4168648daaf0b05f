"""The command-line entry point: help, usage errors, `info` and imported modules."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from support.commands import run_cli, write_test_image


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "gpu_lpd", *map(str, arguments)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


def test_help_lists_every_command():
    result = run_cli("--help")
    listed = [line.split()[0] for line in result.stdout.partition("Commands:\n")[2].splitlines()]
    assert (result.exit_code, listed) == (
        0,
        ["detect", "redact", "serve", "train", "eval", "tune", "info"],
    )
    assert run_cli().exit_code == 2


def test_version_prints_package_version():
    assert run_cli("--version").stdout == f"gpu-lpd {version('gpu-lpd')}\n"


def test_help_imports_no_heavy_module():
    assert not list_imported_modules("--help") & {"numpy", "cv2", "PIL", "sklearn"}


def test_detect_single_image_imports_no_optional_module(tmp_path):
    imported = list_imported_modules("detect", write_test_image(tmp_path / "a.jpg"))
    assert "cv2" in imported
    assert not imported & {"sklearn", "scipy", "cupy", "av", "distributed", "tqdm", "difflib"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("detcet", "No such command"),
        ("detect", "Missing argument"),
        ("detect a.jpg --color", "No such option"),
        ("detect a.jpg missing.jpg", "missing.jpg: no such file"),
        ("detect a.jpg --device tpu", "unknown device"),
        ("detect a.jpg --model missing.npz", "missing.npz"),
        ("detect a.jpg --model a.jpg", "a.jpg"),
        ("detect a.jpg --threshold 2", "between 0 and 1"),
        ("detect a.jpg --threshold nan", "between 0 and 1"),
        ("detect a.jpg --min-width 90 --max-width 40", "width"),
        ("detect a.jpg --stride 0", "--stride"),
        ("detect a.jpg --region 1,2,3", "X,Y,W,H"),
        ("detect a.jpg --region missing.png", "missing.png"),
        ("detect a.jpg --margin -1", "margin"),
        ("detect a.jpg --every 0", "every"),
        ("detect a.jpg --timeout 0", "timeout"),
        ("detect a.jpg --workers 0", "--workers"),
        ("detect a.jpg --resume", "JSON Lines"),
        ("detect a.jpg --crops a.jpg", "is a file"),
        ("detect a.jpg --crops a.jpg/crops", "Not a directory"),
        ("detect a.jpg -o a.jpg/plates.jsonl", "a.jpg"),
        ("detect a.jpg --method texture --device cuda", "CPU only"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_2(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_test_image("a.jpg")
    result = run_cli(*arguments.split())
    assert result.is_usage_error(cause), result


@pytest.mark.parametrize("device", ["cuda", "cuda:all"])
def test_cuda_device_error_matches_info_without_cupy(tmp_path, monkeypatch, device):
    monkeypatch.setitem(sys.modules, "cupy", None)
    result = run_cli("detect", write_test_image(tmp_path / "a.jpg"), "--device", device)
    assert result.is_usage_error("CuPy")
    info = run_cli("info")
    assert info.exit_code == 0
    assert result.stderr.removeprefix("gpu-lpd: ") in info.stdout
    assert "uses cpu" in info.stdout
