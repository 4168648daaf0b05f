"""The structs of `kernels/batch.cuh`, and the memory layout of a batch.

The `Batch` struct points into one device allocation, which starts with the descriptor table:

    Images | Levels || uploaded frames | proposal lists | plates | activations | workspaces
"""

from collections.abc import Sequence
from functools import lru_cache
from struct import Struct
from typing import NamedTuple

import numpy as np

from gpu_lpd.backends.cuda.tiling import CHUNK_BYTES, Tiling, ceil_div
from gpu_lpd.backends.recognition import LOGITS_DTYPE
from gpu_lpd.geometry.boxes import MAX_IMAGE_SIDE
from gpu_lpd.geometry.quad_params import DETECTION_DTYPE, QUAD_PARAM_COUNT
from gpu_lpd.modeling.pyramid_plan import MIN_LEVEL_SIDE, PyramidPlan

MAX_OCTAVES = (MAX_IMAGE_SIDE // MIN_LEVEL_SIDE).bit_length()
PEAK_WINDOWS = 2048
"""Windows in one work item of `find_peaks`."""
TOP_K_FROM_PLAN = -1
"""As the `top_k` of `nms_proposals`, this selects each image's own `post_nms_top_k`."""
ALIGNMENT = 128
MAP_PADDING_CHUNKS = 16
"""A warp may load this many chunks past the end of a block map, for windows that it discards."""


def make_struct_dtype(*fields: tuple) -> np.dtype:
    """Build a C struct's dtype from (names, type) or (name, type, length). A pointer is int64."""
    return np.dtype(
        [(name, *field_type) for names, *field_type in fields for name in names.split()], align=True
    )


FRAME_DTYPE = make_struct_dtype(("pixels row_stride column_stride channel_stride", "i8"))
GRAY_IMAGE_DTYPE = make_struct_dtype(("pixels", "i8"), ("width height pitch", "i4"))
PROPOSAL_DTYPE = make_struct_dtype(("quad", "i4", QUAD_PARAM_COUNT), ("score image_index", "i4"))
IMAGE_DTYPE = make_struct_dtype(
    ("frame", FRAME_DTYPE),
    ("octaves", GRAY_IMAGE_DTYPE, MAX_OCTAVES),
    ("peaks proposals result", "i8"),
    ("octave_count first_level level_count pre_nms_top_k post_nms_top_k megapixels_fixed", "i4"),
    ("peak_count proposal_count", "i4"),
)
LEVEL_DTYPE = make_struct_dtype(
    ("source", GRAY_IMAGE_DTYPE),
    ("scale_x scale_y", "f8"),
    ("blocks scores", "i8"),
    ("first_item", "i4", 3),
    ("image_index width height map_columns map_rows map_pitch window_columns window_rows", "i4"),
    ("strip_rows step_x step_y score_bonus", "i4"),
)
PROPOSAL_LIST_DTYPE = make_struct_dtype(("proposals", "i8"), ("count", "i4"))
RESULT_HEADER = Struct("3i")
"""`ImageResult`: the detection count, and the count and first index of the plates."""
BATCH_DTYPE = make_struct_dtype(
    ("images levels", "i8"),
    ("proposal_lists", PROPOSAL_LIST_DTYPE, 2),
    ("activations", "i8"),
    ("plates", PROPOSAL_LIST_DTYPE),
    ("logits", "i8"),
    ("plate_capacity activation_pitch image_count level_count", "i4"),
    ("item_count", "i4", 3),
)


class _BumpAllocator:
    """Assigns consecutive aligned offsets."""

    def __init__(self) -> None:
        self.size = 0

    def allocate(self, byte_count: int) -> int:
        offset = self.size
        self.size += ALIGNMENT * ceil_div(byte_count, ALIGNMENT)
        return offset


class Workspace(NamedTuple):
    """One frame's descriptors. Their pointers hold offsets, and `first_item` holds item counts."""

    plan: PyramidPlan
    image: bytes
    levels: bytes
    byte_count: int


@lru_cache(maxsize=512)
def plan_workspace(tiling: Tiling, plan: PyramidPlan, *, low_latency: bool) -> Workspace:
    """Lay out one frame's buffers. `low_latency` makes smaller work items, to fill the GPU."""
    allocator, strip_rows = _BumpAllocator(), tiling.get_strip_rows(low_latency=low_latency)
    octaves = [(0, 0, 0, 0)] * MAX_OCTAVES
    for octave in range(plan.octave_count):
        width, height = plan.width >> octave, plan.height >> octave
        pitch, row_count = 8 * ceil_div(width + 4, 8), 8 * ceil_div(height + 1, 8)
        octaves[octave] = allocator.allocate(pitch * row_count), width, height, pitch

    levels, max_peak_count = [], 0
    for octave, width, height, columns, rows, step_x, step_y, bonus in plan.levels:
        source = octaves[octave]
        scales = 1 / (width / source[1]), 1 / (height / source[2])  # rounded as in OpenCV
        map_columns, map_rows = tiling.compute_map_size(columns, rows)
        map_pitch = 2 * ceil_div(map_columns, 2 * tiling.interleave)  # whole 32-byte sectors
        chunk_count = map_rows * tiling.plane_count * tiling.interleave * map_pitch
        blocks = allocator.allocate((chunk_count + MAP_PADDING_CHUNKS) * CHUNK_BYTES)
        scores = allocator.allocate(4 * columns * rows)
        item_counts = (
            tiling.count_tiles(map_columns, map_rows),
            tiling.count_strips(columns, rows, strip_rows),
            ceil_div(columns * rows, PEAK_WINDOWS),
        )
        sizes = width, height, map_columns, map_rows, map_pitch, columns, rows, strip_rows
        levels.append(
            (source, *scales, blocks, scores, item_counts, 0, *sizes, step_x, step_y, bonus)
        )
        max_peak_count += ceil_div(columns, 2) * ceil_div(rows, 2)

    peaks = allocator.allocate(8 * max_peak_count)
    proposals = allocator.allocate(PROPOSAL_DTYPE.itemsize * plan.pre_nms_top_k)
    counts = (
        plan.octave_count,
        0,
        len(levels),
        plan.pre_nms_top_k,
        plan.top_k,
        plan.megapixels_fixed,
        0,
        0,
    )
    image = np.array(((0, 0, 0, 0), octaves, peaks, proposals, 0, *counts), IMAGE_DTYPE)
    return Workspace(plan, image.tobytes(), np.array(levels, LEVEL_DTYPE).tobytes(), allocator.size)


class BatchLayout:
    """The offsets of all buffers of a batch. They depend on sizes only, not on addresses.

    Args:
        workspaces: One for each frame.
        upload_sizes: Bytes to upload for each frame.
        activation_pitch: Bytes of activations per proposal; 0 for a model without networks.
        plate_capacity: How many detections the recognizer can read.
    """

    def __init__(
        self,
        workspaces: Sequence[Workspace],
        upload_sizes: Sequence[int],
        activation_pitch: int,
        plate_capacity: int,
    ) -> None:
        self._activation_pitch, self.plate_capacity = activation_pitch, plate_capacity
        self._images = b"".join(workspace.image for workspace in workspaces)
        self._levels = b"".join(workspace.levels for workspace in workspaces)
        max_proposal_counts = [workspace.plan.pre_nms_top_k for workspace in workspaces]
        list_capacity = sum(max_proposal_counts) if activation_pitch else 0

        device = _BumpAllocator()
        self._images_offset = device.allocate(len(self._images))
        self._levels_offset = device.allocate(len(self._levels))
        self.table_size = device.size
        self.frame_offsets = [device.allocate(size) for size in upload_sizes]
        list_size = list_capacity * PROPOSAL_DTYPE.itemsize
        self._list_offsets = [device.allocate(list_size) for _ in range(2)]
        self._plates_offset = device.allocate(plate_capacity * PROPOSAL_DTYPE.itemsize)
        self._activations_offset = device.allocate(list_capacity * activation_pitch)
        self._workspace_offsets = np.array([device.allocate(w.byte_count) for w in workspaces])
        self.size = device.size

        host = _BumpAllocator()
        self.result_offsets = [
            host.allocate(RESULT_HEADER.size + DETECTION_DTYPE.itemsize * n)
            for n in max_proposal_counts
        ]
        self.logits_offset = host.allocate(plate_capacity * LOGITS_DTYPE.itemsize)
        self.results_size = host.size

    def write_table(
        self, table: np.ndarray, device_address: int, results_address: int
    ) -> tuple[tuple, np.ndarray]:
        """Write the `Image` and `PyramidLevel` descriptors.

        Args:
            table: The uint8 host buffer to write to, of at least `table_size` bytes.
            device_address: The start of the batch's device allocation.
            results_address: The start of the pinned buffer for the detections and the logits.

        Returns:
            The fields of the `Batch`, and a view of the images, whose `frame` the caller sets.
        """
        images = _write_bytes(table, self._images_offset, self._images).view(IMAGE_DTYPE)
        levels = _write_bytes(table, self._levels_offset, self._levels).view(LEVEL_DTYPE)
        bases, level_counts = device_address + self._workspace_offsets, images["level_count"]
        images["octaves"]["pixels"] += bases[:, None]
        images["peaks"] += bases
        images["proposals"] += bases
        images["result"] = results_address + np.array(self.result_offsets)
        images["first_level"] = level_counts.cumsum() - level_counts

        image_indices = np.arange(len(images)).repeat(level_counts)
        levels["image_index"] = image_indices
        for pointers in levels["source"]["pixels"], levels["blocks"], levels["scores"]:
            pointers += bases[image_indices]
        item_ends = levels["first_item"].cumsum(axis=0)
        levels["first_item"] = item_ends - levels["first_item"]

        batch = (
            device_address + self._images_offset,
            device_address + self._levels_offset,
            [(device_address + offset, 0) for offset in self._list_offsets],
            device_address + self._activations_offset,
            (device_address + self._plates_offset, 0),
            results_address + self.logits_offset,
            self.plate_capacity,
            self._activation_pitch,
            len(images),
            len(levels),
            item_ends[-1],
        )
        return batch, images


def _write_bytes(buffer: np.ndarray, offset: int, data: bytes) -> np.ndarray:
    view = buffer[offset : offset + len(data)]
    view[:] = np.frombuffer(data, np.uint8)
    return view
