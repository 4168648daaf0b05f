"""The formats of Plate Recognizer and CodeProject.AI, and their unchanged clients."""

from datetime import datetime

import numpy as np
import pytest
from codeprojectai.core import process_image
from PIL import Image
from pyzm.ml.backends.alpr import AlprBackend
from pyzm.models.config import ModelConfig
from support.api_server import (
    PLATE_BOX,
    PLATE_TEXT,
    SMALL_JPEG,
    TIMEOUT_SECONDS,
    TOKEN,
    encode_image,
    render_car,
    run_fake_server,
)

X, Y, WIDTH, HEIGHT = PLATE_BOX
EXPECTED_EDGES = pytest.approx((X, Y, X + WIDTH, Y + HEIGHT), abs=6)


@pytest.fixture(autouse=True)
def bypass_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_pyzm_client_reads_plate(real_client):
    config = ModelConfig(
        alpr_service="plate_recognizer",
        alpr_url=f"{real_client.url}/v1",
        alpr_key="unused",
        options={"platerec_regions": ["us", "gb"], "platerec_config": {"mode": "fast"}},
    )
    [detection] = AlprBackend(config).detect(np.asarray(render_car())[..., ::-1])
    box = detection.bbox
    assert detection.label == f"alpr:{PLATE_TEXT.lower()}"
    assert (box.x1, box.y1, box.x2, box.y2) == EXPECTED_EDGES


@pytest.mark.parametrize("path", ["/v1/vision/alpr", "/v1/image/alpr"])
def test_codeproject_client_reads_plate(real_client, car_jpeg, path):
    response = process_image(real_client.url + path, car_jpeg, 0.4, TIMEOUT_SECONDS)
    [prediction] = response["predictions"]
    assert response["success"] is True
    assert (prediction["plate"], prediction["label"]) == (PLATE_TEXT, f"Plate: {PLATE_TEXT}")
    assert tuple(prediction[key] for key in ("x_min", "y_min", "x_max", "y_max")) == EXPECTED_EDGES


def test_codeproject_client_sends_token_in_url():
    with run_fake_server(token=TOKEN) as client:
        url = f"http://user:{TOKEN}@127.0.0.1:{client.port}/v1/vision/alpr"
        assert process_image(url, SMALL_JPEG, 0.4, TIMEOUT_SECONDS)["success"]


@pytest.mark.parametrize("path", ["/v1/plate-reader", "/v1/plate-reader/"])
def test_plate_reader_reports_candidates_and_omits_illegible_plates(fake_client, path):
    response = fake_client.upload(path, camera_id="gâte", regions=["us", "gb"]).json()
    first, second = response["results"]
    assert first == {
        "plate": "ab12",
        "score": 0.8,
        "dscore": 0.9,
        "box": {"xmin": 10, "ymin": 20, "xmax": 40, "ymax": 28},
        "candidates": [
            {"plate": "ab12", "score": 0.8},
            {"plate": "a812", "score": 0.15},
            {"plate": "ab1", "score": 0.02},
        ],
        "region": {"code": "unknown", "score": 0},
        "vehicle": {"type": "Unknown", "score": 0, "box": dict.fromkeys(first["box"], 0)},
    }
    assert second["candidates"] == [{"plate": "xy9", "score": 0.3}]
    assert response["camera_id"] == "gâte"
    assert datetime.fromisoformat(response["timestamp"]).tzinfo is not None


def test_plate_reader_accepts_home_assistant_fields(fake_client):
    fields = {"mmc": "True", "config": "{}", "timestamp": "2027-01-02T03:04:05Z"}
    first, second = (fake_client.upload("/v1/plate-reader/", **fields).json() for _ in range(2))
    assert first["results"][0]["orientation"] == [{"orientation": "Unknown", "score": 0}]
    assert first["timestamp"] == fields["timestamp"]
    assert first["usage"]["calls"] + 1 == second["usage"]["calls"] < second["usage"]["max_calls"]


@pytest.mark.parametrize("config", ['{"threshold_d": 0.65}', '{"threshold_o": 0.5}'])
def test_plate_reader_applies_config_threshold(fake_client, config):
    results = fake_client.upload("/v1/plate-reader/", config=config).json()["results"]
    assert [result["plate"] for result in results] == ["ab12"]


@pytest.mark.parametrize(
    ("min_confidence", "expected_plates", "message"),
    [
        ("", ["AB12", "XY9"], "Found Plate: AB12, Plate: XY9"),
        ("0.8", ["AB12"], "Found Plate: AB12"),
        ("1", [], "No plates found"),
    ],
)
def test_codeproject_applies_min_confidence(fake_client, min_confidence, expected_plates, message):
    response = fake_client.upload("/v1/vision/alpr", min_confidence=min_confidence).json()
    assert [prediction["plate"] for prediction in response["predictions"]] == expected_plates
    assert (response["success"], response["message"]) == (True, message)


TWO_PAGES = encode_image(
    Image.new("L", (9, 9)), "TIFF", save_all=True, append_images=[Image.new("L", (9, 9))]
)


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/v1/plate-reader/", {"config": "{"}, "config must be a JSON object"),
        ("/v1/plate-reader/", {"config": '{"threshold_d": [1]}'}, "config.threshold_d must be"),
        ("/v1/plate-reader/", {"image": TWO_PAGES}, "2 pages"),
        ("/v1/vision/alpr", {"min_confidence": "40"}, "in [0, 1], got '40'"),
    ],
)
def test_bad_field_gets_400_with_cause(fake_client, path, fields, cause):
    response = fake_client.upload(path, **fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]
