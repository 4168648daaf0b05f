"""Resume interrupted runs of version 0.1.0. HERE in its files stands for the working directory."""

import os
import time
from pathlib import Path

import pytest
from PIL import Image
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_cli,
    write_test_image,
    write_test_images,
)
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd.jobs.batch import Record

GOLDEN_DIRECTORY = Path(__file__).with_name("released")
MODEL_ARGUMENTS = ["--model", GOLDEN_DIRECTORY.parents[2] / "modeling/released/default-0.1.0.npz"]
LINES = (GOLDEN_DIRECTORY / "plates.jsonl").read_text().splitlines(keepends=True)
RECORDS = Path("plates.jsonl")
JOBS = {
    "plates": ["detect", "photos", "-o", RECORDS],
    "redact": ["redact", "photos", "-o", "public", "--records", RECORDS],
}


@pytest.fixture(autouse=True)
def write_inputs(change_to_tmp_path):
    write_test_images("photos", 2)
    write_video("photos/b.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)


def write_interrupted_run(job, lines, copies=()):
    settings = (GOLDEN_DIRECTORY / f"{job}.jsonl.settings").read_text()
    Path("plates.jsonl.settings").write_text(settings.replace("HERE", str(Path.cwd())))
    for name in copies:
        write_test_image(f"public/{name}", boxes=[])
    RECORDS.write_text("".join(lines))


def resume_run(job, *arguments):
    return run_cli(*JOBS[job], "--resume", "--device", "cpu", "--workers", 1, *arguments)


def test_released_records_load():
    records = [Record.from_json(line) for line in LINES]
    assert records[0].plates[0].corners == ((100, 131), (221, 131), (221, 159), (100, 159))
    assert (records[2].track_ids, records[4].error) == ((1,), "empty file")


@pytest.mark.parametrize("job", JOBS)
def test_resume_rejects_other_model_and_names_remedy(job):
    write_interrupted_run(job, LINES[:1])
    advice = "pass --model that version's gpu_lpd/models/default.npz"
    assert resume_run(job, "--model", "paper").is_usage_error(advice)


def test_detect_resumes_with_released_model():
    write_interrupted_run("plates", LINES[:1])
    assert resume_run("plates", *MODEL_ARGUMENTS).exit_code == 0
    kept, new, *frames = RECORDS.read_text().splitlines(keepends=True)
    assert (kept, len(frames)) == (LINES[0], 2)
    (current,), (released,) = (Record.from_json(line).plates for line in (new, LINES[1]))
    assert (current.box, current.score) == (released.box, released.score)


def test_redact_resumes_with_released_model():
    write_interrupted_run(
        "redact", LINES[:1], copies=["00.jpg", "01.jpg"]
    )  # the second has no record yet
    before = read_directory_tree("public")
    result = resume_run("redact", *MODEL_ARGUMENTS)
    assert result.exit_code == 0, result.stderr
    after = read_directory_tree("public")
    assert [after[name] == before.get(name) for name in after] == [True, False, False]
    assert RECORDS.read_text().startswith(LINES[0])
    assert resume_run("redact", *MODEL_ARGUMENTS).exit_code == 0
    assert read_directory_tree("public") == after


def test_resume_rejects_output_modified_after_previous_run():
    write_interrupted_run("redact", LINES[:1], copies=["00.jpg", "01.jpg"])
    os.utime("public/01.jpg", (time.time() + 3600,) * 2)
    assert resume_run("redact", *MODEL_ARGUMENTS).is_usage_error(
        "01.jpg was modified or not written by this job"
    )


def test_resume_processes_pages_that_released_run_skipped():
    with Image.open("photos/00.jpg") as page:
        page.copy().save("photos/00.jpg", "TIFF", save_all=True, append_images=[page.copy()])
    write_interrupted_run("plates", LINES[:2])
    assert resume_run("plates", *MODEL_ARGUMENTS).exit_code == 0
    records = map(Record.from_json, RECORDS.read_text().splitlines())
    assert [record.page for record in records][:3] == [1, 2, None]
