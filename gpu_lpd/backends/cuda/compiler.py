"""The sources of the modules that NVRTC compiles, and their `-D` macros."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpu_lpd.backends.cuda import batch_layout, weights
from gpu_lpd.backends.cuda.tiling import Tiling
from gpu_lpd.geometry import boxes, quad_params
from gpu_lpd.modeling import cascade, fixed_point, hog_config, mlp, model, pyramid_plan, recognizer

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
KERNEL_DIRECTORY = _PACKAGE_DIRECTORY / "kernels"  # where a wheel installs the sources
if not (KERNEL_DIRECTORY / "ptx.cuh").exists():
    KERNEL_DIRECTORY = _PACKAGE_DIRECTORY.parent / "kernels"  # a checkout or an editable install

BLOCK_SIZES = {
    "TILE_THREADS": 256,
    "SCORE_THREADS": 128,
    "SORT_THREADS": 1024,
    "LINEAR_THREADS": 256,
    "RECOGNIZER_THREADS": 1024,
}

MacroValue = int | tuple[int, ...]

_SHARED_CONSTANTS = {  # each becomes a macro of the same name
    batch_layout: "MAX_OCTAVES PEAK_WINDOWS TOP_K_FROM_PLAN",
    boxes: "MAX_IMAGE_SIDE",
    cascade: "ROI_WIDTH ROI_HEIGHT ROI_CENTER_WIDTH ROI_CENTER_HEIGHT GRAY_FRACTION_BITS "
    "CONTRAST_GAIN CONTRAST_BITS CONTRAST_EPSILON OBJECTNESS IOU_QUALITY FLIP DELTAS "
    "UPRIGHT_PRIOR_LOGIT MAX_LAYERS",
    fixed_point: "MAX_EXACT_SUM DELTA_FRACTION_BITS MAX_DELTA SCORE_WEIGHT_BITS",
    hog_config: "TANGENT_SCALE",
    mlp: "PATCH_WIDTH PATCH_HEIGHT PATCH_CELL_SIZE PATCH_DIRECTIONS PATCH_GAIN PATCH_EPSILON "
    "PATCH_GRAY_GAIN MULTIPLIER_BITS",
    model: "MAX_TEMPLATES",
    pyramid_plan: "STEP_FRACTION_BITS MEGAPIXEL_FRACTION_BITS MAX_PRE_NMS_TOP_K PROPOSAL_NMS "
    "DETECTION_NMS VOTING_NMS",
    quad_params: "QUAD_FRACTION_BITS QUAD_PARAM_COUNT RECIPROCAL_BITS POSITION_FRACTION_BITS "
    "SAMPLE_FRACTION_BITS MAX_SAMPLE_STEP",
    weights: "MMA_ROWS GROUP_OUTPUTS STEP_INPUTS PATCH_PADDING CONV_BUFFER_BYTES",
}
_COMMON_MACROS: dict[str, MacroValue] = {
    **BLOCK_SIZES,
    **{n: getattr(module, n) for module, names in _SHARED_CONSTANTS.items() for n in names.split()},
    "LUMA_WEIGHTS": (3735, 19235, 9798),  # OpenCV's, for blue, green and red, in 1/32768
    "LAYER_BYTES": weights.LAYER_DTYPE.itemsize,
    "CONVOLUTION_BYTES": weights.CONVOLUTION_DTYPE.itemsize,
    "CONV_BRANCH_BYTES": weights.CONV_BRANCH_DTYPE.itemsize,
    "PROPOSAL_BYTES": batch_layout.PROPOSAL_DTYPE.itemsize,
    "IMAGE_BYTES": batch_layout.IMAGE_DTYPE.itemsize,
    "LEVEL_BYTES": batch_layout.LEVEL_DTYPE.itemsize,
    "BATCH_BYTES": batch_layout.BATCH_DTYPE.itemsize,
}


class ModuleSource(NamedTuple):
    """The arguments of `cupy.RawModule`."""

    code: str
    options: tuple[str, ...]


def make_scan_source(detection_model: model.Model, tiling: Tiling) -> ModuleSource:
    """Return the kernels that are specialized for one HOG geometry and window stride."""
    hog = detection_model.hog_config
    macros: dict[str, MacroValue] = {
        "CELL_SIZE": hog.cell_size,
        "CELLS_PER_BLOCK": hog.cells_per_block,
        "BIN_COUNT": hog.bins,
        "CENTERED_BINS": hog.centered_bins,
        "TANGENTS": hog.tangents,
        "SPLIT_GRADIENTS": hog.split_gradients,
        "SQRT_NORMALIZE": hog.sqrt_normalize,
        "NORM_EPSILON": hog.epsilon,
        "PADDING": detection_model.pad,
        "GRID_PITCH": tiling.grid_pitch,
        "FUSED_CELLS": tiling.tile.fused_cells,
        "SUBCELLS_X": tiling.tile.subcells_x,
        "SUBCELLS_Y": tiling.tile.subcells_y,
        "PLANE_COUNT": tiling.plane_count,
        "INTERLEAVE": tiling.interleave,
        "TEMPLATE_COUNT": tiling.template_count,
        "TEMPLATE_ROWS": tiling.template_rows,
        "TEMPLATE_COLUMNS": tiling.template_columns,
        "WINDOW_STEP": tiling.window_step,
        "BLOCK_STEP": tiling.block_step,
        "PHASE_COUNT": tiling.phase_count,
        "PHASE_STEP": tiling.phase_step,
        "TEMPLATE_SPAN": tiling.template_span,
        "TILE_COUNT": tiling.tile_count,
        "WEIGHTS_IN_REGISTERS": tiling.weights_in_registers,
        "RUN_LENGTH": tiling.run_length,
    }
    return _make_source(["hog_blocks", "window_scores"], macros)


def make_common_source() -> ModuleSource:
    """Return the kernels that are the same for every model."""
    names = ["self_test", "pyramid", "top_k", "nms", "conv", "patch_features", "linear"]
    return _make_source(names, {})


def make_recognizer_source() -> ModuleSource:
    """Return the recognizer's kernel, which is compiled only for a pipeline that reads plates."""
    macros: dict[str, MacroValue] = {
        "RECOGNIZER_PATCH_SIZE": recognizer.PATCH_SIZE,
        "RECOGNIZER_PLATE_SIZE": recognizer.PLATE_SIZE,
        "RECOGNIZER_CENTER_SIZE": recognizer.CENTER_SIZE,
        "RECOGNIZER_LAYER_COUNT": len(recognizer.LAYER_SHAPES),
        "RECOGNIZER_LOGIT_COUNT": recognizer.STEP_COUNT * recognizer.CLASS_COUNT,
        "RECOGNIZER_BUFFER_BYTES": weights.RECOGNIZER_BUFFER_BYTES,
    }
    return _make_source(["recognizer"], macros)


def _make_source(file_stems: list[str], macros: Mapping[str, MacroValue]) -> ModuleSource:
    # CuPy's cache key does not cover included files, so their digest is part of the code.
    texts = (path.read_bytes() for path in sorted(KERNEL_DIRECTORY.glob("*.cu*")))
    lines = [f"// {hashlib.sha256(b''.join(texts)).hexdigest()}"]
    lines += [f'#include "{stem}.cu"' for stem in file_stems]
    defines = (f"-D{name}={_format(value)}" for name, value in {**_COMMON_MACROS, **macros}.items())
    return ModuleSource("\n".join(lines) + "\n", ("-std=c++17", f"-I{KERNEL_DIRECTORY}", *defines))


def _format(value: MacroValue) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(int(value))
