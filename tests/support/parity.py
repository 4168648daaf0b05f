"""Reading each kernel's output back from the GPU, and comparing it with the NumPy reference."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal
from support.models import SQRT_HOG, make_random_model

from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.backends.cpu.cascade import conv_branches_forward, extract_roi_patches
from gpu_lpd.backends.cpu.hog import compute_cells_integral, compute_hog_blocks
from gpu_lpd.backends.cpu.nms import find_peaks, nms_proposals, select_top_k
from gpu_lpd.backends.cpu.patch_features import extract_patch_features
from gpu_lpd.backends.cpu.pyramid import build_level, build_octaves
from gpu_lpd.backends.cpu.window_scores import score_windows
from gpu_lpd.backends.cuda.batch_layout import BATCH_DTYPE, IMAGE_DTYPE, LEVEL_DTYPE, PROPOSAL_DTYPE
from gpu_lpd.modeling.cascade import CascadeStage
from gpu_lpd.modeling.mlp import PATCH_FEATURE_COUNT, ScoreHead
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid


def make_noise_frame(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)


def make_edge_case_frames():
    """Return frames of odd sizes: noise, all black, all white, and maximal gradients."""
    rows, columns = np.indices((71, 150))
    return [
        make_noise_frame(203, 131),
        np.zeros((57, 129), np.uint8),
        np.full((64, 128), 255, np.uint8),
        ((rows // 2 + columns // 2) % 2 * 255).astype(np.uint8),
        (make_noise_frame(131, 83, seed=1) > 127) * np.uint8(255),
    ]


def make_mlp_model(**overrides):
    """Return a random model with MLP stages and the geometry of 0.1.0's `default`."""
    settings = {"templates": 6, "rows": 4, "columns": 9, "pad": 12, "refined": True}
    return make_random_model(SQRT_HOG, **settings | overrides)


SMALL_MODEL = make_mlp_model(stages=(0, 1), top_k=5, scales=(1.0, 0.6))


def open_small_backend(device="cuda"):
    return open_backend(device, SMALL_MODEL, SMALL_MODEL.stride)


def make_mixed_frames(count):
    return [make_noise_frame(90 + 17 * i % 101, 40 + 29 * i % 53, seed=i) for i in range(count)]


def plan_frames(model, frames, stride=None):
    return [plan_pyramid(model, ScanOptions(stride=stride), *frame.shape[::-1]) for frame in frames]


def assert_same_detections(backend, model, frames, *, device_frames=None):
    """Compare both backends on `frames`, or give the GPU their equivalents. Returns its results."""
    plans = plan_frames(model, frames)
    results = list(backend.detect(frames if device_frames is None else device_frames, plans))
    reference = CpuBackend(model, model.stride).detect(frames, plans)
    for actual, expected in zip(results, reference, strict=True):
        assert_array_equal(actual, expected, strict=True)
    return results


class BatchSnapshot:
    """A host copy of a stream slot's device memory after its last batch."""

    def __init__(self, slot):
        self._address, self._bytes = slot.memory.ptr, np.empty(slot.layout.size, np.uint8)
        slot.memory.copy_to_host(self._bytes.ctypes.data, self._bytes.size)
        header = np.empty(1, BATCH_DTYPE)
        slot.batch.copy_to_host(header.ctypes.data, header.nbytes)
        self.batch = header[0]
        self.images = self.read_array(self.batch["images"], IMAGE_DTYPE, self.batch["image_count"])
        self.levels = self.read_array(self.batch["levels"], LEVEL_DTYPE, self.batch["level_count"])

    def read_array(self, address, dtype, *shape):
        count = int(np.prod(shape))
        return np.frombuffer(self._bytes, dtype, count, address - self._address).reshape(shape)

    def read_proposals(self, image):
        return self.read_array(image["proposals"], PROPOSAL_DTYPE, image["proposal_count"])

    def read_activations(self, image):
        """Return the inputs of the last network's linear layers, one row per proposal."""
        lists, pitch = self.batch["proposal_lists"]["proposals"], self.batch["activation_pitch"]
        list_address = max(address for address in lists if address <= image["proposals"])
        first_row = (image["proposals"] - list_address) // PROPOSAL_DTYPE.itemsize
        address = self.batch["activations"] + first_row * pitch
        return self.read_array(address, np.uint8, image["proposal_count"], pitch)

    def read_gray_image(self, descriptor):
        pixels, width, height, pitch = descriptor.item()
        return self.read_array(pixels, np.uint8, height, pitch)[:, :width]

    def read_hog_blocks(self, level, tiling):
        """Return uint8 (rows, channels and their padding, columns)."""
        shape = level["map_rows"], tiling.plane_count, tiling.interleave, level["map_pitch"], 16
        chunks = self.read_array(level["blocks"], np.uint8, *shape).transpose(0, 1, 4, 3, 2)
        return chunks.reshape(len(chunks), 16 * tiling.plane_count, -1)[..., : level["map_columns"]]


