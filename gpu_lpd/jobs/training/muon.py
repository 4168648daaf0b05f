"""Muon (Jordan et al. 2024): descent along the nearest orthogonal matrix to the momentum.

PyTorch's implementation uses bfloat16, which many CPUs emulate 100 times slower than float32.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.95
_UPDATE_RMS = 0.2  # at a learning rate of 1, which is about Adam's
# a x + b x³ + c x⁵ moves each singular value x toward 1.
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_ITERATIONS = 5


class Muon:
    """An optimizer of weight matrices.

    Args:
        matrices: The 2-D parameters to optimize.
        weight_decay: The decoupled weight decay, which the learning rate multiplies.

    Attributes:
        momenta: The optimizer's whole state: one tensor per matrix.
    """

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float = 0.05) -> None:
        self._matrices, self._weight_decay = matrices, weight_decay
        self.momenta = [torch.zeros_like(matrix) for matrix in matrices]

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        """Update each matrix from its gradient, and clear the gradient.

        Args:
            learning_rate: A scalar tensor can change between the replays of a CUDA graph.
        """
        for matrix, momentum in zip(self._matrices, self.momenta, strict=True):
            gradient, matrix.grad = matrix.grad, None
            assert gradient is not None
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            direction = orthogonalize(gradient.lerp_(momentum, _MOMENTUM))
            matrix.mul_(1 - learning_rate * self._weight_decay)
            size_factor = max(matrix.shape) ** 0.5
            if isinstance(learning_rate, Tensor):  # `alpha` must be a number on the host
                matrix.sub_(direction * learning_rate, alpha=_UPDATE_RMS * size_factor)
            else:
                matrix.sub_(direction, alpha=learning_rate * _UPDATE_RMS * size_factor)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
