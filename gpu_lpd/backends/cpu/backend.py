"""The CPU backend: runs the reference implementation of each stage in sequence."""

from collections.abc import Generator, Sequence

import numpy as np

from gpu_lpd.backends.cpu.cascade import cascade_stage_forward
from gpu_lpd.backends.cpu.mlp import regression_head_forward, score_head_forward
from gpu_lpd.backends.cpu.nms import apply_nms, find_peaks, nms_proposals, select_top_k, vote_boxes
from gpu_lpd.backends.cpu.pyramid import build_level, build_octaves
from gpu_lpd.backends.cpu.quad_params import compute_bounds
from gpu_lpd.backends.cpu.recognizer import compute_plate_logits
from gpu_lpd.backends.cpu.window_scores import score_windows
from gpu_lpd.backends.frames import Frame, to_host_gray
from gpu_lpd.backends.host import HostDevice
from gpu_lpd.backends.recognition import RECOGNIZED_DTYPE, Recognition, attach_logits
from gpu_lpd.geometry.quad_params import DETECTION_DTYPE, QUAD_FRACTION_BITS, compute_corners
from gpu_lpd.modeling.cascade import CascadeStage
from gpu_lpd.modeling.mlp import RegressionHead, ScoreHead
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import DETECTION_NMS, VOTING_NMS, PyramidPlan
from gpu_lpd.utils.allocator import raise_mmap_threshold
from gpu_lpd.utils.cpu_threads import CPU_SLOT


class CpuBackend(HostDevice):
    """Runs a model with NumPy and OpenCV, one frame at a time."""

    def __init__(self, model: Model, stride: int, recognition: Recognition | None = None) -> None:
        self.model, self.stride, self.recognition = model, stride, recognition
        raise_mmap_threshold()

    def detect(
        self, frames: Sequence[Frame], plans: Sequence[PyramidPlan]
    ) -> Generator[np.ndarray]:
        """Yield each frame's results, as `Backend.detect` describes them."""
        for frame, plan in zip(frames, plans, strict=True):
            with CPU_SLOT:
                detections = self._detect_frame(to_host_gray(frame), plan)
            yield detections

    def _detect_frame(self, frame: np.ndarray, plan: PyramidPlan) -> np.ndarray:
        if not plan.levels:
            return np.empty(0, RECOGNIZED_DTYPE if self.recognition else DETECTION_DTYPE)
        octaves = build_octaves(frame, plan.octave_count)
        proposals = self.generate_proposals(octaves, plan)
        quad_params, scores = self.refine_proposals(octaves, plan, *proposals)
        boxes = compute_bounds(quad_params, plan.width, plan.height, self.model.box_padding)
        margin = self.model.vote_margin
        kept = apply_nms(boxes, scores, VOTING_NMS if margin else DETECTION_NMS)
        kept_boxes = vote_boxes(boxes, scores, kept, VOTING_NMS, margin) if margin else boxes[kept]
        detections = np.zeros(len(kept), DETECTION_DTYPE)
        detections["xyxy"] = kept_boxes
        detections["score"] = scores[kept]
        detections["quad_params"] = quad_params[kept]
        if not self.recognition:
            return detections
        detections = detections[detections["score"] >= self.recognition.min_score]
        corners = compute_corners(detections["quad_params"]) / (1 << QUAD_FRACTION_BITS)
        logits = compute_plate_logits(octaves, corners, self.recognition.recognizer)
        return attach_logits(detections, logits)

    def generate_proposals(
        self, octaves: list[np.ndarray], plan: PyramidPlan
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score the sliding windows of every pyramid level, and select the top peaks.

        Args:
            octaves: The frame's uint8 octaves, from `build_octaves`.
            plan: The pyramid levels to scan.

        Returns:
            The proposals' (n, 8) `quad_params` and (n,) scores, in descending score order.
        """
        model, peaks = self.model, []
        for level in plan.levels:
            scores = score_windows(build_level(octaves, level, model.pad), model, self.stride)
            peaks.append(find_peaks(scores, level.score_bonus, model.min_score))
        return select_top_k(peaks, plan, model, self.stride)

    def refine_proposals(
        self,
        octaves: list[np.ndarray],
        plan: PyramidPlan,
        quad_params: np.ndarray,
        scores: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run the model's stages, which filter, regress and rescore the proposals.

        Args:
            octaves: The frame's uint8 octaves, from `build_octaves`.
            plan: The frame's pyramid plan, which sets each stage's `top_k`.
            quad_params: (n, 8) proposals in 1/256 px.
            scores: (n,) fixed-point scores.

        Returns:
            The remaining proposals' (m, 8) `quad_params` and (m,) scores.
        """
        model = self.model
        if model.stages and not isinstance(model.stages[0], CascadeStage):
            quad_params, scores = nms_proposals(
                quad_params, scores, plan, model.min_score, model.keep_score, plan.top_k
            )
        for stage in model.stages:
            match stage:
                case CascadeStage(min_score=min_score, keep_score=keep_score):
                    proposals = nms_proposals(
                        quad_params,
                        scores,
                        plan,
                        min_score,
                        keep_score,
                        plan.compute_stage_top_k(stage),
                    )
                    quad_params, scores = cascade_stage_forward(octaves, *proposals, stage)
                case RegressionHead():
                    quad_params = regression_head_forward(octaves, quad_params, stage)
                case ScoreHead():
                    scores = score_head_forward(octaves, quad_params, scores, stage)
        return quad_params, scores
