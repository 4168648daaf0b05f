import json
import pickle
import re
from dataclasses import replace
from importlib import resources

import numpy as np
import pytest
from support.models import SQRT_HOG, make_random_cascade, make_random_model

from gpu_lpd import ModelError, load_model

MODEL = make_random_model(SQRT_HOG, templates=3, rows=4, columns=9, refined=True)
STAGE = make_random_cascade()[0]


@pytest.fixture
def model_path(tmp_path):
    MODEL.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def modify_file(path, *, header=None, **changes):
    arrays = dict(np.load(path))
    arrays["header"] = json.dumps(json.loads(str(arrays["header"])) | (header or {}))
    np.savez(path, **arrays | changes)


def test_model_round_trips(model_path):
    assert load_model(model_path).digest == MODEL.digest != replace(MODEL, top_k=21).digest


def test_cascade_model_round_trips_in_format_3(tmp_path):
    model = replace(MODEL, stages=make_random_cascade())
    model.save(tmp_path / "cascade.npz")
    loaded = load_model(tmp_path / "cascade.npz")
    assert loaded.digest == model.digest != replace(model, stages=make_random_cascade(1)).digest
    assert loaded.stages[1].network is loaded.stages[2].network
    assert json.loads(str(np.load(tmp_path / "cascade.npz")["header"]))["version"] == 3


def test_network_rejects_weights_with_inexact_sums():
    network = make_random_cascade()[1].network
    oversized = network.hidden._replace(weights=np.full_like(network.hidden.weights, 127))
    with pytest.raises(ModelError, match=r"hidden\.weights are too large"):
        replace(network, hidden=oversized)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_builtin_model_loads_and_is_small(name):
    assert 0 < load_model(name).threshold < 1
    assert len((resources.files("gpu_lpd.models") / f"{name}.npz").read_bytes()) < 2_000_000


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda p: p.unlink(), "no such file"),
        (lambda p: p.write_bytes(b""), "corrupt"),
        (lambda p: p.write_bytes(p.read_bytes()[:5000]), "corrupt"),
        (
            lambda p: p.write_bytes(p.read_bytes().replace(p.read_bytes()[2000:2020], bytes(20))),
            "corrupt",
        ),
        (lambda p: p.write_bytes(pickle.dumps({"weights": 1})), "not a gpu-lpd model"),
        (lambda p: np.savez(p, weights=np.zeros(3)), "not a gpu-lpd model"),
        (lambda p: modify_file(p, biases=np.array([{}], object)), "corrupt"),
        (lambda p: modify_file(p, header={"version": 4}), "version 4 is newer"),
        (
            lambda p: modify_file(p, header={"vote_margin": -1}),
            r"vote_margin must be in \[0, 16777215\], got -1",
        ),
        (lambda p: modify_file(p, header={"stride": 0}), "stride must be >= 1, got 0"),
        (lambda p: modify_file(p, header={"stages": [5]}), "corrupt"),
        (lambda p: modify_file(p, header={"scales": []}), "scales must be non-empty"),
        (
            lambda p: modify_file(p, weights=MODEL.weights.astype(float)),
            "weights must have dtype int8, got float64",
        ),
        (
            lambda p: modify_file(p, **{"network0.1.biases": np.zeros(3, np.int32)}),
            r"layers\[1\]\.biases must have shape \(\d+,\), got \(3,\)",
        ),
    ],
)
def test_load_model_error_names_file_and_cause(model_path, corrupt_file, message):
    corrupt_file(model_path)
    with pytest.raises(ModelError, match=rf"model\.npz: .*{message}"):
        load_model(model_path)


def test_model_rejects_weights_with_inexact_sums():
    paper = make_random_model()
    with pytest.raises(ModelError, match=r"2\^24"):
        replace(paper, weights=np.full_like(paper.weights, 127))


def test_compute_probability_is_monotonic():
    scores = [-(1 << 24), -100_001, -100_000, 0, 1, 100_000, 100_001, 1 << 24]
    probabilities = [MODEL.compute_probability(score) for score in scores]
    assert probabilities == sorted(set(probabilities))
    assert (probabilities[0], probabilities[3], probabilities[-1]) == (0, 0.5, 1)


@pytest.mark.parametrize(
    ("instance", "field", "value", "message"),
    [
        (
            MODEL,
            "hog_config",
            replace(SQRT_HOG, cell_size=14),
            "cell_size must be in [2, 13], got 14",
        ),
        (MODEL, "hog_config", replace(SQRT_HOG, bins=9.0), "bins must be an int, got 9.0"),
        (MODEL, "template_axes", MODEL.template_axes[:2], "must have shape (3, 4), got (2, 4)"),
        (MODEL, "scales", (0.5, 1.0), "strictly descending, got (0.5, 1.0)"),
        (MODEL, "calibration", (-1.0, 0.0), "slope must be > 0, got -1.0"),
        (MODEL, "threshold", float("nan"), "threshold must be in [0, 1], got nan"),
        (MODEL, "threshold", "high", "threshold must be a number, got 'high'"),
        (MODEL, "stages", (STAGE, MODEL.stages[0]), "all cascade stages or all MLPs"),
        (MODEL.stages[0], "plate_size", (81, 24), "plate_size[0] must be in [8, 80], got 81"),
        (STAGE, "top_k", -1, "top_k must be in [0, 65535], got -1"),
        (STAGE, "score_weights", (1, 2), "score_weights must have 3 values, got (1, 2)"),
        (STAGE.network, "branches", (), "number of branches must be in [1, 2], got 0"),
    ],
)
def test_validation_error_names_field_and_value(instance, field, value, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        replace(instance, **{field: value})


def test_branch_rejects_unsupported_stride():
    branch = STAGE.network.branches[0]
    layers = branch.layers[0]._replace(stride=0), *branch.layers[1:]
    with pytest.raises(ModelError, match=r"stride\) of branches\[0\]\.layers\[0\] must be one of"):
        replace(STAGE.network, branches=(branch._replace(layers=layers),))
