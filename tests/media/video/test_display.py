"""Interlaced video and non-square pixels."""

import numpy as np
import pytest
from support.interlacing import write_interlaced
from support.videos import truncate_file, write_video

from gpu_lpd import ImageError, Plate
from gpu_lpd.media.video.pixel_aspect import correct_pixel_aspect
from gpu_lpd.media.video.reader import read_frames


def render_bar(left):
    image = np.full((96, 320, 3), 40, np.uint8)
    image[:, left : left + 30] = 220
    return image


@pytest.mark.parametrize("top_first", [True, False])
def test_read_frames_deinterlaces_to_first_field(tmp_path, top_first):
    path = write_interlaced(tmp_path / "a.ts", [render_bar(20 * i) for i in range(12)], top_first)
    frames = list(read_frames(path))
    assert [frame.time for frame in frames] == pytest.approx([i / 25 for i in range(6)])
    for frame in frames[1:]:
        assert np.abs(frame.to_gray() - render_bar(40 * frame.index)[..., 0].astype(int)).mean() < 3


def test_read_frames_flushes_deinterlacer_before_truncation_error(tmp_path):
    path = truncate_file(
        write_interlaced(tmp_path / "a.mkv", [render_bar(4 * i) for i in range(60)]), 0.8
    )
    frames = []
    with pytest.raises(ImageError, match="truncated") as error:
        frames.extend(read_frames(path))
    assert f"{len(frames)} frames" in str(error.value)


@pytest.mark.parametrize(("rotation", "aspect"), [(0, 2), (90, 0.5)])
def test_read_frames_reports_upright_pixel_aspect(tmp_path, rotation, aspect):
    path = write_video(tmp_path / "a.mp4", [render_bar(0)], rotation=rotation, aspect=2)
    assert [frame.pixel_aspect for frame in read_frames(path)] == [aspect]


@pytest.mark.parametrize(
    ("aspect", "shape", "box"),
    [(2, (96, 640), (20, 20, 60, 10)), (0.5, (192, 320), (10, 40, 30, 20))],
)
def test_correct_pixel_aspect_scales_image_and_plates(aspect, shape, box):
    pixels, plates = correct_pixel_aspect(
        render_bar(10), [Plate((10, 20, 30, 10), 0.5, track=3)], aspect
    )
    assert (pixels.shape[:2], plates) == (shape, [Plate(box, 0.5, track=3)])
