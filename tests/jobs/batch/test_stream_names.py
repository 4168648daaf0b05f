"""Streams stay distinct, also across `resume`, and their secrets reach no output."""

import csv
import json
from contextlib import suppress
from pathlib import Path

import pytest
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    read_directory_tree,
    run_cli,
    run_detect,
    write_test_image,
)
from support.http_server import send_body, send_mjpeg, serve_http
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import Detector, ImageError, detect_folder
from gpu_lpd.jobs.batch.inputs import find_inputs

SECRET = "hunter2"


@pytest.fixture
def server():
    """The URL of a server that sends a four-frame MPEG-TS video of one plate for every path."""
    data = write_video(Path("a.ts"), [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * 4).read_bytes()
    with serve_http(lambda handler: send_body(handler, data)) as url:
        yield url


def read_rows(path):
    text = Path(path).read_text("utf-8-sig")
    if path.endswith(".csv"):
        return list(csv.DictReader(text.splitlines()))
    return [json.loads(line) for line in text.splitlines()]


def get_names(*arguments):
    return {source.raw_location: source.name for source in find_inputs(arguments).sources}


@pytest.mark.parametrize("records", ["a.jsonl", "a.csv", "a.json"])
def test_url_secrets_reach_no_output(server, records):
    login = server.replace("://", f"://admin:{SECRET}#@")
    urls = [f"{login}/live", f"{server}/live?jwt={SECRET}", f"{server}/{SECRET}/live"]
    output_options = ["--crops", "out/crops", "--draw", "out/frames", "--passages", "out/log.csv"]
    result = run_detect(*urls, "-o", f"out/{records}", *output_options)
    assert (result.exit_code, len(list(Path("out/crops").glob("*.png")))) == (0, 3)
    assert SECRET not in f"{result}{read_directory_tree('out')}"


@pytest.mark.parametrize(
    "urls",
    [
        ["rtsp://cam/live?streamkey=one", "rtsp://cam/live?streamkey=two"],
        [f"rtsp://cam/user=u_password=x_channel={n}_stream=0.sdp" for n in (1, 2)],
        ["rtsp://one:x@cam/live", "rtsp://two:x@cam/live", "rtsp://cam/live"],
        ["rtsp://cam/live?password=one", "rtsp://cam/live?password=two"],
        ["rtsp://cam/live/1", "rtsp://cam/live_1", "rtsp://cam/Live/1"],
        [f"rtsp://cam/{'live/' * 80}{key}" for key in ("one", "two")],
    ],
)
def test_find_inputs_keeps_similar_urls_distinct(urls):
    sources = find_inputs(urls).sources
    assert len({source.name for source in sources}) == len(urls)
    assert len({str(source.relative_path).lower() for source in sources}) == len(urls)
    assert get_names(*urls) == get_names(*reversed(urls))


def test_named_stream_has_its_name_in_records_and_crops(server):
    result = run_detect(f"entry={server}/live", f"exit lane={server}/live", "--crops", "crops")
    assert set(result.sources) == {"entry", "exit lane"}
    assert sorted(path.name for path in Path("crops").glob("*.png")) == [
        "entry_1.png",
        "exit_lane_1.png",
    ]


def test_duplicate_stream_name_is_rejected(server):
    assert run_detect(f"a={server}/1", f"a={server}/2").is_usage_error("two inputs are named a")
    assert run_detect(f"a.ts={server}/1", "a.ts").is_usage_error("two inputs are named a.ts")


def test_urls_are_read_from_file_and_environment(server, monkeypatch):
    Path("urls.txt").write_text(f"# gates\r\n\r\nentry={server}/1 \r\n", "utf-8-sig", newline="")
    monkeypatch.setenv("CAMERA", f"{server}/2")
    result = run_detect("--url-file", "urls.txt", "--url-env", "CAMERA")
    assert set(result.sources) == {"entry", f"{server}/2"}


def test_invalid_url_list_is_rejected_without_quoting_it(monkeypatch):
    monkeypatch.delenv("CAMERA", raising=False)
    Path("urls.txt").write_text(f"\n{SECRET}\n")
    for arguments, cause in [
        (["--url-file", "urls.txt"], "urls.txt: line 2 is not a URL"),
        (["--url-env", "CAMERA"], "CAMERA contains no URL"),
        (["--url-env", f"rtsp://admin:{SECRET}@127.0.0.1/"], "name of a variable"),
        ([f"admin:{SECRET}@127.0.0.1/live"], "no such file"),
        ([], "Missing argument"),
    ]:
        result = run_detect(*arguments)
        assert result.is_usage_error(cause)
        assert SECRET not in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "URL",
        "info URL",
        "eval URL",
        "detect a.jpg --region URL",
        "detect a.jpg --model=URL",
        "detect --url-file URL",
        "redact URL -o out",
        "redact a.jpg -o out --from URL",
    ],
)
def test_usage_error_does_not_quote_url(command):
    write_test_image("a.jpg")
    url = f"rtsp://admin:{SECRET}@127.0.0.1:1/live?jwt={SECRET}"
    result = run_cli(*command.replace("URL", url).split())
    assert result.is_usage_error("rtsp://127.0.0.1:1/live?***")
    assert SECRET not in result.stderr


