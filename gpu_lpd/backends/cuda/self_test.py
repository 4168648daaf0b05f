"""The start-up checks. A GPU whose results differ from NumPy's is rejected before its first use."""

from dataclasses import replace

import numpy as np

from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.backends.cuda.batch_layout import plan_workspace
from gpu_lpd.backends.cuda.pinned_memory import locate_frame
from gpu_lpd.backends.cuda.pipeline import KernelPipeline
from gpu_lpd.backends.cuda.stream_slot import StreamSlot
from gpu_lpd.errors import DeviceError
from gpu_lpd.modeling.cascade import CascadeStage
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM
from gpu_lpd.modeling.model import Model
from gpu_lpd.modeling.pyramid_plan import ScanOptions, plan_pyramid
from gpu_lpd.utils.cpu_threads import SINGLE_BLAS_THREAD

_SELF_TEST_DTYPE = np.dtype(
    [
        ("a", np.uint8, (16, 48)),
        ("b", np.int8, (8, 48)),
        ("product", np.int32, (16, 8)),
        ("dot_products", np.uint32, 32),
        ("magnitude_errors", np.int32, 32),
    ]
)
_SCALE_FACTORS = 1.0, 0.8, 0.45  # an octave itself, and resized levels of two octaves
_PROPOSAL_COUNT = 6


def check_instructions(pipeline: KernelPipeline) -> None:
    """Run `kernels/self_test.cu`, and raise `DeviceError` unless NumPy gives the same results."""
    gpu = pipeline.gpu
    memory = _fill_pseudorandom(gpu.allocate_pinned(_SELF_TEST_DTYPE.itemsize))
    test = memory.view(_SELF_TEST_DTYPE)[0]
    kernel = pipeline.common_module.get_function("run_self_test")
    kernel((1,), (32,), (np.uint64(memory.ctypes.data),))
    gpu.cupy.cuda.get_current_stream().synchronize()

    a = test["a"].astype(np.int64)
    dot_products = a[:8, :16].reshape(32, 4) @ (256, 3, 5 * 256, 5 * 3)
    for name, actual, expected in (
        ("tensor-core product", test["product"], a @ test["b"].T),
        ("dot product", test["dot_products"], dot_products),
        ("square root", test["magnitude_errors"], 0),
    ):
        if np.any(actual != expected):
            raise _make_self_test_error(gpu.name, name)


def check_pipeline(pipeline: KernelPipeline, model: Model) -> None:
    """Run one small BGR image through every kernel of `model`, and through the NumPy backend.

    The minimum scores are removed, so that every stage has proposals whatever the weights are.

    Raises:
        DeviceError: The detections differ.
    """
    model, recognition = _remove_score_limits(model), pipeline.recognition
    if recognition:
        recognition = recognition._replace(min_score=-MAX_EXACT_SUM)
    window_width, window_height = model.window_size
    width, height = 2 * window_width + 45, 2 * window_height + 19
    frame = _fill_pseudorandom(pipeline.gpu.allocate_pinned(height * width * 3))
    frame = frame.reshape(height, width, 3)
    frame_plan = plan_pyramid(model, ScanOptions(stride=pipeline.stride), width, height)
    frame_plan = frame_plan._replace(pre_nms_top_k=_PROPOSAL_COUNT)

    slot = StreamSlot(pipeline, pipeline.list_launches(model, recognition))
    workspace = plan_workspace(pipeline.tiling, frame_plan, low_latency=True)
    slot.start_batch([locate_frame(frame)], [workspace])
    try:
        with SINGLE_BLAS_THREAD:
            (expected,) = CpuBackend(model, pipeline.stride, recognition).detect(
                [frame], [frame_plan]
            )
    finally:
        (actual,) = slot.finish_batch()
    if not np.array_equal(actual, expected):
        raise _make_self_test_error(pipeline.gpu.name, "detection result")


def _remove_score_limits(model: Model) -> Model:
    """Return `model` at `_SCALE_FACTORS`, with every distinct proposal passing every stage."""
    stages: tuple = tuple(
        replace(stage, min_score=-MAX_EXACT_SUM, keep_score=-MAX_EXACT_SUM)
        if isinstance(stage, CascadeStage)
        else stage
        for stage in model.stages
    )
    return replace(
        model,
        stages=stages,
        min_score=-MAX_EXACT_SUM,
        keep_score=-MAX_EXACT_SUM,
        scales=_SCALE_FACTORS,
        min_image_pixels=0,
        max_image_pixels=1 << 30,
    )


def _fill_pseudorandom(array: np.ndarray) -> np.ndarray:
    """Fill a 1-D uint8 array with a sequence that has no symmetry to hide an indexing error."""
    array[:] = np.arange(array.size) ** 2 * 40503 >> 9 & 255
    return array


def _make_self_test_error(device_name: str, quantity: str) -> DeviceError:
    return DeviceError(
        f"{device_name} failed the start-up self-test with a wrong {quantity}: "
        "use the CPU, and please report the GPU model and the driver version"
    )
