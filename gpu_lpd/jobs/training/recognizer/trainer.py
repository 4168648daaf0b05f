"""The training loop. On CUDA a step is one graph launch, with no host synchronization."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_lpd.errors import LabelError
from gpu_lpd.jobs.training.muon import Muon
from gpu_lpd.jobs.training.recognizer.augmentation import PatchSampler
from gpu_lpd.jobs.training.recognizer.config import TrainingConfig
from gpu_lpd.jobs.training.recognizer.ctc_loss import compute_label_losses
from gpu_lpd.jobs.training.recognizer.network import FloatRecognizer
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.render_stream import CHUNK_SIZE, RenderStream
from gpu_lpd.jobs.training.recognizer.samples import (
    CHARACTER_GROUPS,
    CROP_SIZE,
    MAX_TEXT_LENGTH,
    encode_texts,
)
from gpu_lpd.modeling.recognizer import Recognizer
from gpu_lpd.utils.atomic_write import replacing

_REAL_AUGMENTATION_STRENGTH = 1.8  # real crops are few, and have had no other augmentation
_WEIGHT_DECAY = 0.1
_GRAPH_WARMUP_STEPS = 3
_GRAPH_WARMUP_RATE = 1e-9  # leaves the weights as they are; Adam divides by it


class _SamplePool:
    """Crops and targets in device memory, of which the first `size` are drawn from."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.crops = torch.zeros(capacity, *CROP_SIZE[::-1], dtype=torch.uint8, device=device)
        self.targets = torch.zeros(capacity, MAX_TEXT_LENGTH, dtype=torch.uint8, device=device)
        self._size = torch.ones((), dtype=torch.int64, device=device)

    def write(self, start: int, crops: np.ndarray, targets: np.ndarray) -> None:
        """Store samples from index `start` on, modulo the capacity, which they must not cross."""
        self._size.fill_(min(start + len(crops), len(self.crops)))
        start %= len(self.crops)
        self.crops[start : start + len(crops)] = torch.from_numpy(crops)
        self.targets[start : start + len(crops)] = torch.from_numpy(targets)

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` random crops and their targets."""
        indices = torch.randint(1 << 30, (count,), device=self.crops.device) % self._size
        return self.crops[indices], self.targets[indices]


class RecognizerTrainer:
    """Trains a `FloatRecognizer` on rendered and real crops, one round at a time.

    Attributes:
        round_index: Rounds completed.
    """

    def __init__(self, config: TrainingConfig, real_crops: RealCrops, device: str) -> None:
        self.config, self.round_index, self._device = config, 0, torch.device(device)
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if self._device.type == "cuda" else "highest")
        torch.manual_seed(config.seed)
        self.network = FloatRecognizer().to(device)
        matrices = [convolution.matrix for convolution in self.network.convolutions[1:-1]]
        others = [p for p in self.network.parameters() if all(p is not m for m in matrices)]
        self._learning_rate = torch.zeros((), device=device)
        self._muon = Muon(matrices, weight_decay=_WEIGHT_DECAY)
        self._adam = torch.optim.Adam(
            others, self._learning_rate, betas=(0.9, 0.99), capturable=self._device.type == "cuda"
        )
        self._sampler = PatchSampler(self._device)
        self._rendered = _SamplePool(config.pool_chunks * CHUNK_SIZE, self._device)
        self._validation = self._upload(real_crops, "validation")
        real_count = round(config.batch_size * config.real_fraction)
        negative_count = round(config.batch_size * config.negative_fraction)
        self._sources = {
            "rendered": (self._rendered, config.batch_size - real_count - negative_count),
            "real": (self._upload(real_crops, "train"), real_count),
            "negative": (self._upload(real_crops, "negative", "background"), negative_count),
        }
        self._strength = torch.ones(config.batch_size, 1, 1, device=device)
        self._strength[self._sources["rendered"][1] :] = _REAL_AUGMENTATION_STRENGTH
        self._mean_losses = torch.zeros(config.batch_size, device=device)  # over the last round
        self._graph: torch.cuda.CUDAGraph | None = None

    def capture_graph(self) -> None:
        """Record a step as a CUDA graph, which later rounds replay. The pool must not be empty."""
        self.network.train()
        self._learning_rate.fill_(_GRAPH_WARMUP_RATE)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_GRAPH_WARMUP_STEPS):
                self._run_step()
        torch.cuda.synchronize()
        self.network.zero_grad()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._run_step()
        torch.backends.cudnn.benchmark = False  # other shapes run too rarely to repay tuning

    def fill_pool(self, stream: RenderStream) -> None:
        """Add the chunks that the next round needs."""
        while (index := stream.next_index) < self.config.count_chunks(self.round_index):
            self._rendered.write(index * CHUNK_SIZE, *next(stream))

    def train_round(self) -> None:
        """Take `config.steps_per_round` steps. On CUDA this returns before they finish."""
        self.network.train()
        torch.manual_seed(self.config.seed << 32 | self.round_index + 1)
        self._mean_losses.zero_()
        first_step = self.round_index * self.config.steps_per_round
        for step in range(first_step, first_step + self.config.steps_per_round):
            self._learning_rate.fill_(self.config.compute_learning_rate(step))
            if self._graph is None:
                self._run_step()
            else:
                self._graph.replay()
        self.round_index += 1

    @torch.no_grad()
    def compute_metrics(self) -> dict[str, float]:
        """Return the last round's mean losses, and the loss and accuracy on the validation split.

        The accuracy counts plates whose label has a probability above one half.
        """
        metrics = {
            f"{name} loss": losses.mean().item()
            for name, losses in zip(
                self._sources, self._split_by_source(self._mean_losses), strict=True
            )
        }
        self.network.eval()
        patches = self._sampler.sample(self._validation.crops)
        losses = self._compute_losses(patches, self._validation.targets)
        accuracy = (losses < np.log(2)).float().mean().item()
        return metrics | {"validation loss": losses.mean().item(), "validation accuracy": accuracy}

    def quantize(self) -> Recognizer:
        """Quantize the network, with activation ranges from one training batch."""
        return self.network.quantize(self._draw_batch()[0])

    def save_checkpoint(self, path: Path) -> None:
        """Write the weights, the optimizers' state and the round index, atomically."""
        state = {
            "round_index": self.round_index,
            "network": self.network.state_dict(),
            "adam": self._adam.state_dict(),
            "muon": self._muon.momenta,
        }
        with replacing(path) as partial_path:
            torch.save(state, partial_path)

    def load_weights(self, path: Path) -> None:
        """Start from a recognizer's `.npz` file or from a checkpoint. Call `fill_pool` first."""
        if path.suffix == ".npz":
            self.network.load_quantized(Recognizer.load(path), self._draw_batch()[0])
        else:
            self.network.load_state_dict(self._read_checkpoint(path)["network"])

    def load_checkpoint(self, path: Path) -> None:
        """Continue the run that wrote the checkpoint at `path`. Call it before `capture_graph`."""
        state = self._read_checkpoint(path)
        self.round_index, self._muon.momenta = state["round_index"], state["muon"]
        self.network.load_state_dict(state["network"])
        self._adam.load_state_dict(state["adam"])
        self._adam.param_groups[0]["lr"] = self._learning_rate

    def _read_checkpoint(self, path: Path) -> dict[str, Any]:
        return torch.load(path, map_location=self._device, weights_only=True)

    def _upload(self, real_crops: RealCrops, *roles: str) -> _SamplePool:
        real_crops = real_crops.select(*roles)
        if not len(real_crops.crops):
            raise LabelError(f"the real crops must include the role {' or '.join(roles)}")
        pool = _SamplePool(len(real_crops.crops), self._device)
        pool.write(
            0, real_crops.crops, encode_texts(real_crops.texts.tolist(), groups=CHARACTER_GROUPS)
        )
        return pool

    def _split_by_source(self, values: Tensor) -> Iterator[Tensor]:
        return iter(values.split([count for _, count in self._sources.values()]))

    def _draw_batch(self) -> tuple[Tensor, Tensor]:
        crops, targets = zip(
            *(pool.draw(count) for pool, count in self._sources.values()), strict=True
        )
        return self._sampler.sample_augmented(torch.cat(crops), self._strength), torch.cat(targets)

    def _compute_losses(self, patches: Tensor, targets: Tensor) -> Tensor:
        return compute_label_losses(self.network(patches), targets)

    def _run_step(self) -> None:
        self.network.zero_grad()
        losses = self._compute_losses(*self._draw_batch())
        weights = 1 / (1 + losses.detach() * self.config.outlier_damping)
        (losses * weights).mean().backward()
        self._muon.step(self._learning_rate)
        self._adam.step()
        self._mean_losses.add_(losses.detach(), alpha=1 / self.config.steps_per_round)
