"""Patient-level cross-validation. Each fold trains both stages from their initial weights."""

import logging
from pathlib import Path
from typing import Any

from reason_sdk._utils.files import StrPath
from reason_train.engine.distributed import get_rank
from reason_train.engine.output_lock import lock_output_directory
from reason_train.evaluation.folds import write_folds
from reason_train.evaluation.scoring import evaluate
from reason_train.fit import load_or_fit_run
from reason_train.settings import Settings, apply_overrides

logger = logging.getLogger(__name__)

DEFAULT_FOLD_COUNT = 5


@lock_output_directory
def run_cross_validation(
    table: StrPath, output_directory: StrPath, settings: Settings, *, force: bool = False
) -> dict[str, Any] | None:
    """Train and test every fold, resuming if possible. Return crossval.json's content on rank 0 only."""
    fold_count = settings.folds or DEFAULT_FOLD_COUNT
    runs = []
    for fold in range(fold_count):
        logger.info("Fold %d (%d of %d)", fold, fold + 1, fold_count)
        fold_settings = apply_overrides(settings, [f"folds={fold_count}", f"fold={fold}"])
        runs.append(load_or_fit_run(table, Path(output_directory, f"fold-{fold}"), fold_settings, force))
    if get_rank() != 0:
        return None
    evaluations = []
    for run in runs:
        with run.create_assessor() as assessor:
            evaluations.append(evaluate(assessor, run.read_exams("test")))
    return write_folds(output_directory, evaluations)
