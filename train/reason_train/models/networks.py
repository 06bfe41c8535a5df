"""The segmenter and the classifier as one module."""

import torch
from torch import Tensor, nn

from reason_sdk import ops
from reason_train.data.tensors import to_float_batch
from reason_train.models.classifier import DualBranch
from reason_train.models.unet import create_segmenter
from reason_train.settings import Settings


class Networks(nn.Module):
    """The attribute names of this module and its submodules are the keys of weights.safetensors."""

    def __init__(self, settings: Settings, weights: str = "random") -> None:
        super().__init__()
        self.gamma = settings.gamma
        self.segmenter = create_segmenter(settings.segmenter.architecture)
        self.classifier = DualBranch(settings.classifier, settings.beta, settings.image_size, weights)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @torch.no_grad()
    def segment(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, features and the classifier's input for uint8 images, in fp32."""
        images = to_float_batch(pixels, self.device)
        logits, features = self.segmenter(ops.normalize(images))
        return logits, features, ops.normalize(ops.guide(images, logits.sigmoid(), self.gamma))

    @torch.no_grad()
    def classify(self, exams: Tensor) -> Tensor:
        """Fused probabilities for (N, 2, S, S) uint8 images."""
        batches = (self.segment(batch)[2] for batch in exams.split(8))
        return torch.cat([self.classifier(guided[0::2], guided[1::2])[0].exp().cpu() for guided in batches])
