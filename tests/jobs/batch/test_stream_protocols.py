"""TLS, logins, transports, stalls and snapshots, against servers on loopback."""

import base64
import shutil
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support import rtsp
from support.commands import (
    IMAGE_SIZE,
    PLATE_BOX,
    find_free_port,
    has_detection,
    run_detect,
    write_test_image,
)
from support.http_server import create_certificate, send_body, serve_http
from support.scenes import render_scene
from support.videos import write_video

from gpu_lpd import ImageError
from gpu_lpd.media.video.reader import read_frames

needs_rtsp = pytest.mark.skipif(not rtsp.IS_INSTALLED, reason="needs mediamtx and ffmpeg")
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


def write_test_video(name, frame_count=2, **options):
    return write_video(
        Path(name).resolve(),
        [render_scene(*IMAGE_SIZE, [PLATE_BOX])] * frame_count,
        gop_size=5,
        **options,
    )


def send_file(handler):
    send_body(handler, Path(handler.path[1:]).read_bytes())


def read_first_frame(url, **options):
    with closing(read_frames(url, **options)) as frames:
        return next(frames)


@needs_openssl
@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
def test_https_trusts_default_ca_file(name, monkeypatch):
    write_test_video(name)
    authority = create_certificate("authority.pem", None)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    with serve_http(send_file, certificate=create_certificate("a.pem", issuer=authority)) as url:
        result = run_detect(f"{url}/{name}")
    assert (result.exit_code, len(result.records)) == (0, 2), result.stderr


@needs_openssl
@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
@pytest.mark.parametrize("alternative_name", ["IP:127.0.0.1", "DNS:factory.invalid", None])
def test_https_self_signed_certificate_needs_ca_file(name, alternative_name):
    write_test_video(name)
    certificate = create_certificate("camera.pem", alternative_name)
    other_certificate = create_certificate("other.pem", alternative_name)
    with serve_http(send_file, certificate=certificate) as url:
        for options in ([], ["--ca-file", other_certificate]):
            (record,) = run_detect(f"{url}/{name}", *options).records
            assert "self-signed certificate" in record["error"]
            assert "--ca-file" in record["error"]
        result = run_detect(f"{url}/{name}", "--ca-file", certificate)
    assert (result.exit_code, len(result.records)) == (0, 2), result.stderr


@needs_openssl
@pytest.mark.parametrize("flags", ["single_file", "independent_segments"])
def test_https_hls_reads_every_segment_after_redirect(flags):
    Path("hls").mkdir()
    write_test_video("hls/a.m3u8", 15, options={"hls_time": "0.2", "hls_flags": flags})

    def respond(handler):
        if handler.path != "/live.m3u8":
            return send_file(handler)
        handler.send_response(302)
        handler.send_header("Location", "/hls/a.m3u8")
        return handler.end_headers()

    with serve_http(respond, certificate=create_certificate("a.pem")) as url:
        assert len(list(read_frames(f"{url}/live.m3u8", ca_file="a.pem"))) == 15


@needs_openssl
def test_https_rejects_certificate_issued_for_another_host():
    authority = create_certificate("authority.pem", None)
    certificate = create_certificate("a.pem", "DNS:other.invalid", authority)
    with serve_http(send_file, certificate=certificate) as url:
        (record,) = run_detect(f"{url}/a.ts", "--ca-file", authority).records
    assert "mismatch" in record["error"]


def test_ca_file_must_hold_certificates():
    assert run_detect(write_test_image("a.jpg"), "--ca-file", "a.jpg").is_usage_error(
        "no certificate in PEM format"
    )
    assert run_detect("a.jpg", "--ca-file", "absent.pem").is_usage_error(
        "cannot read ca_file absent.pem"
    )


@needs_rtsp
@needs_openssl
def test_rtsps_self_signed_certificate_needs_ca_file(tmp_path):
    create_certificate("camera.pem", "DNS:factory.invalid")
    address = f"127.0.0.1:{find_free_port()}"
    keys = {"rtspServerCert": "camera.pem", "rtspServerKey": "camera.key"}
    with rtsp.RtspServer(
        tmp_path, rtspEncryption="optional", rtspsAddress=address, **keys
    ) as server:
        server.publish("gate", write_test_video("a.mp4", 10))
        url = f"rtsps://{rtsp.LOGIN}@{address}/gate"
        with pytest.raises(ImageError, match="self-signed certificate"):
            read_first_frame(url)
        assert read_first_frame(url, ca_file="camera.pem").size == IMAGE_SIZE


@needs_rtsp
@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_rtsp_camera_with_one_transport_is_read(tmp_path, transport):
    with rtsp.RtspServer(tmp_path, transport) as server:
        server.publish("gate", write_test_video("a.mp4", 10))
        assert read_first_frame(server.get_url("gate", login="symbols:12#b@c")).size == IMAGE_SIZE


