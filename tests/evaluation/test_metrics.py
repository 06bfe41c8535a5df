import json
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from reason_sdk.core.enums import Cause, ContentClass, View
from reason_sdk.core.overlap import compute_dice
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam
from reason_train.evaluation import metrics
from reason_train.evaluation.outcomes import Outcome
from reason_train.evaluation.paired import compare_evaluations
from reason_train.evaluation.report import select_worst_cases
from reason_train.evaluation.scoring import Evaluation, evaluate
from result_factories import create_assessment, create_runtime, create_view_result

ONE, TWO, THREE = ContentClass
RLD, SUP = View


def create_outcome(patient, label, predicted, confidence=0.9, exam="", **fields):
    probabilities = predicted and tuple(
        confidence if c is predicted else (1 - confidence) / 2 for c in ContentClass
    )
    return Outcome(0, str(patient), exam, label, predicted, probabilities, **fields)


def create_evaluation(outcomes):
    return Evaluation(create_runtime(), list(outcomes))


def compute_metric_values(outcomes):
    return {name: metric and metric["value"] for name, metric in create_evaluation(outcomes).metrics.items()}


EXAMPLE_OUTCOMES = [
    create_outcome(
        "a", ONE, ONE, 0.95, dice={RLD: 0.9, SUP: 0.6}, branches={RLD: ONE, SUP: ONE}, formula=ONE
    ),
    create_outcome("a", ONE, ONE, 0.91, dice={RLD: 0.8}, branches={RLD: ONE, SUP: TWO}, formula=TWO),
    create_outcome("b", ONE, TWO, 0.55, branches={RLD: TWO, SUP: TWO}),
    create_outcome("c", TWO, TWO, 0.75, branches={RLD: TWO, SUP: TWO}, formula=THREE),
    create_outcome("d", TWO, None, causes=(Cause.BLANK,), dice={SUP: 0.0}, branches={RLD: TWO}),
    create_outcome("e", THREE, THREE, 1.0, branches={RLD: THREE, SUP: ONE}),
    create_outcome("f", THREE, ONE, 0.71, branches={RLD: ONE, SUP: ONE}, formula=THREE),
    create_outcome("g", None, None, causes=(Cause.BLANK, Cause.UNFAMILIAR)),
]


def test_metrics_match_manually_computed_values():
    assert compute_metric_values(EXAMPLE_OUTCOMES) == pytest.approx(
        {
            "accuracy": 4 / 7,
            "accuracy_answered": 4 / 6,
            "precision": (2 / 3 + 1 / 2 + 1) / 3,
            "recall": (2 / 3 + 1 / 2 + 1 / 2) / 3,
            "f1": (2 / 3 + 1 / 2 + 2 / 3) / 3,
            "iii_called_i": 1 / 2,
            # Bins 0.9-1, 0.7-0.8 and 0.5-0.6: |3 - 2.86|, |1 - 1.46| and |0 - 0.55|.
            "calibration_error": (0.14 + 0.46 + 0.55) / 6,
            "abstention": 2 / 8,
            "dice": 2.3 / 4,
            "dice_rld": 0.85,
            "dice_sup": 0.3,
            "accuracy_rld": 5 / 7,
            "accuracy_sup": 2 / 7,
            "accuracy_formula": 2 / 4,
            "accuracy_beside_formula": 3 / 4,
        }
    )
    assert create_evaluation(EXAMPLE_OUTCOMES).confusion == [[2, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 0]]
    assert create_evaluation(EXAMPLE_OUTCOMES).abstentions == {"blank_frame": 2, "unfamiliar_image": 1}


@pytest.mark.parametrize("seed", range(20))
def test_weighted_macro_scores_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, answers, weights = random.integers(0, 3, 6), random.integers(0, 4, 6), random.integers(1, 4, 6)
    outcomes = [
        create_outcome(0, metrics.PREDICTIONS[a], metrics.PREDICTIONS[b])
        for a, b in zip(labels, answers, strict=True)
    ]
    present = sorted({*labels, *answers} - {3})
    expected = precision_recall_fscore_support(
        labels, answers, labels=present, average="macro", sample_weight=weights, zero_division=0
    )
    scores = metrics.compute_metrics(outcomes, weights[None].astype(float))
    assert [scores[name][0] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])


def test_dice_counts_pixels():
    predicted_mask, true_mask = np.array([[1, 1, 1, 0]], bool), np.array([[0, 1, 1, 0]], bool)
    assert (
        compute_dice(predicted_mask, true_mask),
        compute_dice(true_mask, ~true_mask),
        compute_dice(true_mask & ~true_mask, true_mask & ~true_mask),
    ) == (0.8, 0, 1)


