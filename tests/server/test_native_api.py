"""`/v1/detect` and `/v1/redact` return what the commands do."""

import base64
import io
import json
from pathlib import Path

import pytest
from PIL import Image
from PIL.ExifTags import Base
from support.api_server import PLATE_TEXT, SMALL_JPEG, encode_image, render_car
from support.commands import run_cli

ON_ONE_CORE = ["--device", "cpu", "--workers", 1]


def encode_rotated_jpeg():
    exif = Image.Exif()
    exif[Base.Orientation], exif[Base.Make] = 6, "Camera"
    return encode_image(render_car().rotate(90, expand=True), exif=exif, quality=92)


def encode_two_page_tiff():
    return encode_image(
        Image.new("RGB", (64, 48)), "TIFF", save_all=True, append_images=[render_car()]
    )


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("filename", "encode", "media_type"),
    [
        ("été 1.jpg", encode_rotated_jpeg, "application/json"),
        ("pages.tif", encode_two_page_tiff, "application/x-ndjson"),
    ],
)
def test_detect_matches_command_output(real_client, filename, encode, media_type):
    Path(filename).write_bytes(image := encode())
    response = real_client.upload("/v1/detect", image, filename)
    assert response.text == run_cli("detect", filename, "--read", *ON_ONE_CORE).stdout
    assert response.headers["content-type"] == media_type
    assert json.loads(response.text.splitlines()[-1])["plates"][0]["text"] == PLATE_TEXT


@pytest.mark.parametrize(
    ("encode", "media_type", "query", "arguments"),
    [
        (encode_rotated_jpeg, "image/jpeg", "", []),
        (encode_rotated_jpeg, "image/jpeg", "keep_metadata=true", ["--keep-metadata"]),
        (encode_two_page_tiff, "image/tiff", "style=blur&margin=1", ["--style=blur", "--margin=1"]),
    ],
)
def test_redact_matches_command_output(real_client, encode, media_type, query, arguments):
    Path("image").write_bytes(image := encode())
    assert run_cli("redact", "image", "-o", "public", *arguments, *ON_ONE_CORE).exit_code == 0
    response = real_client.post(f"/v1/redact?{query}", content=image)
    assert response.content == Path("public/image").read_bytes()
    assert response.headers["content-type"] == media_type
    assert response.headers["x-plate-count"] == "1"


FORM_HEADERS = {"content-type": 'multipart/form-data; boundary="b"'}
# As .NET's MultipartFormDataContent writes it, with unquoted parameters.
TRUNCATED_FORM = b"--b\r\nContent-Disposition: form-data; name=upload\r\n\r\n" + SMALL_JPEG
BASE64_TEXT = base64.b64encode(SMALL_JPEG).decode()
REQUEST_ENCODINGS = {
    "raw": {"content": SMALL_JPEG},
    "raw-chunked": {"content": [SMALL_JPEG[:99], SMALL_JPEG[99:]]},
    "raw-from-curl": {
        "content": SMALL_JPEG,
        "headers": {"content-type": "application/x-www-form-urlencoded"},
    },
    "unquoted-name": {"content": TRUNCATED_FORM + b"\r\n--b--\r\n", "headers": FORM_HEADERS},
    "file-named-image": {"files": {"image": SMALL_JPEG}},
    "file-without-filename": {"files": {"upload": (None, SMALL_JPEG)}},
    "file-over-1-mb": {"files": {"file": SMALL_JPEG + bytes(2_000_000)}},
    "base64-multipart": {"files": {"upload": (None, base64.encodebytes(SMALL_JPEG))}},
    "base64-url-encoded": {"data": {"upload": BASE64_TEXT.rstrip("=")}},
    "data-url-json": {"json": {"upload": f"data:image/jpeg;base64,{BASE64_TEXT}"}},
}


@pytest.mark.parametrize("encoding", REQUEST_ENCODINGS)
def test_detect_accepts_request_encoding_without_temporary_file(fake_client, encoding, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "missing-directory")
    record = fake_client.post("/v1/detect", **REQUEST_ENCODINGS[encoding]).json()
    assert (record["source"], record["width"], record["height"]) == ("upload", 64, 60)
    assert [plate["text"] for plate in record["plates"]] == ["AB12", None, "XY9"]


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("/v1/detect", {}, "expected 1 image"),
        ("/v1/detect", {"files": {"upload": SMALL_JPEG, "image": SMALL_JPEG}}, "got 2"),
        ("/v1/detect", {"files": {"photo": SMALL_JPEG}}, "field 'upload', not 'photo'"),
        ("/v1/detect", {"content": SMALL_JPEG[:-30]}, "damaged"),
        ("/v1/detect", {"json": [1]}, "must be a JSON object"),
        ("/v1/detect", {"headers": {"content-type": "multipart/form-data"}}, "boundary"),
        ("/v1/detect", {"content": TRUNCATED_FORM, "headers": FORM_HEADERS}, "malformed"),
        ("/v1/redact?style=paint", {"content": SMALL_JPEG}, "paint"),
        ("/v1/redact?margin=nan", {"content": SMALL_JPEG}, "margin must be a number in [0, 10]"),
        ("/v1/redact?keep_metadata=2", {"content": SMALL_JPEG}, "true or false, got '2'"),
        ("/v1/redact?always=0,0,9,9", {"content": SMALL_JPEG}, "unknown field 'always'"),
    ],
)
def test_bad_request_gets_400_with_cause(fake_client, path, options, cause):
    response = fake_client.post(path, **options)
    assert response.status_code == 400
    assert cause in response.json()["error"]


@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "GIF", "BMP", "AVIF"])
def test_redact_keeps_image_format(fake_client, image_format):
    image = encode_image(Image.new("RGB", (16, 16)), image_format)
    response = fake_client.upload("/v1/redact", image)
    assert response.headers["content-type"] == f"image/{image_format.lower()}"
    assert Image.open(io.BytesIO(response.content)).format == image_format
