"""The warnings of an assessment. Every output shows this one list."""

from collections.abc import Iterator

from reason_sdk.clinical.content import Content
from reason_sdk.clinical.volume import estimate_volume
from reason_sdk.core.enums import ContentClass, ContentType, Severity, WarningCode
from reason_sdk.results import Assessment, ResultWarning

FASTING_AREA_LIMIT_CM2 = 10.0
"""The 95th percentile of the RLD area in fasted adults (Anesthesiology 2024;140:991-1001)."""
PREGNANCY_AREA_LIMIT_CM2 = 9.6
"""The area that marks 1.5 mL/kg in the third trimester (Arzola et al., 2018)."""

_Finding = tuple[WarningCode, str]


def collect_warnings(result: Assessment, content: Content) -> tuple[ResultWarning, ...]:
    findings = {
        Severity.HIGH_RISK: _find_high_risks(result),
        Severity.CAUTION: _find_cautions(result, content),
        Severity.INFO: _find_limits(result),
    }
    return tuple(
        ResultWarning(code, severity, message)
        for severity, group in findings.items()
        for code, message in group
    )


def _find_high_risks(result: Assessment) -> Iterator[_Finding]:
    area_cm2 = result.rld.area_cm2
    if result.content_type is ContentType.SOLID:
        yield WarningCode.SOLID_CONTENT, "Solid or thick content is high risk at any volume."
    if (volume := result.volume) and volume.above_threshold:
        yield (
            WarningCode.HIGH_RISK_VOLUME,
            f"The volume, {volume.ml_per_kg:.2f} mL/kg, is above the high-risk threshold of "
            f"{volume.threshold_ml_per_kg:g} mL/kg.",
        )
    if (
        area_cm2 is not None
        and result.patient
        and result.patient.pregnant
        and area_cm2 >= PREGNANCY_AREA_LIMIT_CM2
    ):
        yield (
            WarningCode.HIGH_RISK_AREA_IN_PREGNANCY,
            f"The RLD area, {area_cm2:.1f} cm2, is at or above {PREGNANCY_AREA_LIMIT_CM2:g} cm2, which marks "
            "1.5 mL/kg in the third trimester.",
        )
    if area_cm2 is not None and area_cm2 > FASTING_AREA_LIMIT_CM2:
        yield (
            WarningCode.ABOVE_FASTING_AREA,
            f"The RLD area, {area_cm2:.1f} cm2, is above the fasting limit of "
            f"{FASTING_AREA_LIMIT_CM2:g} cm2.",
        )
    if result.perlas_grade == 2:
        yield WarningCode.PERLAS_GRADE_2, "Fluid in both positions is Perlas grade 2, which is high risk."


def _find_cautions(result: Assessment, content: Content) -> Iterator[_Finding]:
    volume = result.volume
    if content.is_inconsistent:
        yield (
            WarningCode.INCONSISTENT_CONTENT_TYPES,
            "Fluid when supine with none in RLD fits no Perlas grade. Check that the views are not swapped.",
        )
    if volume and result.formula_disagrees:
        yield (
            WarningCode.FORMULA_DISAGREES,
            f"The formula's volume is in class {ContentClass.from_volume(volume.ml)}, and the model says "
            f"class {result.content_class}. Check the outline.",
        )
    if len(result.likely_classes) > 1:
        lower, higher = result.likely_classes
        yield (
            WarningCode.CLOSE_CLASSES,
            f"The model does not clearly separate class {lower} from class {higher}.",
        )
    if volume and volume.note:
        yield WarningCode.VOLUME_OUT_OF_RANGE, volume.note
    if _has_finding(result) and (volume is None or volume.above_threshold is None):
        yield (
            WarningCode.RISK_NOT_CHECKED,
            f"The volume per kg was not checked: {_explain_unchecked_risk(result)}",
        )
    if result.patient and result.patient.is_unlikely:
        yield (
            WarningCode.UNLIKELY_PATIENT,
            "The age, weight and pregnancy status are an unlikely combination. Check them.",
        )
    if _has_finding(result) and not all(view.is_at_rest for view in result.views if not view.reasons):
        yield (
            WarningCode.REST_NOT_CONFIRMED,
            "A still image or an untimed clip may show a contraction, which understates the volume. "
            "Confirm that the antrum was at rest.",
        )


def _find_limits(result: Assessment) -> Iterator[_Finding]:
    if _has_finding(result):
        yield (
            WarningCode.CLEAR_FLUID_ONLY,
            "This grades clear fluid only. Solids are high risk at any volume. "
            "Gastric surgery or a large hiatus hernia invalidates the result.",
        )


def _has_finding(result: Assessment) -> bool:
    """Whether the result states a class or an RLD area that could be taken as reassurance."""
    is_reported = result.content_class is not None or result.rld.area_cm2 is not None
    return is_reported and result.content_type is not ContentType.SOLID


def _explain_unchecked_risk(result: Assessment) -> str:
    patient = result.patient
    if result.rld.area_cm2 is None:
        return "it needs the RLD area, and the image has no trustworthy scale."
    if patient and patient.pregnant:
        return "the formulas do not apply in pregnancy."
    if patient is None or patient.age_years is None:
        return "it needs the patient's age" + (
            " and weight." if patient is None or patient.weight_kg is None else "."
        )
    if result.volume is not None:
        return "it needs the patient's weight."
    return (
        "no formula applies at this age."
        if estimate_volume(result.rld.area_cm2, patient) is None
        else "the formula may understate the volume in this exam."
    )
