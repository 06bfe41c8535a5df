"""crossval.json: the evaluation of each fold, and the metrics' mean and standard deviation."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import msgspec

from reason_sdk._utils.files import StrPath, write_atomically
from reason_sdk.errors import ModelError
from reason_train.evaluation.metrics import METRIC_TITLES
from reason_train.evaluation.scoring import Evaluation

CROSSVAL_FILE = "crossval.json"


class _StoredFolds(msgspec.Struct):
    folds: list[Evaluation]


def write_folds(directory: StrPath, folds: Sequence[Evaluation]) -> dict[str, Any]:
    """Write crossval.json in `directory`, and return its content."""
    summary = {"metrics": _aggregate_metrics(folds), "folds": [fold.to_dict() for fold in folds]}
    with write_atomically(Path(directory, CROSSVAL_FILE), force=True) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(summary)))
    return summary


def read_folds(directory: StrPath) -> list[Evaluation]:
    path = Path(directory, CROSSVAL_FILE)
    try:
        return msgspec.json.decode(path.read_bytes(), type=_StoredFolds).folds
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise ModelError(
            f"Cannot read {path}: {error}. Repeat the crossval command to write it again."
        ) from error


def _aggregate_metrics(folds: Sequence[Evaluation]) -> dict[str, dict[str, float] | None]:
    """Each metric's mean and sample standard deviation, over the folds in which it is defined."""
    summary = {}
    for name in METRIC_TITLES:
        values = [metric["value"] for fold in folds if (metric := fold.metrics[name])]
        summary[name] = {"mean": fmean(values), "deviation": stdev(values)} if len(values) > 1 else None
    return summary
