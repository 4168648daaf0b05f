"""`PlateReader(reader=...)`: reading whole plates with an OCR model for lines of text."""

import pickle
import subprocess
import sys
from itertools import cycle, islice

import cv2
import numpy as np
import pytest
from PIL import Image
from support.plate_drawing import LEFT, ONE_ROW, PLATES, TOP, TWO_ROWS, draw_plate

from gpu_lpd import LpdError, Plate
from gpu_lpd.reading import CONFIDENT_SCORE, PlateReader, RapidReader, Reading

SPACED = draw_plate(240, 54, ("HB 47 RNE", 0.5, 44))  # no two characters touch


@pytest.fixture(scope="module")
def reader():
    pytest.importorskip("onnxruntime")
    return PlateReader(reader=RapidReader())


@pytest.mark.parametrize("kind", PLATES)
@pytest.mark.parametrize("start", range(4))
def test_read_accepts_any_first_corner(reader, kind, start):
    (image, plate), text = PLATES[kind]
    corners = plate.corners[start:] + plate.corners[:start]
    (reading,) = reader.read(image, [Plate(plate.box, 1.0, corners)])
    assert (reading.text, reading.score >= CONFIDENT_SCORE) == (text, True)


def test_read_rectifies_perspective(reader):
    image, plate = ONE_ROW
    corners = ((60, 30), (200, 130), (190, 170), (50, 90))
    warp = cv2.getPerspectiveTransform(np.float32(plate.corners), np.float32(corners))
    warped = cv2.warpPerspective(image, warp, (260, 220))
    assert reader.read(warped, [Plate((50, 30, 150, 140), 1.0, corners)])[0].text == "KT47RXE"


def test_read_many_accepts_every_image_type(reader, tmp_path):
    image, plate = ONE_ROW
    Image.fromarray(image).save(tmp_path / "a.png")
    kinds = [
        tmp_path / "a.png",
        Image.fromarray(image),
        cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA),
    ]
    pairs = [(TWO_ROWS[0], [TWO_ROWS[1]]), ("never opened.jpg", []), *((k, [plate]) for k in kinds)]
    square, none, *rest = pickle.loads(pickle.dumps(reader)).read_many(pairs)
    assert (square[0].text, none, rest) == ("MH74253", [], [reader.read(image, [plate])] * 3)


def test_read_gives_no_text_for_illegible_plate(reader):
    image, plate = ONE_ROW
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    pairs = [(p, [plate]) for p in (cv2.GaussianBlur(image, (0, 0), 14), noise, image * 0)]
    pairs += [(image, [Plate(box, 1.0)]) for box in [(0, 0, 1, 1), (70, 80, 200, 2)]]
    assert reader.read_many(pairs) == [[Reading(None, 0.0)]] * 5


def test_plate_at_image_edge_is_never_confident(reader):
    image, _ = ONE_ROW
    (truncated,) = reader.read(image[:, LEFT + 82 :], [Plate((0, TOP, 158, 54), 1.0)])
    assert (truncated.text, truncated.score <= 0.5) == ("47RXE", True)
    plate_crop = image[TOP : TOP + 54, LEFT : LEFT + 240]
    assert reader.read(plate_crop, [Plate((0, 0, 240, 54), 1.0)])[0].score >= CONFIDENT_SCORE


@pytest.mark.parametrize("gap", [4, 14])
def test_truncated_plate_is_never_confident_when_box_ends_before_edge(reader, gap):
    image, _ = ONE_ROW
    (truncated,) = reader.read(image[:, LEFT + 82 :], [Plate((gap, TOP, 158 - gap, 54), 1.0)])
    assert (truncated.text, truncated.score <= 0.5) == ("47RXE", True)


@pytest.mark.parametrize("box", [(LEFT + 48, TOP, 192, 54), (LEFT, TOP, 168, 54)])
def test_read_includes_characters_outside_box(reader, box):
    assert reader.read(SPACED[0], [Plate(box, 1.0)])[0].text == "HB47RNE"


@pytest.mark.parametrize(("longer", "text"), [(("XAB12", 0.6), "XAB12"), (("XAB12", 0.4), "AB12")])
def test_extended_crop_needs_half_of_original_score(longer, text):
    reader = make_scripted_reader([("AB12", 1.0), longer], [longer], [("", 0)])
    assert reader.read(SPACED[0], [Plate((LEFT + 48, TOP, 192, 54), 1.0)])[0].text == text


