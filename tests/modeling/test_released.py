"""Model files saved by released versions. They are immutable: each new format adds a file."""

from pathlib import Path

import numpy as np
import pytest

from gpu_lpd import Detector, load_model

RELEASED = Path(__file__).with_name("released")
IMAGE = (np.arange(120 * 200) ** 2 * 40503 >> 9 & 255).astype(np.uint8).reshape(120, 200)

# For each format version: the digest of a model with random weights, and its top detections.
EXPECTED = {
    1: (
        "bc95d7301f4b330eaaa82004da4e6e696d5e7cf841043aad5491fe973edb598c",
        [
            ((124, 84, 44, 19), 0.6568752413),
            ((18, 52, 57, 25), 0.6510595874),
            ((85, 0, 44, 15), 0.6506050882),
        ],
    ),
    2: (
        "85551544916ccabfa1ae83be7fa37dcd509bb545f3380aa9909a472b645a5481",
        [
            ((55, 100, 45, 20), 0.9832916964),
            ((110, 0, 63, 29), 0.9823982769),
            ((120, 77, 34, 16), 0.9769236451),
        ],
    ),
    3: (
        "e2363d396674fdfe5564fc90ca0dc67b9c9456f95ac32a41daea391dc6100538",
        [
            ((74, 30, 94, 41), 0.4889018231),
            ((170, 1, 30, 20), 0.4888018729),
            ((172, 61, 28, 19), 0.4863034274),
        ],
    ),
}


@pytest.mark.parametrize("version", EXPECTED)
def test_released_model_keeps_its_digest_and_detections(version):
    model = load_model(RELEASED / f"format-{version}.npz")
    plates = Detector(model, device="cpu", threshold=0).detect(IMAGE)
    assert (model.digest, [(plate.box, plate.score) for plate in plates[:3]]) == EXPECTED[version]


@pytest.mark.parametrize("version", EXPECTED)
def test_released_model_is_saved_with_the_same_keys_in_the_same_order(version, tmp_path):
    path = RELEASED / f"format-{version}.npz"
    load_model(path).save(tmp_path / "saved.npz")
    with np.load(path) as released, np.load(tmp_path / "saved.npz") as saved:
        assert saved.files == released.files
        assert str(saved["header"]) == str(released["header"])
