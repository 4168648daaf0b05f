"""Fake backends, steps and actions, in a module that worker processes can import."""

import os
import signal
import time
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from gpu_lpd.backends.cpu.backend import CpuBackend
from gpu_lpd.jobs.batch import Action, Step
from gpu_lpd.methods.hog import HogEngine, HogMethod


class FakeGpuBackend(CpuBackend):
    """Has a CUDA device name and requests batches like a GPU, but computes on the CPU.

    Appends the size of each batch to the file `<device>.log`.
    """

    batch_pixels = 3 * 320 * 240

    def copy_frame(self, frame):
        return frame.copy()

    def detect(self, frames, plans):
        with Path(f"{self.device}.log").open("a") as log:
            print(len(frames), file=log)
        return super().detect(frames, plans)


class FakeGpuMethod(HogMethod):
    def create_engine(self, device, scan_options, threshold):
        if device == "cpu":
            return super().create_engine(device, scan_options, threshold)
        backend = FakeGpuBackend(self.model, scan_options.stride or self.model.stride)
        backend.device = "cuda:0" if device in ("auto", "cuda") else device
        return HogEngine(backend, self.model, scan_options, threshold)


class HalveScoresStep(Step):
    """Halves every score."""

    def photo(self, source, record):
        return self._halve_scores(record)

    def clip(self, source, frames):
        return map(self._halve_scores, frames)

    def _halve_scores(self, result):
        return replace(result, plates=tuple(replace(p, score=p.score / 2) for p in result.plates))


class MaxImageThresholdStep(Step):
    def for_photos(self, settings):
        return replace(settings, threshold=1)


class WritePidAction(Action):
    """Writes the PID of the process that reads each video to `<video>.pid`."""

    def clip(self, source, frames):
        Path(f"{source.location}.pid").write_text(str(os.getpid()))
        return super().clip(source, frames)


class StallStep(Step):
    """Stalls every video: after the third frame, it consumes frames slowly and yields none."""

    def clip(self, source, frames):
        yield from islice(frames, 3)
        Path(f"{source.location}.stalled").touch()
        for _ in frames:
            time.sleep(0.1)


class BlockingAction(Action):
    """Blocks for ten minutes on b.mp4. Every other video waits until b.mp4 has started."""

    def clip(self, source, frames):
        if source.name == "b.mp4":
            Path("begun").touch()
            time.sleep(600)
        while not Path("begun").exists():
            time.sleep(0.01)
        return super().clip(source, frames)


@dataclass(frozen=True)
class CrashAction(Action):
    """Kills its process on the image `name`, to simulate a decoder crash."""

    name: str

    def photo(self, source, record):
        if source.name == self.name:
            os.kill(os.getpid(), signal.SIGKILL)
