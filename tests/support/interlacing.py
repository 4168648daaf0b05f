"""Write interlaced test videos."""

import av
import av.filter
from support.videos import FRAME_RATE


def write_interlaced(path, images, top_first=True):
    """Interleave each pair of BGR `images` as the fields of one frame, and return `path`."""
    height, width = images[0].shape[:2]
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(
            width=width, height=height, format="yuv420p", time_base=av.AVRational(1, FRAME_RATE)
        ),
        graph.add("setfield", "tff" if top_first else "bff"),
        graph.add("buffersink"),
    ).configure()
    with av.open(f"file:{path}", "w") as file:
        video = file.add_stream("libx264", FRAME_RATE, {"flags": "+ildct+ilme", "crf": "14"})
        video.codec_context.width, video.codec_context.height = width, height
        for index, (first, second) in enumerate(zip(images[::2], images[1::2], strict=True)):
            interleaved = second.copy()
            interleaved[int(not top_first) :: 2] = first[int(not top_first) :: 2]
            frame = av.VideoFrame.from_ndarray(interleaved, "bgr24").reformat(format="yuv420p")
            frame.pts = index
            graph.vpush(frame)
            file.mux(video.encode(graph.vpull()))
        file.mux(video.encode())
    return path
