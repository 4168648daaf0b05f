"""Records, labels, crops and drawings, and the validation of output paths."""

import csv
import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from support.commands import (
    PLATE_BOX,
    has_detection,
    read_directory_tree,
    run_cli,
    run_detect,
    start_cli,
    write_test_image,
    write_test_images,
)
from support.scenes import render_scene

from gpu_lpd.detector import Detector
from gpu_lpd.jobs.batch import detect_folder
from gpu_lpd.media.labels import read_dataset

LEFT, RIGHT = (20, 60, 100, 25), (190, 170, 100, 25)


@pytest.fixture
def boxes_by_source():
    """Write images that share names across directories and suffixes; return their boxes."""
    write_test_image("photos/monday/a.jpg")
    write_test_image("photos/tuesday/a.jpg", [LEFT, RIGHT])
    write_test_image("photos/tuesday/a.png", [LEFT])
    write_test_image("photos/classes.jpg", [RIGHT])
    write_test_image("photos/none.jpg", [])
    return {r["source"]: [p["box"] for p in r["plates"]] for r in run_detect("photos").records}


def read_labeled_boxes(dataset):
    return {os.path.relpath(p.path): p.boxes.tolist() for p in read_dataset(dataset)}


def test_json_lines_file_matches_stdout():
    write_test_images("photos", 2)
    result = run_detect("photos", "-o", "new/plates.jsonl")
    assert (result.exit_code, result.stdout) == (0, "")
    assert Path("new/plates.jsonl").read_text() == run_detect("photos").stdout


def test_csv_has_row_per_plate_and_per_empty_record(boxes_by_source):
    Path("photos/z.jpg").touch()
    assert run_detect("photos", "-o", "plates.CSV").exit_code == 1
    with Path("plates.CSV").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    boxes = [(row["source"], [int(row[key]) for key in "xywh"]) for row in rows if row["x"]]
    assert boxes == [(source, box) for source in boxes_by_source for box in boxes_by_source[source]]
    assert [(row["source"], row["width"], row["error"]) for row in rows if not row["x"]] == [
        ("photos/none.jpg", "320", ""),
        ("photos/z.jpg", "", "empty file"),
    ]


def test_csv_escapes_file_names_for_spreadsheets():
    risky = ["=1+1.jpg", "+1.jpg", "-1.jpg", "@a.jpg", "\t=1.jpg", "0012", "1.5", "2027-01-04"]
    plain = ["001.jpg", 'a;=1,"b".jpg', "车.jpg"]
    for name in risky + plain:
        write_test_image(name)
    run_detect("-", "-o", "plates.csv", stdin="\0".join(risky + plain).encode())
    with Path("plates.csv").open(encoding="utf-8-sig", newline="") as file:
        names = {row["source"] for row in csv.DictReader(file)}
    assert names == {*plain, *(f"./{name}" for name in risky)}


@pytest.mark.parametrize("output", ["photos/annotations.json", "elsewhere/deep/plates.json"])
def test_coco_output_loads_as_dataset(boxes_by_source, output):
    Path("photos/z.jpg").touch()
    assert run_detect("photos", "-o", output).exit_code == 1
    assert read_labeled_boxes(Path(output).parent) == {
        name: sorted(boxes) for name, boxes in boxes_by_source.items()
    }
    coco = COCO(output)
    assert (len(coco.imgs), len(coco.anns)) == (5, 5)
    assert coco.dataset["errors"] == [{"source": "photos/z.jpg", "error": "empty file"}]


@pytest.mark.parametrize("directory", ["labels", "photos", "photos/labels", "far/away/labels"])
def test_yolo_output_loads_as_dataset(boxes_by_source, directory):
    assert run_detect("photos", "--labels", directory, "--draw", "marked").exit_code == 0
    assert Path(directory, "monday/a.txt").read_text().startswith("0 0.")
    assert Path(directory, "none.txt").read_text() == ""
    assert read_labeled_boxes(directory) == {
        name: sorted(boxes) for name, boxes in boxes_by_source.items()
    }


@pytest.mark.parametrize(
    ("option", "dataset"), [("--labels", "labels"), ("-o", "photos/annotations.json")]
)
def test_eval_scores_perfectly_against_detector_labels(option, dataset):
    write_test_images("photos", 2)
    run_detect("photos", option, dataset)
    result = run_cli("eval", dataset, "--device", "cpu", "--json")
    assert result.exit_code == 0
    assert '"recall": 1.0' in result.stdout
    assert '"mean_iou": 1.0' in result.stdout


