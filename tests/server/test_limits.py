"""Size limits, overload, slow clients and disconnects."""

import gc
import socket
import tracemalloc
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from PIL import Image
from support.api_server import (
    IMAGE_PATHS,
    FakeMethod,
    encode_image,
    read_status,
    run_fake_server,
)
from support.commands import wait_until

from gpu_lpd.server.connections import MAX_HEADER_BYTES


def count_bytes_until_closed(connection):
    byte_count = 0
    with suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            byte_count += len(chunk)
    return byte_count


@pytest.mark.parametrize("path", IMAGE_PATHS)
def test_large_body_gets_413_with_or_without_content_length(fake_client, path):
    for content in (bytes(3_000_001), [bytes(1_000_001)] * 3):
        response = fake_client.post(path, content=content)
        assert response.status_code == 413
        assert "exceeds 3 MB" in response.json()["error"]


def test_large_content_length_gets_413_before_body_is_sent(fake_client):
    with fake_client.start_upload(b"", content_length=10**12) as connection:
        assert read_status(connection) == 413


@pytest.mark.parametrize("path", ["/v1/detect", "/v1/redact"])
@pytest.mark.parametrize(
    ("page_sizes", "cause"),
    [
        ([(1001, 1000)], "1.001 megapixels or more, and the limit is 1"),
        ([(800, 800)] * 2, "1.28 megapixels"),
        ([(8, 8)] * 101, "101 pages, and the limit is 100"),
    ],
)
def test_large_image_gets_400(fake_client, path, page_sizes, cause):
    first, *others = (Image.new("1", size) for size in page_sizes)
    response = fake_client.upload(
        path, encode_image(first, "TIFF", save_all=True, append_images=others)
    )
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_large_headers_get_400(fake_client):
    with fake_client.open_socket() as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: ".ljust(MAX_HEADER_BYTES + 1, b"a"))
        assert read_status(connection) == 400


def test_full_queue_gets_429_until_queued_client_disconnects():
    method = FakeMethod()
    with run_fake_server(method, max_queue_size=1) as client, ExitStack() as stack:
        method.is_running.clear()
        running = stack.enter_context(client.start_upload())
        wait_until(lambda: method.batch_sizes)
        with client.start_upload():
            wait_until(lambda: client.get_metric("gpu_lpd_queue_size") == 1)
            responses = [client.upload(path) for path in IMAGE_PATHS]
            assert {(r.status_code, r.headers["retry-after"]) for r in responses} == {(429, "1")}
            assert [next(iter(r.json())) for r in responses] == [
                "error",
                "error",
                "detail",
                "success",
            ]
            assert client.get("/healthz").status_code == 200
        disconnects = 'gpu_lpd_requests_total{endpoint="/v1/detect",status="499"}'
        wait_until(lambda: client.get_metric(disconnects) == 1)
        queued = stack.enter_context(client.start_upload())
        wait_until(lambda: client.get_metric("gpu_lpd_queue_size") == 1)
        method.is_running.set()
        assert [read_status(running), read_status(queued)] == [200, 200]
        assert method.batch_sizes == [1, 1]
        assert client.get_metric("gpu_lpd_buffered_bytes") == 0


def test_stalled_uploads_take_no_queue_slot_and_are_evicted_oldest_first():
    with run_fake_server(max_queue_size=1, max_body_mb=0.01) as client:
        with ExitStack() as stack:
            stalled = []
            for _ in range(8):
                stalled.append(
                    stack.enter_context(client.start_upload(bytes(9999), content_length=10_000))
                )
                wait_until(
                    lambda: client.get_metric("gpu_lpd_buffered_bytes") == 9999 * len(stalled)
                )
            assert client.upload("/v1/detect").status_code == 200
            assert read_status(stalled[0]) == 429
            assert client.get_metric("gpu_lpd_buffered_bytes") == 9999 * 7
        wait_until(lambda: client.get_metric("gpu_lpd_buffered_bytes") == 0)


def test_client_timeout_ends_stalled_connections_but_not_running_request():
    method = FakeMethod()
    with run_fake_server(method, client_timeout=1) as client:
        method.is_running.clear()
        with (
            client.start_upload() as running,
            client.start_upload(b"x", content_length=2) as stalled_in_body,
            client.open_socket() as stalled_in_headers,
            client.open_socket() as silent,
        ):
            stalled_in_headers.sendall(b"POST /v1/detect HTTP/1.1\r\nHo")
            assert read_status(stalled_in_body) == 408
            assert count_bytes_until_closed(stalled_in_headers) == 0
            assert count_bytes_until_closed(silent) == 0
            method.is_running.set()
            assert read_status(running) == 200


def test_max_connections_closes_oldest_waiting_connection_but_not_running_request():
    method = FakeMethod()
    with run_fake_server(method, max_connections=2) as client:
        method.is_running.clear()
        with client.start_upload() as running:
            wait_until(lambda: method.batch_sizes)
            with client.open_socket() as silent:
                assert client.get("/healthz").status_code == 200
                assert count_bytes_until_closed(silent) == 0
            method.is_running.set()
            assert read_status(running) == 200


def test_unread_responses_are_dropped_oldest_first_above_buffer_limit(monkeypatch):
    from gpu_lpd.server.pipeline import Pipeline, RedactedImage

    image = RedactedImage(bytes(20_000_000), "image/png", 0)  # more than the sockets' buffers
    monkeypatch.setattr(Pipeline, "redact_image", lambda *args, **kwargs: image)
    with (
        run_fake_server(max_body_mb=0.01) as client,
        client.start_upload(path="/v1/redact") as unread,
    ):
        assert unread.recv(1, socket.MSG_PEEK)
        assert client.upload("/v1/redact").content == image.data
        assert count_bytes_until_closed(unread) < len(image.data)


@pytest.mark.parametrize("is_valid", [True, False])
def test_body_is_freed_without_garbage_collector(fake_client, is_valid):
    noise = np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8)
    body = encode_image(Image.fromarray(noise), "BMP")[: None if is_valid else -1000]
    with ExitStack() as stack:
        stack.callback(gc.enable)
        stack.callback(tracemalloc.stop)
        gc.disable()
        tracemalloc.start()
        for _ in range(10):
            with fake_client.start_upload(body) as connection:
                assert read_status(connection) == (200 if is_valid else 400)
        assert tracemalloc.get_traced_memory()[0] < 5 * len(body)
