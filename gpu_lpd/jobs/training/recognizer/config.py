"""The settings that determine a training run."""

from dataclasses import dataclass

_WARMUP_STEPS = 200
_DECAY_FRACTION = 0.7


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Each round of training adds rendered chunks to a pool, then takes optimizer steps.

    Attributes:
        seed: Determines the initial weights, the rendered plates and the augmentation.
        round_count: Rounds in the whole run.
        steps_per_round: Optimizer steps in a round.
        batch_size: Samples in a step.
        learning_rate: The peak of the schedule.
        real_fraction: The fraction of each batch that is real plates.
        negative_fraction: The fraction of each batch that is real non-plates.
        spliced_fraction: The fraction of each chunk that is spliced from real plates.
        splice_provinces: Whether spliced Chinese plates get random provinces, with exact labels.
            Otherwise no real plate's label constrains the province, and its prediction drifts.
        resolution_factor: Multiplies the lowest resolution of a rendered plate. At 1, some
            plates are illegible, which only a long run can afford.
        outlier_damping: A sample's gradient is divided by 1 + outlier_damping × its loss, so that
            illegible and mislabeled samples do not dominate a batch.
        initial_chunks: Chunks rendered before the first round.
        chunks_per_round: Chunks rendered for each round. They replace the pool's oldest.
        pool_chunks: The capacity of the pool, at 2 MB of device memory a chunk.
    """

    seed: int = 0
    round_count: int = 400
    steps_per_round: int = 50
    batch_size: int = 1536
    learning_rate: float = 2.5e-3
    real_fraction: float = 0.09
    negative_fraction: float = 0.015
    spliced_fraction: float = 0.0
    splice_provinces: bool = False
    resolution_factor: float = 1.0
    outlier_damping: float = 0.0
    initial_chunks: int = 256
    chunks_per_round: int = 32
    pool_chunks: int = 3072

    def compute_learning_rate(self, step: int) -> float:
        """Return the rate at `step`: a linear warm-up, a plateau, and a linear decay to zero."""
        remaining_fraction = 1 - step / (self.round_count * self.steps_per_round)
        factor = min((step + 1) / _WARMUP_STEPS, 1, remaining_fraction / _DECAY_FRACTION)
        return self.learning_rate * factor

    def count_chunks(self, round_index: int) -> int:
        """Return how many chunks have entered the pool when round `round_index` runs."""
        return self.initial_chunks + round_index * self.chunks_per_round
