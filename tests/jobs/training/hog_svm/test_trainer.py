import numpy as np
import pytest
from support.datasets import HEIGHT, WIDTH, write_coco_dataset
from support.scenes import render_scene

from gpu_lpd import Detector
from gpu_lpd.geometry.boxes import box_iou
from gpu_lpd.jobs.training.hog_svm.trainer import train_hog_svm
from gpu_lpd.jobs.training.hog_svm.windows import TemplateGeometry, compute_box_descriptors
from gpu_lpd.media.labels import read_dataset


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    photos = read_dataset(write_coco_dataset(tmp_path_factory.mktemp("paper") / "photos", 8))
    return Detector(train_hog_svm(photos, device="cpu"), device="cpu")


@pytest.mark.parametrize("crop_slice", [np.s_[:, 80:], np.s_[:, :194], np.s_[90:], np.s_[:128]])
def test_trained_model_detects_plate_at_image_border(detector, crop_slice):
    image = render_scene(WIDTH, HEIGHT, [(80, 90, 114, 38)], seed=99)
    rows, columns = np.indices((HEIGHT, WIDTH))
    box = 80 - columns[crop_slice].min(), 90 - rows[crop_slice].min(), 114, 38
    assert box_iou(detector.detect(image[crop_slice])[0].box, box) > 0.8


def test_descriptor_attenuates_low_contrast_noise():
    noise = np.random.default_rng(0).integers(0, 2, (60, 130), np.uint8)
    box = np.array([[20.0, 15, 90, 30]])
    faint, strong = (
        compute_box_descriptors(noise * gain, box, TemplateGeometry()).mean() for gain in (1, 60)
    )
    assert faint < 0.6 * strong


@pytest.mark.parametrize("padding", [0, 0.1, 0.3])
@pytest.mark.parametrize("cell_size", [4, 12])
def test_geometry_pad_is_less_than_half_window(padding, cell_size):
    geometry = TemplateGeometry(
        plate_size=(144, 18), padding=padding, cell_size=cell_size, cells_per_block=1
    )
    assert 0 <= 2 * geometry.pad < min(geometry.window_size)
