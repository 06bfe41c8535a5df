"""Distillation: a larger run's maps and probabilities become a compact model's targets."""

from collections.abc import Sequence

import torch
from torch.nn import functional
from tqdm import tqdm

from reason_sdk.inputs.table import Exam
from reason_train.data.tensors import ExamTensors, load_exams
from reason_train.run import Run

TEACHER_WEIGHT = 0.5


def apply_teacher_targets(
    train: ExamTensors, exams: Sequence[Exam], teacher: Run, device: torch.device
) -> None:
    """In place, replace missing masks with the teacher's maps and blend its probabilities into the labels."""
    networks = teacher.load_networks().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = load_exams(exams, teacher.settings.image_size, ()).images
    maps, probabilities = [], []
    for batch in tqdm(images.split(8), "teacher", leave=False):
        logits, _, guided = networks.segment(batch)
        resized = functional.interpolate(
            logits.sigmoid(), train.masks.shape[-2:], mode="bilinear", antialias=True
        )
        maps.append(resized.mul(255).round().byte().cpu())
        with torch.no_grad():
            probabilities.append(networks.classifier(guided[0::2], guided[1::2])[0].exp().cpu())
    train.masks = torch.where(
        train.has_mask[..., None, None], train.masks, torch.cat(maps).view_as(train.masks)
    )
    train.has_mask = torch.ones_like(train.has_mask)
    indices = train.labeled_indices
    train.targets[indices] = train.targets[indices].lerp(torch.cat(probabilities)[indices], TEACHER_WEIGHT)
