from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.recognizers import make_random_recognizer

from gpu_lpd.backends.cpu.recognizer import recognizer_forward
from gpu_lpd.errors import ModelError
from gpu_lpd.modeling.recognizer import CLASS_COUNT, LAYER_SHAPES, STEP_COUNT, Recognizer


def compute_integer_logits(patch, recognizer):
    maps = patch[:, :, None].astype(np.int64)
    for index, (layer, shape) in enumerate(zip(recognizer.layers, LAYER_SHAPES, strict=True)):
        if index:
            maps = np.pad(maps.clip(0, 255), [(size, size) for size in (*shape.padding, 0)])
        windows = sliding_window_view(maps, shape.kernel, (0, 1))
        windows = windows[:: shape.stride[0], :: shape.stride[1]]
        maps = (np.einsum("yxcij,ijco->yxo", windows, layer.weights) + layer.biases) >> layer.shifts
    return maps.reshape(STEP_COUNT, CLASS_COUNT)


def test_recognizer_forward_equals_integer_arithmetic():
    recognizer = make_random_recognizer()
    patches = np.random.default_rng(0).integers(256, size=(5, 50, 130), dtype=np.uint8)
    logits = recognizer_forward(patches, recognizer)
    assert not np.array_equal(logits[0], logits[4])
    assert np.array_equal(logits[4], compute_integer_logits(patches[4], recognizer))


def test_recognizer_forward_accepts_an_empty_batch():
    logits = recognizer_forward(np.zeros((0, 50, 130), np.uint8), make_random_recognizer())
    assert logits.shape == (0, STEP_COUNT, CLASS_COUNT)


def test_recognizer_digest_survives_saving_and_covers_every_field(tmp_path):
    recognizer = make_random_recognizer()
    recognizer.save(tmp_path / "recognizer.npz")
    assert Recognizer.load(tmp_path / "recognizer.npz").digest == recognizer.digest
    assert replace(recognizer, temperature=1.5).digest != recognizer.digest
    assert make_random_recognizer(seed=1).digest != recognizer.digest


@pytest.mark.parametrize("byte_count", [0, 1, 100_000])
def test_recognizer_load_rejects_a_truncated_file(tmp_path, byte_count):
    path = tmp_path / "recognizer.npz"
    make_random_recognizer().save(path)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(ModelError, match="cannot load the recognizer"):
        Recognizer.load(path)
