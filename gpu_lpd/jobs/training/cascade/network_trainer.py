"""Train a refinement network in rounds of new samples, with prioritized replay."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from gpu_lpd.jobs.training.cascade.network import FloatRefinementNetwork, NetworkArchitecture
from gpu_lpd.jobs.training.cascade.targets import RoiSamples
from gpu_lpd.jobs.training.muon import Muon
from gpu_lpd.modeling.cascade import DELTAS, OBJECTNESS, RefinementNetwork

_BATCH_SIZE = 384
_PEAK_LEARNING_RATE = 3e-3
_REPLAY_ROUND_COUNT = 3  # bounded, or a mislabeled sample would be replayed indefinitely
_REPLAY_FRACTION = 0.5  # fraction of the replay buffer that each round trains on
_BASE_POSITIVE_PRIORITY, _BASE_NEGATIVE_PRIORITY = 0.06, 0.01  # added to the error
_MIRROR_PROBABILITY, _ROTATE_PROBABILITY = 0.25, 0.12
_CLASSIFICATION_LOSS_WEIGHTS = torch.tensor([1.5, 1.0, 0.3])
_REGRESSION_LOSS_WEIGHT = 1.5
# A delta's error is relative to this plus the delta's magnitude, so late stages are precise.
_REGRESSION_EPSILON = 0.1
# Truncating a plate is worse than including its border, so oversized quads cost less.
_OVERSIZE_DISCOUNTS = torch.tensor([0, 0, 0.2, 0, 0, 0.2, 0, 0])
_CALIBRATION_SAMPLE_COUNT = 1024


@contextmanager
def _configure_torch_thread() -> Iterator[None]:
    """Use one thread and flush denormals, which are slow. Both settings are thread-local."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class NetworkTrainer:
    """One network with its optimizers and its replay buffer."""

    def __init__(self, architecture: NetworkArchitecture, rng: Generator) -> None:
        torch.manual_seed(int(rng.integers(1 << 31)))
        self.network, self._rng = FloatRefinementNetwork(architecture), rng
        named_parameters = list(self.network.named_parameters())
        matrices = [parameter for name, parameter in named_parameters if name.endswith("matrix")]
        other_parameters = [
            parameter for name, parameter in named_parameters if not name.endswith("matrix")
        ]
        self._muon, self._adam = Muon(matrices), torch.optim.Adam(other_parameters, fused=True)
        self._replay_buffer: list[RoiSamples] = []
        self._errors = np.empty(0, np.float32)  # last objectness error of each buffered sample

    @_configure_torch_thread()
    def train_round(
        self, new_samples: RoiSamples, rate_factors: tuple[float, float]
    ) -> RefinementNetwork:
        """Train for one epoch on the new samples and on hard examples from the replay buffer.

        Args:
            new_samples: This round's samples.
            rate_factors: The learning rate at the start and end, as fractions of its peak.

        Returns:
            The quantized network after this round.
        """
        self._replay_buffer.append(new_samples)
        samples, old_count = RoiSamples.concatenate(self._replay_buffer), len(self._errors)
        replayed_indices = self._sample_hard_examples(samples.targets[:old_count])
        order = self._rng.permutation(
            np.concatenate([replayed_indices, np.arange(old_count, len(samples.patches))])
        )
        self._errors = np.pad(self._errors, (0, len(new_samples.patches)))
        self._train_epoch(samples, order, rate_factors)
        if len(self._replay_buffer) > _REPLAY_ROUND_COUNT:
            self._errors = self._errors[len(self._replay_buffer.pop(0).patches) :]
        return self.network.quantize(samples.patches[order[:_CALIBRATION_SAMPLE_COUNT]])

    def _sample_hard_examples(self, targets: np.ndarray) -> np.ndarray:
        """Sample buffer indices without replacement, weighted by each one's last error.

        False negatives and false positives are weighted alike.
        """
        priorities = self._errors + np.where(
            targets[:, OBJECTNESS] == 0, _BASE_NEGATIVE_PRIORITY, _BASE_POSITIVE_PRIORITY
        )
        sort_keys = self._rng.exponential(size=len(priorities)) / priorities
        return np.argsort(sort_keys)[: int(_REPLAY_FRACTION * len(priorities))]

    def _train_epoch(
        self, samples: RoiSamples, order: np.ndarray, rate_factors: tuple[float, float]
    ) -> None:
        """Train on `samples` in `order`, and record each one's objectness error."""
        self.network.train()
        # Pad to a fixed batch size, so that PyTorch compiles its kernels once.
        batches = np.resize(order, (len(order) // _BATCH_SIZE + 1, _BATCH_SIZE))
        for indices, rate_factor in zip(
            batches, np.linspace(*rate_factors, len(batches)), strict=True
        ):
            batch = samples.select(indices)
            batch.flip_randomly(
                self._rng,
                mirror_probability=_MIRROR_PROBABILITY,
                rotate_probability=_ROTATE_PROBABILITY,
            )
            outputs = self.network(torch.from_numpy(batch.patches))
            _compute_loss(outputs, torch.from_numpy(batch.targets)).backward()
            self._muon.step(_PEAK_LEARNING_RATE * rate_factor)
            self._adam.param_groups[0]["lr"] = _PEAK_LEARNING_RATE * rate_factor
            self._adam.step()
            self._adam.zero_grad()
            objectness = outputs[:, OBJECTNESS].detach().sigmoid().numpy()
            self._errors[indices] = np.nan_to_num(np.abs(objectness - batch.targets[:, OBJECTNESS]))


def _compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    is_defined, targets = ~targets.isnan(), targets.nan_to_num()
    classification_loss = functional.binary_cross_entropy_with_logits(
        outputs[:, :DELTAS],
        targets[:, :DELTAS],
        is_defined[:, :DELTAS] * _CLASSIFICATION_LOSS_WEIGHTS,
        reduction="sum",
    )
    residuals = outputs[:, DELTAS:] - targets[:, DELTAS:]
    errors = (residuals.abs() - _OVERSIZE_DISCOUNTS * residuals) * is_defined[:, DELTAS:]
    delta_magnitudes = targets[:, DELTAS:].abs().mean(dim=1, keepdim=True)
    regression_loss = (
        errors * (2 * _REGRESSION_EPSILON) / (_REGRESSION_EPSILON + delta_magnitudes)
    ).sum()
    return (classification_loss + _REGRESSION_LOSS_WEIGHT * regression_loss) / len(outputs)
