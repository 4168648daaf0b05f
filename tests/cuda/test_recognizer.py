"""`recognizer_forward` equals its NumPy reference, for the detections that reach `min_score`."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.parity import SMALL_MODEL, make_mixed_frames, make_noise_frame, plan_frames
from support.recognizers import make_random_recognizer

from gpu_lpd import Detector
from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.backends.cpu.recognizer import compute_plate_logits
from gpu_lpd.backends.cuda import stream_slot
from gpu_lpd.backends.recognition import RECOGNIZED_DTYPE, Recognition
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM

get_recognizer = cache(make_random_recognizer)


def detect(device, frames, min_score=None):
    recognition = None if min_score is None else Recognition(get_recognizer(), min_score)
    backend = open_backend(device, SMALL_MODEL, SMALL_MODEL.stride, recognition)
    return list(backend.detect(frames, plan_frames(SMALL_MODEL, frames)))


def assert_same_results(frames, min_score):
    results = detect("cuda", frames, min_score)
    for actual, expected in zip(results, detect("cpu", frames, min_score), strict=True):
        assert_array_equal(actual, expected, strict=True)
    return results


@pytest.mark.sanitizer
def test_recognizer_reads_only_detections_that_reach_min_score(cupy):
    frames = [make_noise_frame(400, 300), make_noise_frame(3, 3), *make_mixed_frames(2)]
    unfiltered = detect("cpu", frames)
    min_score = int(np.sort(np.concatenate(unfiltered)["score"])[-5])
    results = assert_same_results(frames, min_score)
    for result, detections in zip(results, unfiltered, strict=True):
        assert result.dtype == RECOGNIZED_DTYPE
        assert_array_equal(result["detection"], detections[detections["score"] >= min_score])
    logits = np.concatenate(results)["logits"]
    assert len(logits) == len(np.unique(logits, axis=0)) == 5


def test_logits_equal_those_computed_later_from_reported_corners(cupy):
    frame = make_noise_frame(400, 300)
    plates = Detector(SMALL_MODEL, device="cpu", threshold=0).detect(frame)[:3]
    recognition = Recognition.from_threshold(get_recognizer(), SMALL_MODEL, plates[-1].score)
    (result,) = detect("cuda", [frame], recognition.min_score)
    octaves = build_octaves(frame, plan_frames(SMALL_MODEL, [frame])[0].octave_count)
    corners = np.array([plate.corners for plate in plates])
    assert_array_equal(result["logits"], compute_plate_logits(octaves, corners, get_recognizer()))


def test_recognizer_returns_nothing_when_no_detection_reaches_min_score(cupy):
    assert not any(map(len, assert_same_results(make_mixed_frames(2), MAX_EXACT_SUM + 1)))


def test_batch_runs_again_when_plates_exceed_capacity(cupy, monkeypatch):
    monkeypatch.setattr(stream_slot, "_PLATES_PER_FRAME", 1)
    results = assert_same_results(make_mixed_frames(3), -MAX_EXACT_SUM)
    assert sum(map(len, results)) > 3


def test_recognizer_matches_cpu_for_turing_in_reverse_thread_order(emulate):
    emulate([75]).reverse_order = True
    assert len(assert_same_results(make_mixed_frames(1), -MAX_EXACT_SUM)[0])
