import io

import cv2
import numpy as np
import pytest
from PIL import Image

from gpu_lpd.media.tiff_pages import decode_tiff_page


@pytest.mark.parametrize(("dtype", "big_tiff"), [("<u2", False), (">u2", False), ("<u2", True)])
def test_decode_tiff_page_reads_pages_in_any_order(dtype, big_tiff):
    pages = [np.full((4 + index, 6), 1000 * index, dtype) for index in range(3)]
    first, *others = map(Image.fromarray, pages)
    first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=others, big_tiff=big_tiff)
    data = bytearray(file.getvalue())
    with Image.open(file) as image:
        for index in (1, 2, 0):
            image.seek(index)
            decoded = decode_tiff_page(data, image.tag_v2.offset, cv2.IMREAD_UNCHANGED)
            np.testing.assert_array_equal(decoded, pages[index])