def test_crops_and_drawings_mirror_input_tree_without_changing_records(boxes_by_source):
    assert (
        run_detect("photos", "--crops", "crops", "--draw", "marked").stdout
        == run_detect("photos").stdout
    )
    assert list(read_directory_tree("marked")) == list(read_directory_tree("photos"))
    assert list(read_directory_tree("crops")) == [
        "classes.jpg_1.png",
        "monday/a.jpg_1.png",
        "tuesday/a.jpg_1.png",
        "tuesday/a.jpg_2.png",
        "tuesday/a.png_1.png",
    ]


def test_equal_file_names_in_two_arguments_do_not_collide():
    write_test_image("x/a.jpg")
    write_test_image("y/a.jpg")
    run_detect("x", Path("y/a.jpg").absolute(), "--draw", "marked")
    assert list(read_directory_tree("marked")) == ["x/a.jpg", "y/a.jpg"]


@pytest.mark.parametrize("margin", [0, 0.5, 50])
def test_crop_matches_source_pixels(margin):
    image = cv2.imread(write_test_image("a.jpg"))
    (record,) = run_detect("a.jpg", "--crops", "crops", "--margin", margin).records
    x, y, w, h = record["plates"][0]["box"]
    margin_pixels = round(margin * h)
    expected = image[
        max(y - margin_pixels, 0) : y + h + margin_pixels,
        max(x - margin_pixels, 0) : x + w + margin_pixels,
    ]
    np.testing.assert_array_equal(cv2.imread("crops/a.jpg_1.png"), expected)


def test_drawing_changes_only_pixels_around_plate():
    image = cv2.imread(write_test_image("a.png"))
    (record,) = run_detect("a.png", "--draw", "marked").records
    x, y, w, h = record["plates"][0]["box"]
    drawing = cv2.imread("marked/a.png")
    assert drawing[y + h + 2, x + w // 2].tolist() == [0, 230, 0]
    changed = (drawing != image).any(axis=2)
    assert not changed[y : y + h, x : x + w][1:, 1:].any()
    assert not changed[: y - 30].any()


def test_overlong_crop_name_fails_only_its_image():
    write_test_image(f"photos/{'a' * 250}.jpg")
    write_test_image("photos/b.jpg")
    error_record, valid_record = run_detect("photos", "--crops", "crops").records
    assert "too long" in error_record["error"]
    assert has_detection(valid_record)
    assert list(read_directory_tree("crops")) == ["b.jpg_1.png"]


def test_output_directories_are_excluded_from_inputs():
    write_test_images("photos", 1)
    outputs = ["--crops", "photos/crops", "--draw", "photos/out/marked"]
    assert run_detect("photos", *outputs).sources == ["photos/00.jpg"]
    assert run_detect("photos", *outputs, "--overwrite").sources == ["photos/00.jpg"]
    assert run_detect("photos").sources == ["photos/00.jpg"]
    listing = b"photos/00.jpg\nphotos/crops/00.jpg_1.png\n"
    assert run_detect("-", *outputs, "--overwrite", stdin=listing).sources == ["photos/00.jpg"]
    assert run_detect("photos/crops").sources == ["photos/crops/00.jpg_1.png"]  # named explicitly
    assert run_detect("photos/crops", *outputs, "--overwrite").is_usage_error("holds input")


def test_wildcard_excludes_earlier_outputs():
    write_test_images("photos", 2)
    for _ in range(2):
        result = run_detect(*Path("photos").iterdir(), "--crops", "photos/crops", "--overwrite")
        assert result.sources == ["photos/00.jpg", "photos/01.jpg"]
    assert run_detect("photos").sources == result.sources


@pytest.mark.parametrize("name", ["a.ppm", "a.pgm", "a.j2k", "a.gif", "a.bmp"])
def test_drawing_format_matches_suffix(name):
    assert run_detect(write_test_image(name), "--draw", "marked").exit_code == 0
    with Image.open(Path("marked", name)) as copy:
        assert copy.format == Image.registered_extensions()[Path(name).suffix]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("photos --draw photos", "holds input"),
        ("photos --crops photos/old", "holds input"),
        ("photos --draw alias", "holds input"),
        ("photos/a.jpg --draw photos", "is an input"),
        ("links --draw photos", "is an input"),
        ("photos -o photos/a.jpg", "cannot write the"),
        ("photos -o model.npz", "cannot write the"),
        ("photos -o photos/b.dat", "is an input"),
        ("photos -o photos", "is a directory"),
    ],
)
def test_inputs_are_never_overwritten(arguments, cause):
    for name in ("a.jpg", "b.dat", "old/a.jpg"):
        write_test_image(f"photos/{name}")
    Path("alias").symlink_to("photos")
    Path("links").mkdir()
    Path("links/a.jpg").symlink_to("../photos/a.jpg")
    before = read_directory_tree(".")
    assert run_detect(*arguments.split(), "--overwrite").is_usage_error(cause)
    assert read_directory_tree(".") == before


