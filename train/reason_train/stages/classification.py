"""Stage 2: train the two branches on images weighted by the segmenter's probability maps."""

import math

import torch
from torch import Tensor, nn

from reason_sdk.ops import guide, normalize
from reason_train import losses
from reason_train.data import augmentation
from reason_train.data.tensors import ExamTensors
from reason_train.engine.objective import Objective
from reason_train.engine.trainer import Trainer
from reason_train.models.classifier import DualBranch
from reason_train.stages.segmentation import predict_probability_maps


class Classification(Objective):
    """Equations 10-13."""

    def __init__(
        self,
        network: DualBranch,
        segmenter: nn.Module,
        train: ExamTensors,
        validation: ExamTensors,
        trainer: Trainer,
    ) -> None:
        super().__init__()
        self.network, self.trainer, self.settings = network, trainer, trainer.settings.classifier
        self.inputs, self.targets = _prepare_examples(train, segmenter, trainer)
        self.validation_inputs, self.validation_targets = _prepare_examples(validation, segmenter, trainer)

    def predict_log_probabilities(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fused, RLD and SUP log probabilities for a batch of `_prepare_examples` inputs."""
        views = inputs.to(self.trainer.device).flatten(0, 1) / 255
        if self.training:
            views = augmentation.apply_spatial_transform(views)
        images, maps = views.split(1, dim=1)
        if self.training:
            images = augmentation.augment_intensity(images)
        guided = normalize(guide(images, maps, self.trainer.settings.gamma))
        with self.trainer.autocast():
            return self.network(guided[0::2], guided[1::2])

    def forward(self) -> Tensor:
        batch_size = self.trainer.distributed.get_local_batch_size(self.settings.batch_size)
        indices = torch.randperm(len(self.inputs))[:batch_size]
        fused, rld, sup = self.predict_log_probabilities(self.inputs[indices])
        target = self.targets[indices].to(self.trainer.device)
        if self.settings.fusion == "none":
            return losses.focal_loss(rld, target) + losses.focal_loss(sup, target)
        return losses.classification_loss(fused, rld, sup, target, self.settings.u)

    @torch.no_grad()
    def compute_validation_score(self) -> float:
        """The mean probability of the true class, which has lower variance than accuracy on a small set."""
        fused = torch.cat(
            [self.predict_log_probabilities(batch)[0] for batch in self.validation_inputs.split(16)]
        )
        return float((fused.exp().cpu() * self.validation_targets).sum(dim=1).mean())


def _prepare_examples(exams: ExamTensors, segmenter: nn.Module, trainer: Trainer) -> tuple[Tensor, Tensor]:
    """For the exams with a class: (exam, view, image or map, S, S) uint8 inputs, and their targets."""
    images = exams.images[exams.labeled_indices]
    maps = predict_probability_maps(segmenter, images, trainer)
    return torch.stack([images, maps], dim=2), exams.targets[exams.labeled_indices]


def train_classifier(
    network: DualBranch, segmenter: nn.Module, train: ExamTensors, validation: ExamTensors, trainer: Trainer
) -> None:
    settings = trainer.settings.classifier
    step_count = settings.epochs * math.ceil(len(train.labeled_indices) / settings.batch_size)
    objective = Classification(network, segmenter, train, validation, trainer)
    trainer.train_phase("classifier", objective, step_count, settings.optimiser)
