"""Synthetic input for the tracker: frames with given detections, so that no detector runs."""

import av
import cv2
import numpy as np
from support.commands import IMAGE_SIZE
from support.traffic import ROAD_GRAY_LEVEL

from gpu_lpd import Plate
from gpu_lpd.media.video.frames import Orientation, VideoFrame

FRAME_RATE = 25
EMPTY_ROAD = np.full((*IMAGE_SIZE[::-1], 3), ROAD_GRAY_LEVEL, np.uint8)


def make_plate(box, text=None, text_score=0.99, alternatives=()):
    """With a `text`, the plate is as a detector that runs the recognizer returns it."""
    reading = {"text": text, "text_score": text_score, "alternatives": alternatives} if text else {}
    return Plate(tuple(np.rint(box).astype(int).tolist()), 0.9, **reading)


def make_view(image, box, *reading):
    """Return one frame's (image, plates) pair."""
    return image, [make_plate(box, *reading)]


def make_gap(seconds, rate=FRAME_RATE):
    return [(EMPTY_ROAD, [])] * round(seconds * rate)


def iter_detections(views, rate=FRAME_RATE):
    """Yield a (`VideoFrame`, plates) pair for each (BGR image, plates) pair."""
    for index, (image, plates) in enumerate(views):
        av_frame = av.VideoFrame.from_ndarray(
            cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), "yuv420p"
        )
        yield VideoFrame(index, index / rate, av_frame, Orientation()), plates


def list_track_ids(frames):
    return [plate.track for frame in frames for plate in frame.plates]


def occlude_right(image, box, visible_fraction):
    """Return the image with the right end of its plate hidden, and the visible part's box."""
    x, y, width, height = box
    occluded = image.copy()
    occluded[:, round(x + visible_fraction * width) : round(x + 1.2 * width)] = 60
    return occluded, (x, y, visible_fraction * width, height)
