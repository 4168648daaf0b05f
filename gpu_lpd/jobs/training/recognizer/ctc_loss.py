"""The CTC loss (Graves et al. 2006), with static shapes and no host synchronization.

PyTorch's own reads the target lengths on the host, so it cannot be captured in a CUDA graph.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from gpu_lpd.jobs.training.recognizer.samples import CHARACTER_GROUPS
from gpu_lpd.modeling.recognizer import ALPHABET

_MIN_PROBABILITY = 1e-12
_MIN_LIKELIHOOD = 1e-280  # near the end of float64's range; a less likely sample has no gradient


def compute_label_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute the CTC loss (n,) of (n, steps, classes) `logits`, for `encode_texts`' targets."""
    probabilities = logits.softmax(2)
    group_probabilities = probabilities @ _get_group_membership(logits.device)
    return compute_ctc_loss(torch.cat([probabilities, group_probabilities], 2), targets.long())


@cache
def _get_group_membership(device: torch.device) -> Tensor:
    membership = [[character in group for group in CHARACTER_GROUPS] for character in ALPHABET]
    return torch.tensor(membership, dtype=torch.float32, device=device)


def compute_ctc_loss(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Compute each sample's negative log-likelihood.

    Args:
        probabilities: float32 (n, steps, classes). Class 0 is the blank.
        targets: int64 (n, max_length) classes, padded with zeros.

    Returns:
        float32 (n,), differentiable with respect to `probabilities`.
    """
    # The states are the target's characters, with a blank before, between and after them.
    states = functional.pad(torch.stack([torch.zeros_like(targets), targets], 2).flatten(1), (0, 1))
    emissions = probabilities.gather(2, states[:, None].expand(-1, probabilities.shape[1], -1))
    emissions = emissions + _MIN_PROBABILITY
    with torch.no_grad():
        last_state = 2 * (targets > 0).sum(1, keepdim=True)
        indices = torch.arange(states.shape[1], device=states.device)
        is_valid = indices <= last_state
        valid_emissions = emissions.double() * is_valid[:, None]
        # The backward recursion is the forward one with time and states reversed.
        forward, backward = _sum_path_prefixes(
            torch.cat([valid_emissions, valid_emissions.flip(1, 2)]),
            torch.cat([states, states.flip(1)]),
            torch.cat([is_valid & (indices < 2), (is_valid & (indices >= last_state - 1)).flip(1)]),
        ).chunk(2)
        path_sums = forward * backward.flip(1, 2) / emissions
        likelihoods = path_sums[:, 0].sum(1).clamp(min=_MIN_LIKELIHOOD)
        occupancy = (path_sums / likelihoods[:, None, None]).float()
    surrogate = -(occupancy * emissions.log()).sum((1, 2))  # it has the loss's gradient
    return surrogate - surrogate.detach() - likelihoods.log().float()


def _sum_path_prefixes(emissions: Tensor, states: Tensor, is_initial: Tensor) -> Tensor:
    """Return the probability (n, steps, states) of all paths that reach each state at each step."""
    by_step = emissions.transpose(0, 1).contiguous()
    may_skip = ((states > 0) & (states != functional.pad(states, (2, 0))[:, :-2])).to(by_step.dtype)
    padded = by_step.new_zeros(*by_step.shape[:2], by_step.shape[2] + 2)
    sums = padded[:, :, 2:]
    sums[0] = by_step[0] * is_initial
    for step in range(1, len(by_step)):
        previous = padded[step - 1]
        arrivals = (previous[:, 2:] + previous[:, 1:-1]).addcmul_(previous[:, :-2], may_skip)
        torch.mul(arrivals, by_step[step], out=sums[step])
    return sums.transpose(0, 1)
