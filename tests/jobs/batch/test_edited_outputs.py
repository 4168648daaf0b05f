"""Outputs that a spreadsheet, an editor or logrotate has changed, between runs or during one."""

import csv
import io
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support.commands import PLATE_BOX, run_detect, write_test_images

from gpu_lpd import LpdError, Plate, detect_folder
from gpu_lpd.jobs.batch import Record, Source
from gpu_lpd.jobs.batch.checkpoint.spans import compact_records, read_source_spans
from gpu_lpd.jobs.batch.writers import open_writer
from gpu_lpd.jobs.batch.writers.passage_log import PassageLog

CAMERA = "rtsp://127.0.0.1/gate"
HEADER = "source,track,first_time,last_time,first_clock,last_clock,frames,text,text_score,crop"
ROWS = [f"{CAMERA},{track},0.5,1.5,,,4,OLD{track},0.9," for track in (1, 7, 3)]
CSV_LOG = "".join(f"{line}\r\n" for line in [HEADER, *ROWS])
JSONL_LOG = "".join(json.dumps({"source": CAMERA, "track": track}) + "\n" for track in (1, 7, 3))
NEW_RECORD = Record("new.jpg", plates=(Plate(PLATE_BOX, 0.9, text="NEW123", text_score=0.75),))

TEXT_EDITS = {
    "unchanged": lambda text: text,
    "no final newline": lambda text: text.rstrip(),
    "CR": lambda text: "\r".join(text.splitlines()) + "\r",
    "CRLF": lambda text: "\r\n".join(text.splitlines()) + "\r\n",
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "byte order mark": lambda text: "\ufeff" + text,
}
CSV_EDITS = TEXT_EDITS | {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: 'Gate 1, "May"\r\n\r\n' + text,
    "capitals": lambda text: text.replace(HEADER, HEADER.title().replace("_", " ")),
    "added column": lambda text: "".join(f"note,{line}" for line in text.splitlines(True)),
    "multiline cell": lambda text: text.replace("OLD1", '"OLD1\nseen twice"'),
    "empty row and total": lambda text: text + ",,,,,,,,,\r\nTotal,3 cars",
    "float tracks": lambda text: text.replace(",7,", ",7.0,"),
    "Windows-1252": lambda text: text.replace("OLD1", "K\udcd6LN"),
    "truncated row": lambda text: text + f'"{CAMERA}",2,0,1,"","",4,"OLD2",0.9,"cars/',
}


def resume_log(name, text):
    """Save `text` as a log, resume it, and add a passage. Return the last track and new content."""
    path = Path(name)
    path.write_bytes(text.encode(errors="surrogateescape"))
    log = PassageLog(path, None, None)
    last_track = log.read_last_track_ids()[CAMERA]
    with log.open_writer(
        [Source("new.jpg", False, "/", "/")], Counter(), resume=True
    ) as add_record:
        add_record(NEW_RECORD)
    return last_track, path.read_bytes().decode(errors="surrogateescape")


def parse_table(text):
    text = text[text.lower().rfind("\n", 0, text.lower().rindex("source")) + 1 :].lstrip("\ufeff")
    delimiter = max(",;\t", key=text.splitlines()[0].count)
    return list(csv.DictReader(io.StringIO(text.lower(), newline=""), delimiter=delimiter))


@pytest.mark.parametrize("edit", CSV_EDITS)
def test_resume_keeps_edited_csv_log_and_appends_in_its_layout(edit):
    before = CSV_EDITS[edit](CSV_LOG)
    last_track, after = resume_log("log.csv", before)
    assert last_track == 7
    assert after.startswith(before)
    new_row = parse_table(after)[-1]
    assert (new_row["source"], new_row["frames"], new_row["text"]) == ("new.jpg", "1", "new123")
    assert resume_log("log.csv", after) == (7, after)  # the image's row is replaced, not repeated


@pytest.mark.parametrize("edit", TEXT_EDITS)
def test_resume_keeps_edited_jsonl_log(edit):
    before = TEXT_EDITS[edit](JSONL_LOG)
    last_track, after = resume_log("log.jsonl", before)
    assert last_track == 7
    assert after.startswith(before)
    assert json.loads(after.splitlines()[-1])["text"] == "NEW123"


@pytest.mark.parametrize("cell", ["entry", "gate-2", "main", "./1", "./December-12", "./TRUE"])
def test_csv_log_escapes_camera_name_only_where_needed_and_resumes_it(cell):
    name, log = cell.removeprefix("./"), PassageLog(Path("log.csv"), None, None)
    plate = Plate(PLATE_BOX, 0.9, track=5)
    with log.open_writer([], Counter(), resume=False) as add_record:
        add_record(Record(name, plates=(plate,), frame=0, time=0, active_track_ids=frozenset({5})))
    assert f'\n"{cell}",5,' in Path("log.csv").read_text("utf-8")
    assert log.read_last_track_ids() == {name: 5}


def test_resume_follows_decimal_comma():
    _, after = resume_log("log.csv", CSV_LOG.replace(",", ";").replace(".5", ",5"))
    assert parse_table(after)[-1]["text_score"] == "0,75"


