"""Shared batches and the health check, on a fake GPU."""

from contextlib import ExitStack

import pytest
from support.api_server import FakeMethod, read_status, run_fake_server
from support.commands import wait_until

from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.errors import DeviceError


@pytest.fixture(autouse=True)
def open_cpu_for_redaction(monkeypatch):
    monkeypatch.setattr(
        "gpu_lpd.methods.hog.open_backend", lambda _, *arguments: CpuBackend(*arguments)
    )


def test_concurrent_requests_share_batches_on_two_streams():
    gpu = FakeMethod("cuda:0")
    options = {"max_batch_size": 3, "max_batch_delay_ms": 1000}
    with run_fake_server(gpu, **options) as client, ExitStack() as stack:
        gpu.is_running.clear()
        connections = [stack.enter_context(client.start_upload()) for _ in range(9)]
        wait_until(lambda: len(gpu.batch_sizes) == 2)  # both batches are running
        gpu.is_running.set()
        assert [read_status(connection) for connection in connections] == [200] * 9
        assert (sum(gpu.batch_sizes), max(gpu.batch_sizes)) == (9, 3)
        assert client.get_metric("gpu_lpd_batch_size_sum") == 9
        assert client.get_metric('gpu_lpd_requests_total{endpoint="/v1/detect",status="200"}') == 9


def test_health_check_fails_after_gpu_failure_with_or_without_traffic():
    gpu = FakeMethod("cuda:0")
    with run_fake_server(gpu) as client:
        assert client.get("/healthz").json() == {"status": "ok", "device": "cuda:0"}
        gpu.error = DeviceError("cuda:0 failed: illegal address")
        health = client.get("/healthz")
        assert (health.status_code, health.json()["error"]) == (503, str(gpu.error))
        response = client.upload("/v1/vision/alpr")
        assert (response.status_code, response.json()["success"]) == (503, False)
        gpu.error = None
        assert client.get("/healthz").status_code == 503
        assert client.upload("/v1/detect").status_code == 200
        assert client.get("/healthz").status_code == 200


def test_health_check_fails_while_gpu_hangs(monkeypatch):
    monkeypatch.setattr("gpu_lpd.server.service.PROBE_TIMEOUT_SECONDS", 0.05)
    gpu = FakeMethod("cuda:0")
    with run_fake_server(gpu) as client:
        gpu.is_running.clear()
        for _ in range(3):
            assert "did not respond" in client.get("/healthz").json()["error"]
        gpu.is_running.set()
        wait_until(lambda: gpu.batch_sizes)
        assert gpu.batch_sizes == [1]


def test_unexpected_error_gets_500_in_protocol_format(caplog):
    gpu = FakeMethod("cuda:0")
    with run_fake_server(gpu) as client:
        gpu.error = KeyError("bug")
        response = client.upload("/v1/vision/alpr")
    assert response.json() == {"success": False, "error": "internal server error", "code": 500}
    assert "KeyError: 'bug'" in caplog.text
