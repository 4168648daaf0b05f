"""Render and write test videos, and serve them over HTTP on loopback."""

import threading
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np

FRAME_RATE = 25
TIME_BASE = Fraction(1, 1000)
SAMPLE_RATE = 48000


def render_pan(image, boxes, *, start, end, size, count):
    """Render a pan and zoom over a BGR `image`, between the (x, y, width) viewports given.

    Returns:
        `count` BGR frames of `size` (width, height), and the (count, n, 4) float boxes in them.
    """
    frames, frame_boxes = [], []
    for x, y, width in np.linspace(start, end, count):
        zoom = size[0] / width
        transform = np.array([[zoom, 0, -x * zoom], [0, zoom, -y * zoom]])
        frames.append(cv2.warpAffine(image, transform, size, borderMode=cv2.BORDER_REPLICATE))
        frame_boxes.append((np.reshape(boxes, (-1, 4)) - (x, y, 0, 0)) * zoom)
    return frames, np.array(frame_boxes)


def write_video(
    path,
    frames,
    *,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    rotation=0,
    mirrored=False,
    aspect=None,
    audio=None,
    metadata=None,
    options=None,
    gop_size=None,
):
    """Write upright BGR `frames` to `path`, and return `path`.

    Args:
        times: Timestamps in seconds. The default is `FRAME_RATE` frames per second.
        pixel_format: Odd frame sizes need "yuv444p".
        rotation: The counterclockwise display rotation in degrees. Frames are stored with the
            inverse rotation, as phones do.
        aspect: The width / height of a stored pixel.
        audio: The codec of a sine tone as long as the video, or None for no audio.
        options: Muxer options. `{"movflags": "faststart"}` gives an MP4 that opens when truncated.
        gop_size: The maximum keyframe interval, in frames.
    """
    times = [i / FRAME_RATE for i in range(len(frames))] if times is None else times
    stored = [np.rot90(f[:, ::-1] if mirrored else f, -rotation // 90) for f in frames]
    with av.open(f"file:{path}", "w", container_options=options or {}) as container:
        container.metadata.update(metadata or {})
        video = container.add_stream(codec, FRAME_RATE)
        encoder = video.codec_context
        encoder.height, encoder.width = stored[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pixel_format, 1
        if not str(path).endswith(".avi"):  # AVI timestamps are frame indices
            encoder.time_base = TIME_BASE
        if codec == "libx264":
            encoder.options = {"crf": "16", "preset": "superfast"}
        if gop_size:
            encoder.gop_size = gop_size
        if aspect:
            encoder.sample_aspect_ratio = Fraction(aspect)
        if rotation or mirrored:
            video.set_display_rotation(rotation, hflip=mirrored)
        audio_stream = container.add_stream(audio, SAMPLE_RATE, layout="mono") if audio else None
        for image, time in zip(stored, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts, frame.time_base = round(time / TIME_BASE), TIME_BASE
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio_stream:
            container.mux(
                audio_stream.encode(_make_sine_frame(times[-1] + 1 / FRAME_RATE))
                + audio_stream.encode()
            )
    return path


def write_multi_stream_video(path, tracks, *, container=None, codec="libx264"):
    """Write one video stream per list of BGR frames in `tracks`, like a dual-lens camera."""
    with av.open(f"file:{path}", "w", container) as file:
        streams = [file.add_stream(codec, FRAME_RATE) for _ in tracks]
        for stream, frames in zip(streams, tracks, strict=True):
            stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for stream, frames in zip(streams, tracks, strict=True):
            for image in frames:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
            file.mux(stream.encode())
    return path


def _make_sine_frame(seconds):
    wave = np.sin(np.arange(round(seconds * SAMPLE_RATE)) * 2 * np.pi * 440 / SAMPLE_RATE) / 2
    frame = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, 0, Fraction(1, SAMPLE_RATE)
    return frame


def truncate_file(path, fraction=0.6):
    """Keep the first `fraction` of the file's bytes, and return `path`.

    The new length is odd, because MPEG-TS that ends on a packet boundary is not detectably
    truncated.
    """
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction) | 1])
    return path


@contextmanager
def serve_http_video(data, *, stall=False, chunked=False, status=200, port=0):
    """Serve `data`, such as an MPEG-TS file, on loopback, and yield "127.0.0.1:PORT".

    With `stall`, the connection then stays open and idle until the block exits.
    """
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            if chunked:
                self.send_header("Transfer-Encoding", "chunked")
            elif not stall:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data) if chunked else data)
            if stall:
                finished.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            finished.set()
            server.shutdown()
