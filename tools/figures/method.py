"""Visualize the default model's stages on one image, using the NumPy backend."""

from collections.abc import Iterator

import cv2
import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gpu_lpd import Model
from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.backends.cpu.cascade import extract_roi_patches
from gpu_lpd.backends.cpu.hog import compute_cells_fused
from gpu_lpd.backends.cpu.pyramid import build_level, build_octaves
from gpu_lpd.backends.cpu.window_scores import score_windows
from gpu_lpd.geometry.quad_params import QUAD_FRACTION_BITS, compute_corners
from gpu_lpd.modeling.pyramid_plan import PyramidPlan, ScanOptions, plan_pyramid

_GREEN = "#00c853"


def draw_method_figures(image: np.ndarray, model: Model) -> Iterator[tuple[str, Figure]]:
    """Yield the name and figure of each stage for the BGR `image`."""
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    plan = plan_pyramid(model, ScanOptions(), *gray.shape[::-1])
    octaves = build_octaves(gray, plan.octave_count)
    level = build_level(octaves, plan.levels[2], model.pad)
    scores = score_windows(level, model, model.stride)  # (rows, templates, columns)
    row, column = np.unravel_index(scores[:, 0].argmax(), scores[:, 0].shape)
    width, height = model.window_size
    window = level[row * model.stride :, column * model.stride :][: height + 2, : width + 2]
    yield "cells", _draw_cells(window, model)
    yield "templates", _draw_templates(model)
    yield "scores", _draw_scores(level, scores, model)
    yield "cascade", _draw_refinement(octaves, plan, model)


def _create_panel_row(*titles: str, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((10, height), layout="constrained")
    panels = list(figure.subplots(1, len(titles)))
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=11)
        panel.set_axis_off()
    return figure, panels


def _draw_hog_glyphs(panel: Axes, cells: np.ndarray) -> None:
    """Draw histograms (rows, columns, bins) as line segments along each bin's edge direction."""
    y, x, bins = np.indices(cells.shape).reshape(3, -1)
    angles = np.pi * (bins / cells.shape[2] + 0.5)
    centers, half_lengths = np.c_[x, y], 0.45 * np.c_[np.cos(angles), np.sin(angles)]
    colors = np.ones((cells.size, 4))
    colors[:, 3] = (cells.ravel() / cells.max()).clip(0)
    panel.imshow(np.zeros(cells.shape[:2]), "gray", vmin=0)
    panel.add_collection(
        LineCollection(np.stack([centers - half_lengths, centers + half_lengths], 1), color=colors)
    )


def _draw_cells(window: np.ndarray, model: Model) -> Figure:
    figure, (pixels, gradients, cells) = _create_panel_row(
        "Window", "Gradient magnitude", "HOG cells", height=3.4
    )
    pixels.imshow(window[1:-1, 1:-1], "gray")
    gradients.imshow(np.hypot(*np.gradient(window.astype(float)))[1:-1, 1:-1], "magma")
    _draw_hog_glyphs(cells, compute_cells_fused(window, model.hog_config).transpose(0, 2, 1))
    return figure


def _draw_templates(model: Model) -> Figure:
    template_indices = {"Wide": 0, "Near-square": 2, "Tiny": 3, "Rotated by 27°": 5}
    figure, panels = _create_panel_row(*template_indices, height=2.7)
    hog_config = model.hog_config
    for panel, weights in zip(panels, model.weights[list(template_indices.values())], strict=True):
        rows, columns, _ = weights.shape
        blocks = weights.reshape(
            rows, columns, hog_config.cells_per_block, hog_config.cells_per_block, hog_config.bins
        ).swapaxes(1, 2)
        _draw_hog_glyphs(
            panel,
            blocks.reshape(
                rows * hog_config.cells_per_block,
                columns * hog_config.cells_per_block,
                hog_config.bins,
            ),
        )
    return figure


def _draw_scores(level: np.ndarray, scores: np.ndarray, model: Model) -> Figure:
    titles = "Pyramid level", "Maximum template score per window"
    figure, (pixels, heatmap) = _create_panel_row(*titles, height=2.5)
    pixels.imshow(level[model.pad : -model.pad, model.pad : -model.pad], "gray")
    heatmap.imshow(scores.max(axis=1), "magma", vmin=model.min_score)
    return figure


def _draw_refinement(octaves: list[np.ndarray], plan: PyramidPlan, model: Model) -> Figure:
    backend = CpuBackend(model, model.stride)
    proposals, scores = backend.generate_proposals(octaves, plan)
    refined, _ = backend.refine_proposals(octaves, plan, proposals, scores)
    figure = Figure((10, 3.9), layout="constrained")
    panels = figure.subplot_mosaic("AABB;AABB;CDEF")
    for name, title, quads in (
        ("A", "Top 30 proposals", proposals[:30]),
        ("B", "After refinement", refined[:3]),
    ):
        panels[name].imshow(octaves[0], "gray")
        panels[name].set_title(title, fontsize=11)
        for points in compute_corners(quads) / (1 << QUAD_FRACTION_BITS):
            panels[name].add_patch(patches.Polygon(points, fill=False, color=_GREEN))

    rightmost = refined[[refined[:3, 0].argmax()]]
    nearest = proposals[[np.abs(proposals[:30, :6] - rightmost[:, :6]).sum(axis=1).argmin()]]
    branches = model.stages[-1].network.branches
    roi_patches = [
        extract_roi_patches(octaves, quad, branch.plate_size)[0]
        for quad in (nearest, rightmost)
        for branch in branches
    ]
    titles = "Proposal", "Proposal context", "Detection", "Detection context"
    for name, title, roi_patch in zip("CDEF", titles, roi_patches, strict=True):
        panels[name].imshow(roi_patch, "gray")
        panels[name].set_title(title, fontsize=10)
    for panel in panels.values():
        panel.set_axis_off()
    return figure
