"""Turn batches of crops into normalized patches on the training device, with random distortions."""

import torch
from torch import Tensor
from torch.nn import functional

from gpu_lpd.jobs.training.recognizer.samples import CROP_PLATE_SIZE, CROP_SIZE
from gpu_lpd.modeling.cascade import CONTRAST_EPSILON, CONTRAST_GAIN, GRAY_FRACTION_BITS
from gpu_lpd.modeling.recognizer import CENTER_SIZE, PATCH_SIZE, PLATE_SIZE

_WIDTH, _HEIGHT = PATCH_SIZE[0] + 2, PATCH_SIZE[1] + 2  # with the border
# Standard deviations of the displacement along x and y, in half-sides of the plate, for the terms
# 1, x, y, xy and x², which shift, scale, shear, taper and bend it.
_POSE_DEVIATIONS = ((0.016, 0.018, 0.014, 0.006, 0.014), (0.035, 0.025, 0.035, 0.018, 0.025))
_ELASTIC_DEVIATIONS = (0.006, 0.014)


class PatchSampler:
    """Samples float32 (n, 50, 130) patches, in the gray levels that the backends produce."""

    def __init__(self, device: torch.device) -> None:
        x = (torch.arange(_WIDTH) - (_WIDTH - 1) / 2).expand(_HEIGHT, -1) * 2 / PLATE_SIZE[0]
        y = (torch.arange(_HEIGHT) - (_HEIGHT - 1) / 2)[:, None].expand_as(x) * 2 / PLATE_SIZE[1]
        crop_scale = torch.tensor(CROP_PLATE_SIZE) / torch.tensor(CROP_SIZE)
        pose_basis = torch.stack([torch.ones_like(x), x, y, x * y, x * x - 0.5]).flatten(1)
        elastic_basis = _make_interpolation_basis(4, 16)
        elastic = torch.tensor(_ELASTIC_DEVIATIONS)[:, None].expand(2, len(elastic_basis))
        deviations = torch.cat([torch.tensor(_POSE_DEVIATIONS), elastic], 1) * crop_scale[:, None]
        self._grid = (torch.stack([x, y]) * crop_scale[:, None, None]).to(device)
        self._displacement_basis = torch.cat([pose_basis, elastic_basis]).to(device)
        self._displacement_deviations = deviations.to(device)
        self._light_basis = _make_interpolation_basis(4, 6).to(device)
        self._dirt_basis = _make_interpolation_basis(12, 32).to(device)

    def sample(self, crops: Tensor) -> Tensor:
        """Sample uint8 (n, 80, 192) crops at the detected pose."""
        return _normalize_contrast(_warp(crops, self._grid.expand(len(crops), -1, -1, -1)))

    def sample_augmented(self, crops: Tensor, strength: Tensor) -> Tensor:
        """Sample crops with random distortions, which float32 (n, 1, 1) `strength` scales."""
        count, device = len(crops), crops.device

        def draw_uniform(low: float, high: float) -> Tensor:
            return torch.empty(count, 1, 1, device=device).uniform_(low, high)

        def draw_amount(probability: float, maximum: float) -> Tensor:
            return draw_uniform(maximum * (1 - 1 / probability), maximum).clamp_(min=0) * strength

        def draw_field(basis: Tensor, deviation: Tensor) -> Tensor:
            knots = torch.randn(count, len(basis), device=device) * deviation[:, 0]
            return (knots @ basis).view(count, _HEIGHT, _WIDTH)

        weights = torch.randn(count, 2, len(self._displacement_basis), device=device).clamp_(-2, 2)
        weights *= self._displacement_deviations * draw_uniform(0.3, 1.3) * strength
        displacement = (weights.flatten(0, 1) @ self._displacement_basis).view(
            -1, 2, _HEIGHT, _WIDTH
        )
        pixels = _warp(crops, displacement.add_(self._grid))

        left, right, above, below = (
            pixels.roll(shift, axis) for axis in (2, 1) for shift in (1, -1)
        )
        blur = draw_amount(0.4, 0.5) - draw_amount(0.5, 0.5)  # a negative amount sharpens
        blurred = pixels.lerp((left + right + above + below).mul_(0.25), blur)
        dilated = torch.maximum(torch.maximum(left, above), pixels)
        eroded = torch.minimum(torch.minimum(right, below), pixels)
        pixels = blurred.lerp_(dilated, draw_amount(0.2, 0.5)).lerp_(eroded, draw_amount(0.2, 0.5))

        pixels = pixels.clamp_(0.5, 255).div_(255).pow_((draw_uniform(-0.3, 0.3) * strength).exp_())
        is_inverted = (draw_uniform(0, 1) < 0.05 * strength**2).float()
        pixels = torch.addcmul(255 * is_inverted, pixels, 255 - 510 * is_inverted)
        deviation = _get_center(pixels).std((1, 2), keepdim=True)
        pixels.addcmul_(pixels, draw_field(self._light_basis, draw_amount(0.6, 0.14)))
        pixels += draw_field(self._dirt_basis, draw_amount(0.4, 0.16) * deviation)
        pixels.addcmul_(torch.randn_like(pixels), draw_amount(0.3, 0.14) * deviation)
        return _normalize_contrast(pixels)


def _make_interpolation_basis(row_count: int, column_count: int) -> Tensor:
    """Return the (knots, pixels) matrix that interpolates a grid of knots over the patch.

    On a GPU, multiplying by it is much faster than `interpolate` on many small images.
    """
    knots = torch.eye(row_count * column_count).view(-1, 1, row_count, column_count)
    return functional.interpolate(
        knots, (_HEIGHT, _WIDTH), mode="bilinear", align_corners=True
    ).flatten(1)


def _warp(crops: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(
        crops[:, None].float(), grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )[:, 0]


def _get_center(pixels: Tensor) -> Tensor:
    top, left = (_HEIGHT - CENTER_SIZE[1]) // 2, (_WIDTH - CENTER_SIZE[0]) // 2
    return pixels[:, top:-top, left:-left]


def _normalize_contrast(pixels: Tensor) -> Tensor:
    centered = pixels - _get_center(pixels).mean((1, 2), keepdim=True)
    deviation = _get_center(centered).abs().mean((1, 2), keepdim=True)
    gain = CONTRAST_GAIN / (deviation + CONTRAST_EPSILON / 2**GRAY_FRACTION_BITS)
    return centered.mul_(gain).add_(128).clamp_(0, 255)
