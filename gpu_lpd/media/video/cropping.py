"""The crop that a container declares: a `clap` box in MOV or MP4, or PixelCrop in Matroska."""

import struct
from typing import TYPE_CHECKING

from gpu_lpd.errors import ImageError

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.filter import Graph


class ContainerCrop:
    """Removes the margins that players hide. FFmpeg's decoders apply only the codec's own crop."""

    def __init__(self, stream: "VideoStream") -> None:
        side_data = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
        self._margins = struct.unpack_from("<4I", side_data)  # top, bottom, left, right, in pixels
        self._graph: Graph | None = None
        self._input_layout: tuple[int, int, str] | None = None

    def apply(self, frame: "VideoFrame") -> "VideoFrame":
        """Return the visible part of `frame`, with its timestamps and side data.

        Raises:
            ImageError: The margins leave no pixels.
        """
        if not any(self._margins):
            return frame
        layout = frame.width, frame.height, frame.format.name
        if self._graph is None or layout != self._input_layout:
            self._graph, self._input_layout = self._build_graph(frame), layout
        self._graph.vpush(frame)
        return self._graph.vpull()

    def _build_graph(self, frame: "VideoFrame") -> "Graph":
        import av.filter

        top, bottom, left, right = self._margins
        width, height = frame.width - left - right, frame.height - top - bottom
        if min(width, height) < 1:
            raise ImageError(
                f"the container's crop (top, bottom, left, right) of {self._margins} "
                f"leaves nothing of a {frame.width}×{frame.height} frame"
            )
        graph = av.filter.Graph()
        source = graph.add_buffer(
            width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
        )
        crop = graph.add("crop", f"w={width}:h={height}:x={left}:y={top}:exact=1")
        graph.link_nodes(source, crop, graph.add("buffersink")).configure()
        return graph
