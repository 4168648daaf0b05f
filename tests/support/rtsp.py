"""An RTSP camera on loopback: MediaMTX serves the streams that FFmpeg publishes."""

import json
import shutil
import subprocess
from pathlib import Path

from support.commands import find_free_port, wait_until

IS_INSTALLED = bool(shutil.which("mediamtx") and shutil.which("ffmpeg"))
LOGIN = "gate:hunter2"

_CONFIG_TEMPLATE = """
logLevel: info
rtspAddress: 127.0.0.1:{port}
rtspTransports: [{transport}]
{extra}
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers:
  - {{user: gate, pass: hunter2, permissions: [{{action: publish}}, {{action: read}}]}}
  - {{user: symbols, pass: "12#b@c", permissions: [{{action: read}}]}}
paths:
  all_others:
"""


class RtspServer:
    """A MediaMTX server. As a context manager, it kills all its processes on exit.

    It accepts only `transport`. `extra_settings` are added to the MediaMTX configuration.
    """

    def __init__(self, directory, transport="tcp", **extra_settings):
        self._port, self._transport = find_free_port(), transport
        if transport == "udp":
            rtp_port = find_free_port() // 2 * 2  # RTP needs an even port, and RTCP the next
            extra_settings["rtpAddress"] = f"127.0.0.1:{rtp_port}"
            extra_settings["rtcpAddress"] = f"127.0.0.1:{rtp_port + 1}"
        extra = "\n".join(f"{key}: {json.dumps(value)}" for key, value in extra_settings.items())
        self._config_path, self._log_path = (
            Path(directory, "mediamtx.yml"),
            Path(directory, "mediamtx.log"),
        )
        self._config_path.write_text(
            _CONFIG_TEMPLATE.format(port=self._port, transport=transport, extra=extra)
        )
        self._processes = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def get_url(self, name, login=LOGIN):
        return f"rtsp://{login}@127.0.0.1:{self._port}/{name}"

    def start(self):
        with self._log_path.open("w") as log:
            self._processes.append(subprocess.Popen(["mediamtx", self._config_path], stdout=log))
        wait_until(lambda: f":{self._port}" in self._log_path.read_text())

    def publish(self, name, video_path, *output_options):
        """Publish `video_path` in a real-time loop, and return the FFmpeg process."""
        input_args = [
            "-v",
            "quiet",
            "-nostdin",
            "-re",
            "-stream_loop",
            "-1",
            "-i",
            video_path,
            "-c",
            "copy",
        ]
        output_args = ["-f", "rtsp", "-rtsp_transport", self._transport, self.get_url(name)]
        previous_count = self._count_publications(name)
        process = subprocess.Popen(["ffmpeg", *input_args, *output_options, *output_args])
        self._processes.append(process)
        wait_until(lambda: self._count_publications(name) > previous_count)
        return process

    def kill(self):
        while self._processes:
            with self._processes.pop(0) as process:
                process.kill()

    def _count_publications(self, name):
        return self._log_path.read_text().count(f"is publishing to path '{name}'")
