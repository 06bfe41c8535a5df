"""Stage 1: pretrain the U-Net on the masks, then train it semi-supervised with a mean teacher."""

import copy
from statistics import fmean

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from reason_sdk.core.overlap import compute_dice
from reason_sdk.ops import normalize
from reason_train import losses
from reason_train.data import augmentation
from reason_train.data.tensors import ExamTensors, to_float_batch
from reason_train.engine.objective import Objective
from reason_train.engine.trainer import Trainer
from reason_train.models.unet import UNet
from reason_train.stages.size_loss import SizeLoss


def extract_largest_component(logits: Tensor) -> Tensor:
    """Pseudo-labels: each prediction's largest connected region."""
    labels = (logits > 0).to("cpu", torch.uint8).numpy()
    for label in labels[:, 0]:
        count, components, stats, _ = cv2.connectedComponentsWithStats(label)
        if count > 2:
            label[:] = components == 1 + np.argmax(stats[1:, cv2.CC_STAT_AREA])
    return torch.from_numpy(labels).to(logits.device, torch.float32)


@torch.no_grad()
def predict_probability_maps(segmenter: nn.Module, images: Tensor, trainer: Trainer) -> Tensor:
    """uint8 probability maps, from 0 to 255, in the shape of the uint8 `images`."""
    with trainer.autocast():
        batches = images.reshape(-1, *images.shape[-2:]).split(32)
        maps = [
            segmenter(normalize(to_float_batch(batch, trainer.device)))[0].sigmoid().mul(255).round().byte()
            for batch in batches
        ]
    return torch.cat(maps).cpu().view(images.shape)


class Supervised(Objective):
    """Equation 8 on the images that have masks."""

    def __init__(self, network: UNet, train: ExamTensors, validation: ExamTensors, trainer: Trainer) -> None:
        super().__init__()
        self.network, self.validation, self.trainer = network, validation, trainer
        self.settings = trainer.settings.segmenter
        self.labeled = torch.stack([train.images[train.has_mask], train.masks[train.has_mask]], dim=1)

    def sample_batch(self, examples: Tensor) -> Tensor:
        batch_size = self.trainer.distributed.get_local_batch_size(self.settings.batch_size)
        indices = torch.randint(len(examples), (batch_size,))
        batch = examples[indices].to(self.trainer.device) / 255
        return augmentation.apply_spatial_transform(
            batch, augmentation.sample_grid(batch, self.settings.strong_augmentation)
        )

    def sample_labeled_batch(self) -> tuple[Tensor, Tensor]:
        images, masks = self.sample_batch(self.labeled).split(1, dim=1)
        return augmentation.augment_intensity(images, self.settings.strong_augmentation), masks

    def compute_logits(self, network: nn.Module, images: Tensor) -> Tensor:
        with self.trainer.autocast():
            return network(normalize(images))[0]

    def forward(self) -> Tensor:
        images, masks = self.sample_labeled_batch()
        return losses.region_loss(self.compute_logits(self.network, images), masks)

    def compute_validation_score(self) -> float | None:
        """Equation 18, averaged over the validation images that have masks."""
        has_mask = self.validation.has_mask
        if not has_mask.any():
            return None
        predicted_masks = (
            predict_probability_maps(self.network, self.validation.images[has_mask], self.trainer) > 127
        )
        true_masks = self.validation.masks[has_mask] > 127
        return fmean(map(compute_dice, predicted_masks.numpy(), true_masks.numpy()))


