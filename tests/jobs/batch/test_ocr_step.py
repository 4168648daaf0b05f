"""`detect --read` and `eval --read`."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.commands import IMAGE_SIZE, PLATE_BOX, run_cli, run_detect
from support.scenes import render_scene

from gpu_lpd import Detector, LpdError, Plate, PlateReader, detect_folder, draw
from gpu_lpd.jobs.batch import Record, SavedRecords
from gpu_lpd.jobs.batch.writers.csv_cells import escape_text_cell


def write_car_image(name, text):
    cv2.imwrite(name, render_scene(*IMAGE_SIZE, [PLATE_BOX], texts=[text]))
    return name


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize("workers", [1, 2])
def test_read_adds_text_to_each_plate(workers):
    result = run_detect(
        write_car_image("a.png", "KLM 4827"),
        write_car_image("b.png", "BXT 7395"),
        "--read",
        workers=workers,
    )
    plates = [record["plates"][0] for record in result.records]
    assert [plate["text"] for plate in plates] == ["KLM4827", "BXT7395"]
    assert all(0.5 < plate["text_score"] <= 1 for plate in plates)
    expected = PlateReader().annotate("a.png", Detector(device="cpu").detect("a.png"))
    assert expected[0].to_dict() == plates[0]


def test_text_reaches_coco_csv_and_drawings():
    run_detect(
        write_car_image("a.png", "007123"),
        "--read",
        "--pattern",
        "999999",
        "-o",
        "a.json",
        "--draw",
        "m",
    )
    annotation = json.loads(Path("a.json").read_text())["annotations"][0]
    assert annotation["text"] == "007123"
    run_detect("a.png", "--read", "--pattern", "AA9999", "--pattern", "A99999", "-o", "a.csv")
    assert read_csv_rows("a.csv")[0]["text"] in ("OO7123", "O07123")
    assert not np.array_equal(cv2.imread("m/a.png"), draw("a.png", Detector().detect("a.png")))


def test_read_covers_every_page():
    pages = [
        Image.fromarray(render_scene(*IMAGE_SIZE, [PLATE_BOX], texts=[t]))
        for t in ("KLM 4827", "BXT 7395")
    ]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    texts = [record["plates"][0]["text"] for record in run_detect("a.tif", "--read").records]
    assert texts == ["KLM4827", "BXT7395"]


def test_illegible_plate_has_null_text_and_unread_plate_has_no_key():
    cv2.imwrite("a.png", np.full((240, 320), 128, np.uint8))
    saved = SavedRecords([Record("a.png", plates=(Plate(PLATE_BOX, 1.0),))])
    detect_folder("a.png", detector=saved, read=True, output="a.jsonl")
    line = Path("a.jsonl").read_text()
    assert line.endswith('"text": null, "text_score": 0.0}]}\n')
    assert Record.from_json(line).to_json() + "\n" == line
    assert "text" not in Plate(PLATE_BOX, 1.0).to_dict()


@pytest.mark.parametrize(
    "text", ["007123", "1E5", "12345678901234567", "MAR12", "1DEC", "TRUE", "5PM"]
)
def test_escape_text_cell_quotes_auto_converted_text(text):
    assert escape_text_cell(text) == f'="{text}"'


def test_escape_text_cell_keeps_plain_text_and_quotes_formulas():
    for text in ("KLM4827", "E5", "1E5A", "粤LQ092V", None):
        assert escape_text_cell(text) == text
    assert escape_text_cell('=1+"2"') == '="=1+""2"""'


def test_custom_reader_need_not_be_picklable():
    reader = PlateReader(reader=lambda lines: [("007 123", 0.99)] * len(lines))
    images = [write_car_image("a.png", "KLM 4827"), write_car_image("b.png", "BXT 7395")]
    detect_folder(images, read=reader, output="a.csv", device="cpu", workers=2)
    assert [(row["text"], row["text_score"]) for row in read_csv_rows("a.csv")] == [
        ('="007123"', "0.99")
    ] * 2
    with pytest.raises(LpdError, match="custom reader"):
        detect_folder(images, read=reader, cluster="no address")


def test_invalid_reading_options_are_usage_errors():
    write_car_image("a.png", "KLM 4827")
    assert run_detect("a.png", "--pattern", "AAA9999").is_usage_error("--read")
    assert run_detect("a.png", "--read", "--pattern", "A*").is_usage_error("bad pattern")
    run_detect("a.png", "-o", "a.jsonl")
    assert run_detect("a.png", "-o", "a.jsonl", "--resume", "--read").is_usage_error(
        "other settings"
    )
    for option in "--no-second-opinion", "--alternatives", "--recognizer=a.npz":
        assert run_detect("a.png", option).is_usage_error("--read")
    assert run_detect("a.png", "--read", "--recognizer=a.npz").is_usage_error("a.npz")
    assert run_detect("a.png", "--read", "--alternatives", "-o", "a.csv").is_usage_error("JSON")


def test_first_line_names_readers_in_use():
    image = write_car_image("a.png", "KLM 4827")
    first_line = run_detect(image, "--read", "--no-second-opinion").stderr.splitlines()[0]
    assert first_line == "Device: cpu; reading with the recognizer alone"


def test_alternatives_reach_records_only_on_request():
    image = cv2.GaussianBlur(cv2.imread(write_car_image("a.png", "BDQ 8605")), (0, 0), 2.2)
    cv2.imwrite("a.png", image)
    arguments = "a.png", "--read", "--no-second-opinion", "--threshold", 0.1
    assert "alternatives" not in run_detect(*arguments).records[0]["plates"][0]
    line = run_detect(*arguments, "--alternatives").stdout.strip()
    plate = Record.from_json(line).plates[0]
    assert plate.alternatives
    assert (
        plate.alternatives == PlateReader(second_opinion=False).read(image, [plate])[0].alternatives
    )
    assert Record.from_json(line).to_json() == line


def test_eval_reports_text_accuracy():
    Path("set").mkdir()
    cv2.imwrite("set/empty.png", render_scene(*IMAGE_SIZE, []))
    labels = {"a": "klm-4827", "b": "KLM4B27", "c": "KLM4O27", "d": None, "empty": "KLM4827"}
    for name in "abcd":
        write_car_image(f"set/{name}.png", "KLM 4027" if name == "c" else "KLM 4827")
    images = [{"id": name, "file_name": f"{name}.png"} for name in labels]
    boxes = [{"image_id": name, "bbox": PLATE_BOX, "text": text} for name, text in labels.items()]
    Path("set/annotations.json").write_text(json.dumps({"images": images, "annotations": boxes}))
    arguments = ["eval", "set", "--device", "cpu", "--threshold", 0.1]
    arguments += ["--read", "--pattern", "AAA9999"]
    (row,) = run_cli(*arguments, "--json").records
    assert (row["texts"], row["read_right"], row["read_to_the_letter"]) == (4, 0.5, 0.25)
    assert "read right" in run_cli(*arguments).stdout
