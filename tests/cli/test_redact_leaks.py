"""`redact` masks every imported box, or fails with an error that names the cause."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_cli,
    run_detect,
    write_test_image,
)
from support.scenes import render_scene
from support.videos import write_multi_stream_video, write_video

from gpu_lpd import redact_folder
from gpu_lpd.media.image_decoding import read_gray, read_pages
from gpu_lpd.media.video.reader import read_frames

GRAY = np.full((120, 160, 3), 150, np.uint8)
FACE_BOX = (20, 10, 40, 50)
FACE = {"plates": [{"box": FACE_BOX}]}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def run_redact(*options, output="out"):
    return run_cli("redact", "in", "-o", output, "--device", "cpu", "--workers", 1, *options)


def write_records(name, *records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def write_images(*names):
    for name in names:
        cv2.imwrite(f"in/{name}.png", GRAY)


def is_masked(gray, box):
    x, y, width, height = box
    return gray[y : y + height, x : x + width].max() < 40


def list_outputs():
    return sorted(path.name for path in Path("out").glob("[!.]*"))


@pytest.mark.parametrize("option", ["--from", "--add"])
@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([], "faces.jsonl has no records"),
        (["a.png"], "faces.jsonl matches no input"),
        (["in/a.png", "in/B.png"], "faces.jsonl has boxes for in/B.png"),
    ],
)
def test_import_rejects_unmatched_records(option, sources, cause):
    write_images("a", "b")
    write_records("plates.jsonl", *({"source": f"in/{n}.png", "plates": []} for n in "ab"))
    write_records("faces.jsonl", *({"source": source} | FACE for source in sources))
    assert run_redact("--from", "plates.jsonl", option, "faces.jsonl").is_usage_error(cause)
    assert list_outputs() == []


def test_import_allows_records_of_deleted_file_if_every_input_has_one():
    write_images("a")
    write_records("r.jsonl", *({"source": f"in/{name}.png"} | FACE for name in "ab"))
    assert run_redact("--from", "r.jsonl").exit_code == 0


def test_import_matches_input_through_symlink():
    write_images("a", "b")
    Path("link").symlink_to("in")
    write_records("r.jsonl", {"source": "in/a.png"} | FACE, {"source": "link/b.png"} | FACE)
    redact_folder(iter(["in"]), "out", from_records="r.jsonl")
    assert is_masked(read_gray("out/b.png"), FACE_BOX)


@pytest.mark.parametrize("name", ["plates.jsonl", "plates.json"])
def test_from_rejects_image_missing_in_interrupted_run(name):
    write_test_image("in/a.jpg")
    run_detect("in", "-o", name)
    write_test_image("in/b.jpg")
    write_records("faces.jsonl", {"source": "in/b.jpg"} | FACE)
    result = run_redact("--from", name, "--from", "faces.jsonl")
    assert f"no plate record in {name}" in result.records[1]["error"]
    assert list_outputs() == ["a.jpg"]


@pytest.mark.parametrize("option", [None, "--from", "--add"])
@pytest.mark.parametrize(
    ("indices", "cause"),
    [
        ([0, 5], "skip frame 1"),
        ([2, 3, 4, 5], "skip frame 0"),
        ([0], "stop after 1 of 6"),
        ([0, 1], "stop after 2 of 6"),
    ],
)
def test_import_rejects_incomplete_frame_records(option, indices, cause):
    write_video("in/a.mp4", [GRAY] * 6)
    fields = {"source": "in/a.mp4", "time": 0, "width": 160, "height": 120, "plates": []}
    write_records("complete.jsonl", *(fields | {"frame": index} for index in range(6)))
    write_records("partial.jsonl", *(fields | {"frame": index} for index in indices))
    options = ["--from", "complete.jsonl", option] if option else ["--from"]
    assert cause in run_redact(*options, "partial.jsonl").records[-1]["error"]
    assert list_outputs() == []


def test_import_separates_track_zero_of_each_file():
    write_video("in/a.mp4", [GRAY] * 3)
    for frame in (0, 2):
        plates = [{"box": FACE_BOX, "track": 0}]
        write_records(f"{frame}.jsonl", {"source": "in/a.mp4", "frame": frame, "plates": plates})
    records = run_redact("--from", "0.jsonl", "--from", "2.jsonl").records
    assert [len(record["plates"]) for record in records] == [1, 0, 1]


@pytest.mark.parametrize("failure", ["bad box", "damaged input", "interrupt"])
def test_overwrite_leaves_no_stale_output_after_failure(failure, monkeypatch):
    write_images("a")
    write_video("in/b.avi", [GRAY] * 2)
    sources = {"source": "in/a.png"}, {"source": "in/b.avi", "frame": 0}
    run_redact("--from", write_records("r.jsonl", *(s | {"plates": []} for s in sources)))
    assert list_outputs() == ["a.png", "b.avi.mp4"]
    box = (900, 0, 5, 5) if failure == "bad box" else FACE_BOX
    write_records("r.jsonl", *(s | {"plates": [{"box": box}]} for s in sources))
    if failure == "damaged input":
        for path in Path("in").iterdir():
            path.write_bytes(path.read_bytes()[:60])
    elif failure == "interrupt":

        def interrupt(*_, **__):
            raise KeyboardInterrupt

        monkeypatch.setattr("gpu_lpd.jobs.redact.job.redact_image_file", interrupt)
    assert run_redact("--from", "r.jsonl", "--overwrite").exit_code != 0
    assert list_outputs() == []


@pytest.mark.parametrize("workers", [1, 2])
def test_add_masks_boxes_and_detected_plates(workers):
    write_test_image("in/a.jpg")
    write_test_image("in/b.jpg")
    write_video("in/c.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 4)
    face = {"source": "in/c.mp4", "plates": [{"box": FACE_BOX, "track": 1}]}
    write_records(
        "f.jsonl", {"source": "in/a.jpg"} | FACE, face | {"frame": 0}, face | {"frame": 2}
    )
    result = run_redact("--add", "f.jsonl", "--workers", workers, "--records", "all.jsonl")
    assert result.exit_code == 0
    assert "no plate detection" not in result.stderr
    grays = [read_gray(f"out/{name}.jpg") for name in "ab"]
    grays += [frame.to_gray() for frame in read_frames("out/c.mp4")]
    assert all(is_masked(gray, PLATE_BOX) for gray in grays)
    assert [is_masked(gray, FACE_BOX) for gray in grays] == [True, False, True, True, True, False]
    assert "no plate detection" in run_redact("--from", "all.jsonl", output="replay").stderr
    assert read_directory_tree("replay") == read_directory_tree("out")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"page": 2}, None),
        ({}, 'no "page"'),
        ({"frame": 1}, '"frame"'),
        ({"page": 0}, '"page" must be an integer >= 1'),
        ({"page": 3}, "for page 3, but the last page is 2"),
    ],
)
def test_add_requires_valid_page_in_multipage_image(fields, cause):
    cv2.imwritemulti("in/a.tif", [GRAY] * 2)
    result = run_redact("--add", write_records("f.jsonl", {"source": "in/a.tif"} | FACE | fields))
    if cause:
        assert cause in result.records[0]["error"]
    else:
        assert [is_masked(page, FACE_BOX) for page in read_pages("out/a.tif")] == [False, True]


def test_from_reads_pages_of_generated_coco_file():
    cv2.imwritemulti("in/a.tif", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)
    run_redact("--records", "records.json")
    assert run_redact("--from", "records.json", output="replay").exit_code == 0
    assert read_directory_tree("replay") == read_directory_tree("out")


def test_add_requires_video_track_in_multitrack_video():
    write_multi_stream_video("in/a.mp4", [[GRAY] * 2] * 2)
    record = {"source": "in/a.mp4", "frame": 0} | FACE
    assert (
        "video_track" in run_redact("--add", write_records("f.jsonl", record)).records[-1]["error"]
    )
    run_redact("--add", write_records("f.jsonl", record | {"video_track": 2}))
    frames = (frame for frame in read_frames("out/a.mp4") if is_masked(frame.to_gray(), FACE_BOX))
    assert [(frame.video_track, frame.index) for frame in frames] == [(2, 0)]


@pytest.mark.parametrize("option", ["--from", "--add"])
@pytest.mark.parametrize("never", ["0,0,100,100", "0,0,30,100"], ids=["inside", "overlapping"])
@pytest.mark.parametrize("name", ["all.jsonl", "all.json"])
def test_explicit_box_overrides_never(option, never, name):
    write_images("a")
    write_video("in/b.mp4", [GRAY] * 3)
    plates = {"plates": [{"box": FACE_BOX, "score": 0.8, "track": 1}]}
    keyframes = ({"source": "in/b.mp4", "frame": frame} | plates for frame in (0, 2))
    write_records("f.jsonl", {"source": "in/a.png"} | plates, *keyframes)
    run_redact(option, "f.jsonl", "--never", never, "--records", name)
    grays = [read_gray("out/a.png"), *(frame.to_gray() for frame in read_frames("out/b.mp4"))]
    assert [is_masked(gray, FACE_BOX) for gray in grays] == [True] * 4
    run_redact("--from", name, "--never", never, output="replay")
    assert read_directory_tree("replay") == read_directory_tree("out")


def test_imported_detection_inside_never_is_masked():
    write_test_image("in/a.jpg")
    run_detect("in", "-o", "r.jsonl")
    run_redact("--from", "r.jsonl", "--never", "0,0,320,240")
    assert is_masked(read_gray("out/a.jpg"), PLATE_BOX)


def test_from_omits_plate_text():
    write_images("a")
    plates = [{"box": FACE_BOX, "text": "AB123", "text_score": 0.9}]
    result = run_redact(
        "--from", write_records("r.jsonl", {"source": "in/a.png", "plates": plates})
    )
    assert result.exit_code == 0
    assert "AB123" not in result.stdout


def test_from_masks_every_label_file_and_rejects_unknown_class():
    write_images("a")
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "face"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": FACE_BOX}],
    }
    Path("in/annotations.json").write_text(json.dumps(coco))
    assert run_redact("--from", "in", "--class", "face", "--class", "plaet").is_usage_error("plaet")
    Path("in/a.txt").write_text("0 0.75 0.75 0.25 0.1\n")
    assert run_redact("--from", "in").exit_code == 0
    assert is_masked(read_gray("out/a.png"), FACE_BOX)
    assert is_masked(read_gray("out/a.png"), (100, 84, 40, 12))


def test_animation_keeps_frames_and_durations():
    first, *others = (Image.new("RGB", (160, 120), (100 + 40 * i, 150, 150)) for i in range(3))
    first.save("in/a.png", save_all=True, append_images=others, duration=[40, 80, 120])
    run_redact("--add", write_records("f.jsonl", {"source": "in/a.png", "page": 3} | FACE))
    with Image.open("out/a.png") as output:
        frames = [
            (output.seek(i), output.getpixel((30, 30))[0], output.info["duration"])
            for i in range(3)
        ]
    assert [frame[1:] for frame in frames] == [(100, 40), (140, 80), (0, 120)]
