"""Writers that save an upright BGR image in each common format and variant."""

import struct
import zlib
from functools import partial

import cv2
import numpy as np
from PIL import Image

# The transpose that produces the stored pixels for each EXIF orientation.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def save_with_pillow(path, bgr, *, image_format=None, mode="RGB", orientation=1, **options):
    image = Image.fromarray(bgr[..., ::-1])
    image = image.quantize() if mode == "P" else image.convert(mode)
    if orientation != 1:
        image, exif = image.transpose(EXIF_TRANSPOSES[orientation]), Image.Exif()
        exif[274] = orientation
        options["exif"] = exif.tobytes()
    if image_format == "HEIF":
        import pillow_heif

        pillow_heif.from_pillow(image).save(path, quality=90, **options)
    else:
        image.save(
            path, image_format, **options, **({} if image_format == "TIFF" else {"quality": 95})
        )


def save_16_bit(path, bgr, *, bits, gray=False):
    pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY) if gray else bgr
    cv2.imwrite(str(path), pixels.astype(np.uint16) << (bits - 8))


def save_float(path, bgr):
    Image.fromarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY) / np.float32(255)).save(path)


def save_mpo(path, bgr):
    second = Image.new("RGB", (64, 48))
    save_with_pillow(
        path, bgr, image_format="MPO", orientation=6, save_all=True, append_images=[second]
    )


def make_png_header(width, height):
    """Return a truncated PNG whose header declares `width` and `height`."""
    fields = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    header = struct.pack(">I", 13) + fields + struct.pack(">I", zlib.crc32(fields))
    return b"\x89PNG\r\n\x1a\n" + header + struct.pack(">I", 100) + b"IDAT"


IMAGE_WRITERS = {
    "baseline.jpg": save_with_pillow,
    "progressive.jpg": partial(save_with_pillow, progressive=True),
    "cmyk.jpg": partial(save_with_pillow, mode="CMYK"),
    "cmyk-rotated.jpg": partial(save_with_pillow, mode="CMYK", orientation=8),
    "gray.jpg": partial(save_with_pillow, mode="L"),
    "multi-picture.jpg": save_mpo,
    **{f"orientation-{n}.jpg": partial(save_with_pillow, orientation=n) for n in EXIF_TRANSPOSES},
    "plain.png": save_with_pillow,
    "rotated.png": partial(save_with_pillow, orientation=6),
    "palette.png": partial(save_with_pillow, mode="P", transparency=bytes([128] * 9)),
    "alpha.png": partial(save_with_pillow, mode="RGBA"),
    "gray-alpha.png": partial(save_with_pillow, mode="LA"),
    "16-bit.png": partial(save_16_bit, bits=16),
    "16-bit-gray.png": partial(save_16_bit, bits=16, gray=True),
    "12-bit.tif": partial(save_16_bit, bits=12),
    "12-bit-gray.tiff": partial(save_16_bit, bits=12, gray=True),
    "float-gray.tif": save_float,
    "rotated.tif": partial(save_with_pillow, image_format="TIFF", orientation=6),
    "rotated-gray.tif": partial(save_with_pillow, image_format="TIFF", mode="L", orientation=5),
    "rotated-lzw.tif": partial(
        save_with_pillow, image_format="TIFF", orientation=8, compression="tiff_lzw"
    ),
    "plain.webp": save_with_pillow,
    "rotated.webp": partial(save_with_pillow, orientation=6),
    "rotated.avif": partial(save_with_pillow, orientation=6, speed=10),
    "plain.bmp": save_with_pillow,
    "rotated.heic": partial(
        save_with_pillow, image_format="HEIF", orientation=6, enc_params={"preset": "ultrafast"}
    ),
    "UPPER.JPG": save_with_pillow,
    "web.jfif": save_with_pillow,
    "really-png.jpg": partial(save_with_pillow, image_format="PNG"),
    "really-jpeg.dat": partial(save_with_pillow, image_format="JPEG"),
    "really-jpeg.mp4": partial(save_with_pillow, image_format="JPEG"),
    "no suffix": partial(save_with_pillow, image_format="JPEG"),
    "سيارة 车 🚗.jpg": save_with_pillow,
}
