"""Encode pixels with the format and settings of a source image."""

import io
import re
import zlib
from typing import Any

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import IFD, Base

from gpu_lpd.media.metadata import is_safe_value, sanitize_exif, sanitize_xmp

DEFAULT_LOSSY_QUALITY = 90  # for lossy formats other than JPEG, which store no quality setting
_MAX_PROGRESSIVE_BYTES_PER_PIXEL = 1.5  # Pillow fails on a progressive JPEG that needs 2
_PNG_COLOR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_PNG_KEYS = ("Title", "Author", "Description", "Copyright", "Creation Time", "Software", "Comment")
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "group4")  # any other becomes Deflate


class ImageEncoder:
    """Encodes with the format, quality, color profile and sanitized metadata of a source image.

    Args:
        source: The open source image.
        data: The content of its file.
        keep_metadata: Whether to also keep camera, time, location and caption metadata.
    """

    def __init__(
        self, source: Image.Image, data: bytes | bytearray, *, keep_metadata: bool
    ) -> None:
        self.format = "JPEG" if source.format == "MPO" else source.format
        self.exif = sanitize_exif(source, keep_metadata=keep_metadata)
        xmp = sanitize_xmp(source, keep_metadata=keep_metadata)
        self.options: dict[str, Any] = {
            key: source.info[key] for key in ("icc_profile", "dpi") if source.info.get(key)
        }
        self.options |= {"xmp": xmp} if xmp else {}
        match self.format:
            case "JPEG":
                assert isinstance(source, JpegImagePlugin.JpegImageFile)
                self.options["qtables"] = list(source.quantization.values())
                self.options["subsampling"] = JpegImagePlugin.get_sampling(source)
                fits_buffer = (
                    len(data) < _MAX_PROGRESSIVE_BYTES_PER_PIXEL * source.width * source.height
                )
                self.options["progressive"] = fits_buffer and bool(source.info.get("progressive"))
            case "PNG":
                self.options["pnginfo"] = _build_png_chunks(source, data, xmp, keep_metadata)
            case "TIFF":
                self._set_tiff_options(source, xmp, keep_metadata)
            case "WEBP":
                bitstream_tag = re.search(b"VP8[ L]", data)
                self.options["lossless"] = bool(bitstream_tag and bitstream_tag[0] == b"VP8L")
                self.options["quality"] = DEFAULT_LOSSY_QUALITY
            case "AVIF":
                self.options["quality"] = DEFAULT_LOSSY_QUALITY
            case "HEIF" if "nclx_profile" in source.info:
                self.options["nclx_profile"] = source.info["nclx_profile"]
            case "JPEG2000":
                self.options["no_jp2"] = data.startswith(b"\xff\x4f")
        if self.exif:
            self.options["exif"] = self.exif.tobytes()

    def encode(self, image: Image.Image) -> bytes:
        """Return the encoded file for `image`, which must have no metadata attached."""
        file = io.BytesIO()
        if self.format == "HEIF":
            import pillow_heif

            image.info.update(self.options.items())
            pillow_heif.from_pillow(image).save(file, quality=DEFAULT_LOSSY_QUALITY)
        else:
            image.save(file, self.format, **self.options)
        return file.getvalue()

    def encode_16_bit(self, pixels: np.ndarray) -> bytes:
        """Encode (h, w, 3 or 4) uint16 RGB or RGBA as PNG or TIFF. Pillow cannot write these."""
        if self.format == "TIFF":
            return self._encode_16_bit_tiff(pixels)
        png = cv2.imencode(".png", pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])[1].tobytes()
        # OpenCV writes no metadata, so copy the chunks of a 1×1 PNG written by Pillow.
        stub = self.encode(Image.new("RGB", (1, 1)))
        return (
            png[:_PNG_HEADER_BYTES]
            + stub[_PNG_HEADER_BYTES : stub.rindex(b"IDAT") - 4]
            + png[_PNG_HEADER_BYTES:]
        )

    def _set_tiff_options(self, source: Image.Image, xmp: bytes, keep_metadata: bool) -> None:
        compression = source.info.get("compression")
        if compression not in _TIFF_COMPRESSIONS:
            compression = "tiff_adobe_deflate"
        if not keep_metadata or source.tell():  # Pillow writes sub-IFDs only on the first page
            self.exif.pop(IFD.Exif, None)
            self.exif.pop(IFD.GPSInfo, None)
        if IFD.Exif in self.exif or IFD.GPSInfo in self.exif:
            compression = "raw"  # Pillow cannot write sub-IFDs in a compressed file
        self.options["compression"] = compression
        if xmp:
            self.exif[Base.XMLPacket] = xmp

    def _encode_16_bit_tiff(self, pixels: np.ndarray) -> bytes:
        """Write the TIFF as an EXIF block followed by one Deflate strip.

        tifffile would omit the EXIF and GPS tags.
        """
        height, width, channels = pixels.shape
        strip = zlib.compress(np.ascontiguousarray(pixels, "<u2").data, 1)
        tags = Image.Exif()
        tags.endian = "<"  # matches the other pages, which Pillow writes
        tags.update(self.exif)
        tags.update(
            {
                Base.ImageWidth: width,
                Base.ImageLength: height,
                Base.BitsPerSample: (16,) * channels,
                Base.Compression: 8,
                Base.PhotometricInterpretation: 2,
                Base.StripOffsets: 0,  # Pillow adds the offset of the end of the tags
                Base.SamplesPerPixel: channels,
                Base.RowsPerStrip: height,
                Base.StripByteCounts: len(strip),
            }
        )
        if channels == 4:
            tags[Base.ExtraSamples] = 2  # straight alpha
        if "icc_profile" in self.options:
            tags[Base.InterColorProfile] = self.options["icc_profile"]
        if "dpi" in self.options:
            tags[Base.XResolution], tags[Base.YResolution] = self.options["dpi"]
        return tags.tobytes().removeprefix(b"Exif\0\0") + strip


def _build_png_chunks(
    source: Image.Image, data: bytes | bytearray, xmp: bytes, keep_metadata: bool
) -> PngImagePlugin.PngInfo:
    """Collect the color chunks, the allow-listed text chunks and `xmp`."""
    chunks = PngImagePlugin.PngInfo()
    start = _PNG_HEADER_BYTES
    while (chunk_type := data[start + 4 : start + 8]) not in (b"IDAT", b""):
        end = start + 8 + int.from_bytes(data[start : start + 4])
        if chunk_type in _PNG_COLOR_CHUNKS:
            chunks.add(bytes(chunk_type), bytes(data[start + 8 : end]))
        start = end + 4
    for key in _PNG_KEYS if keep_metadata else ("Author", "Copyright"):
        if key in source.info and is_safe_value(source.info[key]):
            chunks.add_text(key, source.info[key])
    if xmp:
        chunks.add_itxt("XML:com.adobe.xmp", xmp)
    return chunks
