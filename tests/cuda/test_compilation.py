"""NVRTC compiles every kernel for each supported architecture, within its resource limits."""

import shutil

import pytest
from support.models import SQRT_HOG, make_random_model
from support.nvrtc import ARCHITECTURES, compile_source

from gpu_lpd.backends.cuda import compiler
from gpu_lpd.backends.cuda.compiler import (
    KERNEL_DIRECTORY,
    make_common_source,
    make_recognizer_source,
    make_scan_source,
)
from gpu_lpd.backends.cuda.tiling import MAX_SHARED_BYTES, Tiling, choose_tile
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.model import load_model
from gpu_lpd.modeling.pyramid_plan import DETECTION_NMS

MAX_SPILLED_BYTES = 128


def make_source(model, stride):
    return make_scan_source(model, Tiling.from_model(model, stride))


def assert_compiles(source, architecture):
    compiled = compile_source(source, architecture)
    assert "warning" not in compiled.log
    assert all(
        resources.shared_bytes <= MAX_SHARED_BYTES for resources in compiled.kernels.values()
    )
    return compiled.kernels


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_builtin_models_compile_without_large_spills(architecture):
    default, paper = load_model("default"), load_model("paper")
    names = set()
    for source in (
        make_common_source(),
        make_recognizer_source(),
        make_source(default, default.stride),
        make_source(paper, 4),
        make_source(paper, 9),
    ):
        kernels = assert_compiles(source, architecture)
        assert all(
            resources.spilled_bytes <= MAX_SPILLED_BYTES for resources in kernels.values()
        ), kernels
        names |= kernels.keys()
    assert len(names) == sum(
        path.read_text().count("__global__") for path in KERNEL_DIRECTORY.glob("*.cu")
    )


@pytest.mark.parametrize(
    ("hog", "stride"),
    [
        (HogConfig(cell_size=12, cells_per_block=3), 12),
        (HogConfig(cell_size=12, cells_per_block=3), 5),
        (HogConfig(cell_size=9, cells_per_block=2), 6),
        (HogConfig(cell_size=6, cells_per_block=1), 6),
        (HogConfig(cell_size=13, cells_per_block=3, bins=16, sqrt_normalize=True), 13),
        (HogConfig(cell_size=2, cells_per_block=1, bins=2), 1),
    ],
)
def test_other_geometries_fit_shared_memory(hog, stride):
    assert (
        len(assert_compiles(make_source(make_random_model(hog, rows=2, columns=12), stride), 75))
        == 2
    )


@pytest.mark.parametrize("architecture", [75, 90])
def test_eight_large_templates_stay_in_registers(architecture):
    model = make_random_model(SQRT_HOG, templates=8, rows=8, columns=8)
    assert Tiling.from_model(model, 8).weights_in_registers
    resources = assert_compiles(make_source(model, 8), architecture)["score_windows"]
    assert resources.spilled_bytes <= MAX_SPILLED_BYTES


def test_compiler_options_keep_commas_and_spaces(monkeypatch, tmp_path):
    """nvcc would split a macro's value at its first comma."""
    monkeypatch.setattr(
        compiler, "KERNEL_DIRECTORY", shutil.copytree(KERNEL_DIRECTORY, tmp_path / "José, a b")
    )
    code = f"""#include "batch.cuh"
        constexpr int percentages[2] = {{DETECTION_NMS}};
        static_assert(percentages[1] == {DETECTION_NMS.containment_percent});"""
    assert compile_source(make_common_source()._replace(code=code), 75).cubin


def test_choose_tile_is_full_size_without_block_overlap():
    assert choose_tile(HogConfig(cells_per_block=1), 4, fused_cells=True).block_counts == (32, 24)
