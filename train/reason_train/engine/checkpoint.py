"""Resume state and best-checkpoint selection, stored as safetensors."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from reason_sdk._utils.files import write_atomically
from reason_train.engine.objective import Objective

RESUME_DIRECTORY = "resume"

StateDict = dict[str, Tensor]


def save_tensors(tensors: StateDict, path: Path) -> None:
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path, force=True) as temporary_path:
        # save_file creates an owner-only file, and does not raise OSError for a full disk.
        temporary_path.write_bytes(save(contiguous))


class CheckpointManager:
    """Saves and restores one phase in one file.

    The keys are `step`, `objective/*` and `optimiser/INDEX/*` for the last checkpoint, and `score` and
    `best/*` for the checkpoint with the highest validation score.
    """

    def __init__(
        self, run_directory: Path, phase_name: str, objective: Objective, optimizer: torch.optim.Optimizer
    ) -> None:
        self._path = run_directory / RESUME_DIRECTORY / f"{phase_name}.safetensors"
        self._objective, self._optimizer = objective, optimizer
        self._best_score: Tensor | None = None
        self._best_weights: StateDict = {}

    def restore_state(self) -> int:
        """Load the last checkpoint, if there is one, and return the number of completed steps."""
        if not self._path.exists():
            return 0
        state = load_file(self._path)
        self._objective.load_state_dict(_strip_key_prefix("objective", state))
        self._restore_optimizer(_strip_key_prefix("optimiser", state))
        self._best_score = state["score"].clone()
        self._best_weights = _clone_tensors(_strip_key_prefix("best", state))
        return int(state["step"])

    def save_state(self, completed_steps: int, score: float | None) -> None:
        """Write a checkpoint. It becomes the best one unless `score` is lower than the best score."""
        if score is None or self._best_score is None or not score < self._best_score:
            self._best_score = torch.tensor(score or 0.0)
            self._best_weights = _clone_tensors(self._objective.network.state_dict())
        state = {"step": torch.tensor(completed_steps), "score": self._best_score}
        state |= _add_key_prefix("best", self._best_weights)
        state |= _add_key_prefix("objective", _clone_tensors(self._objective.state_dict()))
        for index, parameter_state in self._optimizer.state_dict()["state"].items():
            state |= _add_key_prefix(f"optimiser/{index}", _clone_tensors(parameter_state))
        save_tensors(state, self._path)

    def load_best_weights(self) -> None:
        """Load the best weights into the network. They come from the file, which every rank can read."""
        self._objective.network.load_state_dict(_strip_key_prefix("best", load_file(self._path)))

    def _restore_optimizer(self, tensors: StateDict) -> None:
        parameters = self._optimizer.param_groups[0]["params"]
        states: dict[int, StateDict] = defaultdict(dict)
        for name, tensor in tensors.items():
            index, _, key = name.partition("/")
            # Stored tensors are contiguous; the fused optimizer needs the parameter's channels-last layout.
            states[int(index)][key] = (
                torch.empty_like(parameters[int(index)]).copy_(tensor) if tensor.ndim else tensor
            )
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})


def _clone_tensors(tensors: StateDict) -> StateDict:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _add_key_prefix(prefix: str, tensors: StateDict) -> StateDict:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _strip_key_prefix(prefix: str, tensors: StateDict) -> StateDict:
    """The tensors whose keys start with `prefix`, keyed without it."""
    return {
        name.partition("/")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }
