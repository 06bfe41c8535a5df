"""The PyTorch networks that a benchmark times, and the plain graph that a stock runtime gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from reason_sdk import ops
from reason_train.models.unet import create_segmenter

if TYPE_CHECKING:
    from reason_train.run import Run


@dataclass(frozen=True)
class NetworkSet:
    modules: dict[str, nn.Module]
    """The networks "segmenter", "rld" and "sup"."""
    image_size: int
    gamma: float = 0.5
    beta: float = 0.7

    @classmethod
    def from_run(cls, run: Run) -> NetworkSet:
        networks, settings = run.load_networks(), run.settings
        modules = {
            "segmenter": networks.segmenter,
            "rld": networks.classifier.rld,
            "sup": networks.classifier.sup,
        }
        return cls(modules, settings.image_size, settings.gamma, settings.beta)

    @classmethod
    def create_untrained(cls) -> NetworkSet:
        """The paper's networks with random weights. Batch norm is fitted to noise, to keep fp16 finite."""
        import timm

        torch.manual_seed(0)
        modules = {
            role: timm.create_model("densenet121", in_chans=1, num_classes=3) for role in ("rld", "sup")
        }
        modules["segmenter"] = create_segmenter("unet")
        for module in modules.values():
            torch.optim.swa_utils.update_bn([torch.randn(2, 1, 128, 128)], module)
        return cls(modules, 256)


class PairNetwork(nn.Module):
    """Equations 10-12 as one network, from a (2, 1, S, S) pair to the maps and the fused probabilities."""

    def __init__(self, networks: NetworkSet) -> None:
        super().__init__()
        self.networks, self.gamma, self.beta = nn.ModuleDict(networks.modules), networks.gamma, networks.beta
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.networks["segmenter"](ops.normalize(image))[0].sigmoid().to(image.dtype)
        guided = ops.normalize(ops.guide(image, maps, self.gamma))
        rld, sup = self.networks["rld"](guided[:1]), self.networks["sup"](guided[1:])
        return maps, ops.fuse(rld.softmax(dim=1), sup.softmax(dim=1), self.beta)
