"""Images encoded as `data:` URLs, for self-contained HTML reports."""

import base64

import cv2
import numpy as np


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return a base64 `data:` URL for `content`, whose `media_type` is such as `image/png`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_jpeg_url(image: np.ndarray, quality: int) -> str:
    """Return a `data:` URL for an (h, w, 3) uint8 BGR `image`, at a JPEG `quality` in [0, 100]."""
    _, jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))
    return encode_data_url(jpeg.tobytes(), "image/jpeg")
