"""Parsing and sanitizing stream URLs."""

import re

import pytest

from gpu_lpd.media.video.urls import escape_password, parse_stream_argument, sanitize_url, split_url


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:hunter2@cam:554/live", "rtsp://cam:554/live"),
        ("rtsp://admin:h@n/t#r?2@cam/live", "rtsp://cam/live"),
        ("rtsp://a:b@[::1]:554/Streaming/Channels/101", "rtsp://[::1]:554/Streaming/Channels/101"),
        ("rtsp://cam/cam/realmonitor?channel=1&subtype=0", None),
        ("rtsp://cam/h264Preview_01_main", None),
        ("http://cam/axis-cgi/mjpg/video.cgi?resolution=640x480", None),
        ("http://cam/live?channel=2&jwt=abc", "http://cam/live?channel=2&***#FINGERPRINT"),
        ("rtmp://cam/live/abcdef", "rtmp://cam/live/***#FINGERPRINT"),
        ("rstp://admin:hunter2@cam/live", "rstp://cam/live"),
        ("admin:hunter2@cam/live", "***@cam/live"),
        ("clips/me@home.mp4", None),
        ("C:/clips/holiday.mp4", None),
    ],
)
def test_sanitize_url_keeps_harmless_parts(source, expected):
    assert re.sub("#[0-9a-f]{10}$", "#FINGERPRINT", sanitize_url(source)) == (expected or source)


@pytest.mark.parametrize("secret", ["hunter", "Zq81xK", "73519", "zq@k.x", "zq/kx", "917#zq"])
@pytest.mark.parametrize(
    "template",
    [
        "rtsp://admin:{}@cam/live",
        "rtsp://admin:{}@cam.local/live?user=me@example.org",
        "http://cam/live?jwt={}",
        "http://cam:80/live?X-Amz-Signature={}&channel=1",
        "http://cam/live?channel={}",
        "http://cam/live?{}",
        "http://cam/live?{}=1",
        "http://cam/live#{}",
        "http://cam/live;session={}",
        "http://cam/{}/index.m3u8",
        "rtsps://cam:7441/{}?enableSrtp",
        "rtsp://cam/user=admin_password={}_channel=1_stream=0.sdp",
        "rtsp:/admin:{}@cam/live",
        " 'rtsp://admin:{}@cam/live'",
        "a/b=rtsp://admin:{}@cam/live",
        "admin:{}@cam/live",
        "cam/live?token={}",
    ],
)
def test_sanitize_url_hides_secret(template, secret):
    name = re.sub("#[0-9a-f]{10}$", "", sanitize_url(template.format(secret)))
    assert not [part for part in re.findall(r"\w\w+", secret) if part in name]


def test_sanitize_url_fingerprint_depends_on_channel_but_not_on_password():
    template = "rtsp://cam/user=admin_password={}_channel={}_stream=0.sdp"
    name = sanitize_url(template.format("old", 1))
    assert (
        name
        == sanitize_url(template.format("new_one", 1))
        != sanitize_url(template.format("old", 2))
    )
    assert name == "rtsp://cam/***#b223f40d3b"  # saved results hold it, so it must never change


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("rtsp://admin:123/x@cam/live", "cam"),
        ("rtsp://john.doe:123#x@cam/live", "cam"),
        ("rtsp://admin:?x@10.0.0.2:554", "10.0.0.2:554"),
        ("rtsp://admin:12/ab==@cam/live", "cam"),
        ("rtsp://me@example.org:a/b@cam/live", "cam"),
        ("http://cam/image@2x.jpg", "cam"),
        ("http://cam.local:8080/image@2x.jpg", "cam.local:8080"),
        ("http://cam:8080/video?user=me@example.org", "cam:8080"),
        ("http://admin:a/b@cam/video?user=me@example.org", "cam"),
    ],
)
def test_split_url_finds_host(url, host):
    assert split_url(url).host == host
    assert "".join(split_url(url)) == url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:a#b/c?d@e@cam/live", "rtsp://admin:a%23b%2Fc%3Fd%40e@cam/live"),
        ("rtsp://admin:a%23b@cam/live", "rtsp://admin:a%23b@cam/live"),
        ("http://cam/video?pwd=a#b&ch=1", "http://cam/video?pwd=a%23b&ch=1"),
    ],
)
def test_escape_password_encodes_delimiters_once(url, expected):
    assert escape_password(url) == expected


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("entry=rtsp://cam/a=b", ("entry", "rtsp://cam/a=b")),
        ("Tor Süd = http://cam/", ("Tor Süd", "http://cam/")),
        ("http://proxy/?url=rtsp://cam/", (None, "http://proxy/?url=rtsp://cam/")),
        ("date=2025/a.jpg", None),
        ("..=rtsp://cam/", None),
    ],
)
def test_parse_stream_argument(argument, expected):
    assert parse_stream_argument(argument) == expected
