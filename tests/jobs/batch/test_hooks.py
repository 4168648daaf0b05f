"""Custom jobs: steps that transform records, and saved records instead of a detector."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_detect,
    write_test_images,
)
from support.fakes import HalveScoresStep, MaxImageThresholdStep
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import LpdError, Plate, detect_folder
from gpu_lpd.jobs.batch import Action, Record, SavedRecords, run_job


@pytest.fixture(autouse=True)
def write_inputs(change_to_tmp_path):
    write_test_images("photos", 2)
    write_video("photos/b.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 3)


def collect_records(**job):
    records = []
    run_job("photos", Action(), on_record=records.append, **job)
    return records


@pytest.mark.parametrize("workers", [1, 2])
def test_steps_are_applied_in_sequence(workers):
    original_scores, halved_scores = (
        [record.plates[0].score for record in collect_records(steps=steps, workers=workers)]
        for steps in ([], [HalveScoresStep(), HalveScoresStep()])
    )
    assert halved_scores == [score / 4 for score in original_scores]


@pytest.mark.parametrize("workers", [1, 2])
def test_step_overrides_detector_settings_for_images_only(workers):
    records = collect_records(steps=[MaxImageThresholdStep()], workers=workers)
    assert [len(record.plates) for record in records if record.frame is None] == [0, 0]
    assert [len(record.plates) for record in records if record.frame is not None] == [1, 1, 1]


def test_saved_records_reproduce_outputs_without_detection(monkeypatch):
    def run_and_read_outputs(directory, **options):
        image_outputs = {"crops": f"{directory}/crops", "draw": f"{directory}/marked"}
        detect_folder(
            "photos", output=f"{directory}.jsonl", straighten=True, **image_outputs, **options
        )
        return read_directory_tree(directory), Path(f"{directory}.jsonl").read_text()

    first = run_and_read_outputs("first", workers=1)
    monkeypatch.setattr("gpu_lpd.settings.load_model", None)
    assert run_and_read_outputs("again", detector=SavedRecords.read("first.jsonl")) == first


def test_saved_records_give_error_for_missing_or_mismatched_record():
    saved_record = Record("./photos/01.jpg", 640, 480)
    errors = [record.error for record in collect_records(detector=SavedRecords([saved_record]))]
    assert errors == [
        "no saved record",
        "saved record is for 640×480 pixels, but the source is 320×240",
        "no saved record",
    ]
    Path("bad.jsonl").write_text(saved_record.to_json() + "\n\n[]\n")
    with pytest.raises(LpdError, match="line 3"):
        SavedRecords.read("bad.jsonl")


def test_saved_records_may_omit_frames_and_track_ids():
    plate = Plate(PLATE_BOX, 1)
    saved = Record("photos/b.mp4", plates=(plate, replace(plate, track=4)), frame=1)
    frames = collect_records(detector=SavedRecords([saved]))[2:]
    assert [record.track_ids for record in frames] == [(), (5, 4), ()]


def test_coco_segmentation_holds_plate_corners():
    run_detect("photos/00.jpg", "-o", "a.json")
    (annotation,) = json.loads(Path("a.json").read_text())["annotations"]
    corners = run_detect("photos/00.jpg").records[0]["plates"][0]["corners"]
    assert annotation["segmentation"] == [[value for point in corners for value in point]]
