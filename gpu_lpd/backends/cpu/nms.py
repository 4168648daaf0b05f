"""Peak finding, top-k selection, NMS and box voting. All ties are broken by position."""

import cv2
import numpy as np

from gpu_lpd.backends.cpu.quad_params import compute_bounds
from gpu_lpd.geometry.quad_params import QUAD_FRACTION_BITS, QUAD_PARAM_COUNT
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import (
    PROPOSAL_NMS,
    STEP_FRACTION_BITS,
    NmsThresholds,
    PyramidPlan,
)

_NEIGHBORHOOD_KERNEL = np.ones((3, 3), np.uint8)

_NMS_CHUNK_SIZE, _VOTING_CHUNK_SIZE = 160, 16


def find_peaks(scores: np.ndarray, bonus: int, min_score: int) -> np.ndarray:
    """Find the local maxima of one level's score map.

    A window's score is the maximum over the templates (the first on a tie), plus `bonus`. A peak
    is >= `min_score`, > its four preceding neighbors and >= its four following ones. No two peaks
    are therefore adjacent, and at most a quarter of the windows are peaks.

    Args:
        scores: float32 (rows, templates, columns), from `score_windows`.
        bonus: The level's score bonus.
        min_score: The minimum score of a peak, including `bonus`.

    Returns:
        int64 (n, 4) rows of (score, row, column, template), in raster order.
    """
    rows, _, columns = scores.shape
    max_scores = np.full((rows + 2, columns + 2), -np.inf, np.float32)
    scores.max(axis=1, out=max_scores[1:-1, 1:-1])
    is_maximum = (max_scores == cv2.dilate(max_scores, _NEIGHBORHOOD_KERNEL)) & (
        max_scores >= min_score - bonus
    )
    flat, indices, row_stride = max_scores.ravel(), np.flatnonzero(is_maximum), columns + 2
    preceding = np.array([[-row_stride - 1], [-row_stride], [-row_stride + 1], [-1]])
    indices = indices[(flat[indices] > flat[indices + preceding]).all(axis=0)]
    y, x = np.divmod(indices - (row_stride + 1), row_stride)
    return np.column_stack(
        [flat[indices].astype(np.int64) + bonus, y, x, scores[y, :, x].argmax(axis=1)]
    )


def select_top_k(
    level_peaks: list[np.ndarray], plan: PyramidPlan, model: Model, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Convert the best `plan.pre_nms_top_k` peaks, by (score, level, row, column), to proposals.

    Args:
        level_peaks: The result of `find_peaks` for each level of `plan`.
        plan: The pyramid plan.
        model: The model whose templates were scored.
        stride: The sliding-window stride in pixels.

    Returns:
        int64 (n, 8) `quad_params` in image coordinates, and (n,) scores.
    """
    peak_counts = [len(peaks) for peaks in level_peaks]
    steps = np.repeat([(level.step_x, level.step_y) for level in plan.levels], peak_counts, 0)
    peaks = np.concatenate(level_peaks)
    order = np.argsort(-peaks[:, 0], kind="stable")[: plan.pre_nms_top_k]
    (scores, y, x, template), steps = peaks[order].T, steps[order]
    origins = np.column_stack([x, y]) * stride - model.pad
    quad_params = np.zeros((len(order), QUAD_PARAM_COUNT), np.int64)  # in level coordinates
    quad_params[:, :2] = (2 * origins + model.window_size) << (QUAD_FRACTION_BITS - 1)
    quad_params[:, 2:6] = model.template_axes[template]
    return (quad_params * np.tile(steps, QUAD_PARAM_COUNT // 2)) >> STEP_FRACTION_BITS, scores


def nms_proposals(
    quad_params: np.ndarray,
    scores: np.ndarray,
    plan: PyramidPlan,
    min_score: int,
    keep_score: int,
    top_k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply NMS to the proposals with `scores >= min_score`.

    Keeps every survivor with a score of at least `keep_score`, and at most `top_k` others.

    Returns:
        The survivors' (m, 8) `quad_params` and (m,) scores, in descending score order.
    """
    quad_params, scores = quad_params[scores >= min_score], scores[scores >= min_score]
    boxes = compute_bounds(quad_params, plan.width, plan.height)
    kept = apply_nms(boxes, scores, PROPOSAL_NMS, keep_score=keep_score, top_k=top_k)
    return quad_params[kept], scores[kept]


def apply_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    thresholds: NmsThresholds,
    *,
    keep_score: int = 0,
    top_k: int = 1 << 30,
) -> list[int]:
    """Apply greedy non-maximum suppression.

    Args:
        boxes: (n, 4) rows of (left, top, right, bottom).
        scores: (n,) scores. On a tie, the lower index ranks first.
        thresholds: The overlap above which a box is suppressed.
        keep_score: Boxes with at least this score do not count toward `top_k`.
        top_k: The maximum number of kept boxes that score below `keep_score`.

    Returns:
        The indices of the kept boxes, in descending score order.
    """
    order = np.argsort(-scores, kind="stable")
    kept = order[:0]
    for start in range(0, len(order), _NMS_CHUNK_SIZE):
        chunk = order[start : start + _NMS_CHUNK_SIZE]
        if len(kept):
            chunk = chunk[~compute_overlap_mask(boxes[kept], boxes[chunk], thresholds).any(axis=0)]
        # Row i marks the higher-ranked boxes of the chunk that overlap box i.
        suppressors = np.tril(compute_overlap_mask(boxes[chunk], boxes[chunk], thresholds), -1)
        survives = np.count_nonzero(suppressors, axis=1) == 0
        for i in np.flatnonzero(~survives).tolist():
            survives[i] = not (suppressors[i] @ survives)
        kept = np.concatenate([kept, chunk[survives]])
        max_count = np.count_nonzero(scores[kept] >= keep_score) + top_k
        if len(kept) > max_count:
            return kept[:max_count].tolist()
    return kept.tolist()


