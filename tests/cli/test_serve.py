"""`gpu-lpd serve` as a process: options, signals, worker crashes and the Docker health check."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.api_server import (
    PLATE_TEXT,
    TIMEOUT_SECONDS,
    TOKEN,
    encode_image,
    read_status,
    render_car,
    run_fake_server,
    run_server_process,
)
from support.commands import run_cli, wait_until

from gpu_lpd.cli.serve import command
from gpu_lpd.server import ServerConfig


@pytest.fixture
def serve_calls(monkeypatch):
    """Replace `serve`, so that no test of the options listens on any address."""
    calls = []
    monkeypatch.setattr("gpu_lpd.server.serve", lambda config, **rest: calls.append((config, rest)))
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    return calls


def test_serve_defaults_match_config_and_help(serve_calls):
    assert run_cli("serve").exit_code == 0
    assert serve_calls[0][0] == ServerConfig(host="127.0.0.1")
    for option in command.params:
        if match := re.search(r"default (\d+)\.", option.help):
            assert int(match[1]) == getattr(ServerConfig, option.name)


def test_serve_reads_options_from_environment(serve_calls, monkeypatch):
    variables = {"HOST": "0.0.0.0", "NO_AUTH": "1", "PORT": "1", "MAX_BODY_MB": "2", "TOKEN": ""}
    for name, value in (variables | {"THRESHOLD": "0.25", "REGION": "0,0,9,9 9,9,9,9"}).items():
        monkeypatch.setenv(f"GPU_LPD_{name}", value)
    assert run_cli("serve", "--port", 2).exit_code == 0
    [(config, rest)] = serve_calls
    assert config == ServerConfig(host="0.0.0.0", no_auth=True, port=2, max_body_mb=2)
    assert rest["settings"].threshold == 0.25
    assert rest["settings"].region is not None
    assert all(option.envvar.startswith("GPU_LPD_") for option in command.params)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "--no-auth"),
        (["--token", TOKEN, "--no-auth"], "conflicts"),
        (["--token", f"{TOKEN} é"], "printable ASCII"),
        (["--token", ""], "printable ASCII"),
        (["--max-queue-size", "0"], "--max-queue-size must be in [1, 10000], got 0"),
        (["--client-timeout", "nan"], "--client-timeout must be in"),
    ],
)
def test_serve_rejects_bad_options(serve_calls, arguments, cause):
    result = run_cli("serve", *arguments)
    assert (result.exit_code, serve_calls) == (2, [])
    assert cause in result.stderr
    assert TOKEN not in result.stderr


def test_serve_reports_port_in_use(monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_cli("serve", "--port", listener.getsockname()[1])
    assert result.exit_code == 2
    assert "cannot listen on --host 127.0.0.1" in result.stderr


def test_serve_reports_missing_extra(monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    monkeypatch.delitem(sys.modules, "gpu_lpd.server.runner")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in run_cli("serve", "--port", 0).stderr


def test_serve_survives_worker_crash_and_finishes_requests_after_sigterm(tmp_path):
    image = encode_image(render_car())
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with run_server_process("--workers=2", cwd=tmp_path, env=environment) as (process, client):
        server = psutil.Process(process.pid)
        for worker in server.children():
            worker.kill()
        assert client.upload("/v1/detect", image).json()["plates"][0]["text"] == PLATE_TEXT
        workers = server.children()
        with client.start_upload(image[:100], content_length=len(image)) as connection:
            wait_until(lambda: client.get_metric("gpu_lpd_buffered_bytes") == 100)
            process.terminate()
            wait_until(
                lambda: all(c.status != psutil.CONN_LISTEN for c in server.net_connections())
            )
            connection.sendall(image[100:])
            assert read_status(connection) == 200
        assert process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM
        assert not any(worker.is_running() for worker in workers)
        assert process.stderr.read() == ""
    assert list(tmp_path.iterdir()) == []


def test_dockerfile_health_check_follows_server():
    dockerfile = (Path(__file__).parents[2] / "Dockerfile.cuda").read_text().replace("\\\n", "")
    [script] = re.findall(r'^HEALTHCHECK .* python -c "(.*)"$', dockerfile, re.M)

    def run_health_check(port):
        environment = os.environ | {"GPU_LPD_PORT": str(port)}
        return subprocess.run([sys.executable, "-c", script], env=environment).returncode

    with run_fake_server(token=TOKEN) as client, pytest.MonkeyPatch.context() as monkeypatch:
        assert run_health_check(client.port) == 0

        async def report_failure(self):
            return "cuda:0 failed"

        monkeypatch.setattr("gpu_lpd.server.service.InferenceService.check_health", report_failure)
        assert run_health_check(client.port) == 1
