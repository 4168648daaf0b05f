"""The limits on a file's page count and total pixels."""

import resource
import struct
import sys
from pathlib import Path

import pytest
from PIL import Image
from support.commands import start_cli

from gpu_lpd import ImageError, read_pages
from gpu_lpd.media import image_decoding

ADDRESS_SPACE_BYTES = 4 << 30


def write_gif(path, side, frame_count, offset=0):
    """Write a square GIF whose frames each set one pixel; all but the first at `offset`."""
    screen = b"GIF89a" + struct.pack("<2H3B", side, side, 0x80, 0, 0) + bytes(6)
    first, later = (b"," + struct.pack("<4HB", x, x, 1, 1, 0) + b"\2\2D\1\0" for x in (0, offset))
    Path(path).write_bytes(screen + first + later * (frame_count - 1) + b";")
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize("command", ["detect", "redact"])
def test_command_rejects_oversized_animations_under_memory_cap(tmp_path, command):
    def limit_resources():
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    paths = [
        write_gif(tmp_path / "pixels.gif", 9000, 4000),
        write_gif(tmp_path / "pages.gif", 1, image_decoding.MAX_PAGES + 1),
        write_gif(tmp_path / "growing.gif", 1, 4000, offset=3000),
    ]
    options = ["--workers", 1, *(["-o", tmp_path / "out"] if command == "redact" else [])]
    with start_cli(*paths, *options, command=command, preexec_fn=limit_resources) as process:
        records, _ = process.communicate()
    assert process.returncode == 1
    assert records.count("the limit is 10,000 megapixels and 10,000 pages") == len(paths)


def test_page_indices_accepts_long_1080p_sized_animation(tmp_path):
    with image_decoding.open_image(write_gif(tmp_path / "a.gif", 1440, 4800)) as image:
        assert len(image_decoding.list_page_indices(image)) == 4800


@pytest.mark.parametrize("suffix", ["tif", "png", "webp", "avif", "gif"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_PAGES", 3), ("MAX_TOTAL_PIXELS", 3 * 16 * 16)])
def test_read_pages_applies_limit_before_first_page(tmp_path, monkeypatch, suffix, limit, value):
    first, *others = (Image.new("L", (16, 16), gray) for gray in (0, 100, 200))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    monkeypatch.setattr(image_decoding, limit, value)
    assert len(list(read_pages(path))) == 3
    monkeypatch.setattr(image_decoding, limit, value - 1)
    with pytest.raises(ImageError, match="too large"):
        next(read_pages(path))
