import numpy as np
import pytest

from gpu_lpd.backends.cpu.quad_params import apply_deltas
from gpu_lpd.jobs.training.cascade.quantization import dequantize_layer, quantize_layer
from gpu_lpd.jobs.training.cascade.targets import RoiSamples, compute_targets
from gpu_lpd.jobs.training.data import quad_ops
from gpu_lpd.jobs.training.data.photometric import sample_viewpoint
from gpu_lpd.jobs.training.data.scenes import Scene
from gpu_lpd.jobs.training.data.synthetic.plates import Sprite
from gpu_lpd.modeling.cascade import DELTAS, FLIP, IOU_QUALITY, OBJECTNESS
from gpu_lpd.modeling.fixed_point import DELTA_FRACTION_BITS

PLATE = np.array([[100.0, 60, 40, 6, -2, 12, 0.5, 1]])
NOISE = np.random.default_rng(0).integers(0, 256, (140, 220), np.uint8)


def compute_centroid(image):
    y, x = np.indices(image.shape) + 0.5
    return np.average(x, weights=image), np.average(y, weights=image)


def test_compute_deltas_inverts_apply_deltas():
    targets = PLATE.repeat(50, axis=0)
    proposals = quad_ops.add_jitter(np.random.default_rng(0), targets, 1)
    outputs = np.rint(
        quad_ops.compute_deltas(proposals, targets) * (1 << DELTA_FRACTION_BITS)
    ).astype(int)
    refined = quad_ops.from_fixed(apply_deltas(quad_ops.to_fixed(proposals), outputs, 640, 480))
    np.testing.assert_allclose(refined, targets, atol=0.03)


@pytest.mark.parametrize("zoom", [0.3, 1, 1.7])
def test_scene_paste_and_warp_keep_quad_aligned_with_plate(zoom):
    rng, plate = np.random.default_rng(0), PLATE * np.repeat([1, 1, 1, 0], 2)
    scene = Scene(np.zeros((140, 220), np.uint8), plate, quad_ops.EMPTY)
    white = np.full((30, 90), 255, np.float32)
    scene.paste(rng, Sprite(np.pad(white, 9), np.pad(white / 255, 9), (9, 9, 90, 30)), plate[0])
    np.testing.assert_allclose(compute_centroid(scene.image), plate[0, :2], atol=1)

    homography = np.eye(3)
    homography[:2, :2] = zoom * sample_viewpoint(rng)
    homography[:2, 2] = (50 * zoom, 50 * zoom) - homography[:2, :2] @ plate[0, :2]
    warped = scene.warp(rng, homography, (round(100 * zoom),) * 2)
    np.testing.assert_allclose(compute_centroid(warped.image), warped.plates[0, :2], atol=zoom)
    covered_area = warped.image.sum() / warped.image.max()
    assert covered_area == pytest.approx(quad_ops.compute_areas(warped.plates)[0], rel=0.08)


def test_scene_crop_clips_truncated_plate_and_ignores_sliver():
    scene = Scene(NOISE, quad_ops.from_boxes(np.array([[60, 50, 100, 30]])), quad_ops.EMPTY)
    truncated, sliver = scene.crop(0, 0, 130, 140), scene.crop(0, 0, 80, 140)
    np.testing.assert_allclose(quad_ops.to_boxes(truncated.plates), [[60, 50, 70, 30]], atol=1e-6)
    assert (len(truncated.ignore_regions), len(sliver.plates), len(sliver.ignore_regions)) == (
        0,
        0,
        1,
    )


def test_compute_targets_labels_positive_flipped_negative_and_ignored_proposals():
    background, ignored = PLATE + np.eye(8)[1] * 50, PLATE - np.eye(8)[1] * 45
    proposals = np.vstack([PLATE, PLATE * quad_ops.ROTATE_180, background, ignored])
    targets = compute_targets(Scene(NOISE, PLATE, ignored), proposals)
    np.testing.assert_array_equal(
        targets[:, [OBJECTNESS, IOU_QUALITY, FLIP]],
        [[1, 1, 0], [1, 1, 1], [0, 0, np.nan], [np.nan] * 3],
    )
    np.testing.assert_allclose(targets[0, DELTAS : DELTAS + 6], 0, atol=1e-6)


@pytest.mark.parametrize(("mirror_probability", "rotate_probability"), [(1, 0), (0, 1)])
def test_flip_randomly_matches_samples_of_flipped_proposals(mirror_probability, rotate_probability):
    rng, plate_sizes = np.random.default_rng(0), [(44, 18)]
    proposals = quad_ops.add_jitter(rng, PLATE.repeat(8, axis=0), 0.5)
    samples = RoiSamples.from_proposals(Scene(NOISE, PLATE, quad_ops.EMPTY), proposals, plate_sizes)
    samples.flip_randomly(
        rng, mirror_probability=mirror_probability, rotate_probability=rotate_probability
    )

    def mirror_quads(quads):
        return quads * [-1, 1, 1, -1, -1, 1, 1, -1] + np.eye(8)[0] * NOISE.shape[1]

    if mirror_probability:
        scene = Scene(NOISE[:, ::-1], mirror_quads(PLATE), quad_ops.EMPTY)
        expected = RoiSamples.from_proposals(scene, mirror_quads(proposals), plate_sizes)
    else:
        expected = RoiSamples.from_proposals(
            Scene(NOISE, PLATE, quad_ops.EMPTY), proposals * quad_ops.ROTATE_180, plate_sizes
        )
    np.testing.assert_allclose(samples.targets, expected.targets, atol=1e-4)
    assert np.abs(samples.patches.astype(int) - expected.patches).mean() < 1


def test_quantize_layer_is_valid_and_round_trips():
    rng = np.random.default_rng(0)
    weights, biases = rng.normal(0, 0.05, (600, 32)), rng.normal(0, 1, 32)
    scales = rng.uniform(0.01, 0.03, 600), rng.uniform(0.01, 0.03, 32)
    layer = quantize_layer(weights, biases, scales)
    assert layer.is_valid()
    restored_weights, restored_biases = dequantize_layer(layer, scales)
    assert np.std(restored_weights - weights) < 0.03 * np.std(weights)
    np.testing.assert_allclose(restored_biases, biases, atol=1e-3)
