"""Agreement metrics between an exported pipeline and the trained one, and their thresholds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from reason_sdk.clinical.grading import compute_class_probabilities
from reason_sdk.core.enums import Precision, View
from reason_sdk.core.overlap import compute_dice
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam
from reason_sdk.model.manifest import PostprocessingConfig
from reason_sdk.ops import sigmoid
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer, FrameRequest
from reason_sdk.results import ViewResult

ExamResults = list[ViewResult]
"""One exam's RLD and SUP results."""

MIN_THRESHOLDS = {"class_agreement": 0.99, "mask_dice": 0.99}
MAX_THRESHOLDS = {"median_area_error": 0.01}
FP32_MAX_THRESHOLDS = {"network_probability_error": 1e-4}

MAX_PROBABILITY_ERROR = 1.0
"""The error assigned when only one of the two pipelines ran its networks."""
MIN_NORMALIZED_AREA = 1e-9
"""The lower bound of the relative area error's denominator."""


class _ExamComparison(NamedTuple):
    agrees: bool
    probability_error: float


class _ViewComparison(NamedTuple):
    dice: float
    area_error: float
    probability_error: float


def run_inference(analyzer: FrameAnalyzer, exams: Sequence[Exam], title: str) -> list[ExamResults]:
    """Analyze both views of each exam, with a progress bar labeled `title`."""
    progress = tqdm(exams, title, unit="exam", leave=False, disable=None)
    return [
        analyzer.analyze([FrameRequest(view, exam.read_scan(view)) for view in View]) for exam in progress
    ]


def compute_agreement(
    reference: Sequence[ExamResults], candidate: Sequence[ExamResults], config: PostprocessingConfig
) -> dict[str, float]:
    """The metrics that a manifest stores as a variant's `agreement`.

    An exam agrees if both pipelines give it the same class, and both or neither abstain. A view that fails a
    frame check in both pipelines does not exercise the networks. It is excluded from the per-view metrics,
    and its exam from the per-exam metrics, so that it cannot raise a score.

    Raises:
        InputError: No exam passed the frame checks in both of its views.
    """
    exam_pairs = list(zip(reference, candidate, strict=True))
    exams = [
        _compare_exams(expected, actual, config)
        for expected, actual in exam_pairs
        if _has_network_outputs(*expected) or _has_network_outputs(*actual)
    ]
    if not exams:
        raise InputError(
            f"No exam to compare: each of the {len(exam_pairs)} exams has a blank or color Doppler view."
        )
    views = [
        _compare_views(expected, actual)
        for exam_pair in exam_pairs
        for expected, actual in zip(*exam_pair, strict=True)
        if _has_network_outputs(expected) or _has_network_outputs(actual)
    ]
    return {
        "exams": len(exams),
        "class_agreement": float(np.mean([exam.agrees for exam in exams])),
        "mask_dice": float(np.mean([view.dice for view in views])),
        "median_area_error": float(np.median([view.area_error for view in views])),
        "network_probability_error": float(np.max([view.probability_error for view in views])),
        "class_probability_error": float(np.max([exam.probability_error for exam in exams])),
    }


def find_failed_thresholds(metrics: dict[str, float], precision: Precision) -> list[str]:
    """One message for each threshold of `precision` that `metrics` fails. NaN fails every threshold."""
    max_thresholds = MAX_THRESHOLDS | (FP32_MAX_THRESHOLDS if precision == "fp32" else {})
    below_minimum = [
        f"{name}={metrics[name]:.4f} is below the minimum {threshold}"
        for name, threshold in MIN_THRESHOLDS.items()
        if not metrics[name] >= threshold
    ]
    above_maximum = [
        f"{name}={metrics[name]:.2g} exceeds the maximum {threshold}"
        for name, threshold in max_thresholds.items()
        if not metrics[name] <= threshold
    ]
    return below_minimum + above_maximum


def _has_network_outputs(*results: ViewResult) -> bool:
    return all(result.branch_probabilities is not None for result in results)


def _compare_exams(
    expected: ExamResults, actual: ExamResults, config: PostprocessingConfig
) -> _ExamComparison:
    if not _has_network_outputs(*expected, *actual):
        return _ExamComparison(False, MAX_PROBABILITY_ERROR)
    expected_probabilities, actual_probabilities = (
        compute_class_probabilities(rld, sup, config) for rld, sup in (expected, actual)
    )
    same_class = expected_probabilities.argmax() == actual_probabilities.argmax()
    same_abstention = any(view.reasons for view in expected) == any(view.reasons for view in actual)
    probability_error = np.abs(expected_probabilities - actual_probabilities).max()
    return _ExamComparison(same_class and same_abstention, probability_error)


def _compare_views(expected: ViewResult, actual: ViewResult) -> _ViewComparison:
    (expected_area, _), (actual_area, _) = expected.normalized_size, actual.normalized_size
    return _ViewComparison(
        dice=compute_dice(expected.mask, actual.mask),
        area_error=abs(actual_area - expected_area) / max(expected_area, MIN_NORMALIZED_AREA),
        probability_error=_compute_network_probability_error(expected, actual),
    )


def _compute_network_probability_error(expected: ViewResult, actual: ViewResult) -> float:
    """The largest absolute error over the probability map and the branch probabilities."""
    if expected.logits is None or expected.branch_probabilities is None:
        return MAX_PROBABILITY_ERROR
    if actual.logits is None or actual.branch_probabilities is None:
        return MAX_PROBABILITY_ERROR
    map_error = np.abs(sigmoid(expected.logits) - sigmoid(actual.logits)).max()
    return max(map_error, np.abs(expected.branch_probabilities - actual.branch_probabilities).max())
