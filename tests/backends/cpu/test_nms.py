import numpy as np

from gpu_lpd.backends.cpu.nms import apply_nms, find_peaks, vote_boxes
from gpu_lpd.backends.cpu.quad_params import compute_bounds
from gpu_lpd.modeling.pyramid_plan import DETECTION_NMS, PROPOSAL_NMS, VOTING_NMS


def test_find_peaks_reports_best_template_and_adds_bonus():
    scores = np.zeros((4, 2, 6), np.float32)
    scores[0, 1, 0], scores[1, 0, 1], scores[3, 0, 5], scores[1, 0, 4] = 9, 8, 7, 4
    assert find_peaks(scores, 3, min_score=10).tolist() == [[12, 0, 0, 1], [10, 3, 5, 0]]


def test_find_peaks_keeps_first_window_of_plateau():
    assert find_peaks(np.ones((5, 3, 7), np.float32), 0, min_score=0).tolist() == [[1, 0, 0, 0]]


def test_compute_bounds_contains_rotated_quad_and_clips_to_image():
    quad_params = (
        np.array([[50, 40, 20, 5, -2, 8], [0, 79, 20, 0, 0, 8], [100, 80, 0, 0, 0, 0]]) * 256
    )
    quad_params = np.pad(quad_params, ((0, 0), (0, 2)))
    assert compute_bounds(quad_params, 100, 80).tolist() == [
        [28, 27, 72, 53],
        [0, 71, 20, 80],
        [99, 79, 100, 80],
    ]


def test_compute_bounds_includes_touched_pixels_with_half_pixel_padding():
    quad_params = np.rint(np.array([[50, 40, 20.2, 0, 0, 5.1, 0, 0]]) * 256).astype(int)
    assert compute_bounds(quad_params, 100, 80).tolist() == [[30, 35, 70, 45]]
    assert compute_bounds(quad_params, 100, 80, padding=128).tolist() == [[29, 34, 71, 46]]


def test_apply_nms_keeps_one_box_per_plate():
    boxes = np.array([[0, 0, 30, 20], [0, 0, 100, 20], [5, 0, 105, 20], [90, 0, 190, 20]])
    assert apply_nms(boxes, np.array([5, 9, 9, 1]), DETECTION_NMS) == [1, 3]
    assert apply_nms(boxes, np.array([5, 9, 9, 1]), PROPOSAL_NMS) == [1, 0, 3]


def test_voting_nms_does_not_suppress_by_containment():
    boxes = np.array([[10, 5, 40, 15], [0, 0, 90, 30]])
    assert apply_nms(boxes, np.array([9, 8]), DETECTION_NMS) == [0]
    assert apply_nms(boxes, np.array([9, 8]), VOTING_NMS) == [0, 1]


def test_vote_boxes_averages_only_overlapping_boxes_within_margin():
    best, close, weak, disjoint = [0, 0, 90, 30], [9, 4, 120, 40], [0, 0, 60, 20], [200, 0, 290, 30]
    boxes, scores = np.array([best, close, weak, disjoint]), np.array([50, 45, 39, 49])
    assert vote_boxes(boxes, scores, [0, 3], VOTING_NMS, 10).tolist() == [[3, 1, 100, 33], disjoint]
    assert vote_boxes(boxes, scores, [1], VOTING_NMS, 10).tolist() == [close]
    assert vote_boxes(boxes, scores, [], VOTING_NMS, 10).shape == (0, 4)


def test_apply_nms_excludes_keep_score_boxes_from_top_k():
    boxes = np.array([[10 * i, 0, 10 * i + 5, 5] for i in range(9)])
    kept = apply_nms(boxes, -np.arange(9), PROPOSAL_NMS, keep_score=-3, top_k=2)
    assert kept == [0, 1, 2, 3, 4, 5]
