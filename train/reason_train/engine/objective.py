"""The interface between a training phase and the training loop."""

from torch import nn


class Objective(nn.Module):
    """One training phase. `forward()` samples a batch and returns its loss.

    The attribute names of submodules and buffers are keys of the resume state.
    """

    network: nn.Module
    """The network that the phase trains."""

    def on_step_end(self) -> None:
        """Called after each optimizer step."""

    def compute_validation_score(self) -> float | None:
        """The score that selects the best checkpoint; higher is better. None selects the last checkpoint."""
        raise NotImplementedError
