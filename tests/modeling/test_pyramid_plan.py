from pathlib import Path

import pytest

from gpu_lpd import ImageError, LpdError, load_model
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid

DEFAULT = load_model("default")
RELEASED = load_model(Path(__file__).parent / "released" / "default-0.1.0.npz")


def plan_levels(width, height, model=RELEASED, **options):
    return plan_pyramid(model, ScanOptions(**options), width, height).levels


@pytest.mark.parametrize(
    ("image_size", "finest"),
    [
        ((320, 240), (640, 480)),
        ((800, 800), (1000, 1000)),
        ((1920, 1080), (1920, 1080)),
        ((4000, 4000), (2000, 2000)),
    ],
)
def test_finest_level_depends_on_image_size(image_size, finest):
    level = plan_levels(*image_size)[0]
    assert (level.width, level.height) == finest


@pytest.mark.parametrize(
    ("image_size", "finest"),
    [((320, 240), (640, 480)), ((800, 800), (949, 949)), ((8000, 6000), (8000, 6000))],
)
def test_default_model_upscales_small_images_and_never_downscales(image_size, finest):
    level = plan_levels(*image_size, DEFAULT)[0]
    assert (level.width, level.height) == finest


@pytest.mark.parametrize("size", [(640, 480), (8000, 6000), (520, 110)])
def test_coarsest_level_covers_full_width_plate(size):
    assert plan_levels(*size)[-1].width <= RELEASED.plate_widths.max()
    tolerance = 1.45  # at one level per octave, templates are trained on plates this much wider
    assert plan_levels(*size, DEFAULT)[-1].width <= tolerance * DEFAULT.plate_widths.max()


def test_level_is_resized_from_nearest_larger_octave():
    for level in plan_levels(5001, 3333):
        assert level.width <= 5001 >> level.octave < 2 * level.width + 2


def test_width_range_trims_and_extends_scale_factors():
    default = [level.width for level in plan_levels(4000, 3000)]
    finer = [level.width for level in plan_levels(4000, 3000, min_width=40)]
    middle = [level.width for level in plan_levels(4000, 3000, min_width=300, max_width=600)]
    assert finer[0] > 4000
    assert finer[-len(default) :] == default
    assert set(middle) < set(default[1:-1])
    assert plan_levels(4000, 3000, down_to=300) == plan_levels(4000, 3000)


def test_tiny_image_has_no_levels():
    assert plan_levels(0, 0) == plan_levels(1, 1) == plan_levels(2000, 2) == ()


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 0},
        {"stride": 2.5},
        {"min_width": float("nan")},
        {"min_width": 90, "max_width": 80},
    ],
)
def test_scan_options_rejects_invalid_values(options):
    with pytest.raises(LpdError, match=next(iter(options))):
        ScanOptions(**options)


def test_plan_pyramid_rejects_level_above_pixel_limit():
    with pytest.raises(ImageError, match="raise the minimum width"):
        plan_levels(4000, 3000, min_width=2)
