"""Fits the SafetyThresholds to validation exams, and describes the training population."""

from collections.abc import Sequence

import numpy as np

from reason_sdk.clinical.contour_metrics import ContourMetrics
from reason_sdk.core.age import ADULT_AGE_YEARS
from reason_sdk.core.enums import View
from reason_sdk.core.patient import Patient
from reason_sdk.core.types import FloatArray
from reason_sdk.inputs.table import Exam
from reason_sdk.model.manifest import Population, SafetyThresholds
from reason_sdk.pipeline.header_patient import resolve_patient

TAIL_PROBABILITY = 0.005
"""The fraction of validation views that may fall outside each threshold, before its margin."""
MARGIN = 1.08
# The strictest thresholds, which apply however uniform the validation exams are.
MIN_FLUID_ECHOGENICITY_LIMIT = 0.5
MAX_SOLIDITY_LIMIT = 0.97
MAX_WALL_VISIBILITY_LIMIT = 0.47
MIN_WALL_VISIBILITY_LIMIT = 0.1
DARK_WALL_TAIL_FACTOR = 3
"""Where ordinary walls are dark, their visibility has a long tail that validation exams undersample."""
MIN_SUBGROUP_EXAM_COUNT = 10
"""Fewer training exams than this do not add an age or pregnancy to the population."""


def fit_safety_thresholds(
    metrics: Sequence[ContourMetrics], areas: FloatArray, requires_scale: bool, population: Population
) -> SafetyThresholds:
    """`metrics` has an entry for each view of the (N, 2) `areas`, which are in cm2 if `requires_scale`."""
    margin = MARGIN + 2 / len(areas)  # A small sample underestimates the tails.

    def get_upper_limit(values: FloatArray, default: float) -> float:
        return float(margin * np.quantile(values, 1 - TAIL_PROBABILITY)) if len(values) else default

    def get_lower_limit(values: FloatArray) -> float:
        return float(np.quantile(values, TAIL_PROBABILITY) / margin) if len(values) else 1.0

    sizes = areas.ravel() if requires_scale else np.array([each.area_fraction for each in metrics])
    is_measured = sizes > 0
    sizes = sizes[is_measured]
    echogenicity, wall_visibility, solidity = np.array([each.appearance for each in metrics])[is_measured].T
    # The larger half of the antra hold fluid, so they show how bright fluid can be.
    holds_fluid = sizes >= (np.median(sizes) if len(sizes) else 0)
    max_fluid_echogenicity = max(
        get_upper_limit(echogenicity[holds_fluid], 0.0), MIN_FLUID_ECHOGENICITY_LIMIT
    )
    is_collapsed = echogenicity > max_fluid_echogenicity
    rld_areas, sup_areas = areas[areas.all(axis=1)].T
    wall_deficit = max(MAX_WALL_VISIBILITY_LIMIT - get_lower_limit(wall_visibility), 0.0)
    return SafetyThresholds(
        max_fluid_echogenicity=max_fluid_echogenicity,
        max_collapsed_area=get_upper_limit(sizes[is_collapsed], float(sizes.min()) if len(sizes) else 0.0),
        min_collapsed_solidity=min(
            1 - (1 - float(solidity[is_collapsed].min(initial=1))) * margin, MAX_SOLIDITY_LIMIT
        ),
        min_wall_visibility=max(
            MAX_WALL_VISIBILITY_LIMIT - DARK_WALL_TAIL_FACTOR * wall_deficit, MIN_WALL_VISIBILITY_LIMIT
        ),
        max_sup_to_rld_ratio=max(get_upper_limit(sup_areas / rld_areas, 0.0), margin),
        population=population,
    )


def describe_population(exams: Sequence[Exam]) -> Population:
    """The population of the exams that have a class. A patient of unknown age counts as an adult.

    Limits are whole numbers at the tenth most extreme exam, so that the model holds no patient's own value.
    """
    patients = [_read_patient(exam) for exam in exams if exam.label is not None]
    child_ages = sorted(
        p.age_years for p in patients if p.age_years is not None and p.age_years < ADULT_AGE_YEARS
    )
    includes_pregnant = sum(bool(patient.pregnant) for patient in patients) >= MIN_SUBGROUP_EXAM_COUNT
    if len(child_ages) < MIN_SUBGROUP_EXAM_COUNT:
        return Population(includes_pregnant=includes_pregnant)
    default = Population()
    weights = sorted(patient.weight_kg for patient in patients if patient.weight_kg is not None)
    includes_adults = len(patients) - len(child_ages) >= MIN_SUBGROUP_EXAM_COUNT
    index = MIN_SUBGROUP_EXAM_COUNT - 1
    return Population(
        min_age_years=float(np.floor(child_ages[index])),
        max_age_years=default.max_age_years
        if includes_adults
        else float(np.floor(child_ages[-1 - index]) + 1),
        min_weight_kg=min(float(np.floor(weights[index])), default.min_weight_kg)
        if len(weights) > index
        else default.min_weight_kg,
        includes_pregnant=includes_pregnant,
    )


def _read_patient(exam: Exam) -> Patient:
    return resolve_patient(exam.patient, [exam.read_scan(View.RLD).header]) or Patient()
