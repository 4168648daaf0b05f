"""A model on a GPU: its compiled kernels, its weights, and the launches that process a batch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_lpd.backends.cuda.batch_layout import MAX_OCTAVES, TOP_K_FROM_PLAN
from gpu_lpd.backends.cuda.compiler import (
    BLOCK_SIZES,
    make_common_source,
    make_recognizer_source,
    make_scan_source,
)
from gpu_lpd.backends.cuda.device import CudaDevice
from gpu_lpd.backends.cuda.tiling import Tiling
from gpu_lpd.backends.cuda.weights import DeviceNetwork, DeviceRecognizer
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.modeling.cascade import CascadeStage
from gpu_lpd.modeling.mlp import RegressionHead, ScoreHead
from gpu_lpd.modeling.model import Model

_OCTAVES_PER_LAUNCH = 3
_UNREACHABLE_SCORE = (1 << 31) - 1


class Launch(NamedTuple):
    """One kernel launch. Every kernel takes the address of the `Batch` before `arguments`."""

    name: str
    kernel: Any
    grid_size: int
    block_size: int
    arguments: tuple


class KernelPipeline:
    """The same launches serve every batch, since each kernel reads its work from the `Batch`."""

    def __init__(
        self, gpu: CudaDevice, model: Model, stride: int, recognition: Recognition | None
    ) -> None:
        self.gpu, self.stride, self.tiling = gpu, stride, Tiling.from_model(model, stride)
        self.common_module = gpu.cupy.RawModule(**make_common_source()._asdict())
        scan_module = gpu.cupy.RawModule(**make_scan_source(model, self.tiling)._asdict())
        self._modules = {"compute_hog_blocks": scan_module, "score_windows": scan_module}
        self.recognition = recognition
        if recognition:
            source = make_recognizer_source()
            self._modules["recognizer_forward"] = gpu.cupy.RawModule(**source._asdict())
            self._recognizer = DeviceRecognizer(gpu, recognition.recognizer)

        self._fragments = gpu.upload(self.tiling.pack_templates(model.weights))
        self._biases = gpu.upload(model.biases)
        window = np.array(
            [stride, model.pad, *model.window_size, *model.template_axes.flat], np.int32
        )
        self._window_geometry = gpu.upload(window)
        networks = (
            stage.network if isinstance(stage, CascadeStage) else stage for stage in model.stages
        )
        self._networks = {
            network: DeviceNetwork(gpu, network) for network in dict.fromkeys(networks)
        }
        self.activation_pitch = max(
            (network.activation_pitch for network in self._networks.values()), default=0
        )

    def list_launches(self, model: Model, recognition: Recognition | None) -> list[Launch]:
        """List the launches. The arguments have the constructor's weights, but any score limits."""
        launch = self._make_launch
        launches = [
            *(
                launch("build_octaves", "TILE_THREADS", first_octave)
                for first_octave in range(0, MAX_OCTAVES - 1, _OCTAVES_PER_LAUNCH)
            ),
            launch("compute_hog_blocks", "TILE_THREADS"),
            launch("score_windows", "SCORE_THREADS", self._fragments, self._biases),
            launch("find_peaks", "TILE_THREADS", model.min_score),
            launch("select_top_k", "SORT_THREADS", self._window_geometry),
        ]
        for index, stage in enumerate(model.stages):
            if isinstance(stage, CascadeStage):
                launches += self._iter_cascade_launches(stage, index)
                continue
            if index == 0:
                limits = model.min_score, model.keep_score, TOP_K_FROM_PLAN
                launches.append(launch("nms_proposals", "SORT_THREADS", 0, True, *limits))
            launches += self._iter_mlp_launches(stage)
        is_sorted, margins = not model.stages, (model.box_padding, model.vote_margin)
        min_read_score = recognition.min_score if recognition else _UNREACHABLE_SCORE
        launches.append(
            launch("nms_detections", "SORT_THREADS", is_sorted, *margins, min_read_score)
        )
        if recognition:
            launches.append(
                launch("recognizer_forward", "RECOGNIZER_THREADS", self._recognizer.layers)
            )
        return launches

    def _iter_cascade_launches(self, stage: CascadeStage, stage_index: int) -> Iterator[Launch]:
        network, list_index = self._networks[stage.network], stage_index % 2
        is_sorted, limits = stage_index == 0, (stage.min_score, stage.keep_score, stage.top_k)
        yield self._make_launch("nms_proposals", "SORT_THREADS", list_index, is_sorted, *limits)
        branches = network.branches, len(stage.network.branches)
        yield self._make_launch("conv_branches_forward", "TILE_THREADS", list_index, *branches)
        yield from self._iter_linear_launches(
            network, list_index, "cascade_head_forward", *stage.score_weights
        )

    def _iter_mlp_launches(self, stage: RegressionHead | ScoreHead) -> Iterator[Launch]:
        network = self._networks[stage]
        yield self._make_launch("extract_patch_features", "TILE_THREADS", 0, *stage.plate_size)
        if isinstance(stage, ScoreHead):
            yield from self._iter_linear_launches(
                network, 0, "score_head_forward", stage.prior_score_weight
            )
        else:
            yield from self._iter_linear_launches(network, 0, "regression_head_forward")

    def _iter_linear_launches(
        self, network: DeviceNetwork, list_index: int, head_kernel: str, *head_arguments: int
    ) -> Iterator[Launch]:
        *hidden_layers, head = network.linear_layers
        for layer in hidden_layers:
            yield self._make_launch("linear_forward", "LINEAR_THREADS", list_index, *layer)
        yield self._make_launch(head_kernel, "LINEAR_THREADS", list_index, *head, *head_arguments)

    def _make_launch(self, name: str, block_size_macro: str, *arguments: Any) -> Launch:
        module = self._modules.get(name, self.common_module)
        kernel, block_size = module.get_function(name), BLOCK_SIZES[block_size_macro]
        typed = tuple(_to_int32(a) if isinstance(a, int | np.integer) else a for a in arguments)
        grid_size = self.gpu.count_resident_blocks(kernel, block_size)
        return Launch(name, kernel, grid_size, block_size, typed)


def _to_int32(value: int | np.integer) -> np.int32:
    """Saturate to int32, which is still beyond any score. CuPy passes a Python int as 64 bits."""
    return np.int32(min(max(int(value), -(1 << 31)), (1 << 31) - 1))
