"""Fluid volume from the antrum's area in the right lateral decubitus position."""

from reason_sdk.core.age import ADULT_AGE_YEARS
from reason_sdk.core.patient import Patient
from reason_sdk.results import Volume

HIGH_RISK_ML_PER_KG = 1.5
MAX_VALID_VOLUME_ML = 500.0
SPENCER_MIN_AGE_MONTHS = 11
SPENCER_MAX_VALID_ML_PER_KG = 1.5
"""The formula was derived in fasted children."""


def estimate_volume(
    area_cm2: float | None, patient: Patient | None, high_risk_ml_per_kg: float = HIGH_RISK_ML_PER_KG
) -> Volume | None:
    """Perlas's formula for adults or Spencer's for children; None where neither applies."""
    if area_cm2 is None or patient is None or patient.age_years is None or patient.pregnant:
        return None
    age_years = float(patient.age_years)
    weight_kg = None if patient.weight_kg is None else float(patient.weight_kg)
    if age_years >= ADULT_AGE_YEARS:
        formula, formula_ml = "Perlas", 27.0 + 14.6 * area_cm2 - 1.28 * age_years
    elif round(age_years * 12, 1) >= SPENCER_MIN_AGE_MONTHS:
        formula, formula_ml = "Spencer", -7.8 + 3.5 * area_cm2 + 0.127 * age_years * 12
    else:
        return None
    volume_ml = max(formula_ml, 0.0)
    ml_per_kg = None if weight_kg is None else volume_ml / weight_kg
    note = None
    if formula_ml < 0:
        note = "The formula gives a negative volume for this area and age; reported as 0."
    elif volume_ml > MAX_VALID_VOLUME_ML:
        note = f"Above {MAX_VALID_VOLUME_ML:g} mL the formula is out of range."
    elif formula == "Spencer" and ml_per_kg is not None and ml_per_kg > SPENCER_MAX_VALID_ML_PER_KG:
        note = f"Above {SPENCER_MAX_VALID_ML_PER_KG:g} mL/kg the formula for children is out of range."
    return Volume(
        formula=formula,
        ml=volume_ml,
        ml_per_kg=ml_per_kg,
        above_threshold=None if ml_per_kg is None else ml_per_kg > high_risk_ml_per_kg,
        in_range=note is None,
        note=note,
        age_years=age_years,
        weight_kg=weight_kg,
        threshold_ml_per_kg=float(high_risk_ml_per_kg),
    )
