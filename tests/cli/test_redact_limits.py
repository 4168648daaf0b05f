"""`redact` and the label readers on inputs that are very long or very deeply nested."""

import json
import resource
import struct
import subprocess
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin
from support.commands import CLI_COMMAND, run_cli, write_test_image

from gpu_lpd import LabelError, LpdError
from gpu_lpd.jobs.batch import SavedRecords
from gpu_lpd.media.labels import load_dataset
from gpu_lpd.media.metadata import sanitize_xmp

DEPTH = 100_000
MEMORY_LIMIT_BYTES = 512 << 20
YAML_ALIAS_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)
NESTED_DOCUMENTS = {
    "r.jsonl": '{"source": "a.jpg", "plates": ' + "[" * DEPTH,
    "r.json": '{"frames": [], "images": ' + "[" * DEPTH + "]" * DEPTH + "}",
    "r.yaml": "names:\n" + "- " * 5000 + "1",
    "aliases.yaml": YAML_ALIAS_BOMB,
    "r.xml": "<annotations>" + "<a>" * DEPTH + "</a>" * DEPTH + "</annotations>",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_with_memory_limit(source, records):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES,) * 2)

    command = [*CLI_COMMAND, "redact", source, "-o", "out", "--from", records, "--workers", "1"]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=set_limit, timeout=60)


def write_page_records(source, page_count):
    records = ({"source": source, "page": page + 1, "plates": []} for page in range(page_count))
    Path("r.jsonl").write_text("\n".join(map(json.dumps, records)))
    return "r.jsonl"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("r.jsonl", "nested too deeply"),
        ("r.json", "nested too deeply"),
        ("r.yaml", "nested too deeply"),
        ("aliases.yaml", "200,000 values"),
        ("r.xml", "found no"),
    ],
)
def test_from_rejects_nested_document(name, cause):
    write_test_image("a.jpg")
    Path(name).write_text(NESTED_DOCUMENTS[name])
    result = run_with_memory_limit("a.jpg", name)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert name in result.stderr
    assert cause in result.stderr


def test_readers_raise_lpd_error_for_nested_document():
    for name in ("r.jsonl", "r.json"):
        Path(name).write_text(NESTED_DOCUMENTS[name])
    with pytest.raises(LpdError, match=r"line 1.*nested too deeply"):
        SavedRecords.read("r.jsonl")
    with pytest.raises(LabelError, match="nested too deeply"):
        load_dataset("r.json")


def test_public_xmp_omits_nested_field():
    image = Image.new("L", (1, 1))
    image.info["xmp"] = (
        b'<x xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><r:RDF><r:Description>'
        b'<title xmlns="http://purl.org/dc/elements/1.1/">%b</title></r:Description></r:RDF></x>'
    ) % (b"<a>" * 5000 + b"</a>" * 5000)
    assert sanitize_xmp(image, keep_metadata=True) == b""


@pytest.mark.skipif(
    tuple(map(int, Image.__version__.split(".")[:2])) < (13, 1),
    reason="older Pillow encoders may buffer the frames themselves",
)
def test_animation_memory_is_independent_of_frame_count():
    frame_count = 80  # 590 MB if each 720p frame is held in two modes
    header = b"GIF89a" + struct.pack("<2H3B", 1280, 720, 0x80, 0, 0) + bytes(3) + b"\xff" * 3
    white_pixels = (
        b"," + struct.pack("<4HB", x, 0, 1, 1, 0) + b"\2\2\x4c\1\0" for x in range(frame_count)
    )
    Path("a.gif").write_bytes(header + b"".join(white_pixels) + b";")
    result = run_with_memory_limit("a.gif", write_page_records("a.gif", frame_count))
    assert result.returncode == 0, result.stderr
    with Image.open("out/a.gif") as output:
        assert output.n_frames == frame_count


def test_tiff_read_count_is_linear_in_pages(monkeypatch):
    def count_calls(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))

    def measure_calls(page_count):
        page = Image.new("L", (16, 16))
        page.save("a.tif", save_all=True, append_images=[page] * (page_count - 1))
        records = write_page_records("a.tif", page_count)
        calls.clear()
        assert (
            run_cli("redact", "a.tif", "-o", "out", "--from", records, "--overwrite").exit_code == 0
        )
        return calls.count("load"), calls.count("_read")

    calls = []
    count_calls(TiffImagePlugin.ImageFileDirectory_v2, "load")
    count_calls(TiffImagePlugin.AppendingTiffWriter, "_read")
    for small, large in zip(measure_calls(20), measure_calls(80), strict=True):
        assert 0 < large < 4.3 * small


def test_heif_collection_past_pixel_limit_is_rejected(monkeypatch):
    collection = pillow_heif.HeifFile()
    for _ in range(2):
        collection.add_from_pillow(Image.new("RGB", (64, 64)))
    collection.save("a.heic")
    monkeypatch.setattr("gpu_lpd.media.multipage.MAX_BUFFERED_PIXELS", 5000)
    result = run_cli("redact", "a.heic", "-o", "out", "--from", write_page_records("a.heic", 2))
    assert "too large" in result.records[0]["error"]