class MeanTeacher(Supervised):
    """Equations 1-9. Without copy-paste, the student's inputs are not composited."""

    def __init__(self, network: UNet, train: ExamTensors, validation: ExamTensors, trainer: Trainer) -> None:
        super().__init__(network, train, validation, trainer)
        self.teacher = copy.deepcopy(network).requires_grad_(False)
        self.unlabeled = train.images[~train.has_mask][:, None]

    def forward(self) -> Tensor:
        labeled, masks = self.sample_labeled_batch()
        unlabeled = self.sample_batch(self.unlabeled)
        pseudo_labels = extract_largest_component(self.compute_logits(self.teacher.eval(), unlabeled))
        unlabeled = augmentation.augment_intensity(unlabeled, self.settings.strong_augmentation)
        if self.settings.method == "bcp":
            m = losses.patch_mask(labeled, self.settings.patch_area)
            composites = torch.cat(losses.copy_paste(labeled, unlabeled, m))
            y_ul, y_lu = self.compute_logits(self.network, composites).chunk(2)  # Equation 4
            supervised = losses.supervised_loss(y_ul, y_lu, masks, m)
            consistency = losses.consistency_loss(y_ul, y_lu, pseudo_labels, m)
        else:
            y_l, y_u = self.compute_logits(self.network, torch.cat([labeled, unlabeled])).chunk(2)
            supervised, consistency = losses.region_loss(y_l, masks), losses.region_loss(y_u, pseudo_labels)
        return losses.segmentation_loss(supervised, consistency, self.settings.unlabelled_weight)

    def on_step_end(self) -> None:
        losses.update_teacher(self.teacher, self.network, self.settings.ema)


class SizeGuided(MeanTeacher):
    """A mean teacher that samples inputs views of an exam, and adds SizeLoss on its class label."""

    def __init__(self, network: UNet, train: ExamTensors, validation: ExamTensors, trainer: Trainer) -> None:
        super().__init__(network, train, validation, trainer)
        self.exams, self.indices_without_mask = train, (~train.has_mask).any(dim=1).nonzero()[:, 0]
        self.spacing = train.spacing_cm if train.spacing_cm.all() else train.relative_spacing
        maps = predict_probability_maps(
            network.to(trainer.device).eval(), train.images[train.labeled_indices], trainer
        )
        self.size_loss = SizeLoss(
            maps, self.spacing[train.labeled_indices], train.targets[train.labeled_indices]
        )

    def forward(self) -> Tensor:
        labeled, masks = self.sample_labeled_batch()
        indices = self.indices_without_mask[torch.randint(len(self.indices_without_mask), (len(labeled),))]
        images = to_float_batch(self.exams.images[indices], self.trainer.device)
        # The teacher's input is not augmented. Its pseudo-label is transformed with the student's input.
        pseudo_labels = extract_largest_component(self.compute_logits(self.teacher.eval(), images))
        grid = augmentation.sample_grid(images, self.settings.strong_augmentation)
        transformed = augmentation.apply_spatial_transform(torch.cat([images, pseudo_labels], dim=1), grid)
        images, pseudo_labels = transformed.split(1, dim=1)
        inputs = torch.cat(
            [labeled, augmentation.augment_intensity(images, self.settings.strong_augmentation)]
        )
        y_l, y_u = self.compute_logits(self.network, inputs).split([len(labeled), len(images)])
        supervised, consistency = losses.region_loss(y_l, masks), losses.region_loss(y_u, pseudo_labels)
        size = self.size_loss(y_u.sigmoid(), grid, self.spacing[indices], self.exams.targets[indices])
        loss = losses.segmentation_loss(supervised, consistency, self.settings.unlabelled_weight)
        return loss + self.settings.size_weight * size


OBJECTIVES_BY_METHOD = {
    "supervised": Supervised,
    "mean_teacher": MeanTeacher,
    "bcp": MeanTeacher,
    "size_guided": SizeGuided,
}


def train_segmenter(network: UNet, train: ExamTensors, validation: ExamTensors, trainer: Trainer) -> None:
    settings = trainer.settings.segmenter
    method = Supervised if train.has_mask.all() else OBJECTIVES_BY_METHOD[settings.method]
    for name, objective_type, step_count in (
        ("pretrain", Supervised, settings.pretrain_steps),
        ("segmenter", method, settings.steps),
    ):
        if step_count:
            objective = objective_type(network, train, validation, trainer)
            trainer.train_phase(name, objective, step_count, settings.optimiser)