@pytest.mark.parametrize("prefix", ["rtsp", "rstp", "entry=rtsp"])
def test_detector_error_does_not_quote_url(prefix):
    with pytest.raises(ImageError, match=r"://127\.0\.0\.1:1/live") as error:
        Detector(device="cpu").detect(f"{prefix}://admin:{SECRET}@127.0.0.1:1/live")
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("output", [["-o", "a.jsonl"], []], ids=["records", "passages only"])
@pytest.mark.parametrize(
    "template", ["{server}/live?key={n}", "http://u{n}:x@{host}/", "{n}={server}"]
)
def test_resume_keeps_each_stream_under_its_name(server, template, output):
    first, second = (template.format(server=server, host=server[7:], n=n) for n in (1, 2))
    job = [*output, "--passages", "log.csv", "--resume"]
    runs = [[first, second], [second, first]] + [[second]] * ("={" not in template[:6])
    for urls in runs:
        assert run_detect(*urls, *job).exit_code == 0
    tracks = {}
    for row in read_rows("log.csv"):
        tracks.setdefault(row["source"], []).append(int(row["track"]))
    assert sorted(tracks.values()) == [[1, 2], list(range(1, len(runs) + 1))]


def test_resume_keeps_records_of_url_whose_token_was_renewed(server):
    for token in ("one", "two"):
        assert run_detect(f"{server}/live?jwt={token}", "-o", "a.jsonl", "--resume").exit_code == 0
    assert len(read_rows("a.jsonl")) == 8


@pytest.mark.parametrize("output", [["-o", "a.jsonl"], []], ids=["records", "passages only"])
@pytest.mark.parametrize(
    ("query", "v0_2_query"), [("token=one", "token=***"), (f"jwt={SECRET}", f"jwt={SECRET}")]
)
def test_resume_continues_from_names_of_version_0_2(server, output, query, v0_2_query):
    job = [f"{server}/live?{query}", *output, "--passages", "log.jsonl", "--resume"]
    assert run_detect(*job).exit_code == 0
    name, saved = read_rows("log.jsonl")[0]["source"], {}
    for path in Path().glob("*.jsonl"):
        saved[path] = path.read_text().replace(name, f"{server}/live?{v0_2_query}")
        path.write_text(saved[path])

    result = run_detect(*job)
    assert result.exit_code == 0
    assert [row["track"] for row in read_rows("log.jsonl")] == [1, 2]
    for path, text in saved.items():
        assert text in path.read_text()
        assert SECRET not in path.read_text().replace(text, "") + result.stderr
    if output:
        assert sorted(row["frame"] for row in read_rows("a.jsonl")) == list(range(8))


@pytest.mark.parametrize(("status", "is_retried"), [(503, True), (401, False)])
def test_camera_offline_at_start_is_retried_beside_live_camera(status, is_retried):
    jpeg, records = write_test_image("a.jpg").read_bytes(), []

    def respond(handler):
        if handler.path == "/2" and not any(record.error for record in records):
            return handler.send_error(status)
        return send_mjpeg(handler, jpeg)

    def stop_when_decided(record):
        records.append(record)
        errors = [other for other in records if other.error]
        is_late = errors and not is_retried and len(records) - records.index(errors[0]) == 25
        if is_late or (record.source == "late" and record.frame == 0):
            raise KeyboardInterrupt

    with serve_http(respond) as url, suppress(KeyboardInterrupt):
        urls = [f"early={url}/1", f"late={url}/2"]
        detect_folder(urls, on_record=stop_when_decided, device="cpu", workers=1)
    error, *frames = [record for record in records if record.source == "late"]
    assert f"Server returned {status // 100}" in error.error
    assert bool(frames) == is_retried


def test_job_ends_when_no_stream_opens():
    with serve_http(lambda handler: handler.send_error(503)) as url:
        result = run_detect(f"{url}/1", f"{url}/2")
    assert (result.exit_code, result.sources) == (1, [f"{url}/1", f"{url}/2"])