def assert_same_stages(model, frames, stride=None):
    """Run `frames` as a batch and compare every stage. A failure names the first wrong kernel."""
    stride, hog = stride or model.stride, model.hog_config
    backend, reference = open_backend("cuda", model, stride), CpuBackend(model, stride)
    plans, tiling = plan_frames(model, frames, stride), backend.pipeline.tiling
    results = list(backend.detect(frames, plans))
    snapshot = BatchSnapshot(backend.slots[0])

    for frame, frame_plan, image, detections in zip(
        frames, plans, snapshot.images, results, strict=True
    ):
        octaves = build_octaves(frame, frame_plan.octave_count)
        for octave, descriptor in zip(octaves, image["octaves"], strict=False):
            assert_array_equal(snapshot.read_gray_image(descriptor), octave, "build_octaves")

        level_peaks, keys, device_levels = [], [], snapshot.levels[image["first_level"] :]
        for level, device_level in zip(frame_plan.levels, device_levels, strict=False):
            pixels = build_level(octaves, level, model.pad)
            cells = compute_cells_integral(pixels, hog, tiling.grid_pitch)
            expected = compute_hog_blocks(
                cells, hog, tiling.grid_pitch, range(device_level["map_rows"])
            )
            actual = snapshot.read_hog_blocks(device_level, tiling)[:, : hog.channels]
            assert_array_equal(
                actual, expected[..., : device_level["map_columns"]], "compute_hog_blocks"
            )

            scores = score_windows(pixels, model, stride)
            packed = snapshot.read_array(
                device_level["scores"], np.int32, level.row_count, level.column_count
            )
            assert_array_equal(packed >> 4, scores.max(axis=1), "score_windows")
            assert_array_equal(~packed & 15, scores.argmax(axis=1), "score_windows")

            level_peaks.append(find_peaks(scores, level.score_bonus, model.min_score))
            score, row, column, _ = level_peaks[-1].T
            level_offset = (device_level["scores"] - device_levels[0]["scores"]) // 4
            position = level_offset + row * level.column_count + column
            keys += (((1 << 27) - score).astype(np.uint64) << 36 | position.astype("u8")).tolist()
        actual = snapshot.read_array(image["peaks"], np.uint64, image["peak_count"])
        assert sorted(actual.tolist()) == sorted(keys), "find_peaks"

        if model.stages:
            _assert_same_refinement(snapshot, image, reference, octaves, frame_plan)
        else:
            actual = snapshot.read_proposals(image)
            quad_params, scores = select_top_k(level_peaks, frame_plan, model, stride)
            assert_array_equal(actual["quad"], quad_params, "select_top_k")
            assert_array_equal(actual["score"], scores, "select_top_k")
        (expected,) = reference.detect([frame], [frame_plan])
        assert_array_equal(detections, expected, "nms_detections", strict=True)
    return snapshot


def _assert_same_refinement(snapshot, image, reference: CpuBackend, octaves, frame_plan):
    model, proposals = reference.model, reference.generate_proposals(octaves, frame_plan)
    quad_params, scores = reference.refine_proposals(octaves, frame_plan, *proposals)
    actual, activations = snapshot.read_proposals(image), snapshot.read_activations(image)
    assert len(actual) == len(quad_params), "nms_proposals"

    *earlier_stages, last_stage = model.stages  # only the last stage's features are still there
    if isinstance(last_stage, ScoreHead):
        features = extract_patch_features(octaves, quad_params, last_stage.plate_size)
        assert_array_equal(activations[:, :PATCH_FEATURE_COUNT], features, "extract_patch_features")
    elif isinstance(last_stage, CascadeStage):
        truncated = CpuBackend(replace(model, stages=tuple(earlier_stages)), reference.stride)
        limits = (
            last_stage.min_score,
            last_stage.keep_score,
            frame_plan.compute_stage_top_k(last_stage),
        )
        stage_input = truncated.refine_proposals(octaves, frame_plan, *proposals)
        kept, _ = nms_proposals(*stage_input, frame_plan, *limits)
        patches = [
            extract_roi_patches(octaves, kept, branch.plate_size)
            for branch in last_stage.network.branches
        ]
        features = conv_branches_forward(patches, last_stage.network)
        assert_array_equal(activations[:, : features.shape[1]], features, "conv_branches_forward")
    assert_array_equal(actual["quad"], quad_params, "the head's quadrilaterals")
    assert_array_equal(actual["score"], scores, "the head's scores")
