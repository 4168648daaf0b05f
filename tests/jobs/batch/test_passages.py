"""`detect --passages`: one line per passing plate."""

import csv
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest
from PIL import ExifTags, Image
from support.commands import PLATE_BOX, read_directory_tree, run_detect, write_test_image
from support.traffic import TEXTS, render_approach, render_car, render_six_cars
from support.videos import write_video

from gpu_lpd import Plate, detect_folder
from gpu_lpd.jobs.batch import Record, Source
from gpu_lpd.jobs.batch.passages import PassageBuilder
from gpu_lpd.jobs.batch.writers.passage_log import PassageLog

CAMERA = Source("rtsp://camera.invalid/live", True, "/", "/", stream_name="gate")
EXIF_TIME = "2024:05:01 12:00:07"


def write_car_video(name, car_index=0, **options):
    return write_video(name, render_approach(render_car(car_index), 3)[0], **options)


def test_passages_log_six_cars_with_crops():
    frames, times, _ = render_six_cars([render_car(index) for index in range(6)], rate=5)
    write_video("gate.mp4", frames, times=times)
    result = run_detect("gate.mp4", "--read", "--crops", "cars", "--passages", "-", workers=2)
    lines = result.records
    assert [(line["track"], line["text"]) for line in lines] == list(enumerate(TEXTS, 1))
    spans = [(line["first_time"], line["last_time"]) for line in lines]
    assert spans[:3] == [(0, 0.8), (1.6, 2.4), (3.8, 6.6)]
    assert [line["crop"] for line in lines] == [
        f"cars/{name}" for name in read_directory_tree("cars")
    ]
    assert "6 passages" in result.stderr


@pytest.mark.parametrize(
    ("tags", "clock"),
    [
        ({}, None),
        ({"creation_time": "2024-05-01T10:00:00Z"}, "2024-05-01T10:00:00.080+00:00"),
        (
            {
                "creation_time": "2024-06-01T10:00:00Z",
                "com.apple.quicktime.creationdate": "2024-05-01T12:00:00+0200",
            },
            "2024-05-01T12:00:00.080+02:00",
        ),
    ],
)
def test_passage_clock_counts_from_video_creation_time(tags, clock):
    write_car_video("a.mov", metadata=tags, options={"movflags": "use_metadata_tags"})
    records = run_detect("a.mov", "--passages", "log.jsonl").records
    line = json.loads(Path("log.jsonl").read_text())
    assert line["last_clock"] == records[-1].get("clock") == clock
    assert (line["frames"], line["text"], line["crop"]) == (3, None, None)


def test_passages_include_each_plate_of_image():
    lines = []
    detect_folder(write_test_image("a.jpg"), crops="crops", on_passage=lines.append)
    assert [(line.track, line.crop) for line in lines] == [(None, "crops/a.jpg_1.png")]
    assert Path(lines[0].crop).is_file()


def test_passages_match_when_workers_process_whole_videos(fake_gpus):
    job = [write_car_video("a.mp4"), write_car_video("b.mp4", 1), "--read", "--passages", "-"]
    lines = run_detect(*job, "--device", "cuda:all", workers=2).records
    assert lines == run_detect(*job).records
    assert [line["text"] for line in lines] == TEXTS[:2]


@pytest.mark.parametrize("log", ["log.csv", "log.jsonl"])
def test_resume_keeps_completed_passages_without_duplicates(log):
    job = [
        write_car_video("a.mp4"),
        write_car_video("b.mp4", 1),
        "-o",
        "a.jsonl",
        "--passages",
        log,
        "--resume",
    ]
    run_detect(*job)
    expected = Path(log).read_bytes()
    Path("a.jsonl").write_text("".join(Path("a.jsonl").read_text().splitlines(True)[:4]))
    Path(log).write_bytes(expected + b'"b.m')
    assert run_detect(*job).exit_code == 0
    assert Path(log).read_bytes() == expected


def test_interrupt_flushes_passage_of_visible_plate():
    def interrupt_run(record):
        if record.frame == 2:
            raise KeyboardInterrupt

    write_video("a.mp4", render_approach(render_car(0), 6)[0])
    with pytest.raises(KeyboardInterrupt):
        detect_folder("a.mp4", passages="log.csv", crops="cars", on_record=interrupt_run, workers=1)
    (row,) = csv.DictReader(Path("log.csv").read_text("utf-8-sig").splitlines())
    assert (row["last_time"], Path(row["crop"]).is_file()) == ("0.08", True)


def test_passage_log_never_overwrites_other_files():
    video = write_car_video("a.mp4")
    Path("other.csv").write_text("name,age\n")
    assert run_detect(video, "--passages", "other.csv").is_usage_error("--overwrite")
    assert run_detect(video, "--passages", "other.csv", "-o", "a.jsonl", "--resume").is_usage_error(
        "line 1"
    )
    assert run_detect(video, "--passages", "new.csv", "--resume").is_usage_error("JSON Lines")
    assert run_detect(video, "--passages", video, "--overwrite").is_usage_error(
        "cannot write the .mp4"
    )
    assert run_detect(video, "--passages", "a.csv", "-o", "a.csv").is_usage_error("both")
    assert run_detect(video, "--passages", "-", "-o", "-").is_usage_error("both")
    assert run_detect(video, "--passages", "a.json").is_usage_error(".jsonl")
    assert Path("other.csv").read_text() == "name,age\n"


