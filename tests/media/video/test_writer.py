"""Writing masked copies of videos."""

import av
import cv2
import numpy as np
import pytest
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.media.masking import Masker
from gpu_lpd.media.video.reader import read_frames
from gpu_lpd.media.video.writer import open_masked_video_writer

BOX = (50, 60, 64, 16)
PLATE_PIXELS, BACKGROUND_PIXELS = np.s_[60:76, 50:114], np.s_[:48]


def write_masked_copy(path, container="mp4"):
    output_path = path.with_name(f"copy.{container}")
    with open_masked_video_writer(
        path, output_path, container=container, masker=Masker()
    ) as writer:
        for frame in read_frames(path):
            writer.write_frame(frame, [Plate(BOX, 0.9)])
    return output_path


def read_audio(path):
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
        seconds = sum(frame.samples / frame.sample_rate for frame in frames)
        return container.streams.audio[0].codec_context.name, seconds, frames[0].to_ndarray()


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("a.mp4", (160, 112), {}),
        ("a.mp4", (161, 111), {"pixel_format": "yuv444p", "rotation": 180}),
        ("a.mov", (160, 112), {"pixel_format": "yuv420p10le", "rotation": 90}),
        ("a.mov", (160, 112), {"pixel_format": "yuvj420p", "rotation": 270, "mirrored": True}),
        ("a.mkv", (160, 112), {"codec": "ffv1", "pixel_format": "bgr0"}),
        ("a.avi", (160, 112), {}),
        ("a.ts", (160, 112), {}),
        ("a.h264", (160, 112), {}),
    ],
)
def test_writer_outputs_upright_h264_with_same_colors(tmp_path, name, size, options):
    image = render_scene(*size, [BOX])
    path = write_video(tmp_path / name, [image] * 5, **options)
    frames = list(read_frames(write_masked_copy(path)))
    assert [frame.time for frame in frames] == [frame.time for frame in read_frames(path)]
    for frame in frames:
        assert frame.av_frame.format.name == "yuv420p"
        pixels = frame.to_bgr()
        assert pixels.shape == (112, 162 if size[0] % 2 else 160, 3)
        assert (
            cv2.absdiff(pixels[BACKGROUND_PIXELS][:, : size[0]], image[BACKGROUND_PIXELS]).mean()
            < 4
        )
        assert pixels[PLATE_PIXELS].max() < 12


@pytest.mark.parametrize(
    ("name", "codecs", "container", "expected"),
    [
        ("a.mov", {"audio": "pcm_s16le"}, "mov", "aac"),
        ("a.avi", {"audio": "pcm_s16le", "codec": "mpeg4"}, "mp4", "aac"),
        ("a.ts", {"audio": "ac3"}, "mp4", "aac"),
        ("a.ts", {"audio": "aac"}, "mp4", "aac"),
        ("a.mkv", {"audio": "aac"}, "matroska", "aac"),
        ("a.webm", {"audio": "libopus", "codec": "libvpx-vp9"}, "webm", "opus"),
    ],
)
def test_writer_keeps_audio_in_browser_codec(tmp_path, name, codecs, container, expected):
    path = write_video(tmp_path / name, [render_scene(160, 112, [BOX])] * 12, **codecs)
    output_path = write_masked_copy(path, container)
    codec, seconds, _ = read_audio(output_path)
    assert codec == expected
    assert seconds == pytest.approx(read_audio(path)[1], abs=0.03)
    assert len(list(read_frames(output_path))) == 12


def test_writer_merges_concatenated_recordings(tmp_path):
    path = write_video(tmp_path / "a.ts", [render_scene(160, 112, [BOX])] * 12, audio="aac")
    path.write_bytes(path.read_bytes() * 2)
    output_path = write_masked_copy(path)
    assert len(list(read_frames(output_path))) == 24
    assert read_audio(output_path)[1] == pytest.approx(read_audio(path)[1], abs=0.03)
