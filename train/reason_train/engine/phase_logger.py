"""Progress bar and TensorBoard output."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm


class PhaseLogger:
    """Reports the progress and metrics of one phase. With `enabled=False`, it writes nothing."""

    def __init__(
        self, run_directory: Path, phase_name: str, first_step: int, step_count: int, *, enabled: bool
    ) -> None:
        self._phase_name = phase_name
        self._writer = SummaryWriter(str(run_directory / "tensorboard")) if enabled else None
        self._progress_bar = tqdm(
            desc=phase_name, total=step_count, initial=first_step, mininterval=1, disable=not enabled
        )

    def advance_progress(self) -> None:
        self._progress_bar.update()

    def log_metrics(self, completed_steps: int, loss: float, validation_score: float | None) -> None:
        if self._writer is None:
            return
        metrics = {"loss": loss}
        if validation_score is not None:
            metrics["validation"] = validation_score
        for name, value in metrics.items():
            self._writer.add_scalar(f"{self._phase_name}/{name}", value, completed_steps)
        self._progress_bar.set_postfix(metrics)

    def close(self) -> None:
        self._progress_bar.close()
        if self._writer is not None:
            self._writer.close()
