"""A `Backend` that runs the trained networks in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.core.enums import View
from reason_train.models.networks import Networks


class TorchBackend(Backend):
    """The fp32 reference against which exported models are verified."""

    def __init__(self, networks: Networks) -> None:
        hardware = torch.cuda.get_device_name() if networks.device.type == "cuda" else "cpu"
        super().__init__(f"torch {torch.__version__}", hardware)
        self._networks = networks.eval()

    @torch.no_grad()
    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    def _run(self, requests: Sequence[InferenceRequest], segmenter_only: bool) -> list[InferenceOutput]:
        images = [request.create_host_image() for request in requests]
        logits, features, guided = self._networks.segment(torch.stack(list(map(torch.from_numpy, images))))
        scores = (
            None if segmenter_only else self._classify_views([request.view for request in requests], guided)
        )
        logits = logits[:, 0].cpu()
        return [
            InferenceOutput(
                image,
                logits[index].numpy(),
                float(logits[index].sigmoid().sum()),
                features[index].cpu().numpy(),
                None if scores is None else scores[index].cpu().numpy(),
            )
            for index, image in enumerate(images)
        ]

    def _classify_views(self, views: list[View], guided: Tensor) -> Tensor:
        classifier = self._networks.classifier
        if classifier.joint is not None and views == list(View):
            # Feature-level fusion has one output. Equation 12 leaves it unchanged if both views report it.
            return classifier(guided[:1], guided[1:])[0].expand(2, -1)
        return torch.cat(
            [getattr(classifier, view)(image[None]) for view, image in zip(views, guided, strict=True)]
        )

    def _release(self) -> None:
        """PyTorch frees the weights with their last reference."""
