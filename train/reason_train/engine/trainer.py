"""The training loop: seeded, mixed-precision, distributed under torchrun, and resumable."""

import math
import zlib
from contextlib import closing
from pathlib import Path

import torch

from reason_sdk.errors import ReasonError
from reason_train.engine.checkpoint import CheckpointManager
from reason_train.engine.device import select_device, supports_bf16
from reason_train.engine.distributed import DistributedContext
from reason_train.engine.objective import Objective
from reason_train.engine.optimization import compute_learning_rate, create_optimizer, set_learning_rate
from reason_train.engine.phase_logger import PhaseLogger
from reason_train.settings import OptimizerSettings, Settings


class Trainer:
    """Trains one phase at a time, with checkpoints and logs in `run_directory`."""

    def __init__(self, run_directory: Path, settings: Settings) -> None:
        self.run_directory, self.settings = run_directory, settings
        self.device = select_device()
        self.distributed = DistributedContext(self.device)
        self._use_bf16 = settings.mixed_precision and supports_bf16(self.device)

    def set_seed(self, *key: object) -> None:
        """Seed PyTorch from `settings.seed` and `key` only, so that a resumed run samples the same values."""
        torch.manual_seed(zlib.crc32(repr((self.settings.seed, *key)).encode()))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_bf16)

    def train_phase(
        self, name: str, objective: Objective, step_count: int, optimizer_settings: OptimizerSettings
    ) -> None:
        """Train from the last checkpoint to `step_count`, then load the best weights into the network."""
        objective.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = create_optimizer(objective, optimizer_settings)
        checkpoints = CheckpointManager(self.run_directory, name, objective, optimizer)
        first_step = checkpoints.restore_state()
        model = self.distributed.wrap_module(objective)
        is_main_process = self.distributed.is_main_process
        logger = PhaseLogger(self.run_directory, name, first_step, step_count, enabled=is_main_process)
        with closing(logger):
            for step in range(first_step, step_count):
                self.set_seed(name, step, self.distributed.rank)
                set_learning_rate(optimizer, compute_learning_rate(optimizer_settings, step, step_count))
                loss = model.train()()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                objective.on_step_end()
                logger.advance_progress()
                if is_main_process and self._is_checkpoint_due(step + 1, step_count):
                    _check_finite_loss(name, loss.item())
                    score = objective.eval().compute_validation_score()
                    logger.log_metrics(step + 1, loss.item(), score)
                    checkpoints.save_state(step + 1, score)
        self.distributed.barrier()
        objective.eval()
        checkpoints.load_best_weights()

    def _is_checkpoint_due(self, completed_steps: int, step_count: int) -> bool:
        return completed_steps % self.settings.checkpoint_every == 0 or completed_steps == step_count


def _check_finite_loss(phase_name: str, loss: float) -> None:
    if not math.isfinite(loss):
        raise ReasonError(f"The {phase_name} loss is not finite: {loss}. Lower optimiser.learning_rate.")