@pytest.mark.parametrize("password", ["a#b", "12/34", "?ab", "a@b/c#d?e", "a b+ü", "100%"])
def test_password_with_delimiters_reaches_server(password):
    data = write_test_video("a.ts").read_bytes()
    expected = "Basic " + base64.b64encode(f"admin:{password}".encode()).decode()

    def respond(handler):
        if handler.headers["Authorization"] == expected:
            return send_body(handler, data)
        handler.send_response(401)
        handler.send_header("WWW-Authenticate", 'Basic realm="camera"')
        return handler.end_headers()

    with serve_http(respond) as url:
        result = run_detect(url.replace("://", f"://admin:{password}@") + "/live")
    assert (result.exit_code, result.sources) == (0, [f"{url}/live"] * 2)


def stream_with_video_stall(container, seconds=15):
    """Mux audio in real time, with video for only the first second."""
    video = container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "5"})
    video.codec_context.width, video.codec_context.height = 64, 48
    audio = container.add_stream("aac", 32000, layout="mono")
    for index in range(seconds * 25):
        if index < 25:
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), index, np.uint8))
            container.mux(video.encode(frame))
        samples = np.random.default_rng(index).random((1, 1280), np.float32)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        frame.sample_rate, frame.pts = 32000, index * 1280
        container.mux(audio.encode(frame))
        time.sleep(0.04)


@pytest.mark.parametrize(
    ("container_format", "options"),
    [
        ("mpegts", {}),
        ("flv", {}),
        ("matroska", {"cluster_time_limit": "100"}),
        ("mp4", {"movflags": "empty_moov", "frag_duration": "100000"}),
    ],
)
def test_video_stall_times_out_while_audio_continues(container_format, options):
    options = options | {"max_interleave_delta": "100000", "flush_packets": "1"}

    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        with (
            suppress(av.FFmpegError),
            av.open(handler.wfile, "w", container_format, container_options=options) as container,
        ):
            stream_with_video_stall(container)

    frames = []
    with serve_http(respond) as url, pytest.raises(ImageError, match="timed out after 2 s"):
        frames.extend(read_frames(url, timeout=2))
    assert frames


@needs_rtsp
def test_rtsp_video_stall_times_out_while_audio_continues(tmp_path):
    video = ["-f", "lavfi", "-i", "testsrc=d=3:s=64x48", "-f", "lavfi", "-i", "sine=d=60"]
    encoding = ["-pix_fmt", "yuv420p", "-g", "5", "-tune", "zerolatency", "a.mp4"]
    subprocess.run(["ffmpeg", "-v", "error", *video, *encoding], check=True)
    with rtsp.RtspServer(tmp_path) as server:
        server.publish("gate", "a.mp4", "-max_interleave_delta", "100000")
        with pytest.raises(ImageError, match="timed out after 2 s"):
            list(read_frames(server.get_url("gate"), timeout=2))


@pytest.mark.parametrize("framing", ["length", "close", "chunked"])
@pytest.mark.parametrize(("path", "suffix"), [("a.jpg", ".jpg"), ("a.cgi", ".jpg"), ("a", ".png")])
def test_snapshot_url_gives_one_record(framing, path, suffix):
    data = cv2.imencode(suffix, render_scene(*IMAGE_SIZE, [PLATE_BOX]))[1].tobytes()

    def respond(handler):
        time.sleep(0.1)  # slower than a frame interval, as a camera is
        if framing == "length":
            return send_body(handler, data)
        handler.send_response(200)
        handler.send_header("Content-Type", "image/jpeg" if suffix == ".jpg" else "image/png")
        if framing == "chunked":
            handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data)
        return handler.wfile.write(chunks if framing == "chunked" else data)

    with serve_http(respond) as url:
        with closing(read_frames(f"{url}/{path}")) as frames:
            assert [frame.is_live for frame in frames] == [False]
        result = run_detect(f"{url}/{path}")
    assert (result.exit_code, [has_detection(record) for record in result.records]) == (0, [True])


def test_truncated_snapshot_is_an_error():
    def respond(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(write_test_image("a.jpg").read_bytes()[:-3000])

    with serve_http(respond) as url:
        assert "truncated" in run_detect(f"{url}/a.jpg").records[-1]["error"]


def test_missing_protocol_is_named(monkeypatch):
    def open_without_srt(*_, **__):
        raise av.ProtocolNotFoundError(1330794744, "Protocol not found")

    monkeypatch.setattr(av, "open", open_without_srt)
    (record,) = run_detect("srt://127.0.0.1:9000?passphrase=hunter2").records
    assert "built without srt:// support" in record["error"]
