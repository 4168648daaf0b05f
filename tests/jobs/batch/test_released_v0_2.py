"""Golden files that version 0.2.0 wrote from the rendered files in `inputs`.

`detect` and `redact` hold runs that were interrupted in the second input, a video. `complete` holds
the records and passages of a finished run in every format. HERE stands for the working directory.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from gpu_lpd import PlateReader, Settings, detect_folder, load_model, redact_folder
from gpu_lpd.jobs.batch import Record
from gpu_lpd.jobs.batch.writers import open_writer
from gpu_lpd.reading import RapidReader

GOLDEN_DIRECTORY = Path(__file__).with_name("released") / "0.2.0"
MODEL_PATH = Path(__file__).parents[2] / "modeling/released/default-0.1.0.npz"
INPUT_MTIME_SECONDS = 1_700_000_000  # part of each input's fingerprint in the manifest
REMAINING_SOURCES = ["inputs/b.mp4"] * 4 + ["inputs/c.jpg"]


@pytest.fixture(autouse=True)
def copy_golden_files(change_to_tmp_path):
    shutil.copytree(GOLDEN_DIRECTORY, Path.cwd(), dirs_exist_ok=True)
    for path in Path().rglob("*"):
        if path.suffix in (".ledger", ".settings", ".yaml"):
            path.write_text(path.read_text().replace("HERE", str(Path.cwd())))
    for path in Path("inputs").iterdir():
        os.utime(path, (INPUT_MTIME_SECONDS, INPUT_MTIME_SECONDS))


def read_lines(path):
    return Path(path).read_text("utf-8").splitlines()


def read_keys(line):
    return list(json.loads(line))


def resume_detect(passages):
    """Resume the interrupted `detect` run, and return the sources of its new records."""
    records = []
    detect_folder(
        "inputs",
        detector=Settings.of(
            MODEL_PATH, min_width=60, max_width=200, down_to=50, stride=4, region=(20, 40, 280, 180)
        ),
        output="detect/plates.jsonl",
        crops="detect/crops",
        labels="detect/labels",
        margin=0.2,
        straighten=True,
        read=PlateReader(patterns=["AAA9999"], reader=RapidReader()),
        passages=passages,
        on_record=records.append,
        resume=True,
        device="cpu",
        workers=1,
    )
    return [record.source for record in records]


def test_detect_resumes_released_run():
    released = {path.name: read_lines(path) for path in Path("detect").glob("p*")}
    assert resume_detect("detect/passages.jsonl") == REMAINING_SOURCES
    assert read_lines("detect/plates.jsonl")[0] == released["plates.jsonl"][0]
    assert read_lines("detect/plates.jsonl.settings") == released["plates.jsonl.settings"]
    assert set(released["plates.jsonl.ledger"][:3]) <= set(read_lines("detect/plates.jsonl.ledger"))

    passages = read_lines("detect/passages.jsonl")
    assert passages[0] == released["passages.jsonl"][0]
    assert [json.loads(line)["frames"] for line in passages] == [1, 4, 1]
    assert read_keys(passages[1]) == read_keys(released["passages.jsonl"][1])


def test_detect_resumes_released_csv_passage_log():
    settings = Path("detect/plates.jsonl.settings")
    settings.write_text(
        settings.read_text().replace("detect/passages.jsonl", "complete/passages.csv")
    )
    released = read_lines("complete/passages.csv")
    assert resume_detect("complete/passages.csv") == REMAINING_SOURCES
    rows = read_lines("complete/passages.csv")
    assert rows[:2] == released[:2]
    assert [row.split(",")[:8] for row in rows] == [row.split(",")[:8] for row in released]


def test_redact_resumes_released_run():
    records = []
    redact_folder(
        "inputs",
        "redact/copies",
        model=MODEL_PATH,
        style="pixelate",
        never=(0, 0, 20, 20),
        output="redact/plates.jsonl",
        on_record=records.append,
        resume=True,
        device="cpu",
        workers=1,
    )
    assert [record.source for record in records] == REMAINING_SOURCES
    assert {path.name for path in Path("redact/copies").iterdir()} == {"a.jpg", "b.mp4", "c.jpg"}
    released = GOLDEN_DIRECTORY / "redact"
    assert Path("redact/copies/a.jpg").read_bytes() == (released / "copies/a.jpg").read_bytes()
    assert read_lines("redact/plates.jsonl")[0] == read_lines(released / "plates.jsonl")[0]


def test_redact_identifies_cascade_model_by_its_own_digest():
    """A released run stored this digest, not that of the high-recall variant that detects."""
    redact_folder("inputs/a.jpg", "new", output="new.jsonl", device="cpu", workers=1)
    settings = json.loads(Path("new.jsonl.settings").read_text())
    assert settings["model"] == load_model("default").digest


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "json"])
def test_writers_reproduce_released_records(suffix):
    output = Path(f"complete/rewritten.{suffix}")
    with open_writer(output) as write:
        for line in read_lines("complete/plates.jsonl"):
            write(Record.from_json(line))
    assert output.read_bytes() == Path(f"complete/plates.{suffix}").read_bytes()
