"""Resume runs that were killed, were interrupted or ran out of disk space."""

import resource
import shutil
import signal
from pathlib import Path

import cv2
import psutil
import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_detect,
    start_cli,
    wait_until,
    write_test_image,
    write_test_images,
)
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import detect_folder
from gpu_lpd.modeling.model import load_model

RECORDS = Path("out/plates.jsonl")
JOB = ["photos", "-o", RECORDS, "--crops", "out/crops", "--draw", "out/marked"]


def run_uninterrupted(*arguments):
    """Return the files that a complete run writes to out/, and remove that directory."""
    assert run_detect(*arguments).exit_code == 0
    expected = read_directory_tree("out")
    shutil.rmtree("out")
    return expected


def resume_and_list_sources():
    """Resume `JOB`, and return the sources that it processes."""
    records = []
    directories = {"crops": "out/crops", "draw": "out/marked"}
    detect_folder(
        "photos", output=RECORDS, resume=True, on_record=records.append, workers=1, **directories
    )
    return [record.source for record in records]


def count_records():
    return RECORDS.read_bytes().count(b"\n") if RECORDS.exists() else 0


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("signal_number", "exit_code"),
    [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)],
)
def test_signal_ends_workers_and_resume_gives_same_bytes(signal_number, exit_code):
    write_test_images("photos", 24)
    expected = run_uninterrupted(*JOB)
    with start_cli(*JOB, "--workers", 2) as process:
        wait_until(lambda: count_records() >= 2)
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, len(workers)) == (exit_code, 2)
    wait_until(lambda: not any(map(is_alive, workers)))
    assert count_records() < 24
    result = run_detect(*JOB, "--resume")
    assert read_directory_tree("out") == expected
    assert "24 plates in 24 images" in result.stderr


@pytest.mark.parametrize(
    ("job", "max_file_bytes", "workers"), [(JOB[:3], 500, 1), (JOB, 3000, 1), (JOB, 3000, 2)]
)
def test_full_disk_stops_run_and_resume_gives_same_bytes(job, max_file_bytes, workers):
    """RLIMIT_FSIZE truncates a write in the same way as a full disk."""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    write_test_images("photos", 6)
    expected = run_uninterrupted(*job)
    with start_cli(*job, "--workers", workers, preexec_fn=limit_file_size) as process:
        _, message = process.stderr.read().splitlines()
    assert process.returncode == 2
    assert "File too large" in message
    partial_outputs = read_directory_tree("out")
    assert expected["plates.jsonl"].startswith(partial_outputs.pop("plates.jsonl"))
    del partial_outputs["plates.jsonl.ledger"]
    assert partial_outputs.items() <= expected.items()  # no partial file
    assert run_detect(*job, "--resume").exit_code == 0
    assert read_directory_tree("out") == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always-full device")
def test_full_disk_on_stdout_gives_one_line_error():
    with (
        Path("/dev/full").open("w") as full,
        start_cli(write_test_image("a.jpg"), stdout=full) as process,
    ):
        _, message = process.stderr.read().splitlines()
    assert process.returncode == 2
    assert "No space left" in message


def test_resume_removes_partial_files_of_killed_run(monkeypatch):
    write_test_images("photos", 1)
    expected = run_uninterrupted(*JOB)
    with monkeypatch.context() as killed:
        killed.setattr(Path, "unlink", lambda *_, **__: None)
        killed.setattr(Path, "replace", lambda *_: None)
        run_detect(*JOB)
    assert not any(cv2.haveImageWriter(name) for name in read_directory_tree("out"))
    RECORDS.write_text("")
    run_detect(*JOB, "--resume")
    assert read_directory_tree("out") == expected


def test_resume_starts_new_run_then_retries_only_errors():
    write_test_images("photos", 3)
    Path("photos/bad.jpg").touch()
    assert run_detect(*JOB, "--resume").exit_code == 1
    expected = read_directory_tree("out")
    # Retried: the cause may be outside the file.
    assert resume_and_list_sources() == ["photos/bad.jpg"]
    assert read_directory_tree("out") == expected


@pytest.mark.parametrize("added", ["0.jpg", "00a.jpg", "99.jpg"])
def test_resume_processes_only_added_image_and_keeps_order(added):
    write_test_images("photos", 2)
    run_detect(*JOB)
    write_test_image(f"photos/{added}")
    assert resume_and_list_sources() == [f"photos/{added}"]
    assert RECORDS.read_text() == run_detect("photos").stdout


def test_resume_reprocesses_changed_input_and_deletes_stale_outputs():
    write_test_images("photos", 3)
    run_detect(*JOB)
    write_test_image("photos/01.jpg", boxes=[])
    assert resume_and_list_sources() == ["photos/01.jpg"]
    resumed = read_directory_tree("out")
    shutil.rmtree("out")
    assert resumed == run_uninterrupted(*JOB)


@pytest.mark.parametrize("result", ["crops/01.jpg_1.png", "marked/01.jpg"])
def test_resume_recreates_deleted_output(result):
    write_test_images("photos", 3)
    run_detect(*JOB)
    expected = read_directory_tree("out")
    Path("out", result).unlink()
    assert resume_and_list_sources() == ["photos/01.jpg"]
    assert read_directory_tree("out") == expected


def test_resume_skips_completed_video():
    write_test_images("photos", 1)
    write_video("photos/z.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)
    run_detect(*JOB)
    assert resume_and_list_sources() == []


def test_resume_reprocesses_only_source_of_corrupt_line():
    write_test_images("photos", 3)
    run_detect(*JOB)
    expected = RECORDS.read_text()
    RECORDS.write_text("x" + expected)
    assert resume_and_list_sources() == ["photos/00.jpg"]
    assert RECORDS.read_text() == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["--threshold", "0.01"], "threshold was"),
        (["--model", "paper"], "model"),
        (["--method", "texture"], "model"),
        (["--margin", "1"], "margin was 0.1 and is now 1.0"),
        (["--labels", "labels"], "labels was null"),
        (["--overwrite"], "either"),
    ],
)
def test_resume_rejects_changed_settings(change, cause):
    write_test_images("photos", 1)
    run_detect(*JOB)
    before = read_directory_tree(".")
    assert run_detect(*JOB, *change, "--resume").is_usage_error(cause)
    assert read_directory_tree(".") == before


def test_resume_rejects_csv_records():
    assert run_detect(
        *write_test_images("photos", 1), "-o", "plates.csv", "--resume"
    ).is_usage_error("JSON Lines")


def test_resume_identifies_model_by_content():
    write_test_images("photos", 1)
    load_model("default").save("mine.npz")
    run_detect(*JOB)
    assert run_detect(*JOB, "--model", "mine.npz", "--resume").exit_code == 0


def test_resume_keeps_records_with_missing_input_or_settings():
    write_test_images("photos", 2)
    run_detect("photos", "-o", RECORDS)
    before = RECORDS.read_bytes()
    assert run_detect("photos/01.jpg", "-o", RECORDS, "--resume").is_usage_error(
        "00.jpg is no longer among"
    )
    Path("out/plates.jsonl.settings").unlink()
    assert run_detect("photos", "-o", RECORDS, "--resume").is_usage_error("missing or invalid")
    assert RECORDS.read_bytes() == before
