"""Weak supervision: penalize probability maps whose sizes are inconsistent with the exam's class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reason_train.data.tensors import to_float_batch
from reason_train.stages.ordinal import fit_ordinal_model

# Approximates a hinge loss: the gradient vanishes for sizes on the correct side of a cut point.
SHARPNESS = 5


def compute_soft_log_sizes(maps: Tensor, grid: Tensor, spacing: Tensor) -> Tensor:
    """(N, 4) log areas and lengths of 2N maps, in the source coordinates of the sampling `grid`.

    `spacing` is (N, 2, 2): each map's pixel height and width.
    """
    size, spacing = maps.shape[-1], spacing.flatten(0, 1)
    x, y = (grid[:, ::2, ::2] * spacing.flip(1)[:, None, None] * size / 2).unbind(dim=3)
    dx_drow, dx_dcolumn = torch.gradient(x, dim=(1, 2))
    dy_drow, dy_dcolumn = torch.gradient(y, dim=(1, 2))
    pixel_areas = functional.avg_pool2d(maps, 2)[:, 0] * (dx_dcolumn * dy_drow - dx_drow * dy_dcolumn).abs()
    epsilon = spacing.prod(dim=1)  # Keeps the logarithms and the root finite for an empty map.
    area = pixel_areas.sum(dim=(1, 2)) + epsilon

    def compute_mean(values: Tensor) -> Tensor:
        return (pixel_areas * values).sum(dim=(1, 2)) / area

    x, y = x - compute_mean(x)[:, None, None], y - compute_mean(y)[:, None, None]
    xx, yy, xy = compute_mean(x * x), compute_mean(y * y), compute_mean(x * y)
    major_moment = (xx + yy) / 2 + (((xx - yy) / 2) ** 2 + xy**2 + epsilon**2).sqrt()
    return torch.stack([area.log(), major_moment.log() / 2], dim=1).view(-1, 4)


class SizeLoss(nn.Module):
    """The log loss of an ordinal model, fitted once to the maps at the start of the phase."""

    weights: Tensor
    cuts: Tensor

    def __init__(self, maps: Tensor, spacing: Tensor, targets: Tensor) -> None:
        """For N exams: (N, 2, S, S) uint8 maps, their (N, 2, 2) pixel spacing, and (N, 3) targets."""
        super().__init__()
        identity_grid = functional.affine_grid(
            torch.eye(2, 3)[None], [1, 1, *maps.shape[-2:]], align_corners=False
        )
        batches = zip(maps.split(32), spacing.split(32), strict=True)
        sizes = torch.cat(
            [
                compute_soft_log_sizes(to_float_batch(batch, maps.device), identity_grid, batch_spacing)
                for batch, batch_spacing in batches
            ]
        )
        ordinal = fit_ordinal_model(sizes.double().numpy(), targets.double().numpy())
        self.register_buffer("weights", torch.tensor(ordinal.weights))
        self.register_buffer("cuts", torch.tensor(ordinal.cuts))

    def forward(self, maps: Tensor, grid: Tensor, spacing: Tensor, targets: Tensor) -> Tensor:
        """Exams with no label have zero weight."""
        targets = targets.to(maps.device)
        log_sizes = compute_soft_log_sizes(maps, grid, spacing.to(maps.device))
        logits = (log_sizes @ self.weights)[:, None] - self.cuts
        exceeds_cut, has_label = 1 - targets.cumsum(dim=1)[:, :2], targets.sum(dim=1, keepdim=True)
        return (
            functional.binary_cross_entropy_with_logits(SHARPNESS * logits, exceeds_cut, has_label)
            / SHARPNESS
        )
