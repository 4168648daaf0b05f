"""Tracking by motion and appearance."""

import numpy as np
import pytest
from support.detections import (
    FRAME_RATE,
    iter_detections,
    list_track_ids,
    make_gap,
    make_plate,
    make_view,
    occlude_right,
)
from support.traffic import render_approach, render_car, render_six_cars

from gpu_lpd import ImageError
from gpu_lpd.tracking import assign_track_ids


@pytest.fixture(scope="module")
def cars():
    return [render_car(index) for index in range(6)]


def render_views(car, count, growth=1):
    return list(map(make_view, *render_approach(car, count, growth=growth)))


def track_views(views, rate=FRAME_RATE):
    return list_track_ids(assign_track_ids(iter_detections(views, rate)))


@pytest.mark.parametrize("rate", [2, 10])
def test_tracker_gives_six_cars_six_ids(cars, rate):
    images, _, boxes = render_six_cars(cars, rate=rate)
    views = [(i, [] if b is None else [make_plate(b)]) for i, b in zip(images, boxes, strict=True)]
    track_ids = track_views(views, rate)
    assert track_ids == sorted(track_ids)
    assert [track_ids.count(track_id) for track_id in (1, 2, 4, 5, 6, 7)] == [*[rate] * 5, 0]


@pytest.mark.parametrize("gap_seconds", [0, 0.2, 0.6, 2, 7])
def test_tracker_splits_at_first_frame_of_replacing_car(cars, gap_seconds):
    views = [view for car in cars for view in render_views(car, 1) * 15 + make_gap(gap_seconds)]
    assert track_views(views) == np.repeat(range(1, 7), 15).tolist()


@pytest.mark.parametrize(("gap_seconds", "expected_id"), [(0.6, 1), (1.4, 1), (2.8, 1), (3.5, 2)])
def test_tracker_reidentifies_gradually_emerging_plate(cars, gap_seconds, expected_id):
    images, boxes = render_approach(cars[0], 24)
    for step in range(5):
        images[11 - step][:, : 170 - 12 * step] = images[12 + step][:, 150 + 12 * step :] = 20
    views = list(map(make_view, images, boxes))
    track_ids = track_views(views[:12] + make_gap(gap_seconds) + views[12:])
    assert track_ids == [1] * 12 + [expected_id] * 12


def test_tracker_keeps_id_behind_moving_occluder(cars):
    images, boxes = render_approach(cars[0], 40)
    for step, image in enumerate(images[5:35]):
        image[:, 80 + 5 * step : 105 + 5 * step] = 20
    assert set(track_views(map(make_view, images, boxes))) == {1}


@pytest.mark.parametrize("rate", [2, 25])
@pytest.mark.parametrize("visible_fraction", [0.45, 0.6, 0.8])
def test_tracker_keeps_id_of_truncated_plate(cars, rate, visible_fraction):
    (image,), (box,) = render_approach(cars[0], 1)
    clear, occluded = make_view(image, box), make_view(*occlude_right(image, box, visible_fraction))
    assert set(track_views([occluded] * 15 + [clear] * 15, rate)) == {1}
    assert set(track_views([clear] * 15 + [occluded] * 15 + [clear] * 15, rate)) == {1}


def test_tracker_reidentifies_plate_that_emerges_slowly(cars):
    (image,), (box,) = render_approach(cars[0], 1)
    clear, half = make_view(image, box), make_view(*occlude_right(image, box, 0.5))
    covered = make_view(np.full_like(image, 60), box)
    views = [clear] * 10 + [covered] * 2 + make_gap(1.5) + [half] * 25 + [clear] * 10
    assert set(track_views(views)) == {1}


@pytest.mark.parametrize(("gap_seconds", "expected_ids"), [(7, {1}), (61, {1, 2, 3})])
def test_tracker_keeps_occluded_stationary_plate_until_timeout(cars, gap_seconds, expected_ids):
    parked, gap = render_views(cars[0], 1) * 3, make_gap(gap_seconds, 2)
    assert set(track_views(parked + gap + parked + gap + parked, 2)) == expected_ids


def test_tracker_ends_stationary_track_once_another_car_stops_there(cars):
    first, second = (render_views(car, 1) * 10 for car in cars[:2])
    assert track_views(first + second + first, 2) == [1] * 10 + [2] * 10 + [3] * 10


def test_tracker_gives_identical_plates_in_one_frame_distinct_ids(cars):
    ((image, (left,)),) = render_views(cars[0], 1)
    right = left.translate(image.shape[1], 0)
    detections = [[left]] * 3 + [[right]] * 3 + [[left, right]] * 15
    *_, last = assign_track_ids(iter_detections((np.hstack([image] * 2), p) for p in detections))
    assert sorted(last.plates_by_track) == [1, 2]


@pytest.mark.parametrize(("frame_count", "expected_ids"), [(2, set()), (20, {1})])
def test_tracker_settles_only_stationary_track_after_timeout(cars, frame_count, expected_ids):
    views = render_views(cars[0], 1) * frame_count + make_gap(3.2)
    frames = list(assign_track_ids(iter_detections(views)))
    assert (frames[-8].active_track_ids, frames[-8].settled_track_ids) == ({1}, set())
    assert frames[-1].active_track_ids == frames[-1].settled_track_ids == expected_ids


def test_tracker_yields_delayed_frames_before_decode_error(cars):
    def iter_truncated_file():
        views = render_views(cars[0], 2) + make_gap(0.6) + render_views(cars[1], 2)
        yield from iter_detections(views)
        raise ImageError("truncated")

    frames = []
    with pytest.raises(ImageError):
        frames.extend(assign_track_ids(iter_truncated_file()))
    assert list_track_ids(frames) == [1, 1, 2, 2]
