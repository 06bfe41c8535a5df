"""Metrics as functions of per-exam weights, shared by point estimates and the bootstrap."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reason_sdk.core.enums import ContentClass, View
from reason_sdk.core.types import FloatArray
from reason_train.evaluation.outcomes import Outcome

RESAMPLE_COUNT = 2000
BIN_COUNT = 10
PREDICTIONS = (*ContentClass, None)

METRIC_TITLES = {
    "accuracy": "Accuracy, an abstention counted as wrong",
    "accuracy_answered": "Accuracy among answered exams",
    "precision": "Macro precision",
    "recall": "Macro recall",
    "f1": "Macro F1",
    "iii_called_i": "Class III called class I",
    "calibration_error": "Expected calibration error",
    "abstention": "Abstention",
    "dice": "Dice",
    "dice_rld": "Dice, RLD",
    "dice_sup": "Dice, SUP",
    "accuracy_rld": "Accuracy of the RLD branch alone",
    "accuracy_sup": "Accuracy of the SUP branch alone",
    "accuracy_formula": "Accuracy of the formula, where it applies",
    "accuracy_beside_formula": "Accuracy of the model on those exams",
}


def compute_metrics(outcomes: Sequence[Outcome], weights: FloatArray) -> dict[str, FloatArray]:
    """Each metric for each row of `weights`, (samples, exams). NaN where its denominator is zero."""

    def compute_mean(values: ArrayLike, included: ArrayLike) -> FloatArray:
        return _divide_or_nan(weights @ np.multiply(values, included), weights @ np.asarray(included))

    has_label = np.array([outcome.label is not None for outcome in outcomes])
    has_prediction = np.array([outcome.predicted is not None for outcome in outcomes])
    is_correct = np.array([outcome.predicted == outcome.label for outcome in outcomes])
    has_formula = has_label & [outcome.formula is not None for outcome in outcomes]
    has_branches = has_label & [outcome.branches is not None for outcome in outcomes]
    mask_counts = np.array([len(outcome.dice) for outcome in outcomes])
    count, confidence, correct_counts = compute_reliability_bins(outcomes, weights)
    scores = {
        "accuracy": compute_mean(is_correct, has_label),
        "accuracy_answered": compute_mean(is_correct, has_label & has_prediction),
        **_compute_macro_metrics(compute_confusion_matrix(outcomes, weights)),
        "iii_called_i": compute_mean(
            [outcome.predicted is ContentClass.I for outcome in outcomes],
            [outcome.label is ContentClass.III for outcome in outcomes],
        ),
        "calibration_error": _divide_or_nan(np.abs(correct_counts - confidence).sum(-1), count.sum(-1)),
        "abstention": compute_mean(~has_prediction, np.ones_like(has_prediction)),
        "dice": _divide_or_nan(
            weights @ [sum(outcome.dice.values()) for outcome in outcomes], weights @ mask_counts
        ),
        "accuracy_formula": compute_mean(
            [outcome.formula == outcome.label for outcome in outcomes], has_formula
        ),
        "accuracy_beside_formula": compute_mean(is_correct, has_formula),
    }
    for view in View:
        scores[f"dice_{view}"] = compute_mean(
            [outcome.dice.get(view, 0) for outcome in outcomes],
            [view in outcome.dice for outcome in outcomes],
        )
        scores[f"accuracy_{view}"] = compute_mean(
            [(outcome.branches or {}).get(view) == outcome.label for outcome in outcomes], has_branches
        )
    return {name: scores[name] for name in METRIC_TITLES}


def compute_confusion_matrix(outcomes: Sequence[Outcome], weights: FloatArray) -> FloatArray:
    """(samples, 3, 4) counts: rows are labels, columns predictions, and the last column abstentions."""
    cells = np.zeros((len(outcomes), len(ContentClass), len(PREDICTIONS)))
    for cell, outcome in zip(cells, outcomes, strict=True):
        if outcome.label is not None:
            cell[outcome.label.rank, PREDICTIONS.index(outcome.predicted)] = 1
    return np.tensordot(weights, cells, 1)


def compute_reliability_bins(outcomes: Sequence[Outcome], weights: FloatArray) -> FloatArray:
    """(3, samples, BIN_COUNT): per confidence bin, the exam count, confidence sum and correct count."""
    cells = np.zeros((3, len(outcomes), BIN_COUNT))
    for index, outcome in enumerate(outcomes):
        if outcome.label is not None and outcome.probabilities is not None:
            confidence = max(outcome.probabilities)
            bin_index = min(int(confidence * BIN_COUNT), BIN_COUNT - 1)
            cells[:, index, bin_index] = 1, confidence, outcome.predicted == outcome.label
    return weights @ cells


def get_patient_indices(outcomes: Sequence[Outcome]) -> NDArray[np.intp]:
    """For each exam, the zero-based index of its patient."""
    return np.unique([outcome.patient_id for outcome in outcomes], return_inverse=True)[1]


def sample_bootstrap_weights(outcomes: Sequence[Outcome]) -> FloatArray:
    """Exam weights: row 0 is the original sample; the others are seeded resamples of its patients."""
    patient_indices = get_patient_indices(outcomes)
    count = patient_indices.max() + 1
    resamples = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLE_COUNT)
    return np.vstack([np.ones(len(outcomes)), resamples[:, patient_indices]])


def compute_confidence_interval(samples: FloatArray) -> dict[str, Any] | None:
    """The value and 95% percentile interval of a metric computed on `sample_bootstrap_weights`."""
    if np.isnan(samples[0]):
        return None
    low, high = np.nanpercentile(samples[1:], [2.5, 97.5])
    return {"value": float(samples[0]), "low": float(low), "high": float(high)}


def _compute_macro_metrics(counts: FloatArray) -> dict[str, FloatArray]:
    """Means over the classes present in labels or predictions. An abstention lowers recall only."""
    correct_counts = np.diagonal(counts, axis1=1, axis2=2)
    label_counts, predicted_counts = counts.sum(2), counts.sum(1)[:, :-1]
    class_counts = (label_counts + predicted_counts > 0).sum(1)
    totals = {
        "precision": predicted_counts,
        "recall": label_counts,
        "f1": (label_counts + predicted_counts) / 2,
    }
    return {
        name: _divide_or_nan(np.nansum(_divide_or_nan(correct_counts, total), 1), class_counts)
        for name, total in totals.items()
    }


def _divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> FloatArray:
    with np.errstate(invalid="ignore"):
        return np.divide(numerator, denominator)
