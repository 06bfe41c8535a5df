"""Paired tests between two models that were scored on the same exams."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from reason_sdk.errors import InputError
from reason_train.evaluation import metrics
from reason_train.evaluation.outcomes import Outcome
from reason_train.evaluation.scoring import Evaluation


def compare_evaluations(first: Sequence[Evaluation], second: Sequence[Evaluation]) -> dict[str, Any]:
    """`second` minus `first` on every metric. Each side is one evaluation, or one for each fold."""
    first_outcomes, second_outcomes = _merge_outcomes(first), _merge_outcomes(second)
    if list(map(_get_exam_key, first_outcomes)) != list(map(_get_exam_key, second_outcomes)):
        unmatched_count = len(
            set(map(_get_exam_key, first_outcomes)) ^ set(map(_get_exam_key, second_outcomes))
        )
        raise InputError(
            f"Paired comparison requires identical exams: {unmatched_count} differ in patient_id, exam_id, "
            "label or mask count. Train both on one table with one split, or pass --table."
        )
    weights = metrics.sample_bootstrap_weights(first_outcomes)
    first_scores = metrics.compute_metrics(first_outcomes, weights)
    second_scores = metrics.compute_metrics(second_outcomes, weights)
    has_same_folds = len(first) > 1 and list(map(_get_patient_ids, first)) == list(
        map(_get_patient_ids, second)
    )
    differences: dict[str, list[float]] = {
        "accuracy": [
            _is_correct(y) - _is_correct(x) for x, y in zip(first_outcomes, second_outcomes, strict=True)
        ],
        "dice": [
            sum(y.dice.values()) - sum(x.dice.values())
            for x, y in zip(first_outcomes, second_outcomes, strict=True)
        ],
    }
    rows = {}
    for name in metrics.METRIC_TITLES:
        if difference := metrics.compute_confidence_interval(second_scores[name] - first_scores[name]):
            rows[name] = {
                "first": float(first_scores[name][0]),
                "second": float(second_scores[name][0]),
                "difference": difference,
                "p_patients": _run_permutation_test(first_outcomes, differences[name])
                if name in differences
                else None,
                "p_folds": _run_paired_t_test(first, second, name) if has_same_folds else None,
            }
    return {
        "patients": len({outcome.patient_id for outcome in first_outcomes}),
        "exams": len(first_outcomes),
        "metrics": rows,
    }


def _get_exam_key(outcome: Outcome) -> tuple[str, str, str, int]:
    return outcome.patient_id, outcome.exam_id, str(outcome.label), len(outcome.dice)


def _get_patient_ids(fold: Evaluation) -> set[str]:
    return {outcome.patient_id for outcome in fold.outcomes}


def _merge_outcomes(folds: Sequence[Evaluation]) -> list[Outcome]:
    return sorted((outcome for fold in folds for outcome in fold.outcomes), key=_get_exam_key)


def _is_correct(outcome: Outcome) -> bool:
    return outcome.label is not None and outcome.predicted == outcome.label


def _run_permutation_test(outcomes: Sequence[Outcome], differences: Sequence[float]) -> float:
    """The two-sided p-value of the paired permutation test, with patients as the exchangeable units."""
    patient_differences = np.bincount(metrics.get_patient_indices(outcomes), differences)
    nonzero_differences = patient_differences[patient_differences != 0]
    if len(nonzero_differences) < 2:
        return 1.0
    generator = np.random.default_rng(0)
    test = stats.permutation_test(
        (nonzero_differences,), np.sum, permutation_type="samples", batch=1000, random_state=generator
    )
    return float(test.pvalue)


def _run_paired_t_test(first: Sequence[Evaluation], second: Sequence[Evaluation], name: str) -> float | None:
    """The paper's paired t-test over folds. It is undefined when the differences do not vary."""
    pairs = [(x.metrics[name], y.metrics[name]) for x, y in zip(first, second, strict=True)]
    differences = [y["value"] - x["value"] for x, y in pairs if x and y]
    if len(differences) < 2 or np.ptp(differences) < 1e-12:
        return None
    return float(stats.ttest_1samp(differences, 0).pvalue)
