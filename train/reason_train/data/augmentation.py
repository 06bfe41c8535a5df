"""Augmentation that models probe and scanner variation. Images are (B, C, S, S) floats in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional


def _sample_uniform(images: Tensor, limit: float, *shape: int) -> Tensor:
    """For each image, values of `shape` in [-limit, limit]."""
    return (torch.rand(len(images), *(shape or (1, 1, 1)), device=images.device) * 2 - 1) * limit


def _sample_smooth_field(images: Tensor, limit: float, channel_count: int, grid_size: int) -> Tensor:
    """Uniform noise on a `grid_size` x `grid_size` grid, upsampled to the size of `images`."""
    coarse = _sample_uniform(images, limit, channel_count, grid_size, grid_size)
    return functional.interpolate(coarse, images.shape[-2:], mode="bilinear", align_corners=True)


def apply_spatial_transform(images: Tensor, grid: Tensor | None = None) -> Tensor:
    """Resample all channels at `grid`; by default, a random translation and rotation."""
    return functional.grid_sample(images, sample_grid(images) if grid is None else grid, align_corners=False)


def sample_grid(images: Tensor, deform: bool = False) -> Tensor:
    """A random `grid_sample` grid: (B, S, S, 2) source coordinates (x, y) in [-1, 1].

    `deform` adds scaling and elastic deformation. It is valid for the segmenter, whose masks are transformed
    too, but not for the classifier, whose label depends on the antrum's size.
    """
    angle = _sample_uniform(images, 0.25 if deform else 0.12, 1)
    matrix = torch.cat([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(-1, 2, 2)
    if deform:
        matrix = matrix * (_sample_uniform(images, 0.2, 1, 1) + _sample_uniform(images, 0.12, 2, 1)).exp()
    affine = torch.cat([matrix, _sample_uniform(images, 0.1, 2, 1)], dim=2)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return grid + _sample_smooth_field(images, 0.06, 2, 5).permute(0, 2, 3, 1) if deform else grid


def augment_intensity(images: Tensor, strong: bool = False) -> Tensor:
    """Randomize gamma, gain, speckle and shadow. `strong` doubles these and adds blur, haze and calipers."""
    strength = 1.0 if strong else 0.5
    foreground = (images > 0).to(images.dtype)
    if strong:
        blurred = functional.avg_pool2d(images, 3, stride=1, padding=1)
        images = torch.lerp(images, blurred, _sample_uniform(images, 0.75) + 0.25).clamp(0, 1)
        haze = _sample_smooth_field(images, 0.12, 1, 6) * _sample_uniform(images, 1)
        images = images + foreground * haze.clamp(min=-0.03)
    images = images.clamp(min=1e-6) ** _sample_uniform(images, 0.5 * strength).exp()
    gain = _sample_uniform(images, 0.3 * strength) + _sample_smooth_field(images, 0.4 * strength, 1, 4)
    speckle = torch.rand_like(images).sub_(0.5) * _sample_uniform(images, 0.5 * strength)
    images = images * (gain + speckle).exp() * _sample_shadow(images, 0.8 * strength)
    if strong:
        images = torch.maximum(images, _sample_calipers(images))
    return images.clamp(0, 1) * foreground


def _create_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y coordinates in [-1, 1], broadcastable to `images`."""
    coordinates = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    return coordinates.view(1, 1, 1, -1), coordinates.view(1, 1, -1, 1)


def _sample_shadow(images: Tensor, max_attenuation: float) -> Tensor:
    """A gain map with a radial acoustic shadow, as from a rib or gas, with probability 0.5."""
    x, y = _create_coordinates(images)
    offset = (x / (y + 1.3) - _sample_uniform(images, 0.5)) / (0.1 + _sample_uniform(images, 0.05))
    return 1 - _sample_uniform(images, max_attenuation).clamp(min=0) / (1 + offset**4)


def _sample_calipers(images: Tensor) -> Tensor:
    """An overlay of four small crosses, which models burned-in calipers and text."""
    x, y = _create_coordinates(images)
    half_width = 2 / images.shape[-1] * 0.6
    dx, dy = ((axis - _sample_uniform(images, 0.8, 4, 1, 1)).abs() for axis in (x, y))
    crosses = ((dx < half_width) & (dy < 0.04)) | ((dy < half_width) & (dx < 0.04))
    return crosses.any(dim=1, keepdim=True) * (_sample_uniform(images, 2) - 0.5).clamp(0, 1)
