import numpy as np
from support.models import make_random_mlp

from gpu_lpd.backends.cpu.mlp import mlp_forward
from gpu_lpd.backends.cpu.patch_features import compute_patch_descriptors
from gpu_lpd.backends.cpu.pyramid import build_octaves
from gpu_lpd.backends.cpu.quad_params import apply_deltas
from gpu_lpd.backends.cpu.roi_align import roi_align
from gpu_lpd.modeling.mlp import PATCH_FEATURE_COUNT

IMAGE = np.random.default_rng(0).integers(0, 256, (201, 333), np.uint8)


def test_build_octaves_computes_rounded_2x2_mean():
    block_sums = IMAGE[:200, :332].reshape(100, 2, 166, 2).sum(axis=(1, 3))
    np.testing.assert_array_equal(build_octaves(IMAGE, 2)[1], (block_sums + 2) // 4)


def test_roi_align_at_octave_scale_equals_crop():
    octaves = build_octaves(IMAGE, 3)
    quad_params = np.array(
        [[100, 60, 32, 0, 0, 16], [160, 100, 64, 0, 0, 32], [100, 60, -32, 0, 0, 16]]
    )
    full_scale, half_scale, mirrored = roi_align(octaves, quad_params * 256, (64, 32), (80, 40))
    np.testing.assert_array_equal(full_scale, IMAGE[39:81, 59:141])
    np.testing.assert_array_equal(half_scale, octaves[1][29:71, 39:121])
    np.testing.assert_array_equal(mirrored, full_scale[:, ::-1])


def test_roi_align_replicates_image_edge():
    patch = roi_align([IMAGE], np.array([[0, 0, 32, 0, 0, 16]]) * 256, (64, 32), (80, 40))[0]
    np.testing.assert_array_equal(patch, np.pad(IMAGE, 50, "edge")[29:71, 9:91])


def test_patch_descriptors_distinguish_edge_polarity():
    patches = np.full((3, 42, 82), 50, np.uint8)
    patches[1, :, 41:], patches[2, :, :41] = 200, 200
    features = compute_patch_descriptors(patches)
    flat, rising, falling = features[:, :1600].reshape(3, 10, 20, 8)
    assert not flat.any()
    assert (features[0, 1600:] == 128).all()
    assert np.argwhere(rising[4]).tolist() == [[9, 0], [10, 0]]
    assert np.argwhere(falling[4]).tolist() == [[9, 1], [10, 1]]


def test_mlp_forward_is_exact_beyond_float32_range():
    network = make_random_mlp(6, hidden=())
    (layer,) = network.layers
    layer.weights[:] = np.random.default_rng(0).integers(120, 128, layer.weights.shape)
    layer.multipliers[:] = 1 << 22
    features = np.random.default_rng(1).integers(250, 256, (5, PATCH_FEATURE_COUNT), np.uint8)
    sums = features.astype(int) @ layer.weights + layer.biases
    assert sums.min() > 1 << 24
    np.testing.assert_array_equal(mlp_forward(features, network), sums >> 2)


def test_apply_deltas_uses_quad_axes():
    quad_params, half = np.array([[100, 50, 20, 10, 0, 8, 3, 3]]) * 256, 2048
    updated = apply_deltas(
        quad_params, np.array([[half, 0, -half, 0, 0, half, 0, half // 2]]), 640, 480
    )
    assert (updated / 256).tolist() == [[110, 55, 10, 5, 0, 12, 0, 2]]
