"""Threads, worker processes, GPUs and Dask all produce the same bytes as a single process."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from PIL import Image
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_cli,
    run_detect,
    start_cli,
    wait_until,
    write_test_image,
    write_test_images,
)
from support.fakes import BlockingAction, CrashAction, FakeGpuBackend, WritePidAction
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.errors import ImageError
from gpu_lpd.jobs.batch import run_job
from gpu_lpd.utils.prefetch import prefetch, prefetch_in_thread


@pytest.fixture
def reference_outputs():
    """Write images, a video and a corrupt file; return the outputs of a single process."""
    write_test_images("photos", 7)
    Path("photos/03.jpg").write_bytes(b"\xff\xd8\xff")
    write_video("photos/04.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 4)
    return run_and_read_outputs("one")


def run_and_read_outputs(directory, *arguments):
    result = run_detect(
        "photos", "--crops", f"{directory}/crops", "--draw", f"{directory}/marked", *arguments
    )
    return result.exit_code, result.stdout, read_directory_tree(directory)


def read_batch_sizes(device):
    return [int(size) for size in Path(f"{device}.log").read_text().split()]


def test_workers_give_same_bytes(reference_outputs):
    assert run_and_read_outputs("two", "--workers", 2) == reference_outputs


@pytest.mark.parametrize("workers", [1, 2])
def test_malformed_metadata_prints_no_warning(workers):
    for name in ("a.jpg", "b.jpg"):
        Image.new("L", (8, 8)).save(name, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02")
    with start_cli("a.jpg", "b.jpg", "--workers", workers) as process:
        assert "Warning" not in process.stderr.read()
    assert process.returncode == 0


def test_gpu_receives_batches_and_gives_same_bytes(reference_outputs, fake_gpus):
    assert run_and_read_outputs("gpu", "--device", "cuda", "--workers", 4) == reference_outputs
    assert read_batch_sizes("cuda:0") == [3, 1, 3, 1, 2]


def test_cuda_all_uses_every_gpu(reference_outputs, fake_gpus):
    assert run_and_read_outputs("fake_gpus", "--device", "cuda:all") == reference_outputs
    assert read_batch_sizes("cuda:0")
    assert read_batch_sizes("cuda:1")


def test_cuda_all_uses_only_supported_gpus(fake_gpus, monkeypatch):
    monkeypatch.setattr(
        "gpu_lpd.backends.cuda.list_supported_devices", lambda: ["cuda:1", "cuda:3"]
    )
    write_test_images("photos", 2)
    assert "Device: cuda:1, cuda:3\n" in run_detect("photos", "--device", "cuda:all").stderr


def test_single_video_uses_one_gpu(fake_gpus):
    write_video("a.mp4", [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)
    assert "Device: cuda:0\n" in run_detect("a.mp4", "--device", "cuda:all").stderr


@pytest.mark.parametrize("fixture_name", ["fake_gpus", "cluster"])
def test_multiple_videos_are_sent_whole(fixture_name, request):
    workers = request.getfixturevalue(fixture_name)
    engine_options = (
        {"device": "cuda:all"}
        if fixture_name == "fake_gpus"
        else {"cluster": workers.scheduler_address}
    )
    videos, records = ["a.mp4", "b.mp4"], []
    for video in videos:
        write_video(video, [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 3)
    run_job(videos, WritePidAction(), on_record=records.append, **engine_options)
    assert [record.to_dict() for record in records] == run_detect(*videos).records
    assert os.getpid() not in {int(Path(f"{video}.pid").read_text()) for video in videos}


def test_interrupt_does_not_wait_for_long_video(fake_gpus):
    for video in (videos := ["a.mp4", "b.mp4"]):
        write_video(video, [render_scene(*IMAGE_SIZE, [PLATE_BOX])])
    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        run_job(
            videos,
            BlockingAction(),
            device="cuda:all",
            on_record=Mock(side_effect=KeyboardInterrupt),
        )
    assert set(psutil.Process().children()) <= set(before)


def test_small_job_is_split_evenly_across_gpus(fake_gpus):
    write_test_images("photos", 6)
    assert run_detect("photos", "--device", "cuda:all").exit_code == 0
    assert read_batch_sizes("cuda:0") == read_batch_sizes("cuda:1") == [3]


@pytest.mark.parametrize(("count", "device"), [(4, "cpu"), (5, "cuda:0")])
def test_auto_device_uses_cpu_for_small_job(fake_gpus, count, device):
    write_test_images("photos", count)
    assert f"Device: {device}\n" in run_cli("detect", "photos").stderr


@pytest.mark.parametrize(("count", "engine"), [(1, "cpu"), (8, "cpu, 2 workers")])
def test_default_worker_count_depends_on_job_size(monkeypatch, count, engine):
    monkeypatch.setattr("gpu_lpd.jobs.batch.engines.count_usable_cores", lambda: 2)
    write_test_images("photos", count)
    assert f"Device: {engine}\n" in run_cli("detect", "photos", "--device", "cpu").stderr


def test_detection_failure_affects_only_its_image_in_batch(fake_gpus, monkeypatch):
    def detect_or_fail(self, images, plans):
        if any(image.std() < 20 for image in images):
            raise MemoryError
        return CpuBackend.detect(self, images, plans)

    write_test_images("photos", 3)
    write_test_image("photos/01.jpg", boxes=[])
    monkeypatch.setattr(FakeGpuBackend, "detect", detect_or_fail)
    records = run_detect("photos", "--device", "cuda").records
    assert [record.get("error") for record in records] == [None, "not enough memory", None]


def test_killed_worker_loses_and_duplicates_no_record():
    write_test_images("photos", 24)
    with start_cli("photos", "--workers", 2) as process:
        first = process.stdout.readline()
        processes = [parent := psutil.Process(process.pid), *parent.children()]
        assert not any(item.net_connections("all") for item in processes)  # nothing listens
        processes[-1].kill()
        assert first + process.stdout.read() == run_detect("photos").stdout
    assert (process.returncode, len(processes)) == (0, 3)


def test_image_that_kills_every_worker_gets_error_record():
    write_test_images("photos", 3)
    records = []
    run_job(
        "photos", CrashAction("photos/01.jpg"), workers=2, device="cpu", on_record=records.append
    )
    assert [bool(record.plates) for record in records] == [True, False, True]
    assert "worker died" in records[1].error


def test_script_needs_no_main_guard():
    write_test_images("photos", 2)
    script = "from gpu_lpd import detect_folder; print(detect_folder('photos', workers=2).plates)"
    Path("script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"]) == b"2\n"


def test_cluster_gives_same_bytes(reference_outputs, cluster):
    assert run_and_read_outputs("dask", "--cluster", cluster.scheduler_address) == reference_outputs


def test_cluster_stores_no_record_in_event_log(cluster):
    from distributed import Client

    for video in (videos := ["a.mp4", "b.mp4"]):
        write_video(video, [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 2)
    assert len(run_detect(*videos, "--cluster", cluster.scheduler_address).records) == 4
    with Client(cluster.scheduler_address, set_as_default=False) as later_client:
        assert "plates" not in repr(later_client.get_events())


def test_lost_dask_worker_loses_and_duplicates_no_record(cluster):
    write_test_images("photos", 32)
    with start_cli("photos", "--cluster", cluster.scheduler_address) as process:
        first = process.stdout.readline()
        sockets = psutil.Process(process.pid).net_connections()
        busiest = max(cluster.scheduler.workers.values(), key=lambda w: len(w.processing))
        assert busiest.processing
        os.kill(busiest.pid, signal.SIGKILL)
        assert first + process.stdout.read() == run_detect("photos").stdout
    assert process.returncode == 0
    assert {connection.status for connection in sockets} == {psutil.CONN_ESTABLISHED}
    wait_until(lambda: busiest.address not in cluster.scheduler.workers)


def test_cluster_reports_worker_device_error(cluster):
    write_test_image("a.jpg")
    result = run_detect("a.jpg", "--cluster", cluster.scheduler_address, "--device", "cuda:99")
    assert result.is_usage_error("")
    assert result.stderr == run_detect("a.jpg", "--device", "cuda:99").stderr


@pytest.mark.parametrize("address", ["no-port", "smoke://127.0.0.1:{}", "tcp://127.0.0.1:{}"])
def test_unreachable_cluster_gives_one_line_error(monkeypatch, address):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.2s")
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        with start_cli(
            write_test_image("a.jpg"),
            "--cluster",
            address.format(unresponsive_socket.getsockname()[1]),
        ) as process:
            (message,) = process.stderr.read().splitlines()
    assert process.returncode == 2
    assert "cannot reach a Dask scheduler" in message


def test_cluster_without_extra_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert run_detect(write_test_image("a.jpg"), "--cluster", "127.0.0.1:1").is_usage_error(
        "[dask]"
    )


@pytest.mark.parametrize("prefetch_function", [prefetch, prefetch_in_thread])
def test_prefetch_depth_is_bounded(prefetch_function):
    produced = []
    items = prefetch_function((produced.append(number) or number for number in range(1000)), 3)
    assert next(items) == 0
    wait_until(lambda: len(produced) >= 4)
    items.close()
    assert len(produced) <= 6


def test_prefetch_in_thread_raises_after_preceding_items():
    def iter_items():
        yield from range(5)
        raise ImageError("cut")

    received = []
    with pytest.raises(ImageError, match="cut"):
        received.extend(prefetch_in_thread(iter_items(), 2))
    assert received == [0, 1, 2, 3, 4]
