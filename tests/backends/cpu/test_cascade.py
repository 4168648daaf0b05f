import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.models import SMALL_BRANCHES, TWO_BRANCHES, make_random_network

from gpu_lpd.backends.cpu.cascade import (
    apply_flip,
    conv_branches_forward,
    extract_roi_patches,
    linear_forward,
)
from gpu_lpd.backends.cpu.quad_params import compute_bounds
from gpu_lpd.modeling.cascade import UPRIGHT_PRIOR_LOGIT

FULL_IMAGE_QUAD = (
    np.array([[33, 17, 16, 0, 0, 8, 0, 0]]) * 256
)  # its patch is the whole 66×34 image


def run_integer_network(patches, network):
    def apply_layer(inputs, layer):
        return (inputs @ layer.matrix.astype(int) + layer.biases) >> layer.shifts

    features = []
    for branch_patches, branch in zip(patches, network.branches, strict=True):
        padded = branch_patches[..., None].astype(int)
        for layer in branch.layers:
            windows = sliding_window_view(padded, layer.weights.shape[:2], axis=(1, 2))
            windows = windows[:, :: layer.stride, :: layer.stride].transpose(0, 1, 2, 4, 5, 3)
            maps = apply_layer(windows.reshape(*windows.shape[:3], -1), layer).clip(0, 255)
            padded = np.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))
        features.append(maps.reshape(len(maps), -1))
    return apply_layer(
        apply_layer(np.hstack(features), network.hidden).clip(0, 255), network.output
    )


@pytest.mark.parametrize("shape", [SMALL_BRANCHES, TWO_BRANCHES])
def test_float32_network_matches_integer_arithmetic(shape):
    network = make_random_network(shape)
    patches = list(np.random.default_rng(0).integers(0, 256, (len(shape), 37, 34, 66), np.uint8))
    outputs = linear_forward(conv_branches_forward(patches, network), network)
    assert len(np.unique(outputs)) > 100
    np.testing.assert_array_equal(outputs, run_integer_network(patches, network))


def test_extract_roi_patches_normalizes_contrast():
    stripes = np.tile(np.array([0, 1], np.uint8), (34, 33))
    bright, dim, flat = (
        extract_roi_patches([30 + step * stripes], FULL_IMAGE_QUAD, (32, 16))[0]
        for step in (200, 60, 0)
    )
    assert np.abs(bright - (104 + 48.0 * stripes)).max() <= 1
    assert np.abs(dim - (104 + 48.0 * stripes)).max() <= 2
    assert (flat == 128).all()


def test_apply_flip_favors_upright_orientation():
    axes = [[20, 0, 0, 5], [0, 20, -5, 0], [-20, 0, 0, -5]]
    quad_params = np.array([[9, 9, *axis_params, 1, 2] for axis_params in axes])
    flipped = quad_params * [1, 1, -1, -1, -1, -1, 1, 1]
    assert apply_flip(quad_params, np.full(3, -1)).tolist() == [
        *quad_params[:2].tolist(),
        flipped[2].tolist(),
    ]
    assert apply_flip(quad_params, np.full(3, 1)).tolist() == [
        quad_params[0].tolist(),
        *flipped[1:].tolist(),
    ]
    assert apply_flip(quad_params, np.full(3, UPRIGHT_PRIOR_LOGIT + 1)).tolist() == flipped.tolist()


def test_compute_bounds_includes_taper():
    taller_on_right = np.array([[50, 40, 20, 0, 0, 8, 0, 3]]) * 256
    assert compute_bounds(taller_on_right, 100, 80).tolist() == [[30, 29, 70, 51]]