@pytest.mark.parametrize(
    "arguments", ["-o a.jsonl", "-o a.csv", "-o a.json", "--crops a", "--draw a", "--labels a"]
)
def test_existing_output_requires_overwrite(arguments):
    write_test_image("photos/a.jpg")
    assert run_detect("photos", *arguments.split()).exit_code == 0
    write_test_image("photos/a.jpg", seed=1, boxes=[LEFT])
    before = read_directory_tree(".")
    assert run_detect("photos", *arguments.split()).is_usage_error("--overwrite")
    assert read_directory_tree(".") == before
    assert run_detect("photos", *arguments.split(), "--overwrite").exit_code == 0
    assert read_directory_tree(".").keys() == before.keys()
    assert read_directory_tree(".") != before


def test_overwrite_deletes_stale_crops():
    write_test_image("a.jpg", [LEFT, RIGHT])
    run_detect("a.jpg", "--crops", "crops")
    run_detect("a.jpg", "--crops", "crops", "--region", "0,0,160,120", "--overwrite")
    assert list(read_directory_tree("crops")) == ["a.jpg_1.png"]


@pytest.mark.parametrize("region", ["160,120,160,120", "mask.png"])
def test_region_limits_detection(region):
    write_test_image("a.jpg", [LEFT, RIGHT])
    cv2.imwrite("mask.png", np.pad(np.full((120, 160), 255, np.uint8), ((120, 0), (160, 0))))
    (record,) = run_detect("a.jpg", "--region", region).records
    assert len(record["plates"]) == 1
    assert has_detection(record, RIGHT)


def test_detection_options_reach_detector():
    cv2.imwrite("a.png", render_scene(320, 240, [PLATE_BOX]))
    for arguments, options in [
        ("--threshold 0 --stride 6", {"threshold": 0, "stride": 6}),
        (
            "--threshold 0 --min-width 60 --max-width 90",
            {"threshold": 0, "min_width": 60, "max_width": 90},
        ),
        ("--method texture", {"method": "texture"}),
        ("--model paper --threshold 0", {"model": "paper", "threshold": 0}),
    ]:
        plates = Detector(device="cpu", **options).detect("a.png")
        (record,) = run_detect("a.png", *arguments.split()).records
        assert record["plates"] == [plate.to_dict() for plate in plates]


def test_closed_pipe_ends_run_without_error():
    write_test_images("photos", 60)
    with start_cli("photos", "--workers", 2) as process:
        assert has_detection(json.loads(process.stdout.readline()))
        process.stdout.close()
        assert process.stderr.read() == "Device: cpu, 2 workers\n"
    assert process.returncode == 0


def test_detect_folder_matches_command(capsys):
    write_test_images("photos", 2)
    records = []
    summary = detect_folder(
        "photos", output="a/p.csv", crops="a/crops", draw=Path("a/draw"), on_record=records.append
    )
    assert capsys.readouterr() == ("", "")
    run_detect("photos", "-o", "b/p.csv", "--crops", "b/crops", "--draw", "b/draw")
    assert read_directory_tree("a") == read_directory_tree("b")
    assert [record.to_json() for record in records] == run_detect("photos").stdout.splitlines()
    assert (summary.photos, summary.plates, summary.errors) == (2, 2, 0)


@pytest.mark.parametrize(("name", "may_resume"), [("a.jsonl", True), ("a.csv", False)])
def test_error_suggests_resume_only_for_resumable_output(name, may_resume):
    run_detect(write_test_image("a.jpg"), "-o", name)
    second_result = run_detect("a.jpg", "-o", name)
    assert second_result.is_usage_error("--overwrite")
    assert ("--resume" in second_result.stderr) == may_resume
