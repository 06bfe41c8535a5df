"""Mathematically equivalent rewrites of a trained network that reduce its cost on every backend."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Network = TypeVar("Network", bound=nn.Module)

OUTPUT_BLOCK_SIZE = 4  # A 4x4 block fills one 16-lane SIMD vector of output channels.


@torch.no_grad()
def rewrite_for_inference(network: Network) -> Network:
    """Apply every rewrite in place."""
    for parent in list(network.modules()):
        if type(parent).__name__ == "DenseTransition":
            _move_pooling_before_convolution(parent)
        for name, layer in list(parent.named_children()):
            if not _is_standard_convolution(layer):
                continue
            if layer.in_channels == 1 and layer.stride > (1, 1):  # type: ignore[operator]
                setattr(parent, name, _pack_stem_input(layer))  # type: ignore[arg-type]
            elif layer.out_channels == 1 and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)):
                setattr(parent, name, _pack_head_output(layer))  # type: ignore[arg-type]
    return network


def _is_standard_convolution(layer: nn.Module) -> bool:
    """Whether `layer` is a square, ungrouped, undilated convolution with centered zero padding."""
    if type(layer) is not nn.Conv2d:
        return False
    kernel_size, stride = layer.kernel_size[0], layer.stride[0]
    attributes = (
        layer.kernel_size,
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups,
        layer.padding_mode,
    )
    return kernel_size % 2 == 1 and attributes == (
        (kernel_size, kernel_size),
        (stride, stride),
        (kernel_size // 2,) * 2,
        (1, 1),
        1,
        "zeros",
    )


def _create_convolution(weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> nn.Conv2d:
    out_channels, in_channels, kernel_size, _ = weight.shape
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    layer.weight, layer.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)
    return layer


def _move_pooling_before_convolution(transition: nn.Module) -> None:
    """Average pooling commutes with a 1x1 convolution, and leaves it a quarter of the pixels."""
    convolution = transition.conv
    del transition.conv
    transition.conv = convolution  # A Sequential runs its children in insertion order.


def _pack_stem_input(stem: nn.Conv2d) -> nn.Sequential:
    """Hardware vectorizes over input channels, so rearrange each stride x stride block into channels."""
    stride, radius = stem.stride[0], stem.kernel_size[0] // 2
    blocks_before, blocks_after = math.ceil(radius / stride), radius // stride
    kernel_padding = blocks_before * stride - radius, (blocks_after + 1) * stride - 1 - radius
    weight = functional.pixel_unshuffle(functional.pad(stem.weight, kernel_padding * 2), stride)
    padding = nn.ZeroPad2d((blocks_before, blocks_after) * 2)
    return nn.Sequential(nn.PixelUnshuffle(stride), padding, _create_convolution(weight, stem.bias, 1, 0))


def _pack_head_output(head: nn.Conv2d) -> nn.Sequential:
    """One output channel costs as much as 16, so compute each 4x4 block of outputs as 16 channels."""
    kernel_paddings = [(shift, OUTPUT_BLOCK_SIZE - 1 - shift) for shift in range(OUTPUT_BLOCK_SIZE)]
    weight = torch.cat(
        [
            functional.pad(head.weight, (*x_padding, *y_padding))
            for y_padding in kernel_paddings
            for x_padding in kernel_paddings
        ]
    )
    bias = None if head.bias is None else head.bias.repeat(OUTPUT_BLOCK_SIZE**2)
    return nn.Sequential(
        _create_convolution(weight, bias, OUTPUT_BLOCK_SIZE, 1), nn.PixelShuffle(OUTPUT_BLOCK_SIZE)
    )
