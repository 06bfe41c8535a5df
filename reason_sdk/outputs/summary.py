"""The text summary of an assessment, in plain language for clinicians."""

from typing import NamedTuple

from reason_sdk.core.enums import CLASS_LIMITS_ML, Cause, ContentClass, ContentType, Severity, View
from reason_sdk.results import Assessment, ResultWarning, ViewResult, Volume

POSITION_NAMES = {View.RLD: "Right lateral decubitus", View.SUP: "Supine"}
CONTENT_TYPE_NAMES = {
    ContentType.EMPTY: "No content seen in the antrum",
    ContentType.CLEAR_FLUID: "Clear fluid",
    ContentType.SOLID: "Solid or thick content",
}
SEVERITY_LABELS = {
    Severity.HIGH_RISK: "Warning, HIGH RISK",
    Severity.CAUTION: "Warning",
    Severity.INFO: "Note",
}
CANNOT_ASSESS = "Cannot assess"
CAUSES_WITH_VALID_CONTOUR = (Cause.NO_SCALE, Cause.CORRECTION_NOT_GRADABLE)


class SummaryLine(NamedTuple):
    """A line of `describe`, and the severity that selects its style."""

    text: str
    severity: Severity = Severity.INFO


def describe(result: Assessment) -> list[str]:
    """Summarize an assessment for display.

    Args:
        result: The assessment, with or without a class.

    Returns:
        Lines of text: the headline, then the details, which include `result.warnings` in order.
        For the demo model, the last is `result.notice`.
    """
    return [line.text for line in build_summary_lines(result)]


def build_summary_lines(result: Assessment) -> list[SummaryLine]:
    """Summarize an assessment for a display that styles each line.

    Args:
        result: The assessment, with or without a class.

    Returns:
        The lines of `describe`, each with a severity.
    """
    warnings = [SummaryLine(_format_warning(warning), warning.severity) for warning in result.warnings]
    lines = [
        SummaryLine(format_headline(result), _get_headline_severity(result)),
        *(line for line in warnings if line.severity is Severity.HIGH_RISK),
        *(SummaryLine(reason.message) for reason in result.reasons),
        *map(SummaryLine, _format_findings(result)),
        *(line for line in warnings if line.severity is not Severity.HIGH_RISK),
    ]
    return [*lines, SummaryLine(result.notice, Severity.CAUTION)] if result.notice else lines


def format_headline(result: Assessment) -> str:
    if result.content_type is ContentType.SOLID:
        return f"{CONTENT_TYPE_NAMES[ContentType.SOLID]}: high risk at any volume"
    if result.content_class is None:
        return "High risk, although no class can be given" if result.is_high_risk else CANNOT_ASSESS
    return format_classes(*result.likely_classes)


def format_classes(*classes: ContentClass) -> str:
    """Name one class, or two in order of volume, with the volume range that they cover."""
    lower_limit_ml, upper_limit_ml = CLASS_LIMITS_ML
    merged_ranges: dict[tuple[ContentClass, ...], str] = {
        (ContentClass.I, ContentClass.II): f"up to {upper_limit_ml:g} mL",
        (ContentClass.II, ContentClass.III): f"over {lower_limit_ml:g} mL",
    }
    volume_range = merged_ranges.get(classes) or " or ".join(grade.volume_range for grade in classes)
    return f"Class {' or '.join(classes)}: {volume_range} of fluid"


def has_valid_contour(view: ViewResult) -> bool:
    """Whether outputs show `view.contour`: no abstention cause puts the contour itself in doubt."""
    return len(view.contour) > 0 and all(reason.cause in CAUSES_WITH_VALID_CONTOUR for reason in view.reasons)


def _get_headline_severity(result: Assessment) -> Severity:
    if result.is_high_risk:
        return Severity.HIGH_RISK
    return Severity.INFO if len(result.likely_classes) == 1 else Severity.CAUTION


def _format_warning(warning: ResultWarning) -> str:
    return f"{SEVERITY_LABELS[warning.severity]}: {warning.message} [{warning.code}]"


def _format_findings(result: Assessment) -> list[str]:
    lines = []
    if result.probabilities is not None:
        percentages = zip(ContentClass, map(_format_probability, result.probabilities), strict=True)
        lines.append("Probabilities: " + ", ".join(f"{name} {text}" for name, text in percentages))
    if result.content_type is not None:
        lines.append(f"Operator's finding: {CONTENT_TYPE_NAMES[result.content_type].lower()}")
    if result.perlas_grade is not None:
        lines.append(f"Perlas grade {result.perlas_grade}, from the operator's findings")
    lines += [_format_measurements(view) for view in result.views if has_valid_contour(view)]
    if result.volume:
        lines.append(_format_volume(result.volume))
    if values := _format_values_used(result):
        lines.append("Values used: " + ", ".join(values))
    return lines


def _format_probability(probability: float) -> str:
    """Format as a percentage that never rounds to 0% or 100%."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def _format_measurements(view: ViewResult) -> str:
    if view.area_cm2 is None or view.diameters_cm is None:
        parts = ["not measured, because the image has no trustworthy scale"]
    else:
        length, width = view.diameters_cm
        parts = [f"area {view.area_cm2:.1f} cm2", f"diameters {length:.1f} x {width:.1f} cm"]
    if view.corrected:
        parts.append("outline corrected by the operator")
    if len(view.frames_used) > 1:
        parts.append("mean of frames " + "/".join(map(str, view.frames_used)) + " (the first is 0)")
    if view.area_spread is not None:
        parts.append(f"spread {view.area_spread:.0%}")
    return f"{view.view.name} antrum: " + ", ".join(parts)


def _format_volume(volume: Volume) -> str:
    per_kg_text = "" if volume.ml_per_kg is None else f", {volume.ml_per_kg:.2f} mL/kg"
    return f"Volume by the {volume.formula} formula: {volume.ml:.0f} mL{per_kg_text}"


def _format_values_used(result: Assessment) -> list[str]:
    """The inputs of the volume. Without a volume, the patient's values can still explain an abstention."""
    values = []
    if source := result.volume or result.patient:
        if source.age_years is not None:
            values.append(f"age {round(float(source.age_years), 2):g} years")
        if source.weight_kg is not None:
            values.append(f"weight {round(float(source.weight_kg), 2):g} kg")
        elif result.volume:
            values.append("weight not given")
    if result.patient and result.patient.pregnant:
        values.append("pregnant")
    if result.volume:
        values.append(f"high-risk threshold {result.volume.threshold_ml_per_kg:g} mL/kg")
    return values
