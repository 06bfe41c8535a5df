"""Data-parallel training under torchrun. Without torchrun, the process is rank 0 of 1."""

import math
import os

import torch
from torch import distributed, nn

MIN_LOCAL_BATCH_SIZE = 2
"""BatchNorm needs more than one sample in training mode."""


def get_rank() -> int:
    return int(os.environ.get("RANK", 0))


class DistributedContext:
    """This process's rank in the process group, which the constructor initializes if necessary."""

    def __init__(self, device: torch.device) -> None:
        self.rank = get_rank()
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        if self.world_size > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    @property
    def is_main_process(self) -> bool:
        """Whether this process validates, logs and writes files."""
        return self.rank == 0

    def barrier(self) -> None:
        if self.world_size > 1:
            distributed.barrier()

    def get_local_batch_size(self, global_batch_size: int) -> int:
        return max(MIN_LOCAL_BATCH_SIZE, math.ceil(global_batch_size / self.world_size))

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over all processes."""
        return nn.parallel.DistributedDataParallel(module) if self.world_size > 1 else module
