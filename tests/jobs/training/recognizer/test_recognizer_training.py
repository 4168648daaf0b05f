"""The recognizer's training recipe, which needs the `train` extra."""
# ruff: noqa: E402

import numpy as np
import pytest
from click.testing import CliRunner
from support.recognizers import make_plate_crop

torch = pytest.importorskip("torch")

from gpu_lpd.jobs.training.recognizer import __main__ as commands
from gpu_lpd.jobs.training.recognizer.ctc_loss import compute_ctc_loss
from gpu_lpd.jobs.training.recognizer.glyph_atlas import build_stroke_atlas, save_glyph_atlas
from gpu_lpd.jobs.training.recognizer.network import FloatRecognizer
from gpu_lpd.jobs.training.recognizer.prediction import (
    compute_logits,
    fit_temperature,
    get_cpu_sampler,
)
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.render_stream import GLYPHS_FILE, REAL_CROPS_FILE
from gpu_lpd.jobs.training.recognizer.teacher import refine_real_crops
from gpu_lpd.jobs.training.recognizer.trainer import RecognizerTrainer
from gpu_lpd.modeling.recognizer import DEFAULT_PATH, Recognizer


def make_real_crops(*entries):
    """Build crops from (shown text, label, role) triples."""
    return RealCrops.from_entries(
        [(make_plate_crop(text), label, role) for text, label, role in entries]
    )


def test_compute_ctc_loss_matches_pytorch():
    torch.manual_seed(0)
    logits = torch.randn(3, 20, 6, requires_grad=True)
    targets = torch.tensor([[1, 1, 2, 5], [3, 4, 0, 0], [0, 0, 0, 0]])
    actual = compute_ctc_loss(logits.softmax(2), targets)
    expected = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1), targets, [20] * 3, [4, 2, 0], reduction="none"
    )
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(losses.sum(), logits)[0] for losses in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_load_quantized_and_quantize_preserve_the_probabilities():
    recognizer, network = Recognizer.load(), FloatRecognizer()
    crops = np.array([make_plate_crop(text) for text in ("AB2345", "KX789", "76HTE4", "ZP52")])
    patches = get_cpu_sampler().sample(torch.from_numpy(crops)).floor()
    expected = compute_logits(recognizer, patches).softmax(2)
    network.load_quantized(recognizer, patches)
    for logits in network(patches), compute_logits(network.quantize(patches), patches):
        assert (logits.softmax(2) - expected).abs().max() < 0.15


def test_refine_real_crops_revises_training_labels_only():
    real_crops = make_real_crops(
        ("AH2345", "AH2345", "uncertain"),
        ("KX7834", "HT5522", "train"),
        ("PE4726", "PE4726", "uncertain"),
        ("AH2345", "PE4726", "validation"),
    )
    refined = refine_real_crops(real_crops, Recognizer.load())
    assert refined.texts.tolist() == ["AH2345", "KX7834", "PE4726", "PE4726"]
    assert refined.roles.tolist() == ["train", "train", "uncertain", "validation"]
    assert np.count_nonzero(refined.boundaries[0]) == 7


def test_fit_temperature_rises_with_the_error_rate():
    temperatures = [
        fit_temperature(Recognizer.load(), make_real_crops(("AH2345", label, ""))).temperature
        for label in ("AH2345", "AH2377")
    ]
    assert temperatures[0] < 1 < temperatures[1]


def test_train_resumes_to_the_same_weights(tmp_path, monkeypatch):
    save_glyph_atlas(build_stroke_atlas(np.random.default_rng(0), 1), tmp_path / GLYPHS_FILE)
    real_crops = make_real_crops(
        ("AH2345", "AH2345", "train"), ("KX783", "KX783", "validation"), ("-", "", "background")
    )
    real_crops.boundaries[0, :7] = np.arange(38, 160, 19)
    real_crops.save(tmp_path / REAL_CROPS_FILE)

    def train(name, *options):
        settings = (
            "--device cpu --round-count 2 --steps-per-round 1 --batch-size 4 --real-fraction 0.25 "
            "--splice-provinces "
            "--spliced-fraction 0.9 --initial-chunks 1 --chunks-per-round 1 --pool-chunks 2"
        )
        arguments = ["train", tmp_path, tmp_path / name, "--initial-weights", DEFAULT_PATH]
        return CliRunner().invoke(
            commands.main, [*map(str, arguments), *settings.split(), *options]
        )

    assert train("whole").exit_code == 0
    assert train("resumed", "--stop-round", "1").exit_code == 0
    assert "other settings" in train("resumed", "--seed", "1").output
    monkeypatch.setattr(RecognizerTrainer, "load_weights", None)  # a restart would call it
    result = train("resumed")
    assert "round 2 of 2" in result.output
    whole, resumed = (
        Recognizer.load(tmp_path / name / "recognizer.npz") for name in ("whole", "resumed")
    )
    assert resumed.digest == whole.digest != Recognizer.load().digest
