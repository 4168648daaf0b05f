"""The `eval` command."""

import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from support.browser import render_report
from support.commands import run_cli, run_detect, write_test_image
from support.datasets import write_coco_dataset

SPECIAL_CHARACTER_NAME = '<img src=x onerror="alert(1)"> $a_b$ 車.jpg'


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_coco_dataset(tmp_path_factory.mktemp("eval") / "images", 3)


def run_eval(*arguments):
    return run_cli("eval", "--device", "cpu", *arguments)


def test_eval_scores_first_page_of_multipage_image(tmp_path):
    directory = write_coco_dataset(tmp_path / "scans", 1, names=["a.tif"])
    first = Image.open(directory / "a.tif").copy()
    first.save(directory / "a.tif", save_all=True, append_images=[Image.new("RGB", first.size)])
    assert run_eval(directory, "--json").records[0]["recall"] == 1


def test_eval_table_matches_json(dataset, tmp_path):
    arguments = (
        dataset,
        write_coco_dataset(tmp_path / "empty", 2, with_plates=False),
        "--model",
        "paper",
    )
    header, with_plates, without_plates = run_eval(*arguments).stdout.splitlines()
    first, second = run_eval(*arguments, "--json").records
    expected_headers = ["recall@1FPPI", "AP50", "threshold", "precision", "recall", "F"]
    assert header.split()[5:11] == expected_headers
    assert with_plates.split() == [
        f"{value:.3f}" if isinstance(value, float) else str(value) for value in first.values()
    ]
    assert (first["photos"], first["plates"], first["recall_at_1_fppi"]) == (3, 3, 1)
    assert (second["plates"], second["recall"], without_plates.split()[4]) == (0, None, "-")


def test_eval_threshold_does_not_affect_ap(dataset):
    low, high = (
        run_eval(dataset, "--model", "paper", "--threshold", t, "--json").records[0] for t in (0, 1)
    )
    assert (low["recall"], high["recall"]) == (1, 0)
    assert low["ap50"] == high["ap50"] > 0


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        ("", ["default"]),
        ("--method texture", ["texture"]),
        ("--method hog --method texture", ["default", "texture"]),
        ("--model paper --model default --method texture", ["paper", "default", "texture"]),
    ],
)
def test_eval_prints_row_per_detector(dataset, arguments, expected_names):
    assert [
        row["model"] for row in run_eval(dataset, *arguments.split(), "--json").records
    ] == expected_names


@pytest.mark.parametrize("labels", ["work/found.json", "work/pre", "work"])
def test_eval_reads_labels_written_by_detect(tmp_path, labels):
    work = tmp_path / "work"
    for index, name in enumerate(["a.jpg", "a.jpeg", "day/a.jpg", "classes.jpg"]):
        write_test_image(work / "images" / name, [(40 + 30 * index, 130, 120, 40)], seed=index)
    write_test_image(work / "images/day/road.jpg", [])
    output = ("-o", work / "found.json") if "json" in labels else ("--labels", work / "pre")
    image_outputs = "--draw", work / "drawn", "--crops", work / "images/crops"
    assert run_detect(work / "images", "--model", "paper", *output, *image_outputs).exit_code == 0
    (row,) = run_eval(tmp_path / labels, "--model", "paper", "--json").records
    assert row["plates"] >= 4
    assert [row[key] for key in ("photos", "precision", "recall", "mean_iou")] == [5, 1, 1, 1]


def test_eval_ignores_crops_in_dataset_directory(tmp_path):
    write_test_image(tmp_path / "a.jpg", [(100, 130, 120, 40)])
    run_detect(tmp_path, "--model", "paper", "--labels", tmp_path, "--crops", tmp_path / "crops")
    (row,) = run_eval(tmp_path, "--model", "paper", "--json").records
    assert (row["photos"], row["mean_iou"]) == (1, 1)


def test_eval_rejects_invalid_usage(dataset, tmp_path):
    (tmp_path / "old.html").write_text("earlier")
    broken = shutil.copytree(dataset, tmp_path / "broken")
    (broken / "01.jpg").unlink()
    assert run_eval(dataset, broken).is_usage_error("01.jpg is missing")
    assert run_eval(dataset, "--model", "absent.npz").is_usage_error("absent.npz")
    assert run_eval(dataset, "--threshold", 2).is_usage_error("between 0 and 1")
    assert run_eval(dataset, "--report", tmp_path / "old.html").is_usage_error("--overwrite")
    assert run_eval(dataset, "--method", "texture", "--device", "cuda").is_usage_error("CPU only")


def test_eval_error_names_truncated_image(dataset, tmp_path):
    truncated = shutil.copytree(dataset, tmp_path / "truncated") / "01.jpg"
    truncated.write_bytes(truncated.read_bytes()[:2000])
    result = run_eval(truncated.parent)
    assert (result.exit_code, result.stdout, result.stderr.count(str(truncated))) == (2, "", 1)


def test_eval_metrics_are_independent_of_worker_count(dataset):
    single_worker, two_workers = (
        run_eval(dataset, "--json", "--workers", count).records for count in (1, 2)
    )
    assert single_worker == two_workers != []


def test_eval_report_error_names_missing_extra(dataset, tmp_path):
    script = "import sys; sys.modules['matplotlib'] = None; from gpu_lpd.cli import main; main()"
    arguments = [sys.executable, "-c", script, "eval", dataset, "--report", tmp_path / "out.html"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert ".[report]" in result.stderr


def test_eval_report_renders_in_browser(tmp_path):
    directory = write_coco_dataset(tmp_path / "<b>set", 2, names=["a.jpg", SPECIAL_CHARACTER_NAME])
    labels = json.loads((directory / "annotations.json").read_text())
    labels["annotations"][1]["bbox"] = [0, 0, 40, 15]  # one false negative and one false positive
    (directory / "annotations.json").write_text(json.dumps(labels))
    empty = write_coco_dataset(tmp_path / "empty", 1, with_plates=False)
    detectors = "--model", "paper", "--method", "texture"
    assert run_eval(directory, empty, *detectors, "--report", tmp_path / "out.html").exit_code == 0

    page = render_report(tmp_path / "out.html")
    assert f"{SPECIAL_CHARACTER_NAME}: 40 px wide at (0, 0), no matching detection" in page.text
    for text in (
        str(directory),
        "Misses of paper: 1",
        "False positives of texture",
        "precision 95%",
    ):
        assert text in page.text
    assert page.image_count >= 4 + 1 + 3
    assert not {"b", "script", "a"} & page.tag_names
