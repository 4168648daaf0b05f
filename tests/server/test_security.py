"""Authentication, and what the server must not fetch, open, log or send."""

import base64
import socket

import pytest
from support.api_server import IMAGE_PATHS, SMALL_JPEG, TOKEN, run_fake_server

from gpu_lpd.errors import LpdError
from gpu_lpd.server import ServerConfig
from gpu_lpd.server.auth import is_authorized


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_config_requires_token_or_no_auth_beyond_loopback(host):
    with pytest.raises(LpdError, match="GPU_LPD_TOKEN"):
        ServerConfig(host=host)
    assert ServerConfig(host=host, no_auth=True).token is None
    assert TOKEN not in repr(ServerConfig(host=host, token=TOKEN))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_config_needs_no_token_on_loopback(host):
    assert ServerConfig(host=host).token is None


def encode_basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.mark.parametrize(
    "header", [f"Token {TOKEN}", f"bearer  {TOKEN}", encode_basic(f"x:{TOKEN}")]
)
def test_is_authorized_accepts_scheme(header):
    assert is_authorized(header, TOKEN)


@pytest.mark.parametrize(
    "header",
    [
        "",
        "Token",
        TOKEN,
        f"Token {TOKEN[:-1]}",
        "Token é",
        f"Key {TOKEN}",
        "Basic a",
        encode_basic(TOKEN),
    ],
)
def test_is_authorized_rejects_wrong_header(header):
    assert not is_authorized(header, TOKEN)


def test_token_protects_image_routes_and_metrics():
    with run_fake_server(token=TOKEN) as client:
        responses = [client.upload(path) for path in IMAGE_PATHS]
        assert [response.status_code for response in responses] == [401, 401, 403, 401]
        assert list(responses[2].json()) == ["detail"]
        assert responses[3].json()["success"] is False
        paths = ["/metrics", "/healthz", "/", "/openapi.json"]
        assert [client.get(path).status_code for path in paths] == [401, 200, 200, 200]
        client.headers["Authorization"] = f"Token {TOKEN}"
        assert all(client.upload(path).status_code == 200 for path in IMAGE_PATHS)
        assert client.get("/metrics").status_code == 200


@pytest.mark.parametrize("path", IMAGE_PATHS)
def test_upload_url_gets_400_and_is_not_fetched(fake_client, path):
    with socket.create_server(("127.0.0.1", 0)) as mock_server:
        url = f"http://127.0.0.1:{mock_server.getsockname()[1]}/car.jpg"
        for response in (
            fake_client.post(path, data={"upload_url": url}),
            fake_client.post(path, json={"upload_url": url}),
            fake_client.upload(path, upload_url=url),
        ):
            assert response.status_code == 400
            assert "fetches no URL" in response.json()["error"]
        assert fake_client.post(path, data={"upload": url}).status_code == 400
        mock_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            mock_server.accept()


def test_path_in_upload_field_is_not_opened(fake_client, tmp_path):
    (path := tmp_path / "car.jpg").write_bytes(SMALL_JPEG)
    assert fake_client.post("/v1/plate-reader/", data={"upload": str(path)}).status_code == 400


@pytest.mark.parametrize(("method", "status"), [("POST", 200), ("OPTIONS", 405)])
def test_response_has_no_cors_header(fake_client, method, status):
    headers = {"Origin": "http://localhost:1", "Access-Control-Request-Method": "POST"}
    response = fake_client.request(method, "/v1/detect", content=SMALL_JPEG, headers=headers)
    assert response.status_code == status
    assert not any(name.startswith("access-control") for name in response.headers)
