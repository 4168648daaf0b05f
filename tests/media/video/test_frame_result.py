from types import SimpleNamespace

import pytest

from gpu_lpd import Plate
from gpu_lpd.media.video.frame_result import FrameResult


@pytest.mark.parametrize(
    ("box", "is_inside", "is_fully_visible"),
    [
        ((10, 10, 120, 30), True, True),
        ((0, 50, 120, 30), False, False),
        ((8, 50, 120, 30), True, False),
        ((192, 50, 120, 30), True, False),
        ((50, 205, 120, 30), True, True),  # only the two ends need a margin
        ((50, 115, 30, 120), True, False),
    ],
)
def test_is_fully_visible_requires_margin_at_plate_ends(box, is_inside, is_fully_visible):
    frame = FrameResult(SimpleNamespace(size=(320, 240)), (), frozenset())
    assert frame.is_inside_frame(Plate(box, 1)) == is_inside
    assert frame.is_fully_visible(Plate(box, 1)) == is_fully_visible
