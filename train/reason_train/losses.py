"""The paper's training equations, one function each."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

FOCAL_EXPONENT = 2


def patch_mask(images: Tensor, area: float) -> Tensor:
    """The paper's m: for each image, 1 inside a random square that covers the fraction `area`."""
    count, size = len(images), images.shape[-1]
    side = round(size * math.sqrt(area))
    corner = torch.randint(size - side + 1, (2, count, 1), device=images.device)
    coordinates = torch.arange(size, device=images.device)
    rows, columns = (coordinates >= corner) & (coordinates < corner + side)
    return (rows[:, None, :, None] & columns[:, None, None, :]).to(images.dtype)


def copy_paste(labeled: Tensor, unlabeled: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
    """Equations 2 and 3: the composites x^(u,l) and x^(l,u)."""
    return unlabeled * m + labeled * (1 - m), labeled * m + unlabeled * (1 - m)


def region_loss(logits: Tensor, target: Tensor, region: Tensor | None = None) -> Tensor:
    """Equation 8: Dice plus cross-entropy, over the pixels in `region`.

    The single logit is the difference of a two-class softmax's, so Dice is the mean of both classes'.
    """
    logits = logits.float()
    region = torch.ones_like(target) if region is None else region
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, target, weight=region, reduction="sum"
    )
    probabilities = logits.sigmoid()
    foreground_loss = _compute_dice_loss(probabilities * region, target * region)
    background_loss = _compute_dice_loss((1 - probabilities) * region, (1 - target) * region)
    return (foreground_loss + background_loss) / 2 + cross_entropy / region.sum().clamp(min=1)


def _compute_dice_loss(predicted: Tensor, target: Tensor) -> Tensor:
    return 1 - (2 * (predicted * target).sum() + 1e-5) / (
        predicted.square().sum() + target.square().sum() + 1e-5
    )


def supervised_loss(y_ul: Tensor, y_lu: Tensor, mask: Tensor, m: Tensor) -> Tensor:
    """Equation 6: the pixels that came from the labeled image, against its mask."""
    return region_loss(y_ul, mask, 1 - m) + region_loss(y_lu, mask, m)


def consistency_loss(y_ul: Tensor, y_lu: Tensor, pseudo_label: Tensor, m: Tensor) -> Tensor:
    """Equation 7: the pixels that came from the unlabeled image, against the teacher's label."""
    return region_loss(y_ul, pseudo_label, m) + region_loss(y_lu, pseudo_label, 1 - m)


def segmentation_loss(supervised: Tensor, consistency: Tensor, unlabeled_weight: float) -> Tensor:
    """Equations 1 and 5, in which the paper's weight is 1."""
    return supervised + unlabeled_weight * consistency


@torch.no_grad()
def update_teacher(teacher: nn.Module, student: nn.Module, alpha: float) -> None:
    """Equation 9, for BatchNorm's running statistics as well as the parameters."""
    pairs = zip(teacher.state_dict().values(), student.state_dict().values(), strict=True)
    for teacher_tensor, student_tensor in pairs:
        if teacher_tensor.is_floating_point():
            teacher_tensor.lerp_(student_tensor, 1 - alpha)


def log_fuse(log_rld: Tensor, log_sup: Tensor, beta: float) -> Tensor:
    """Equation 12 in log space, so that a probability near zero does not underflow."""
    weights = torch.tensor([beta, 1 - beta], device=log_rld.device).log()
    return torch.logsumexp(torch.stack([log_rld, log_sup], dim=-1) + weights, dim=-1)


def focal_loss(log_probabilities: Tensor, target: Tensor) -> Tensor:
    """The batch's mean of -(1 - p)^2 log p, weighted by the target's class probabilities."""
    terms = (1 - log_probabilities.exp()) ** FOCAL_EXPONENT * log_probabilities
    return -(target * terms).sum(dim=1).mean()


def classification_loss(
    log_fused: Tensor, log_rld: Tensor, log_sup: Tensor, target: Tensor, u: float
) -> Tensor:
    """Equation 13."""
    return focal_loss(log_fused, target) + u * (focal_loss(log_rld, target) + focal_loss(log_sup, target))