def test_custom_reader_gets_all_rows_in_one_batch():
    calls = []

    def read(lines):
        calls.append([(line.shape[0], line.shape[2], line.dtype) for line in lines])
        return [("0b-1", 1.0), ("xy", 0.995), ("i2", 0.99)]

    reader = PlateReader(patterns=["AA9", "AA99"], reader=read)
    readings = reader.read_many([(image, [plate]) for image, plate in (ONE_ROW, TWO_ROWS)])
    assert readings == [[Reading("OB1", 1.0)], [Reading("XY12", 0.985)]]
    assert calls == [[(48, 3, np.uint8)] * 3]
    with pytest.raises(LpdError, match="3 results for 1 lines"):
        reader.read(ONE_ROW[0], [ONE_ROW[1]])


def test_rapid_reader_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    with pytest.raises(LpdError, match="needs the ocr extra"):
        RapidReader()


def test_constructor_does_not_import_onnxruntime(reader):
    code = "import sys, gpu_lpd.reading as r; r.PlateReader(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnxruntime", "rapidocr", "gpu_lpd.jobs"} & set(modules)


def make_scripted_reader(*calls):
    """Return a reader whose nth call cycles through `calls[n]`, one result per line."""
    results = iter(calls)
    return PlateReader(reader=lambda lines: list(islice(cycle(next(results)), len(lines))))


def test_low_score_needs_consensus_of_variants():
    image, plate = ONE_ROW
    consistent = make_scripted_reader([("AB12", 0.25)], [("AB12", 0.25)], [("", 0)])
    assert consistent.read(image, [plate]) == [Reading("AB12", 0.25)]
    others = ([(f"{start}{n}", 0.25) for n in range(3)] for start in ("CD", "EF"))
    inconsistent = make_scripted_reader([("AB12", 0.25)], *others, [("", 0)])
    assert inconsistent.read(image, [plate]) == [Reading(None, 0.0)]


def test_tiebreak_variants_are_read_only_when_needed():
    image, plate = ONE_ROW
    uncertain = make_scripted_reader([("AB12", 0.6)], [("AB12", 0.6)], [("", 0)])
    assert uncertain.read(image, [plate]) == [Reading("AB12", 0.6)]
    overconfident = make_scripted_reader(
        [("AB12", 0.95)], [("AB12", 0.95)], [("B12", 0.95)], [("", 0)]
    )
    assert overconfident.read(image, [plate])[0].score < 0.9
    split = [("AB13", 0.9)], [("AB13", 0.9), ("AB13", 0.9), ("AB12", 0.9)]
    outvoted = make_scripted_reader(*split, [("AB12", 0.9)], [("", 0)])
    assert outvoted.read(image, [plate])[0].text == "AB12"


@pytest.mark.parametrize(
    ("decluttered", "text"),
    [
        ([("AB12", 0.95), ("AB12", 0.9)], "AB12"),
        ([("AB12", 0.8), ("AB12", 0.8)], "ABL12"),  # their scores are no higher
        ([("AB12", 0.95), ("ABL12", 0.5)], "ABL12"),  # only one lacks it
        ([("BL12", 0.95), ("BL12", 0.9)], "ABL12"),  # it is at an end
    ],
)
def test_decluttered_variants_remove_inner_emblem(decluttered, text):
    unmodified = [("ABL12", 0.85)]
    (reading,) = make_scripted_reader(
        unmodified, decluttered + unmodified, unmodified, [("", 0)]
    ).read(ONE_ROW[0], [ONE_ROW[1]])
    assert (reading.text, reading.score < CONFIDENT_SCORE) == (text, True)


def test_confident_small_character_is_kept():
    unmodified, decluttered = [("056M735", 0.95)], [("056735", 1.0)] * 2
    reader = make_scripted_reader(unmodified, decluttered + unmodified, unmodified, [("", 0)])
    assert reader.read(ONE_ROW[0], [ONE_ROW[1]])[0].text == "056M735"


def test_disagreeing_variants_do_not_favor_rotated_reading():
    upright = [("6TIX874", 0.6)], *([(f"6TIX8{k}{n}", 0.5) for n in range(3)] for k in (7, 8))
    reader = make_scripted_reader(*upright, [("728X119", 0.6)], [("728X119", 0.6)])
    assert reader.read(ONE_ROW[0], [ONE_ROW[1]])[0].text == "6TIX874"


@pytest.mark.parametrize(("upper", "text"), [("TEXAS", "7HK392"), ("MH12", "MH127HK392")])
def test_small_row_of_letters_is_skipped_as_region_name(upper, text):
    image, plate = draw_plate(200, 110, (upper, 0.25, 34), ("7HK 392", 0.68, 52))
    assert (
        make_scripted_reader([(upper, 1.0), ("7HK392", 1.0)]).read(image, [plate])[0].text == text
    )
