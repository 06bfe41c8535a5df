"""The optimizer and its learning-rate schedule."""

import math

from torch import nn, optim

from reason_train.settings import OptimizerSettings

SGD_MOMENTUM = 0.9
WARMUP_FRACTION = 0.05


def create_optimizer(module: nn.Module, settings: OptimizerSettings) -> optim.Optimizer:
    """An optimizer with one parameter group: the trainable parameters of `module`."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if settings.kind == "sgd":
        return optim.SGD(parameters, settings.learning_rate, SGD_MOMENTUM, weight_decay=settings.weight_decay)
    return optim.AdamW(parameters, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)


def compute_learning_rate(settings: OptimizerSettings, step: int, step_count: int) -> float:
    """The learning rate at the zero-based `step`. The cosine schedule includes a linear warmup."""
    if settings.schedule == "constant":
        return settings.learning_rate
    warmup = min(1.0, (step + 1) / (WARMUP_FRACTION * step_count))
    return settings.learning_rate * (warmup * (1 + math.cos(math.pi * step / step_count)) / 2)


def set_learning_rate(optimizer: optim.Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
