"""`PlateReader.annotate_clip`. Most plates hold a given reading, so the recognizer does not run."""

import pytest
from support.detections import (
    FRAME_RATE,
    iter_detections,
    list_track_ids,
    make_gap,
    make_view,
    occlude_right,
)
from support.traffic import TEXTS, render_approach, render_car

from gpu_lpd import PlateReader
from gpu_lpd.reading import Reading
from gpu_lpd.tracking import assign_track_ids

TEXT = TEXTS[0]


@pytest.fixture(scope="module")
def car():
    (image,), (box,) = render_approach(render_car(0), 1)
    return image, box


def annotate_views(views, rate=FRAME_RATE, reader=None, **options):
    reader = reader or PlateReader(second_opinion=False)
    frames = assign_track_ids(iter_detections(views, rate))
    return list(reader.annotate_clip(frames, is_transcribed=True, **options))


def get_final_texts(frames):
    return {plate.track: plate.text for frame in frames for plate in frame.plates}


def test_annotate_clip_runs_recognizer_on_plates_without_text(car):
    assert get_final_texts(annotate_views([make_view(*car)] * 2)) == {1: TEXT}


@pytest.mark.parametrize("rate", [1, 25])
@pytest.mark.parametrize("gap_seconds", [0, 2])
@pytest.mark.parametrize(("text", "score"), [("KLM4823", 0.99), ("BXT7395", 0.6)])
def test_annotate_clip_splits_identical_images_by_text(car, rate, gap_seconds, text, score):
    first, second = make_view(*car, TEXT), make_view(*car, text, score)
    frames = annotate_views([first] * 15 + make_gap(gap_seconds, rate) + [second] * 15, rate)
    plates = [(plate.track, plate.text) for frame in frames for plate in frame.plates]
    assert plates == [(1, TEXT)] * 15 + [(2, text)] * 15


@pytest.mark.parametrize(("score", "frame_count"), [(0.99, 4), (0.7, 50)])
def test_annotate_clip_keeps_track_through_misreadings(car, score, frame_count):
    clear = [make_view(*car, TEXT)] * 20
    views = clear + [make_view(*car, "KLM4823", score)] * frame_count + clear
    assert get_final_texts(annotate_views(views)) == {1: TEXT}


@pytest.mark.parametrize(("has_alternated", "expected_count"), [(True, 1), (False, 2)])
def test_annotate_clip_keeps_track_through_known_misreading(car, has_alternated, expected_count):
    clear, uncertain = [make_view(*car, TEXT)] * 10, [make_view(*car, "KLM4823", 0.8)] * 2
    views = clear + uncertain + clear * has_alternated + [make_view(*car, "KLM4823", 0.95)] * 15
    assert len(set(list_track_ids(annotate_views(views)))) == expected_count


@pytest.mark.parametrize("score", [0.01, 0.999])
@pytest.mark.parametrize("gap_seconds", [0, 2])
@pytest.mark.parametrize(("fragment", "visible_fraction"), [("KL", 0.3), ("KLM4B", 0.7)])
def test_annotate_clip_completes_truncated_text(
    car, score, gap_seconds, fragment, visible_fraction
):
    clear, gap = [make_view(*car, TEXT)] * 15, make_gap(gap_seconds)
    occluded = [make_view(*occlude_right(*car, visible_fraction), fragment, score)] * 30
    for views in (occluded + gap + clear, clear + gap + occluded + gap + clear, clear + occluded):
        assert get_final_texts(annotate_views(views)) == {1: TEXT}


@pytest.mark.parametrize(
    ("frame_count", "gap_seconds", "expected_count"), [(2, 4, 1), (2, 7, 3), (4, 7, 1)]
)
def test_annotate_clip_reidentifies_within_timeout(car, frame_count, gap_seconds, expected_count):
    visible, gap = [make_view(*car, TEXT)] * frame_count, make_gap(gap_seconds, 5)
    frames = annotate_views(visible + gap + visible + gap + visible, 5)
    assert len(set(list_track_ids(frames))) == expected_count


@pytest.mark.parametrize(("is_requested", "expected"), [(True, (("KLM4823", 0.2),)), (False, None)])
def test_annotate_clip_gives_alternatives_on_request(car, is_requested, expected):
    views = [make_view(*car, TEXT, 0.7, (("KLM4823", 0.2),))] * 3
    (plate,) = annotate_views(views, with_alternatives=is_requested)[-1].plates
    assert (plate.text, plate.text_score, plate.alternatives) == (TEXT, 0.7, expected)


@pytest.mark.parametrize(
    ("first_score", "second_score", "expected_count", "expected_text"),
    [(0.95, 0.99, 0, "KLM4823"), (0.8, 0.99, 1, TEXT), (0.8, 0.7, 4, TEXT)],
)
def test_annotate_clip_limits_second_opinions(
    car, monkeypatch, first_score, second_score, expected_count, expected_text
):
    reader, calls = PlateReader(second_opinion=False), []

    def read_plates(image, plates, **_):
        calls.append(plates)
        return [Reading(TEXT, second_score)]

    monkeypatch.setattr(reader, "read_plates", read_plates)
    frames = annotate_views([make_view(*car, "KLM4823", first_score)] * 100, 5, reader)
    assert (len(calls), get_final_texts(frames)) == (expected_count, {1: expected_text})


@pytest.mark.parametrize(("score", "max_call_count"), [(0.99, 2), (0.1, 7 * 4)])
def test_annotate_clip_calls_custom_reader_on_few_frames(car, score, max_call_count):
    calls = []

    def read_lines(lines):
        calls.append(lines)
        return [(TEXT, score)] * len(lines)

    last = annotate_views([make_view(*car)] * 250, reader=PlateReader(reader=read_lines))[-1]
    assert 2 <= len(calls) <= max_call_count
    expected = (TEXT, {1}) if score > 0.9 else (None, set())
    assert (last.plates[0].text, last.settled_track_ids) == expected


def test_annotate_clip_calls_custom_reader_again_when_plate_widens(car, monkeypatch):
    def read_plates(image, plates, **_):
        return [Reading(TEXT if plates[0].box[2] > 90 else TEXT[:-1], 0.999)]

    reader = PlateReader(reader=lambda lines: [])
    monkeypatch.setattr(reader, "read_plates", read_plates)
    views = [make_view(*occlude_right(*car, 0.85))] * 15 + [make_view(*car)] * 15
    frames = annotate_views(views, reader=reader)
    assert (get_final_texts(frames), frames[-1].settled_track_ids) == ({1: TEXT}, {1})
