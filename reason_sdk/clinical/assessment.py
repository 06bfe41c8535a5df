"""Combines the views into an Assessment: the class, the volume, the reasons and the warnings."""

from dataclasses import replace

from reason_sdk.clinical.abstention import AbstentionPolicy
from reason_sdk.clinical.content import Content
from reason_sdk.clinical.grading import (
    compute_class_probabilities,
    compute_contour_probabilities,
    has_major_correction,
)
from reason_sdk.clinical.volume import estimate_volume
from reason_sdk.clinical.warnings import collect_warnings
from reason_sdk.core.enums import CONTENT_CLASSES, Cause, ContentClass, ContentType
from reason_sdk.core.patient import Patient
from reason_sdk.results import Assessment, Reason, Runtime, ViewResult

_CAUSES_THAT_INVALIDATE_VOLUME = (Cause.SOLID_CONTENT, Cause.UNFAMILIAR_LUMEN, Cause.VIEWS_SWAPPED)


def assess_views(
    rld: ViewResult,
    sup: ViewResult | None,
    patient: Patient | None,
    content: Content,
    policy: AbstentionPolicy,
    high_risk_ml_per_kg: float,
    runtime: Runtime,
) -> Assessment:
    reasons = policy.check_exam(rld, sup, patient, is_solid=content.exam is ContentType.SOLID)
    volume = estimate_volume(rld.area_cm2, patient, high_risk_ml_per_kg)
    if any(reason.cause in _CAUSES_THAT_INVALIDATE_VOLUME for reason in reasons):
        volume = None
    content_class, probabilities = None, None
    if sup is not None and not reasons:
        if corrected := [view for view in (rld, sup) if has_major_correction(view)]:
            values = compute_contour_probabilities(rld, sup, policy.config)
        else:
            values = compute_class_probabilities(rld, sup, policy.config)
        if values is None:
            reasons = [Reason(view.view, Cause.CORRECTION_NOT_GRADABLE) for view in corrected]
        else:
            most_likely = CONTENT_CLASSES[values.argmax()]
            reasons = policy.check_class(most_likely, volume.ml if volume else None)
            if not reasons:
                content_class, probabilities = most_likely, tuple(values.tolist())
            elif most_likely is ContentClass.III:
                volume = None  # The volume is the lower of the two contradictory estimates.
    result = Assessment(
        content_class=content_class,
        probabilities=probabilities,
        reasons=tuple(reasons),
        rld=rld,
        sup=sup,
        volume=volume,
        patient=patient,
        runtime=runtime,
        content_type=content.exam,
        perlas_grade=content.perlas_grade,
    )
    return replace(result, warnings=collect_warnings(result, content))
