"""Margins that a container crops are excluded from detection and from redacted copies."""

import shutil
import struct
import subprocess

import av
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base
from support.commands import run_cli
from support.videos import write_video

from gpu_lpd.media.video.reader import read_frames

FRAME = np.full((120, 160, 3), 255, np.uint8)
FRAME[20:100, 30:130] = 100  # the visible 100×80 pixels


def add_clap_box(path):
    """Append a centered clean aperture to the sample entry. The `moov` box must come last."""
    data = bytearray(path.read_bytes())
    clap = struct.pack(">I4s8i", 40, b"clap", 100, 1, 80, 1, 0, 1, 0, 1)
    position = data.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        position = data.index(name, position)
        size = int.from_bytes(data[position - 4 : position])
        data[position - 4 : position] = (size + len(clap)).to_bytes(4)
    data[position - 4 + size : position - 4 + size] = clap
    path.write_bytes(data)
    return path


def remux(source, target):
    with av.open(source) as original, av.open(target, "w") as output:
        stream = output.add_stream_from_template(original.streams.video[0])
        for packet in filter(lambda packet: packet.size, original.demux()):
            packet.stream = stream
            output.mux(packet)
    return target


def assert_margins_removed(path, size):
    output_directory = path.parent / "out"
    result = run_cli("redact", path, "-o", output_directory, "--device", "cpu", "--workers", 1)
    assert result.exit_code == 0
    for frames in map(list, map(read_frames, (path, output_directory / path.name))):
        assert [(frame.size, frame.time) for frame in frames] == [(size, 0), (size, 0.04)]
        assert max(frame.to_gray().max() for frame in frames) < 130


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv"])
def test_redact_applies_container_crop(tmp_path, suffix):
    path = add_clap_box(write_video(tmp_path / "source.mov", [FRAME] * 2))
    assert_margins_removed(remux(path, tmp_path / f"a{suffix}"), (100, 80))


def test_redact_applies_container_crop_before_rotation(tmp_path):
    path = add_clap_box(write_video(tmp_path / "a.mov", [np.rot90(FRAME)] * 2, rotation=90))
    assert_margins_removed(path, (80, 100))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
def test_redact_applies_unaligned_codec_crop(tmp_path):
    source, path = write_video(tmp_path / "source.mp4", [FRAME] * 2), tmp_path / "a.mp4"
    crop = "h264_metadata=crop_left=30:crop_right=30:crop_top=20:crop_bottom=28"  # of 128 rows
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", source, "-c", "copy", "-bsf", crop, path], check=True
    )
    assert_margins_removed(path, (100, 80))


@pytest.mark.parametrize(("orientation", "size"), [(1, (100, 80)), (6, (80, 100))])
def test_redact_applies_avif_clean_aperture(tmp_path, orientation, size):
    exif, path = Image.Exif(), tmp_path / "a.avif"
    exif[Base.Orientation] = orientation
    off_center = Image.fromarray(np.roll(FRAME, -10, axis=1))
    off_center.save(path, quality=95, exif=exif, icc_profile=bytes(28))  # as long as a `clap` box
    data = bytearray(path.read_bytes())
    start = data.index(b"colrprof")
    data[start : start + 36] = struct.pack(">4s8i", b"clap", 100, 1, 80, 1, -10, 1, 0, 1)
    offset, index = data.index(b"ipco") + 4, 1
    while offset < start - 4:
        offset, index = offset + int.from_bytes(data[offset : offset + 4]), index + 1
    data[data.index(index, data.index(b"ipma") + 15)] |= 0x80  # a crop must be marked essential
    path.write_bytes(data)
    assert run_cli("redact", path, "-o", tmp_path / "out", "--device", "cpu").exit_code == 0
    with Image.open(tmp_path / "out/a.avif") as output:
        assert output.size == size
        assert np.asarray(output).max() < 130