@pytest.mark.parametrize(
    ("tags", "expected_clock"),
    [
        ({}, None),
        ({"DateTimeOriginal": "0000:00:00 00:00:00"}, None),
        (
            {"DateTimeOriginal": EXIF_TIME, "OffsetTimeOriginal": "   :  "},
            "2024-05-01T12:00:07.000",
        ),
        (
            {
                "DateTimeOriginal": EXIF_TIME,
                "SubsecTimeOriginal": "05",
                "OffsetTimeOriginal": "-03:30",
            },
            "2024-05-01T12:00:07.050-03:30",
        ),
    ],
)
def test_image_clock_comes_from_exif(tags, expected_clock):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    with Image.open(write_test_image("a.png")) as image:
        image.save("a.jpg", exif=exif, quality=95)
    (record,) = run_detect("a.jpg", "--passages", "log.jsonl").records
    line = json.loads(Path("log.jsonl").read_text())
    assert record.get("clock") == line["first_clock"] == line["last_clock"] == expected_clock


def make_record(time, *track_ids, text=TEXTS[0], score=0.5, box=PLATE_BOX, **fields):
    plates = tuple(Plate(box, 0.9, track=i, text=text, text_score=score) for i in track_ids)
    fields = {"active_track_ids": frozenset(track_ids), "plates": plates} | fields
    return Record("gate", frame=round(25 * time), time=time, **fields)


def make_settled_record(time, track_id, text=TEXTS[0], **fields):
    fields |= {"settled_track_ids": {track_id}, "is_live": True}
    return make_record(time, track_id, text=text, score=0.99, **fields)


def list_due_track_ids(*records):
    """Return the track IDs that are logged after each record, and then at the end."""
    builder = PassageBuilder([CAMERA], None)
    groups = [list(builder.add(record)) for record in records] + [list(builder.flush())]
    return [[passage.track for passage in group] for group in groups]


@pytest.mark.parametrize(
    ("interval", "score", "expected"), [(0.04, 0.5, []), (0.04, 0.95, [1]), (1, 0.5, [1])]
)
def test_builder_logs_single_frame_only_if_confident_or_sparse(interval, score, expected):
    records = make_record(0), make_record(interval, 1, score=score), make_record(2 * interval)
    assert list_due_track_ids(*records) == [[], [], expected, []]


def test_builder_skips_plate_that_stays_small():
    distant = [make_record(time, 1, box=(0, 0, 24, 6)) for time in range(3)]
    assert list_due_track_ids(*distant)[-1] == []
    assert list_due_track_ids(*distant, make_record(3, 1))[-1] == [1]


@pytest.mark.parametrize(
    ("is_live", "expected"), [(False, [[], [], [], [1, 2]]), (True, [[], [2], [], [1]])]
)
def test_builder_keeps_order_for_files_but_not_cameras(is_live, expected):
    first = make_record(0, 1, is_live=is_live)
    second = Plate((900, 0, 80, 20), 0.9, track=2)
    both = make_record(
        1, 1, 2, plates=(*first.plates, second), settled_track_ids={2}, is_live=is_live
    )
    assert list_due_track_ids(first, both, make_record(2, 1, is_live=is_live)) == expected


def test_builder_logs_plate_split_by_occluder_once():
    halves = tuple(
        Plate((x, 0, 50, 20), 0.9, track=track_id, text=text, text_score=score)
        for x, track_id, text, score in ((0, 1, TEXTS[0], 0.99), (70, 2, TEXTS[0][4:], 0.1))
    )
    records = make_record(0, 1), make_record(1, 1, 2, plates=halves), make_record(2, 1)
    assert list_due_track_ids(*records) == [[], [], [], [1]]


def test_builder_corrects_truncated_text_of_camera_passage():
    texts = [TEXTS[0][:4], TEXTS[0][:4], TEXTS[0], TEXTS[0], "KLM4823"]
    records = (make_settled_record(time, 1, text) for time, text in enumerate(texts))
    assert list_due_track_ids(*records) == [[1], [], [1], [], [], []]


@pytest.mark.parametrize("error_count", [1, 2])
def test_builder_logs_car_waiting_through_reconnection_once(error_count):
    error = Record("gate", error="connection lost", clock=datetime.now(UTC), is_live=True)
    due_ids = list_due_track_ids(
        make_settled_record(0, 1),
        *[error] * error_count,
        make_settled_record(60, 2, gap=60),
        make_settled_record(61, 3, TEXTS[1]),
        make_settled_record(99, 4),
    )
    assert due_ids == [[1], *[[]] * error_count, [], [3], [4], []]


@pytest.mark.parametrize("log_name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize(
    ("text", "time", "new_count"), [(TEXTS[1], 0.5, 0), (TEXTS[1], 9, 2), (TEXTS[0], 0.5, 1)]
)
def test_resume_skips_only_the_car_that_is_still_waiting(log_name, text, time, new_count):
    passages = []
    log = PassageLog(Path(log_name), passages.append, None)
    restart = [make_record(0, is_live=True), make_settled_record(time, 3, text)]
    first_run = [make_settled_record(0, 1, TEXTS[0]), make_settled_record(20, 2, TEXTS[1])]
    for records in (first_run, restart, restart):
        with log.open_writer([CAMERA], Counter(), resume=True) as write_record:
            for record in records:
                write_record(record)
    assert [passage.text for passage in passages] == [*TEXTS[:2], *[text] * new_count]
