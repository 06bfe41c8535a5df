"""The dual-branch fusion classifier."""

import logging
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from reason_sdk.errors import InputError
from reason_train.losses import log_fuse
from reason_train.models.fusion import FEATURE_FUSIONS
from reason_train.models.unet import create_conv_block
from reason_train.settings import ClassifierSettings

logger = logging.getLogger(__name__)


class CompactBranch(nn.Module):
    """A small CNN with timm's `forward_features` and `forward_head` interface."""

    num_features = 64

    def __init__(self) -> None:
        super().__init__()
        layers = [create_conv_block(1, 16, kernel_size=5, stride=4)]
        for in_channels, out_channels in pairwise((16, 32, 48, self.num_features)):
            layers += [
                create_conv_block(in_channels, out_channels, stride=2),
                create_conv_block(out_channels, out_channels),
            ]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(self.num_features, 3))

    def forward_features(self, image: Tensor) -> Tensor:
        return self.layers(image)

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.layers(image))


def create_branch(backbone: str, weights: str, size: int) -> Any:
    """A one-channel, three-class network."""
    if backbone == "compact":
        return CompactBranch()
    import timm

    if not timm.is_model(backbone):
        raise InputError(f"classifier.backbone: timm has no model {backbone!r}.")
    options: dict[str, Any] = {"pretrained": weights != "random", "in_chans": 1, "num_classes": 3}
    if weights == "imagenet":
        logger.info("Loading ImageNet weights for %s (from huggingface.co the first time)", backbone)
    elif weights != "random":
        if not Path(weights).is_file():
            raise InputError(f'classifier.weights: {weights} is not "imagenet", "random" or a file.')
        options["pretrained_cfg_overlay"] = {"file": weights}
    try:
        if getattr(timm.get_pretrained_cfg(backbone), "fixed_input_size", False):
            options["img_size"] = size
        return timm.create_model(backbone, **options)
    except Exception as error:  # timm propagates any exception of its hub client or weights reader.
        raise InputError(
            f"Cannot initialize {backbone} with classifier.weights={weights}: {error}. "
            "Set classifier.weights to a local file, or to random."
        ) from error


class DualBranch(nn.Module):
    """Returns log probabilities: fused (equation 12), and of each branch (equation 11)."""

    def __init__(self, settings: ClassifierSettings, beta: float, size: int, weights: str = "random") -> None:
        super().__init__()
        self.beta = beta
        self.rld = create_branch(settings.backbone, weights, size)
        self.sup = create_branch(settings.backbone, weights, size)
        self.joint: nn.ModuleList | None = None
        if fusion := FEATURE_FUSIONS.get(settings.fusion):
            self.joint = nn.ModuleList([fusion(self.rld.num_features), nn.Linear(self.rld.num_features, 3)])

    def forward(self, rld: Tensor, sup: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.rld.forward_features(rld), self.sup.forward_features(sup)
        log_rld = self.rld.forward_head(features[0]).float().log_softmax(dim=1)
        log_sup = self.sup.forward_head(features[1]).float().log_softmax(dim=1)
        if self.joint is None:
            return log_fuse(log_rld, log_sup, self.beta), log_rld, log_sup
        if features[0].ndim != 4 or features[0].shape[1] != self.rld.num_features:
            raise InputError(
                "A feature-level classifier.fusion requires a convolutional classifier.backbone."
            )
        fusion, head = self.joint
        return head(fusion(*features)).float().log_softmax(dim=1), log_rld, log_sup
