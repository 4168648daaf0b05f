"""`cover` masks the box that the caller means, or raises."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base

from gpu_lpd import ImageError, Plate, cover, crop, draw

WHITE = np.full((120, 160, 3), 255, np.uint8)
BOX, BOX_PIXELS = (100, 80, 40, 10), np.s_[80:90, 100:140]
OTHER_CORNERS = ((10.0, 11.0), (50.0, 10.0), (50.0, 19.0), (10.0, 20.0))


@pytest.mark.parametrize(
    "plate",
    [
        Plate((160, 0, 40, 10), 1),
        Plate((-40, 0, 40, 10), 1),
        Plate((0.4, 0.5, 0.2, 0.1), 1),
        Plate((0, 0, 1, 1), 1),
        Plate((50, 50, -20, 10), 1),
        Plate((np.nan, 0, 40, 10), 1),
        Plate((0, 0, np.inf, 10), 1),
        Plate(BOX, 1, ((np.nan, 0.0),) * 4),
    ],
)
def test_cover_rejects_invalid_plate(plate):
    with pytest.raises(ImageError, match=r"box|corners"):
        cover(WHITE, [plate])


@pytest.mark.parametrize("corners", [(), OTHER_CORNERS])
def test_plate_resets_corners_when_box_is_replaced(corners):
    plate = pickle.loads(pickle.dumps(Plate((10, 10, 40, 10), 1, corners)))
    assert replace(plate, box=BOX) == Plate(BOX, 1)
    assert replace(plate, score=0.5).corners == plate.corners
    assert not cover(WHITE, [replace(plate, box=BOX)])[BOX_PIXELS].any()


def test_cover_masks_box_and_corners_if_they_disagree():
    masked = cover(WHITE, [Plate(BOX, 1, OTHER_CORNERS)], margin=0)
    assert not masked[BOX_PIXELS].any()
    assert not masked[11:19, 10:50].any()


def encode_erased_png(mode, orientation=1):
    """Return a white PNG whose first 20 stored rows are transparent."""
    alpha = np.full(WHITE.shape[:2], 255, np.uint8)
    alpha[:20] = 0
    image = Image.fromarray(np.dstack([WHITE, alpha]))
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    (image.quantize() if mode == "P" else image.convert(mode)).save(
        file := io.BytesIO(), "PNG", exif=exif
    )
    return file.getvalue()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("orientation", "erased_rows"), [(1, np.s_[:20]), (3, np.s_[-20:])])
def test_cover_keeps_erased_pixels_hidden(mode, orientation, erased_rows):
    data, plates = encode_erased_png(mode, orientation), [Plate(BOX, 1)]
    masked = np.asarray(cover(Image.open(io.BytesIO(data)), plates))
    assert not masked[erased_rows].any()
    assert (masked[BOX_PIXELS] == (0, 0, 0, 255)).all()
    assert (masked[50] == 255).all()
    for file in (data, io.BytesIO(data)):
        np.testing.assert_array_equal(cover(file, plates), masked[..., :3])


def test_crop_and_draw_keep_alpha_of_pillow_image():
    image = Image.open(io.BytesIO(encode_erased_png("RGBA")))
    assert crop(image, Plate((0, 0, 40, 10), 1)).getpixel((0, 0)) == (0, 0, 0, 0)
    assert draw(image, []).getpixel((0, 0)) == (0, 0, 0, 0)
