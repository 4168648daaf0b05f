"""Seeded parallel execution whose results are independent of the worker count."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum, unique
from functools import partial
from typing import Self, TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from gpu_lpd.jobs.progress_bar import create_progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

_IDLE_TIMEOUT_SECONDS = 600  # an idle worker exits, even if its parent was killed
_WORKER_NICENESS = 10  # the optimizer is serial, so it gets priority over the workers
_CHUNK_COUNT = 32  # the task is pickled once per chunk of items


@unique
class StepSeed(IntEnum):
    """Each training step's part of its random seed. Changing a value trains a different model."""

    IMAGE_SAMPLING = 0xC0AC9A90
    FINE_TUNING_SAMPLES = 0x82A6CF13
    FINE_TUNING = 0x12EDF216
    PSEUDO_LABELS = 0x44F6ABE4
    TEMPLATE_IMAGES = 0xEDD9FF2D
    TEMPLATE_POSITIVES = 0xA309E992
    TEMPLATE_NEGATIVES = 0xF645799C
    FIRST_STAGE_NETWORK = 0xD8E06406
    REFINEMENT_NETWORK = 0xD03AEC10
    PRETRAINING_ON_BOXES = 0x5659EA06
    PRETRAINING_ON_QUADS = 0x06AB5DB1
    CASCADE_TRAINING = 0x0669E583

    def for_round(self, index: int) -> int:
        """Derive the seed of round `index` of this step."""
        return zlib.crc32(f" {index}".encode(), self)


@dataclass(frozen=True)
class TrainingContext:
    """The seed, progress setting, device and worker pool of one training run."""

    seed: int
    progress: bool = False
    device: str = "cpu"
    """Runs detection on whole images. Mining needs each stage's proposals, so it uses the CPU."""
    pool: Executor | None = None

    @contextmanager
    def with_workers(self, worker_count: int) -> Iterator[Self]:
        """Yield a copy of this context with a pool of `worker_count` single-threaded processes.

        The caller's native thread pools are also limited to one thread until the block exits.
        """
        from loky import ProcessPoolExecutor  # `train` extra; needs no `__main__` guard

        pool = ProcessPoolExecutor(
            worker_count, timeout=_IDLE_TIMEOUT_SECONDS, initializer=_initialize_worker
        )
        try:
            with threadpool_limits(1):
                yield replace(self, pool=pool)
        finally:
            pool.shutdown(kill_workers=True)

    def create_rng(self, step_seed: int) -> Generator:
        """Create the random generator of the step with this `StepSeed`."""
        return np.random.default_rng([self.seed, step_seed])

    def track_progress(self, items: Iterable[Item], title: str, item_count: int) -> Iterable[Item]:
        """Wrap `items` in a progress bar, which is shown on a terminal if `progress` is set."""
        return create_progress_bar(
            items, title, enabled=self.progress, total=item_count, leave=False
        )

    def map_async(
        self, step_seed: int, task: Callable[[Generator, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Start `task(rng, item)` for each item, in the worker pool if there is one.

        Args:
            step_seed: The step's `StepSeed`. Each item's `rng` derives from it and the item's
                index.
            task: A picklable function.
            items: The task's inputs.

        Returns:
            An iterator over the results, in the order of `items`.
        """
        seeded_items = [((self.seed, step_seed, i), item) for i, item in enumerate(items)]
        seeded_task = partial(_run_seeded_task, task)
        if self.pool is None:
            return map(seeded_task, seeded_items)
        return self.pool.map(seeded_task, seeded_items, chunksize=len(items) // _CHUNK_COUNT + 1)

    def map(
        self,
        step_seed: int,
        title: str,
        task: Callable[[Generator, Item], Result],
        items: Sequence[Item],
    ) -> list[Result]:
        """Collect the results of `map_async`, under a progress bar labeled `title`."""
        return list(self.track_progress(self.map_async(step_seed, task, items), title, len(items)))


def _run_seeded_task(
    task: Callable[[Generator, Item], Result], seeded_item: tuple[tuple[int, ...], Item]
) -> Result:
    seed, item = seeded_item
    return task(np.random.default_rng(seed), item)


def _initialize_worker() -> None:
    if sys.platform != "win32":
        os.nice(_WORKER_NICENESS)
    threadpool_limits(1)
    cv2.setNumThreads(1)