def vote_boxes(
    boxes: np.ndarray, scores: np.ndarray, kept: list[int], thresholds: NmsThresholds, margin: int
) -> np.ndarray:
    """Replace each kept box by the rounded, weighted mean of the boxes that overlap it.

    At a coarse stride, the best window is often the best-centered one, regardless of its size.
    A box's weight is `margin` minus its score deficit, or 0 if it outscores the kept box.

    Args:
        boxes: (n, 4) rows of (left, top, right, bottom).
        scores: (n,) scores.
        kept: The indices that survived NMS.
        thresholds: The overlap above which a box votes.
        margin: The score deficit at which the weight reaches 0.

    Returns:
        int64 (len(kept), 4) boxes.
    """
    means = np.empty((len(kept), 4), np.int64)
    for start in range(0, len(kept), _VOTING_CHUNK_SIZE):
        chunk = kept[start : start + _VOTING_CHUNK_SIZE]
        deficit = scores[chunk, None] - scores  # (chunk, n)
        voting = (
            compute_overlap_mask(boxes[chunk], boxes, thresholds)
            & (deficit >= 0)
            & (deficit < margin)
        )
        weights = (margin - deficit) * voting
        total = weights.sum(axis=1, keepdims=True)
        means[start : start + len(chunk)] = (weights @ boxes + total // 2) // total
    return means


def compute_overlap_mask(
    boxes_a: np.ndarray, boxes_b: np.ndarray, thresholds: NmsThresholds
) -> np.ndarray:
    """Return which pairs of (n, 4) and (m, 4) xyxy boxes exceed `thresholds`: bool (n, m)."""
    a = boxes_a.T.astype(np.int32, order="C")[:, :, None]  # (4, n, 1): left, top, right, bottom
    b = boxes_b.T.astype(np.int32, order="C")[:, None, :]  # (4, 1, m)
    widths = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    heights = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    result = (widths > 0) & (heights > 0)

    i, j = np.nonzero(result)  # few pairs intersect
    intersection = widths[i, j].astype(np.int64) * heights[i, j]
    area_a, area_b = _compute_areas(boxes_a)[i], _compute_areas(boxes_b)[j]
    iou_limit = thresholds.iou_percent * (area_a + area_b - intersection)
    containment_limit = thresholds.containment_percent * np.minimum(area_a, area_b)
    result[i, j] = 100 * intersection > np.minimum(iou_limit, containment_limit)
    return result


def _compute_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
