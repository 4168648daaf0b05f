import pytest
from support.fakes import FakeGpuMethod


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fake_gpus(monkeypatch):
    monkeypatch.setattr("gpu_lpd.settings.HogMethod", FakeGpuMethod)
    monkeypatch.setattr(
        "gpu_lpd.backends.cuda.list_supported_devices", lambda: ["cuda:0", "cuda:1"]
    )


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback) as cluster:
        yield cluster
