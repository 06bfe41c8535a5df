import math

import pytest
import torch

from reason_train.data import augmentation
from reason_train.stages.size_loss import SizeLoss, compute_soft_log_sizes

IDENTITY_GRID = torch.nn.functional.affine_grid(torch.eye(2, 3)[None], [1, 1, 128, 128], align_corners=False)


def create_disk_maps(radii):
    """For each radius, two views of a centered disk."""
    coordinates = torch.arange(128) - 63.5
    distance = torch.hypot(coordinates[:, None], coordinates)
    return (torch.tensor(radii)[:, None, None, None] - distance + 0.5).clamp(0, 1).repeat_interleave(2, dim=0)


def test_soft_sizes_are_invariant_to_deformation():
    torch.manual_seed(0)
    maps, spacing = create_disk_maps([20.0] * 8), torch.tensor([0.1, 0.2]).expand(8, 2, 2)
    grid = augmentation.sample_grid(maps, deform=True)
    sizes = compute_soft_log_sizes(augmentation.apply_spatial_transform(maps, grid), grid, spacing).exp()
    # An ellipse of half-axes 2 and 4 cm; the deviation along an axis is half of the half-axis.
    assert sizes.flatten().tolist() == pytest.approx([math.pi * 8, 2] * 16, rel=0.02)


def test_size_loss_has_gradient_only_for_inconsistent_size():
    radii, classes = [10.0, 12, 14, 18, 20, 22, 26, 28, 30], torch.eye(3).repeat_interleave(3, dim=0)
    loss = SizeLoss((create_disk_maps(radii) * 255).byte().view(9, 2, 128, 128), torch.ones(9, 2, 2), classes)

    def compute_growth_gradient(target):
        maps = create_disk_maps([12.0]).requires_grad_()
        loss(maps, IDENTITY_GRID, torch.ones(1, 2, 2), torch.tensor([target])).backward()
        return -float((maps.grad * maps.detach()).sum())

    assert compute_growth_gradient([0.0, 0, 1]) > 1
    assert abs(compute_growth_gradient([1.0, 0, 0])) < 0.01
    assert compute_growth_gradient([0.0, 0, 0]) == 0