def test_resume_accepts_csv_log_without_header():
    last_track, after = resume_log("log.csv", "\n".join(ROWS))
    assert (last_track, after.splitlines()[:-1]) == (7, ROWS)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.csv", "name,age", "line 1 is not the header"),
        ("log.csv", CSV_LOG.encode("utf-16").decode(errors="surrogateescape"), "line 1 .* UTF-8"),
        ("log.csv", "title\n" + CSV_LOG.replace(",text,", ",plate,"), "line 2 lacks .* text"),
        ("log.csv", CSV_LOG.replace("OLD7", '"OLD7'), "line 3 is not valid CSV"),
        ("log.jsonl", JSONL_LOG + "checked on Monday", "line 4 is not a passage"),
        ("log.jsonl", "[" * 100_000, "line 1 is not a passage"),
    ],
    ids=["foreign", "UTF-16", "renamed column", "stray quote", "note", "nested"],
)
def test_resume_names_unusable_line_and_keeps_log(name, text, message):
    with pytest.raises(LpdError, match=message):
        resume_log(name, text)
    assert Path(name).read_bytes() == text.encode(errors="surrogateescape")


@pytest.mark.parametrize("edit", TEXT_EDITS)
def test_resume_keeps_edited_camera_records(edit):
    records = [Record(name, frame=index, time=0) for name in (CAMERA, "a.mp4") for index in (0, 1)]
    path = Path("records.jsonl")
    path.write_bytes(TEXT_EDITS[edit]("".join(r.to_json() + "\n" for r in records)).encode())
    spans_by_source = read_source_spans(path)
    compact_records(path, spans_by_source, spans_by_source)
    with open_writer(path) as write:
        write(NEW_RECORD)
    expected = [*records[2:], *records[:2], NEW_RECORD]
    assert list(map(Record.from_json, path.read_bytes().splitlines())) == expected


def test_resume_keeps_camera_record_with_added_key():
    text = json.dumps(Record(CAMERA, frame=0, time=0).to_dict() | {"note": "mine"}) + "\n"
    (path := Path("records.jsonl")).write_text(text)
    spans_by_source = read_source_spans(path)
    compact_records(path, spans_by_source, spans_by_source)
    assert (spans_by_source[CAMERA].next_frame, path.read_text()) == (1, text)


def test_read_source_spans_names_line_of_unparsable_camera_record():
    text = json.dumps(Record(CAMERA, frame=0, time=0).to_dict(), indent=2)
    Path("records.jsonl").write_text(text + "\n")
    with pytest.raises(LpdError, match="line 1 is not a record"):
        read_source_spans(Path("records.jsonl"))


def save_as_copy(path):
    Path(shutil.copy(path, "copy")).replace(path)


@pytest.mark.parametrize("name", ["out/a.csv", "out/a.jsonl"])
@pytest.mark.parametrize("output", ["output", "passages"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (save_as_copy, ["00.jpg", "01.jpg"]),
        (lambda path: path.write_bytes(path.read_bytes().rstrip()), ["00.jpg", "01.jpg"]),
        (lambda path: path.rename("rotated"), ["01.jpg"]),
        (lambda path: path.write_bytes(b""), ["01.jpg"]),
    ],
    ids=["replaced", "saved in place", "rotated", "truncated"],
)
def test_detect_appends_to_output_changed_during_run(name, output, change, expected):
    def change_after_first(record):
        if record.source == "00.jpg":
            change(Path(name))

    detect_folder(
        write_test_images(".", 2), on_record=change_after_first, workers=1, **{output: name}
    )
    text = Path(name).read_text("utf-8-sig")
    rows = parse_table(text) if name.endswith(".csv") else map(json.loads, text.splitlines())
    assert [row["source"] for row in rows] == expected


@pytest.mark.parametrize(
    ("replacement", "header_count"),
    [(CSV_LOG.replace(",", ";"), 1), ("source,track\r\na,1", 2), ('"a\nb"c\n', 1)],
    ids=["semicolons", "deleted columns", "invalid"],
)
def test_passage_keeps_every_field_after_log_is_saved_during_run(replacement, header_count):
    path = Path("log.csv")
    with PassageLog(path, None, None).open_writer([], Counter(), resume=False) as add_record:
        path.write_bytes(replacement.encode())
        add_record(NEW_RECORD)
    text = path.read_bytes().decode()
    assert text.startswith(replacement)
    assert text.count("source") == header_count
    assert parse_table(text)[-1]["text"] == "new123"


@pytest.mark.parametrize("option", ["-o", "--passages"])
@pytest.mark.parametrize("name", ["a.db", "a.XLSX", "a.parquet", "a.tsv", "a.jsonl.gz", "a.7z"])
def test_detect_rejects_output_suffix_of_other_format(option, name):
    assert run_detect(*write_test_images(".", 1), option, name).is_usage_error(
        f"the {Path(name).suffix} format"
    )
    assert not Path(name).exists()


@pytest.mark.parametrize("name", ["a", "a.ndjson", "a.log", "a.2025-05-01", "tmp.kX3d8sQ2aZ"])
def test_detect_writes_json_lines_for_generic_suffix(name):
    assert run_detect(*write_test_images(".", 1), "-o", name).exit_code == 0
    assert json.loads(Path(name).read_text())["source"] == "00.jpg"


def test_resume_accepts_existing_records_under_any_suffix():
    first, second = write_test_images(".", 2)
    run_detect(first, "-o", "a.jsonl")
    for path in Path().glob("a.jsonl*"):
        path.rename(path.name.replace("jsonl", "db"))
    assert run_detect(first, second, "-o", "a.db", "--resume").exit_code == 0
    assert Path("a.db").read_text() == run_detect(first, second).stdout