@pytest.mark.parametrize("exams_per_patient", [1, 5])
def test_interval_depends_on_patient_count_not_exam_count(exams_per_patient):
    outcomes = [create_outcome(n, ONE, ONE if n < 80 else TWO) for n in range(100)] * exams_per_patient
    accuracy = create_evaluation(outcomes).metrics["accuracy"]
    # The 2.5th and 97.5th percentiles of Binomial(100, 0.8) are 72 and 88.
    assert (accuracy["low"], accuracy["high"]) == pytest.approx((0.72, 0.88), abs=0.011)


def test_metric_with_zero_denominator_is_none():
    assert {
        name
        for name, value in compute_metric_values([create_outcome("a", None, ONE)]).items()
        if value is not None
    } == {"abstention"}


@pytest.mark.parametrize(("supine", "expected"), [((0.6, 0.3, 0.1), [1, 0]), ((0.2, 0.7, 0.1), [None, None])])
def test_branch_metrics_require_distinct_branch_outputs(supine, expected):
    result = create_assessment(sup=create_view_result(SUP, branch_probabilities=np.float32(supine)))
    assessor = SimpleNamespace(runtime=create_runtime(), assess_exam=lambda exam: result)
    scores = compute_metric_values(
        evaluate(assessor, [Exam(2, "a", "1", Path(), Path(), label=TWO)]).outcomes
    )
    assert [scores["accuracy_rld"], scores["accuracy_sup"]] == expected


def test_evaluation_round_trips_through_json():
    text = json.dumps(create_evaluation(EXAMPLE_OUTCOMES).to_dict(), allow_nan=False)
    assert msgspec.json.decode(text, type=Evaluation) == create_evaluation(EXAMPLE_OUTCOMES)


def test_worst_cases_rank_class_iii_predicted_as_class_i_first():
    errors = [
        create_outcome(0, ONE, TWO, 0.99),
        create_outcome(1, TWO, ONE),
        create_outcome(2, ONE, THREE),
        create_outcome(3, THREE, ONE, 0.5),
    ]
    assert select_worst_cases([*errors, create_outcome(4, ONE, ONE)]) == {
        "Worst errors of class": errors[::-1]
    }


def create_predictions(correct_indices, patients=20, first=0, exams=1):
    return create_evaluation(
        create_outcome(first + n, ONE, ONE if n in correct_indices else TWO, exam=str(e))
        for n in range(patients)
        for e in range(exams)
    )


@pytest.mark.parametrize("exams", [1, 3])
def test_permutation_test_equals_exact_mcnemar_test(exams):
    # 7 patients gained and 1 lost: p = 2 x (1 + 8) / 2^8.
    before, after = create_predictions(range(10), exams=exams), create_predictions(range(1, 17), exams=exams)
    accuracy = compare_evaluations([before], [create_evaluation(after.outcomes[::-1])])["metrics"]["accuracy"]
    assert (accuracy["first"], accuracy["second"]) == (0.5, 0.8)
    assert accuracy["difference"]["value"] == pytest.approx(0.3)
    assert accuracy["p_patients"] == pytest.approx(18 / 256)
    assert accuracy["p_folds"] is None


def test_fold_test_equals_paired_t_test():
    # Gains of 0.05, 0.10 and 0.15: t = sqrt(12), and with 2 degrees of freedom p = 1 - t / sqrt(2 + t^2).
    before = [create_predictions(range(10), first=100 * fold) for fold in range(3)]
    after = [create_predictions(range(11 + fold), first=100 * fold) for fold in range(3)]
    assert compare_evaluations(before, after)["metrics"]["accuracy"]["p_folds"] == pytest.approx(
        1 - (12 / 14) ** 0.5
    )


def test_comparison_with_itself_has_zero_difference():
    rows = compare_evaluations([create_evaluation(EXAMPLE_OUTCOMES)], [create_evaluation(EXAMPLE_OUTCOMES)])[
        "metrics"
    ]
    assert rows["dice"]["difference"] == {"value": 0, "low": 0, "high": 0}
    assert rows["dice"]["p_patients"] == rows["accuracy"]["p_patients"] == 1


def test_comparison_rejects_different_patients():
    with pytest.raises(InputError, match="2 differ in patient_id"):
        compare_evaluations([create_predictions(range(10))], [create_predictions(range(10), first=1)])
