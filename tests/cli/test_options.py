"""Repeated options and shell completion."""

import os
import subprocess

import cv2
import numpy as np
import pytest
from support.commands import CLI_COMMAND, has_detection, run_cli, run_detect, write_test_image

from gpu_lpd import Settings

BOXES = [(20, 30, 100, 24), (190, 100, 100, 24), (30, 190, 100, 24)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("second_region", ["20,180,120,50", "mask.png"])
def test_repeated_region_is_union(second_region):
    mask = np.zeros((24, 32), np.uint8)
    mask[18:23, 2:14] = 255
    cv2.imwrite("mask.png", mask)
    assert len(run_detect(write_test_image("a.jpg", BOXES[::2])).records[0]["plates"]) == 2
    regions = ["--region", "0,0,320,60", "--region", second_region]
    (record,) = run_detect(write_test_image("a.jpg", BOXES), *regions).records
    upper, lower = sorted(record["plates"], key=lambda plate: plate["box"][1])
    assert has_detection({"plates": [upper]}, BOXES[0])
    assert has_detection({"plates": [lower]}, BOXES[2])


def test_region_resume_setting_ignores_order_and_wrapping():
    def get_setting(region):
        return Settings.of(region=region).to_dict()["region"]

    assert get_setting([(1, 2, 3, 4)]) == get_setting([1, 2, 3, 4]) == "1,2,3,4"
    assert get_setting(BOXES) == get_setting(BOXES[::-1]) != get_setting(BOXES[1:])


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("detect a.jpg -o a.csv --output=a.jsonl", "--output"),
        ("detect a.jpg --crops a --crops b", "--crops"),
        ("detect a.jpg --model default --model paper", "--model"),
        ("redact a.jpg -o out --threshold 0.1 --threshold 0.9", "--threshold"),
        ("train images -o a.npz -o b.npz", "--output"),
    ],
)
def test_repeated_single_valued_option_is_rejected(arguments, option):
    assert run_cli(*arguments.split()).is_usage_error(f"{option} takes one value")


def test_repeated_flag_and_device_are_accepted():
    result = run_detect(write_test_image("a.jpg"), "--overwrite", "--overwrite", "--device", "cpu")
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("instruction", "line", "expected"),
    [
        ("bash_source", "", "-F _gpu_lpd_completion gpu-lpd"),
        ("bash_complete", "gpu-lpd red", "plain,redact"),
        ("bash_complete", "gpu-lpd detect --reg", "plain,--region"),
        ("bash_complete", "gpu-lpd detect pho", "file,pho"),
        ("bash_complete", "gpu-lpd detect a.jpg -o pla", "file,pla"),
    ],
)
def test_shell_completion(instruction, line, expected):
    variables = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
    environment = os.environ | variables | {"_GPU_LPD_COMPLETE": instruction}
    result = subprocess.run(
        CLI_COMMAND, env=environment, capture_output=True, text=True, check=True
    )
    assert expected in result.stdout
