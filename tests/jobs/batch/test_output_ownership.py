"""A run replaces only its own outputs, and only one run writes to them at a time."""

import json
import signal
from pathlib import Path

import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_cli,
    run_detect,
    start_cli,
    wait_until,
    write_test_image,
    write_test_images,
)
from support.scenes import render_scene
from support.videos import serve_http_video, write_video

from gpu_lpd import detect_folder

FRAME = render_scene(*IMAGE_SIZE, [PLATE_BOX])
LABEL_ARGUMENTS = ["photos", "--labels", "labels", "-o", "p.jsonl", "--resume"]
USER_LABEL = "0 0.5 0.5 0.1 0.1\n"


def run_redact(*arguments):
    return run_cli("redact", "--device", "cpu", "--workers", 1, *arguments)


def read_records(path="c.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_resume_keeps_edited_label_when_image_is_added():
    write_test_image("photos/c.jpg")
    run_detect(*LABEL_ARGUMENTS)
    Path("labels/c.txt").write_text(USER_LABEL)
    user_config = Path("labels/data.yaml").read_text() + "val: photos\n"
    Path("labels/data.yaml").write_text(user_config)
    write_test_image("photos/a.jpg")
    assert run_detect(*LABEL_ARGUMENTS).exit_code == 0
    assert Path("labels/c.txt").read_text() == USER_LABEL
    assert Path("labels/data.yaml").read_text() == user_config
    assert Path("labels/a.txt").exists()


def test_resume_keeps_edited_label_when_its_image_changes():
    write_test_image("photos/c.jpg")
    run_detect(*LABEL_ARGUMENTS)
    Path("labels/c.txt").write_text(USER_LABEL)
    write_test_image("photos/c.jpg", seed=1)
    before = read_directory_tree(".")
    assert run_detect(*LABEL_ARGUMENTS).is_usage_error(
        "c.txt was modified or not written by this job"
    )
    assert read_directory_tree(".") == before


@pytest.mark.parametrize(
    "user_file",
    ["labels/c.txt", "crops/c.jpg_2.png", "crops/d.mp4_3.png", "marked/d.mp4/000001.jpg"],
)
@pytest.mark.parametrize("resume", [["--resume"], []])
def test_first_run_keeps_existing_user_file(user_file, resume):
    write_test_image("photos/c.jpg")
    write_video("photos/d.mp4", [FRAME])
    write_test_image(user_file)
    before = sorted(Path().rglob("*")), read_directory_tree(".")
    assert run_detect(
        *LABEL_ARGUMENTS[:-1], "--crops", "crops", "--draw", "marked", *resume
    ).is_usage_error(user_file)
    assert (sorted(Path().rglob("*")), read_directory_tree(".")) == before


def test_resume_rejects_file_created_after_interrupted_run():
    def interrupt(record):
        raise KeyboardInterrupt

    write_test_images("photos", 12)
    with pytest.raises(KeyboardInterrupt):
        detect_folder("photos", labels="labels", output="p.jsonl", workers=1, on_record=interrupt)
    Path("labels/11.txt").write_text(USER_LABEL)
    assert run_detect(*LABEL_ARGUMENTS).is_usage_error("11.txt")
    Path("labels/11.txt").unlink()
    assert run_detect(*LABEL_ARGUMENTS).exit_code == 0


def test_resume_renames_label_after_stem_collision():
    write_test_image("photos/a.jpg")
    run_detect(*LABEL_ARGUMENTS)
    write_test_image("photos/a.png")
    run_detect(*LABEL_ARGUMENTS)
    assert sorted(read_directory_tree("labels")) == [
        "a.jpg.txt",
        "a.png.txt",
        "classes.txt",
        "data.yaml",
    ]


def test_resume_moves_labels_when_input_root_changes():
    write_test_image("photos/a.jpg")
    run_detect(*LABEL_ARGUMENTS)
    write_test_image("more/b.jpg")
    run_detect("more", *LABEL_ARGUMENTS)
    assert sorted(read_directory_tree("labels")) == [
        "classes.txt",
        "data.yaml",
        "more/b.txt",
        "photos/a.txt",
    ]


@pytest.mark.parametrize(
    ("file", "text"), [("classes.txt", "car\nPlate\n"), ("data.yaml", "names: [car, number-plate]")]
)
def test_labels_use_plate_class_id_from_user_class_list(file, text):
    write_test_image("photos/a.jpg")
    Path("labels").mkdir()
    Path("labels", file).write_text(text.lower().replace("plate", "sign"))
    assert run_detect(*LABEL_ARGUMENTS).is_usage_error('one must have "plate" in its name')
    Path("labels", file).write_text(text)
    assert run_detect(*LABEL_ARGUMENTS).exit_code == 0
    assert Path("labels/a.txt").read_text().startswith("1 ")
    assert not any(
        b"license_plate" in content for content in read_directory_tree("labels").values()
    )


def test_resume_keeps_other_jobs_output_and_recreates_deleted_output():
    write_test_image("day1/IMG_0001.jpg")
    write_test_image("day2/IMG_0001.jpg", seed=1)
    first, second = (
        [day, "-o", "public", "--records", f"{day}.jsonl", "--resume"] for day in ("day1", "day2")
    )
    assert run_redact(*first).exit_code == 0
    copies = read_directory_tree("public")
    assert run_redact(*second).is_usage_error("IMG_0001.jpg")
    assert read_directory_tree("public") == copies
    Path("public/IMG_0001.jpg").unlink()
    assert run_redact(*first).exit_code == 0
    assert read_directory_tree("public") == copies


def test_resume_appends_to_camera_records_after_outage():
    data = write_video(Path("a.ts"), [FRAME] * 2).read_bytes()
    job = ["-o", "c.jsonl", "--crops", "out", "--draw", "out", "--resume"]
    with serve_http_video(data) as address:
        url, port = f"http://{address}/", int(address.partition(":")[2])
        assert run_detect(url, *job).exit_code == 0
    first, saved = read_records(), read_directory_tree("out")
    with serve_http_video(b"", status=503, port=port):
        assert run_detect(url, *job).exit_code == 1
    assert (read_records()[:2], read_directory_tree("out")) == (first, saved)
    with serve_http_video(data, port=port):
        assert run_detect(url, *job).exit_code == 0
    assert [record.get("frame") for record in read_records()] == [0, 1, None, 2, 3]
    assert [plate["track"] for r in read_records() for plate in r.get("plates", ())] == [1, 1, 2, 2]
    assert read_directory_tree("out").items() > saved.items()
    assert len(read_directory_tree("out")) == 2 * len(saved) == 6


def test_resume_continues_track_ids_from_crops_without_records():
    data = write_video(Path("a.ts"), [FRAME] * 2).read_bytes()
    with serve_http_video(data) as address:
        run_detect(f"http://{address}/", "--crops", "crops")
        run_detect(f"http://{address}/", "--crops", "crops", "-o", "c.jsonl", "--resume")
    assert [name[-6:] for name in read_directory_tree("crops")] == ["_1.png", "_2.png"]


def test_resume_continues_recording_url_from_last_record():
    data = write_video(Path("a.mp4"), [FRAME] * 4, options={"movflags": "faststart"}).read_bytes()
    with serve_http_video(data) as address:
        run_detect(f"http://{address}/a.mp4", "-o", "c.jsonl")
        Path("c.jsonl").write_text("".join(Path("c.jsonl").read_text().splitlines(True)[:2]))
        for _ in range(2):
            assert run_detect(f"http://{address}/a.mp4", "-o", "c.jsonl", "--resume").exit_code == 0
    assert [record["frame"] for record in read_records()] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("detect", "-o out/a.jsonl --resume"),
        ("detect", "-o out/a.json --overwrite"),
        ("detect", "--labels out --overwrite"),
        ("redact", "-o out --overwrite"),
    ],
)
def test_lock_rejects_second_writer_and_is_released_on_kill(command, arguments):
    write_video("a.mp4", [FRAME] * 10)
    job = ["a.mp4", "--workers", 1, *arguments.split()]
    with start_cli(*job, command=command) as first:
        assert first.stderr.readline().startswith("Device")
        first.send_signal(signal.SIGSTOP)
        second = run_cli(command, "--device", "cpu", *job)
        first.kill()
    assert second.is_usage_error("another run is writing to")
    assert run_cli(command, "--device", "cpu", *job).exit_code == 0
    assert not list(Path("out").glob(".*-lock"))


def test_cameras_share_output_directory():
    data = write_video(Path("a.ts"), [FRAME] * 60).read_bytes()
    job = ["--crops", "crops", "--every", 60, "--workers", 1]
    with (
        serve_http_video(data, stall=True) as first_address,
        serve_http_video(data) as second_address,
        start_cli(f"http://{first_address}/", *job) as first,
    ):
        wait_until(first.stdout.readline)
        second = run_detect(f"http://{second_address}/", *job)
        first.terminate()
    assert (second.exit_code, len(read_directory_tree("crops"))) == (0, 2)
