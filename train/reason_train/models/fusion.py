"""The five feature-level fusions of the paper's Table 6. Each maps two (B, C, H, W) tensors to (B, C)."""

import torch
from torch import Tensor, nn


def _pool_globally(features: Tensor) -> Tensor:
    return features.mean(dim=(2, 3))


class SumFusion(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()

    def forward(self, rld: Tensor, sup: Tensor) -> Tensor:
        return _pool_globally(rld + sup)


class GatedFusion(nn.Module):
    """A weighted sum with a learned scalar weight."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, rld: Tensor, sup: Tensor) -> Tensor:
        weight = self.gate.sigmoid()
        return _pool_globally(weight * rld + (1 - weight) * sup)


class ConcatFusion(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(2 * channel_count, channel_count), nn.ReLU())

    def forward(self, rld: Tensor, sup: Tensor) -> Tensor:
        return self.project(_pool_globally(torch.cat([rld, sup], dim=1)))


class SqueezeExciteFusion(ConcatFusion):
    """Concatenation, with squeeze-and-excitation channel weights."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count)
        self.excite = nn.Sequential(
            nn.Linear(2 * channel_count, channel_count // 4),
            nn.ReLU(),
            nn.Linear(channel_count // 4, 2 * channel_count),
            nn.Sigmoid(),
        )

    def forward(self, rld: Tensor, sup: Tensor) -> Tensor:
        pooled = _pool_globally(torch.cat([rld, sup], dim=1))
        return self.project(pooled * self.excite(pooled))


class CrossAttentionFusion(ConcatFusion):
    """Cross-attention between the views' spatial positions, followed by concatenation."""

    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count)
        self.attend = nn.ModuleList(
            nn.MultiheadAttention(channel_count, 8, batch_first=True) for _ in range(2)
        )

    def forward(self, rld: Tensor, sup: Tensor) -> Tensor:
        tokens = [view.flatten(2).transpose(1, 2) for view in (rld, sup)]
        attended = [
            query + attend(query, context, context, need_weights=False)[0]
            for attend, query, context in zip(self.attend, tokens, tokens[::-1], strict=True)
        ]
        return self.project(torch.cat(attended, dim=2).mean(dim=1))


FEATURE_FUSIONS = {
    "concat": ConcatFusion,
    "sum": SumFusion,
    "gated": GatedFusion,
    "se": SqueezeExciteFusion,
    "attention": CrossAttentionFusion,
}
