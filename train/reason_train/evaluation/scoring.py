"""`evaluate`: assess each exam, and aggregate the outcomes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from reason_sdk._utils.parallel import map_rows
from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam
from reason_sdk.results import Runtime
from reason_train.evaluation import metrics
from reason_train.evaluation.outcomes import Outcome, build_outcome

if TYPE_CHECKING:
    from reason_sdk.assessor import Assessor


@dataclass(frozen=True)
class Evaluation:
    """The outcomes of a set of exams. `msgspec.convert(to_dict(), Evaluation)` restores one."""

    runtime: Runtime
    outcomes: list[Outcome]

    @cached_property
    def metrics(self) -> dict[str, dict[str, float] | None]:
        """`value`, `low` and `high` for each name in `metrics.METRIC_TITLES`; None if undefined."""
        scores = metrics.compute_metrics(self.outcomes, metrics.sample_bootstrap_weights(self.outcomes))
        return {name: metrics.compute_confidence_interval(samples) for name, samples in scores.items()}

    @property
    def confusion(self) -> list[list[int]]:
        """Rows are labels I-III; columns are predictions I-III and abstention."""
        return (
            metrics.compute_confusion_matrix(self.outcomes, np.ones((1, len(self.outcomes))))[0]
            .astype(int)
            .tolist()
        )

    @property
    def counts(self) -> dict[str, int]:
        return {
            "patients": len({outcome.patient_id for outcome in self.outcomes}),
            "exams": len(self.outcomes),
            "labelled": sum(outcome.label is not None for outcome in self.outcomes),
            "masks": sum(len(outcome.dice) for outcome in self.outcomes),
            "with_formula": sum(bool(outcome.label and outcome.formula) for outcome in self.outcomes),
        }

    @property
    def abstentions(self) -> dict[str, int]:
        """Exam counts by cause. An exam can have several causes."""
        return dict(
            Counter(str(cause) for outcome in self.outcomes for cause in outcome.causes).most_common()
        )

    @property
    def notice(self) -> str | None:
        return NOT_FOR_CLINICAL_USE if self.runtime.demo else None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. The outcomes hold the table's patient and exam identifiers."""
        keys = ("counts", "metrics", "confusion", "abstentions", "notice", "runtime", "outcomes")
        return msgspec.to_builtins({key: getattr(self, key) for key in keys})


def evaluate(assessor: Assessor, exams: Sequence[Exam]) -> Evaluation:
    """Assess every exam, and compare the results with its label and masks.

    Args:
        assessor: The model to evaluate. It stays open.
        exams: The exams, as `read_table` returns them. Labels and masks are optional.

    Returns:
        One outcome per exam, in order, and the metrics with 95% bootstrap intervals.

    Raises:
        InputError: `exams` is empty, or an exam is unreadable. Skipping it would bias the metrics.
        DeviceError: `assessor` is closed, or its device fails.
    """
    if not exams:
        raise InputError("`exams` is empty: there are no exams to evaluate.")

    def evaluate_exam(exam: Exam) -> tuple[Outcome, bool]:
        try:
            result = assessor.assess_exam(exam)
            rld, sup = result.rld.branch_probabilities, result.sup and result.sup.branch_probabilities
            branches_differ = not np.array_equal(rld, sup)  # type: ignore[arg-type]
            return build_outcome(exam, result), branches_differ and not result.reasons
        except InputError as error:
            raise InputError(f"Row {exam.row} of the table: {error}") from error

    results = map_rows(evaluate_exam, exams, desc="Evaluating", leave=False, disable=None)
    outcomes = [outcome for outcome, _ in results]
    # Feature-level fusion reports the same probabilities for both views, so it has no branch metrics.
    if not any(branches_differ for _, branches_differ in results):
        outcomes = [msgspec.structs.replace(outcome, branches=None) for outcome in outcomes]
    return Evaluation(assessor.runtime, outcomes)
