"""`PlateReader` with the built-in recognizer."""

import io
import pickle
import sys
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import Image
from support.emulator import Emulator
from support.plate_drawing import LEFT, ONE_ROW, PLATES, TOP
from support.recognizers import make_random_recognizer
from support.scenes import render_scene

from gpu_lpd import Detector, LpdError, Plate, PlateReader, Settings
from gpu_lpd.reading import CONFIDENT_SCORE, RapidReader
from gpu_lpd.reading.plate_images import PlateImage
from gpu_lpd.reading.texts import ILLEGIBLE

READER = PlateReader(second_opinion=False)
SCENE = render_scene(320, 240, [(100, 130, 120, 30)], texts=["KDE 4729"])


@pytest.mark.parametrize("kind", PLATES)
def test_read_gives_text_of_drawn_plate(kind):
    (image, plate), text = PLATES[kind]
    assert READER.read(image, [plate])[0].text == text


@pytest.mark.parametrize("first_corner", [1, 2, 3])
def test_read_rotates_plate_whose_corners_start_elsewhere(first_corner):
    image, plate = ONE_ROW
    corners = plate.corners[first_corner:] + plate.corners[:first_corner]
    assert READER.read(image, [Plate(plate.box, 1.0, corners)]) == READER.read(image, [plate])


def test_read_accepts_every_image_type(tmp_path):
    image, plate = ONE_ROW
    Image.fromarray(image).save(path := tmp_path / "a.png")
    bgra = cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA)
    inputs = [path, path.read_bytes(), io.BytesIO(path.read_bytes()), Image.fromarray(image), bgra]
    pairs = [("never opened.jpg", []), *((each, [plate]) for each in inputs)]
    readings = pickle.loads(pickle.dumps(READER)).read_many(pairs)
    assert readings == [[], *[READER.read(image, [plate])] * len(inputs)]


def test_read_rewinds_file_that_detector_has_read():
    file, detector = io.BytesIO(cv2.imencode(".png", SCENE)[1]), Detector(device="cpu")
    assert [plate.text for plate in READER.annotate(file, detector.detect(file))] == ["KDE4729"]


@pytest.mark.parametrize("second_opinion", [False, True])
def test_text_that_matches_no_pattern_scores_at_most_half(second_opinion):
    reader = PlateReader(patterns="999", second_opinion=second_opinion)
    (reading,) = reader.read(ONE_ROW[0], [ONE_ROW[1]])
    assert (reading.text, 0.4 < reading.score <= 0.5) == ("KT47RXE", True)


def test_read_gives_no_text_for_illegible_plate():
    image, plate = ONE_ROW
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    pairs = [(each, [plate]) for each in (cv2.GaussianBlur(image, (0, 0), 14), noise, image * 0)]
    pairs += [(image, [Plate(box, 1.0)]) for box in [(0, 0, 1, 1), (70, 80, 200, 2)]]
    assert READER.read_many(pairs) == [[ILLEGIBLE]] * 5


@pytest.mark.parametrize("second_opinion", [False, True])
def test_truncated_plate_is_never_confident(second_opinion):
    reader, (image, plate) = PlateReader(second_opinion=second_opinion), ONE_ROW
    (at_edge,) = reader.read(image[:, LEFT + 82 :], [Plate((0, TOP, 158, 54), 1.0)])
    occluded = image.copy()
    occluded[:, LEFT + 150 :] = 40
    (half_hidden,) = reader.read(occluded, [plate])
    assert max(at_edge.score, half_hidden.score) <= 0.5


def test_base_install_reads_with_recognizer_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    reader = PlateReader()
    assert reader.description == "the recognizer alone"
    assert reader.read(ONE_ROW[0], [ONE_ROW[1]])[0].text == "KT47RXE"


def test_second_opinion_is_requested_only_for_uncertain_reading(monkeypatch):
    pytest.importorskip("onnxruntime")
    plates = Detector(device="cpu").detect(SCENE)
    (confident,) = READER.read(SCENE, plates)
    assert confident.score >= CONFIDENT_SCORE
    untrained = PlateReader(recognizer=make_random_recognizer())
    assert untrained.read(SCENE, plates)[0].text == "KDE4729"
    monkeypatch.setattr(RapidReader, "__call__", Mock(side_effect=AssertionError))
    assert PlateReader().read(SCENE, plates) == [confident]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_detector_with_recognition_reads_without_second_decode(monkeypatch, device):
    monkeypatch.setitem(sys.modules, "cupy", Emulator())
    settings = READER.add_recognition(Settings.of(min_width=80))
    plates = Detector(settings, device=device).detect(SCENE)
    never_decoded = PlateImage(Mock(side_effect=AssertionError), Mock(side_effect=AssertionError))
    readings = READER.read_plates(never_decoded, plates, is_transcribed=True)
    assert [reading.text for reading in readings] == ["KDE4729"]
    assert readings == READER.read(SCENE, Detector(device="cpu", min_width=80).detect(SCENE))


def test_reader_and_recognizer_are_mutually_exclusive():
    with pytest.raises(LpdError, match="either reader or recognizer"):
        PlateReader(reader=list, recognizer=make_random_recognizer())
