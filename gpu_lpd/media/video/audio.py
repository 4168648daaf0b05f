"""Copy a video's audio: remux it if browsers support the codec, and otherwise transcode it."""

from typing import Literal

import av
from av.container import InputContainer, OutputContainer

_SAMPLE_RATE = 48_000


class AudioCopier:
    """Copies the audio streams of `source` to `output`, shifting `origin` seconds to time 0."""

    def __init__(self, source: InputContainer, output: OutputContainer, origin: float) -> None:
        # A stream without a decoder is a phone's spatial audio, which accompanies a stereo stream.
        streams = [s for s in source.streams.audio if s.codec_context and s.codec_context.channels]
        self._writers = {
            stream.index: _AudioStreamWriter(stream, output, origin) for stream in streams
        }
        self._packets = source.demux(*streams) if streams else iter(())
        self._output, self._time = output, 0.0

    def write(self, *, end_time: float) -> None:
        """Mux the audio up to `end_time` seconds, which interleaves it with the video."""
        while self._time <= end_time and (packet := next(self._packets, None)) is not None:
            assert packet.stream is not None
            for output_packet in self._writers[packet.stream.index].convert_packet(packet):
                self._time = float((output_packet.dts or 0) * (output_packet.time_base or 0))
                self._output.mux(output_packet)


class _AudioStreamWriter:
    """Remuxes or transcodes one audio stream."""

    def __init__(self, source: av.AudioStream, output: OutputContainer, origin: float) -> None:
        supported_codecs = {"webm": ("opus", "vorbis"), "mov": ("aac", "mp3")}.get(
            output.format.name, ("aac", "mp3", "opus", "flac")
        )
        decoder = source.codec_context
        self.is_remuxed = decoder.codec.canonical_name in supported_codecs
        if self.is_remuxed:
            self.stream = output.add_stream_from_template(source)
        else:
            layout = "mono" if decoder.channels == 1 else "stereo"
            codec: Literal["libopus", "aac"] = "libopus" if output.format.name == "webm" else "aac"
            self.stream = output.add_stream(codec, _SAMPLE_RATE, layout=layout)
        if source.language:
            self.stream.metadata["language"] = source.language
        self.timestamp_offset = -round(origin / (source.time_base or 1))
        self.last_dts: int | None = None

    def convert_packet(self, packet: av.Packet) -> list[av.Packet]:
        """Return the output packets for one input packet. An empty packet flushes the codecs."""
        if packet.dts is not None:
            if self.last_dts is not None and packet.dts + self.timestamp_offset <= self.last_dts:
                self.timestamp_offset = (
                    self.last_dts + (packet.duration or 1) - packet.dts
                )  # timestamp reset
            self.last_dts = packet.pts = packet.dts = packet.dts + self.timestamp_offset
        if self.is_remuxed:
            packet.stream = self.stream
            return [packet] if packet.size else []
        frames = [*packet.decode(), *([] if packet.size else [None])]
        return [encoded for frame in frames for encoded in self.stream.encode(frame)]
