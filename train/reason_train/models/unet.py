"""The segmenter: the paper's U-Net, or a compact one that starts at half resolution."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, negative_slope: float = 0.0
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.LeakyReLU(negative_slope, inplace=True) if negative_slope else nn.ReLU(inplace=True),
    )


def _upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2, mode="bilinear")


class UNet(nn.Module):
    """Returns the antrum's logits, and the mean activations of each encoder level after the first.

    `negative_slope` is the LeakyReLU slope, or 0 for ReLU. With `half_resolution`, the first
    convolution has stride 2.
    """

    def __init__(
        self, widths: Sequence[int], dropout: Sequence[float], negative_slope: float, half_resolution: bool
    ) -> None:
        super().__init__()
        self.half_resolution = half_resolution

        def create_stage(in_channels: int, out_channels: int, dropout_rate: float = 0.0) -> nn.Sequential:
            kernel_size, stride = (5, 2) if half_resolution and in_channels == 1 else (3, 1)
            first = create_conv_block(in_channels, out_channels, kernel_size, stride, negative_slope)
            return nn.Sequential(
                first,
                nn.Dropout(dropout_rate),
                create_conv_block(out_channels, out_channels, negative_slope=negative_slope),
            )

        self.encoder = nn.ModuleList(map(create_stage, [1, *widths], widths, dropout))
        self.narrow = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 1) for in_channels, out_channels in pairwise(widths[::-1])
        )
        self.decoder = nn.ModuleList(create_stage(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 1, 1) if half_resolution else nn.Conv2d(widths[0], 1, 3, padding=1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        levels: list[Tensor] = []
        for block in self.encoder:
            levels.append(block(functional.max_pool2d(levels[-1], 2) if levels else image))
        x = levels[-1]
        for narrow, block, skip in zip(self.narrow, self.decoder, levels[-2::-1], strict=True):
            x = block(torch.cat([skip, _upsample_2x(narrow(x))], dim=1))
        logits = self.head(x).float()
        features = torch.cat(
            [functional.adaptive_avg_pool2d(level.detach(), 1) for level in levels[1:]], dim=1
        )
        return _upsample_2x(logits) if self.half_resolution else logits, features.flatten(1)


def create_segmenter(architecture: str) -> UNet:
    if architecture == "compact":
        return UNet((16, 32, 48, 64, 96), (0, 0, 0, 0.1, 0.2), negative_slope=0.0, half_resolution=True)
    return UNet(
        (16, 32, 64, 128, 256), (0.05, 0.1, 0.2, 0.3, 0.5), negative_slope=0.01, half_resolution=False
    )
