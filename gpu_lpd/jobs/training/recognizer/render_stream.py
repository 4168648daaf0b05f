"""Render chunks of samples in worker processes, in an order that depends on the seed alone."""

import os
import sys
from collections import deque
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from gpu_lpd.jobs.training.data.synthetic.text import choose_one
from gpu_lpd.jobs.training.recognizer.config import TrainingConfig
from gpu_lpd.jobs.training.recognizer.glyph_atlas import GlyphAtlas, load_glyph_atlas
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.rendering import render_crop
from gpu_lpd.jobs.training.recognizer.samples import (
    CHARACTER_GROUPS,
    CONFUSABLE_PAIRS,
    encode_texts,
    is_encodable,
)
from gpu_lpd.jobs.training.recognizer.splicing import replace_province, splice_crop
from gpu_lpd.modeling.recognizer import PROVINCES

GLYPHS_FILE, REAL_CROPS_FILE = "glyphs.npz", "real_crops.npz"
CHUNK_SIZE = 128
_PROVINCE_PROBABILITY = 0.8  # that a spliced plate's province is replaced
_WORKER_NICENESS = 5  # the process that feeds the GPU must not wait for a core

Chunk = tuple[np.ndarray, np.ndarray]
"""`CHUNK_SIZE` crops and their targets."""


class RenderStream:
    """An endless sequence of chunks, rendered ahead of their use.

    Args:
        data_directory: Holds `GLYPHS_FILE` and `REAL_CROPS_FILE`.
        config: Together with its index, it determines a chunk.
        first_index: Of the first chunk to return.
        worker_count: Processes that render.
        prefetch_count: Chunks that are rendered ahead, of 2 MB each.
    """

    def __init__(
        self,
        data_directory: Path,
        *,
        config: TrainingConfig,
        first_index: int,
        worker_count: int,
        prefetch_count: int,
    ) -> None:
        self._data_directory, self._config = data_directory, config
        self.next_index = first_index
        self._executor = ProcessPoolExecutor(worker_count, initializer=_initialize_worker)
        self._pending = deque(map(self._submit, range(first_index, first_index + prefetch_count)))

    def __next__(self) -> Chunk:
        self._pending.append(self._submit(self.next_index + len(self._pending)))
        self.next_index += 1
        return self._pending.popleft().result()

    def count_ready(self) -> int:
        """Return how many chunks are rendered and not yet returned."""
        return sum(future.done() for future in self._pending)

    def close(self) -> None:
        """Stop the workers."""
        self._executor.shutdown(cancel_futures=True)

    def _submit(self, index: int) -> Future[Chunk]:
        return self._executor.submit(render_chunk, self._data_directory, self._config, index)


def render_chunk(data_directory: Path, config: TrainingConfig, index: int) -> Chunk:
    """Render the chunk at `index` of the sequence that `config` determines."""
    rng = np.random.default_rng([config.seed, index])
    atlas, backgrounds, spliceable = _load_assets(data_directory)
    spliced_count = round(CHUNK_SIZE * config.spliced_fraction) if spliceable else 0
    samples = []
    for _ in range(spliced_count):
        crop, text, boundaries = choose_one(rng, spliceable)
        if (
            config.splice_provinces
            and text[0] in PROVINCES
            and rng.random() < _PROVINCE_PROBABILITY
        ):
            crop, text = replace_province(rng, crop, text, boundaries, atlas)
        samples.append(splice_crop(rng, crop, text, boundaries, backgrounds))
    while len(samples) < CHUNK_SIZE:
        crop, text = render_crop(rng, atlas, backgrounds, config.resolution_factor)
        if is_encodable(text):
            samples.append((crop, text))
    crops, texts = zip(*samples, strict=True)
    groups = CONFUSABLE_PAIRS if config.splice_provinces else CHARACTER_GROUPS
    spliced_targets = encode_texts(texts[:spliced_count], groups=groups)
    return np.array(crops), np.concatenate([spliced_targets, encode_texts(texts[spliced_count:])])


@cache
def _load_assets(
    data_directory: Path,
) -> tuple[GlyphAtlas, list[np.ndarray], list[tuple[np.ndarray, str, list[int]]]]:
    """Return the glyphs, the backgrounds, and the real plates that can be spliced."""
    real_crops = RealCrops.load(data_directory / REAL_CROPS_FILE)
    plates = real_crops.select("train")
    spliceable = [
        (crop, str(text), boundaries[: len(text) + 1].tolist())
        for crop, text, boundaries in zip(
            plates.crops, plates.texts, plates.boundaries, strict=True
        )
        if boundaries.any()
    ]
    backgrounds = list(real_crops.select("background").crops)
    return load_glyph_atlas(data_directory / GLYPHS_FILE), backgrounds, spliceable


def _initialize_worker() -> None:
    if sys.platform != "win32":
        os.nice(_WORKER_NICENESS)
    threadpool_limits(1)
    cv2.setNumThreads(0)
