"""Input discovery: which files `detect` reads, and in what order."""

import os
import sys
import tracemalloc
from pathlib import Path

import cv2
import pytest
from PIL import Image
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    has_detection,
    read_directory_tree,
    run_detect,
    write_test_image,
)
from support.image_formats import IMAGE_WRITERS, make_png_header
from support.scenes import render_scene

from gpu_lpd.geometry.boxes import box_iou


def test_detect_gives_one_record_per_image_in_sorted_order():
    names = ["b/z.jpg", "a.jpg", "b/c/d.jpg", "b.jpg"]
    for name in names:
        write_test_image(f"photos/{name}")
    write_test_image("more/empty.jpg", boxes=[])
    result = run_detect("photos", "more", "photos/a.jpg", "photos/b")
    assert result.exit_code == 0
    assert result.sources == ["more/empty.jpg", *sorted(f"photos/{name}" for name in names)]
    empty, first = result.records[:2]
    assert empty == {"source": "more/empty.jpg", "width": 320, "height": 240, "plates": []}
    assert list(first) == ["source", "width", "height", "plates"]
    assert list(first["plates"][0]) == ["box", "score", "corners"]
    assert has_detection(first)
    assert "Device: cpu" in result.stderr
    assert "4 plates in 5 images (1 with no plate), 0 errors" in result.stderr


def test_detect_gives_same_plate_for_every_image_format():
    Path("photos").mkdir()
    image = render_scene(*IMAGE_SIZE, [PLATE_BOX])
    for name, save in IMAGE_WRITERS.items():
        save(Path("photos", name), image)
    result = run_detect("photos", "--draw", "marked")
    assert result.exit_code == 0
    assert result.sources == sorted(f"photos/{name}" for name in IMAGE_WRITERS)
    boxes = [record["plates"][0]["box"] for record in result.records]
    assert box_iou(boxes, boxes).min() > 0.8
    for record in result.records:
        assert (record["width"], record["height"], len(record["plates"])) == (*IMAGE_SIZE, 1), (
            record
        )
        assert has_detection(record), record
    assert sorted(read_directory_tree("marked")) == sorted(IMAGE_WRITERS)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_detect_preserves_non_utf8_file_name():
    name = os.fsdecode(b"caf\xe9.jpg")
    write_test_image(name)
    assert run_detect(name, "--crops", "crops").sources == [name]
    assert run_detect(name, "-o", "plates.csv").exit_code == 0
    assert b"caf\xe9.jpg" in Path("plates.csv").read_bytes()


def test_detect_skips_and_counts_non_media_files():
    write_test_image("photos/a.jpg")
    write_test_image("photos/._a.jpg")
    Path("photos/notes.txt").write_text("BMW, blue")
    Path("photos/page.ts").write_text("export const a = 1;")
    os.mkfifo("photos/pipe.jpg")
    result = run_detect("photos")
    assert (result.exit_code, result.sources) == (0, ["photos/a.jpg"])
    assert "4 other files skipped" in result.stderr
    assert run_detect("photos/notes.txt").is_usage_error("not an image or a video")


def test_detect_continues_after_unreadable_image(monkeypatch):
    jpeg = write_test_image("photos/z.jpg").read_bytes()
    Path("photos/corrupt.jpg").write_bytes(jpeg[:3000])
    Path("photos/empty.png").touch()
    Path("photos/gone.jpg").symlink_to("nowhere")
    Path("photos/huge.png").write_bytes(make_png_header(20_000, 20_000))
    IMAGE_WRITERS["rotated.heic"](Path("photos/phone.heic"), render_scene(64, 64, []))
    Path("photos/raw.cr3").write_bytes(b"\0\0\0\x18ftypcrx ")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    result = run_detect("photos")
    *error_records, valid_record = result.records
    causes = ["truncated", "empty", "No such file", "250 megapixels", "[heic]", "known format"]
    for record, cause in zip(error_records, causes, strict=True):
        assert list(record) == ["source", "error"]
        assert cause in record["error"]
        assert str(Path.cwd()) not in record["error"]
        assert f"{record['source']}: {record['error']}" in result.stderr
    assert has_detection(valid_record)
    assert result.exit_code == 1


def test_detect_follows_symlinks_without_looping():
    write_test_image("photos/real/a.jpg")
    write_test_image("elsewhere/b.jpg")
    write_test_image("outside.jpg")
    Path("photos/alias").symlink_to("real")
    Path("photos/linked").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../photos")
    Path("photos/real/up").symlink_to("../..")
    Path("photos/self").symlink_to("self")
    assert run_detect("photos").sources == ["photos/linked/b.jpg", "photos/real/a.jpg"]


@pytest.mark.parametrize("separator", [b"\n", b"\r\n", b"\0"])
def test_detect_reads_paths_from_stdin(separator):
    write_test_image("b c.jpg")
    write_test_image("d/é.jpg")
    result = run_detect(
        "-", stdin=separator.join([b"gone.jpg", "d/é.jpg".encode(), b"", b"b c.jpg", b""])
    )
    assert result.sources == ["b c.jpg", "d/é.jpg", "gone.jpg"]
    assert [has_detection(record) for record in result.records] == [True, True, False]
    assert result.exit_code == 1


def test_detect_rejects_image_on_stdin():
    assert run_detect("-", stdin=write_test_image("a.jpg").read_bytes()).is_usage_error(
        "a list of paths"
    )


def test_detect_hides_password_of_mistyped_url():
    url = "rstp://admin:hunter2@127.0.0.1/live"
    assert run_detect(url).is_usage_error("rstp://127.0.0.1/live: no such file")
    stdin_result = run_detect("-", stdin=url.encode())
    assert stdin_result.sources == ["rstp://127.0.0.1/live"]
    assert "hunter2" not in stdin_result.stdout + stdin_result.stderr


def test_detect_handles_50_megapixel_image():
    cv2.imwrite(
        "big.jpg", cv2.resize(render_scene(*IMAGE_SIZE, [PLATE_BOX])[..., 1], None, fx=26, fy=26)
    )
    (record,) = run_detect("big.jpg").records
    assert record["width"] * record["height"] > 50e6
    assert has_detection(record, [26 * value for value in PLATE_BOX])


def test_detect_memory_grows_only_with_file_names():
    def measure_peak_memory(count):
        directory = Path(str(count))
        directory.mkdir()
        for number in range(count):
            (directory / f"{number}.png").hardlink_to("dot.png")
        tracemalloc.start()
        try:
            assert run_detect(directory, "-o", f"{count}.json").exit_code == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    Image.new("L", (2, 2)).save("dot.png")
    measure_peak_memory(2)  # warm up the imports
    assert (measure_peak_memory(600) - measure_peak_memory(100)) / 500 < 1000
