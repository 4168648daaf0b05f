"""`redact --from`: masking the boxes of imported records and labels."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.commands import read_directory_tree, run_cli, write_test_image
from support.scenes import render_scene
from support.videos import render_pan, write_video

from gpu_lpd.media.image_decoding import read_gray
from gpu_lpd.media.video.reader import read_frames

GRAY = np.full((120, 160, 3), 150, np.uint8)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def run_redact(*options, output="public"):
    return run_cli("redact", "in", "-o", output, "--device", "cpu", "--workers", 1, *options)


def write_records(name, *lines, encoding="utf-8"):
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines), encoding)
    return name


def find_mask_bounds(gray):
    """Return the bounding box (x, y, width, height) of the masked pixels."""
    return cv2.boundingRect((gray < 75).astype(np.uint8))


@pytest.mark.parametrize("name", ["records.jsonl", "records.json"])
@pytest.mark.parametrize("options", [[], ["--style", "blur", "--never", "0,0,120,99"]])
def test_from_reproduces_earlier_run_without_model(name, options, monkeypatch):
    write_test_image("in/car.jpg")
    write_test_image("in/wall.jpg", boxes=())
    street = render_scene(720, 320, [(170, 120, 80, 20)])
    frames, _ = render_pan(
        street, [], start=(20, 30, 320), end=(260, 50, 320), size=(320, 176), count=16
    )
    frames[4] = np.full_like(frames[4], 230)
    write_video("in/drive.mp4", frames)
    assert run_redact("--records", name, *options, output="first").exit_code == 0
    monkeypatch.setattr("gpu_lpd.jobs.redact.job.load_model", None)
    replay = run_redact("--from", name, *options, output="replay")
    assert replay.exit_code == 0
    outputs = [
        {k: v for k, v in read_directory_tree(f).items() if k[0] != "."}
        for f in ("first", "replay")
    ]
    assert len(outputs[0]) == 3
    assert outputs[0] == outputs[1]
    assert name.endswith(".json") or replay.stdout == Path(name).read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_from_accepts_boxes_without_score_size_or_corners(encoding):
    cv2.imwrite("in/a.png", GRAY)
    line = {"source": "./in/a.png", "by": "faces", "plates": [{"box": [140.5, -5, 40, 30.2]}]}
    result = run_redact("--from", write_records("f.jsonl", line, encoding=encoding), "--margin", 0)
    assert result.records[0]["plates"][0]["box"] == [140, 0, 20, 26]
    assert find_mask_bounds(read_gray("public/a.png")) == (140, 0, 20, 26)


def test_from_masks_both_box_and_corners_if_they_disagree():
    cv2.imwrite("in/a.png", GRAY)
    plate = {"box": [80, 60, 40, 10], "corners": [[10, 10], [50, 10], [50, 20], [10, 20]]}
    run_redact(
        "--from", write_records("f.jsonl", {"source": "in/a.png", "plates": [plate]}), "--margin", 0
    )
    assert (read_gray("public/a.png") == 0).sum() == 2 * 40 * 10


def test_from_interpolates_tracks_separately_per_file():
    write_video("in/a.mp4", [GRAY] * 12)

    def make_record(frame, box):
        return {"source": "in/a.mp4", "frame": frame, "plates": [{"box": box, "track": 1}]}

    plates = write_records(
        "plates.jsonl", make_record(7, [70, 40, 32, 16]), make_record(1, [10, 10, 20, 10])
    )
    faces = write_records("faces.jsonl", make_record(10, [100, 80, 20, 20]))
    assert run_redact("--from", plates, "--from", faces, "--margin", 0).exit_code == 0
    bounds = [find_mask_bounds(frame.to_gray()) for frame in read_frames("public/a.mp4")]
    interpolated = [(10 + 10 * i, 10 + 5 * i, 20 + 2 * i, 10 + i) for i in range(7)]
    empty = (0, 0, 0, 0)
    assert bounds == [empty, *interpolated, empty, empty, (100, 80, 20, 20), empty]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *[
            ({"plates": [{"box": box}]}, 'line 1: "box" must be')
            for box in (
                None,
                [1, 2, 3],
                [10, 10, 0, 5],
                [10, 10, -20, 5],
                [0.4, 0.5, 0.2, 0.1],
                ["1", 2, 3, 4],
                [float("nan"), 2, 3, 4],
                [0, 0, 1e30, 4],
            )
        ],
        ({"plates": [{"box": [160, 0, 20, 20]}]}, "lies outside"),
        ({"plates": [{"box": [0, 0, 9, 9], "corners": [[1, 2]]}]}, "corners"),
        ({"plates": [{"box": [0, 0, 9, 9], "track": "a"}]}, "track"),
        ({"boxes": [[0, 0, 9, 9]]}, '"plates"'),
        ({"plates": [], "width": 320, "height": 240}, "320×240"),
        ({"error": "damaged"}, "damaged"),
        ({"source": "in/other.png", "plates": []}, "no saved record"),
    ],
)
def test_from_invalid_record_fails_only_its_source(fields, cause):
    for name in "ab":
        cv2.imwrite(f"in/{name}.png", GRAY)
    lines = {"source": "in/a.png"} | fields, {"source": "in/b.png", "plates": []}
    result = run_redact("--from", write_records("f.jsonl", *lines))
    assert result.exit_code == 1
    assert cause in result.records[0]["error"]
    assert [path.name for path in Path("public").glob("[!.]*")] == ["b.png"]


@pytest.mark.parametrize(
    ("frames", "cause"),
    [([None], 'has no "frame"'), (range(7), "only 6 frames"), (range(4), "stop after 4 of 6")],
)
def test_from_rejects_records_inconsistent_with_video(frames, cause):
    write_video("in/a.mp4", [GRAY] * 6)
    fields = {"source": "in/a.mp4", "time": 0, "width": 160, "height": 120, "plates": []}
    result = run_redact(
        "--from", write_records("f.jsonl", *(fields | {"frame": i} for i in frames))
    )
    assert cause in result.records[-1]["error"]
    assert not list(Path("public").glob("[!.]*"))


def test_from_masks_all_or_selected_yolo_classes():
    for name in "abc":
        cv2.imwrite(f"in/{name}.png", GRAY)
    Path("labels").mkdir()
    Path("labels/classes.txt").write_text("plate\nface\n")
    Path("labels/a.txt").write_text("0 0.25 0.25 0.25 0.1\n1 0.75 0.75 0.125 0.2\n")
    Path("labels/b.txt").touch()
    result = run_redact("--from", "labels", "--margin", 0)
    assert [record.get("error") for record in result.records] == [None, None, "no saved record"]
    assert (read_gray("public/a.png") == 0).sum() == 40 * 12 + 20 * 24
    run_redact("--from", "labels", "--margin", 0, "--class", "face", output="faces")
    assert find_mask_bounds(read_gray("faces/a.png")) == (110, 78, 20, 24)


@pytest.mark.parametrize("invalid_box", [[500, 0, 9, 9], [50, 50, 0, 9]])
def test_from_resolves_coco_images_among_inputs_and_reports_invalid_box(invalid_box):
    images = [{"id": index, "file_name": f"{name}.png"} for index, name in enumerate("ab")]
    for image in images:
        cv2.imwrite(f"in/{image['file_name']}", GRAY)
    labels = [
        {"image_id": 0, "bbox": [10, 20, 30, 40], "iscrowd": 1},
        {"image_id": 1, "bbox": invalid_box},
    ]
    Path("export").mkdir()
    Path("export/coco.json").write_text(json.dumps({"images": images, "annotations": labels}))
    result = run_redact("--from", "export/coco.json", "--margin", 0)
    assert find_mask_bounds(read_gray("public/a.png")) == (10, 20, 30, 40)
    assert "no area" in result.records[1]["error"]
