"""Deinterlace video with FFmpeg's yadif filter."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from gpu_lpd.errors import ImageError

if TYPE_CHECKING:
    from av import VideoFrame


def deinterlace_frames(frames: Iterator["VideoFrame"]) -> Iterator["VideoFrame"]:
    """Yield a progressive frame for each input, with its timestamp, built from its first field."""
    for (is_interlaced, *_), group in groupby(
        frames, lambda frame: (frame.interlaced_frame, frame.width, frame.height, frame.format.name)
    ):
        yield from (_apply_yadif if is_interlaced else iter)(group)


def _apply_yadif(frames: Iterator["VideoFrame"]) -> Iterator["VideoFrame"]:
    import av.filter

    graph, pending = av.filter.Graph(), deque["VideoFrame"]()

    def pull_frames() -> Iterator["VideoFrame"]:
        while True:
            try:
                progressive = graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                return
            original = pending.popleft()  # yadif's timestamps are in fields
            progressive.pts, progressive.time_base = original.pts, original.time_base
            progressive.duration = original.duration
            yield progressive

    first = next(frames)
    source = graph.add_buffer(
        width=first.width, height=first.height, format=first.format, time_base=first.time_base
    )
    graph.link_nodes(source, graph.add("yadif", "send_frame"), graph.add("buffersink")).configure()
    pending.append(first)
    graph.vpush(first)
    decode_error = None
    try:
        for frame in frames:
            pending.append(frame)
            graph.vpush(frame)
            yield from pull_frames()
    except ImageError as error:  # flush the filter's buffered frame before raising
        decode_error = error
    graph.vpush(None)
    yield from pull_frames()
    if decode_error:
        raise decode_error
