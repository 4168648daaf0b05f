"""Run the kernels of a directory under AddressSanitizer, which must be preloaded.

A batch's buffers share one allocation, so this script spaces them out and poisons the gaps. It
derives their sizes independently, from the descriptors and the contracts in `kernels/batch.cuh`.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np
from support.emulator import Emulator
from support.models import make_random_cascade, make_random_model
from support.parity import (
    BatchSnapshot,
    assert_same_detections,
    make_mlp_model,
    make_noise_frame,
    plan_frames,
)

from gpu_lpd.backends import open_backend
from gpu_lpd.backends.cuda import batch_layout, compiler
from gpu_lpd.backends.cuda.batch_layout import MAP_PADDING_CHUNKS, PROPOSAL_DTYPE
from gpu_lpd.backends.cuda.stream_slot import StreamSlot
from gpu_lpd.backends.recognition import Recognition
from gpu_lpd.modeling.recognizer import Recognizer

_asan = ctypes.CDLL(None)


def mark_region(action, address, size):
    function = _asan[f"__asan_{action}_memory_region"]
    function(ctypes.c_void_p(int(address)), ctypes.c_size_t(int(size)))


def iter_buffers(snapshot, tiling):
    """Yield the address and size of each buffer that a kernel may access."""
    list_capacity = snapshot.images["pre_nms_top_k"].sum()
    if pitch := snapshot.batch["activation_pitch"]:
        for address in snapshot.batch["proposal_lists"]["proposals"]:
            yield address, list_capacity * PROPOSAL_DTYPE.itemsize
        yield snapshot.batch["activations"], list_capacity * pitch
    yield (
        snapshot.batch["plates"]["proposals"],
        snapshot.batch["plate_capacity"] * PROPOSAL_DTYPE.itemsize,
    )
    for index, image in enumerate(snapshot.images):
        for pixels, _, height, pitch in image["octaves"][: image["octave_count"]].tolist():
            yield pixels, pitch * (height // 8 + 1) * 8
        levels = snapshot.levels[snapshot.levels["image_index"] == index]
        columns, rows = levels["window_columns"], levels["window_rows"]
        yield image["peaks"], 8 * np.sum((columns + 1) // 2 * ((rows + 1) // 2))
        yield image["proposals"], image["pre_nms_top_k"] * PROPOSAL_DTYPE.itemsize
        for level in levels:
            row_chunks = tiling.plane_count * tiling.interleave * level["map_pitch"]
            yield level["blocks"], 16 * (level["map_rows"] * row_chunks + MAP_PADDING_CHUNKS)
            yield level["scores"], 4 * level["window_columns"] * level["window_rows"]


def apply_layout_and_poison(slot, layout, apply_layout=StreamSlot._apply_layout):
    apply_layout(slot, layout)
    ctypes.memmove(slot.memory.ptr, slot._host_table.ctypes.data, layout.table_size)
    ctypes.memmove(slot.batch.ptr, slot._host_batch.ctypes.data, slot._host_batch.nbytes)
    snapshot = BatchSnapshot(slot)
    frames_end = snapshot.batch["proposal_lists"]["proposals"][0]
    mark_region("poison", frames_end, slot.memory.ptr + slot._capacity - frames_end)
    for address, size in iter_buffers(snapshot, slot.pipeline.tiling):
        mark_region("unpoison", address, size)


def main(kernel_directory):
    sys.modules["cupy"] = cupy = Emulator(sanitize=True)
    compiler.KERNEL_DIRECTORY, batch_layout.ALIGNMENT = Path(kernel_directory), 1 << 14
    StreamSlot._apply_layout = apply_layout_and_poison
    frames = [
        make_noise_frame(203, 103),
        make_noise_frame(127, 39),
        make_noise_frame(84, 200),
        make_noise_frame(120, 41),
    ]
    mixed = [cupy.asarray(frames[0]), *frames[1:3], cupy.asarray(frames[3])]
    for model in (
        make_mlp_model(stages=(0, 1)),
        make_mlp_model(stages=make_random_cascade()),
        make_random_model(stride=9),
    ):
        backend = open_backend("cuda", model, model.stride)
        assert_same_detections(backend, model, frames, device_frames=mixed)
    model = make_mlp_model(stages=(0, 1), top_k=2)
    backend = open_backend("cuda", model, model.stride, Recognition(Recognizer.load(), -(1 << 24)))
    assert len(next(backend.detect(frames[:1], plan_frames(model, frames[:1]))))


if __name__ == "__main__":
    main(sys.argv[1])
