import pytest

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.tracking import TrackerConfig
from gpu_lpd.tracking.association import MotionAssociator


def make_plate(x, y=100, width=80):
    return Plate((round(x), round(y), round(width), round(width / 4)), 0.9)


def associate_frames(frames, interval=0.04, **parameters):
    associator = MotionAssociator(TrackerConfig(**parameters))
    return [associator.update(i * interval, plates) for i, plates in enumerate(frames)]


@pytest.mark.parametrize(("step", "interval"), [(0, 0.04), (5, 0.04), (110, 0.04), (150, 2)])
def test_update_keeps_id_at_any_speed_and_frame_rate(step, interval):
    frames = [[make_plate(i * step, width=80 * 1.05**i)] for i in range(12)]
    assert associate_frames(frames, interval) == [[1]] * 12


def test_update_ignores_detection_order():
    frames = [[make_plate(10 * i), make_plate(10 * i, y=140)][:: (-1) ** i] for i in range(4)]
    assert associate_frames(frames) == [[1, 2], [2, 1], [1, 2], [2, 1]]


def test_update_keeps_ids_of_crossing_plates():
    frames = [[make_plate(30 * i), make_plate(615 - 30 * i, y=108)] for i in range(20)]
    assert associate_frames(frames) == [[1, 2]] * 20


@pytest.mark.parametrize(("timeout_seconds", "expected_id"), [(1, 1), (0.3, 2)])
def test_update_bridges_gap_within_timeout(timeout_seconds, expected_id):
    frames = [[] if 5 <= i < 20 else [make_plate(30 * i)] for i in range(22)]
    motion_ids = associate_frames(frames, motion_timeout_seconds=timeout_seconds)
    assert motion_ids[20:] == [[expected_id]] * 2


def test_update_assigns_new_id_outside_gates():
    assert associate_frames([[make_plate(0)], *[[]] * 30, [make_plate(0)]])[-1] == [2]
    assert associate_frames([[make_plate(0)], [make_plate(500)]])[-1] == [2]
    assert associate_frames([[make_plate(100)], [make_plate(20, width=240)]])[-1] == [2]


def test_update_does_not_link_new_plate_to_nearby_false_positive():
    plates = [make_plate(x, width=width) for x, width in ((290, 78), (430, 47), (422, 50))]
    assert associate_frames([plates[:1], [], plates[1:2], plates[2:]]) == [[1], [], [2], [2]]


def test_update_removes_expired_ids():
    associator = MotionAssociator()
    for i in range(200):
        associator.update(i * 0.4, [make_plate(1000 * i)])
    assert list(associator.active_ids) == [198, 199, 200]
