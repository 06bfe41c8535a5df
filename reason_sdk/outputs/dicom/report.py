"""The TID 1500 measurement report: one group for the exam, and one for each view."""

import math
import uuid
from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from reason_sdk.core.enums import ContentClass, View
from reason_sdk.outputs.dicom.identity import PRODUCT_NAME, build_series_arguments, format_version
from reason_sdk.outputs.dicom.private_codes import (
    ANTRUM_CODE,
    CAUSE_CODES,
    CONTENT_TYPE_CODES,
    SEVERITY_CODES,
    WARNING_CODES,
    create_private_code,
)
from reason_sdk.outputs.dicom.source import build_source_dataset, restore_source_attributes
from reason_sdk.outputs.summary import CANNOT_ASSESS, describe, format_classes, has_valid_contour
from reason_sdk.results import EXAM_CAUSES, Assessment, Reason, ResultWarning, Runtime, ViewResult, Volume

POSITION_CODES = {View.RLD: codes.SCT.RightLateralDecubitus, View.SUP: codes.SCT.Supine}
BODY_WEIGHT_CODE = Code("29463-7", "LN", "Body weight")
MAX_POLYLINE_POINT_COUNT = 8000  # Graphic Data holds 64 KiB.
REPORT_SERIES_NUMBER = 9001


def build_report(result: Assessment) -> Dataset:
    views = result.views
    sources = [build_source_dataset(view) for view in views]
    groups = [_build_exam_group(result, sources)]
    groups += [_build_view_group(result, view, source) for view, source in zip(views, sources, strict=True)]
    content = sr.MeasurementReport(
        _build_observation_context(result.runtime), codes.SCT.DiagnosticUltrasonography, groups
    )
    dataset = sr.ComprehensiveSR(
        sources, content, is_complete=True, **build_series_arguments(result, REPORT_SERIES_NUMBER, "report")
    )
    return restore_source_attributes(dataset, *views)


def _build_observation_context(runtime: Runtime) -> sr.ObservationContext:
    uid = hd.UID.from_uuid(str(uuid.uuid5(uuid.NAMESPACE_OID, format_version(runtime))))
    device = sr.DeviceObserverIdentifyingAttributes(uid, name=PRODUCT_NAME)
    return sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))


def _build_exam_group(result: Assessment, sources: Sequence[Dataset]) -> Any:
    measurements = [
        _build_measurement(
            create_private_code(f"PROBABILITY_{name}", f"Probability of class {name}"), value, "1", "no units"
        )
        for name, value in zip(ContentClass, result.probabilities or (), strict=False)
    ]
    if result.volume:
        measurements += _build_volume_measurements(result.volume)
    group = sr.MeasurementsAndQualitativeEvaluations(
        **_build_group_arguments("Gastric content", result.runtime),
        measurements=measurements,
        qualitative_evaluations=[
            *_build_exam_findings(result),
            *_build_reason_items(result, None),
            *map(_build_warning_item, result.warnings),
        ],
        source_images=[
            sr.SourceImageForMeasurementGroup(*_build_image_reference(source, view.frames_used))
            for view, source in zip(result.views, sources, strict=True)
        ],
    )
    group[0].ContentSequence.extend(
        sr.TextContentItem(codes.DCM.Comment, line, "CONTAINS") for line in describe(result)
    )
    return group


def _build_exam_findings(result: Assessment) -> list[sr.QualitativeEvaluation]:
    content_class, grade = result.content_class, result.perlas_grade
    class_code = (
        (f"CLASS_{content_class}", format_classes(content_class))
        if content_class
        else ("CANNOT_ASSESS", CANNOT_ASSESS)
    )
    findings = [_build_finding(("CLASS", "Gastric content class"), class_code)]
    if result.content_type is not None:
        findings.append(
            _build_finding(("CONTENT_TYPE", "Gastric content type"), CONTENT_TYPE_CODES[result.content_type])
        )
    if grade is not None:
        grade_code = (f"PERLAS_GRADE_{grade}", f"Perlas grade {grade}")
        findings.append(_build_finding(("PERLAS_GRADE", "Perlas grade"), grade_code))
    return findings


def _build_reason_items(result: Assessment, view: View | None) -> list[sr.QualitativeEvaluation]:
    """The reasons in the group of `view`. None selects the exam causes and those of a missing view."""
    given_views = [view_result.view for view_result in result.views]

    def get_group(reason: Reason) -> View | None:
        return reason.view if reason.view in given_views and reason.cause not in EXAM_CAUSES else None

    return [
        _build_finding(("REASON", "Reason for no assessment"), CAUSE_CODES[reason.cause])
        for reason in result.reasons
        if get_group(reason) is view
    ]


def _build_warning_item(warning: ResultWarning) -> sr.QualitativeEvaluation:
    finding = _build_finding(("WARNING", "Warning"), WARNING_CODES[warning.code])
    severity_code = create_private_code(*SEVERITY_CODES[warning.severity])
    finding[0].ContentSequence = [
        sr.CodeContentItem(create_private_code("SEVERITY", "Severity"), severity_code, "HAS CONCEPT MOD"),
        sr.TextContentItem(create_private_code("MESSAGE", "Message"), warning.message, "HAS CONCEPT MOD"),
    ]
    return finding


def _build_finding(name: tuple[str, str], value: tuple[str, str]) -> sr.QualitativeEvaluation:
    return sr.QualitativeEvaluation(create_private_code(*name), create_private_code(*value))


def _build_volume_measurements(volume: Volume) -> list[sr.Measurement]:
    formula_code = create_private_code(volume.formula.upper(), f"{volume.formula} formula")
    threshold_code = create_private_code("RISK_THRESHOLD", "High-risk threshold")
    measurements = [
        _build_measurement(codes.SCT.Volume, volume.ml, "ml", method=formula_code),
        _build_measurement(codes.DCM.SubjectAge, volume.age_years, "a", "year"),
        _build_measurement(threshold_code, volume.threshold_ml_per_kg, "ml/kg"),
    ]
    if volume.weight_kg is not None and volume.ml_per_kg is not None:
        per_kg_code = create_private_code("VOLUME_PER_KG", "Volume per body weight")
        measurements += [
            _build_measurement(BODY_WEIGHT_CODE, volume.weight_kg, "kg"),
            _build_measurement(per_kg_code, volume.ml_per_kg, "ml/kg", method=formula_code),
        ]
    return measurements


def _build_view_group(result: Assessment, view: ViewResult, source: Dataset) -> Any:
    position = sr.QualitativeEvaluation(codes.DCM.PatientOrientationModifier, POSITION_CODES[view.view])
    group_arguments: dict[str, Any] = _build_group_arguments(
        f"{ANTRUM_CODE.meaning}, {view.view.name}", view.runtime
    ) | {
        "finding_type": ANTRUM_CODE,
        "qualitative_evaluations": [position, *_build_reason_items(result, view.view)],
    }
    frame_reference = _build_image_reference(source, [view.frame_index])
    if not has_valid_contour(view):
        image = sr.SourceImageForMeasurementGroup(*frame_reference)
        return sr.MeasurementsAndQualitativeEvaluations(source_images=[image], **group_arguments)
    # DICOM puts (0, 0) at the first pixel's corner, and closes a polyline by repeating its first point.
    points = view.contour[:: math.ceil(len(view.contour) / MAX_POLYLINE_POINT_COUNT)] + 0.5
    polyline = np.vstack([points, points[:1]]).clip(0, view.shape[::-1])
    region = sr.ImageRegion("POLYLINE", polyline, sr.SourceImageForRegion(*frame_reference))
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        referenced_region=region, measurements=_build_size_measurements(view, source), **group_arguments
    )


def _build_size_measurements(view: ViewResult, source: Dataset) -> list[sr.Measurement]:
    if view.area_cm2 is None or view.diameters_cm is None:
        return []
    measurement_arguments: dict[str, Any] = {
        "derivation": codes.SCT.Mean if len(view.frames_used) > 1 else None,
        "method": create_private_code("CORRECTED", "Outline corrected by the operator")
        if view.corrected
        else None,
        "referenced_images": [
            sr.SourceImageForMeasurement(*_build_image_reference(source, view.frames_used))
        ],
    }
    return [
        _build_measurement(codes.SCT.Area, view.area_cm2, "cm2", **measurement_arguments),
        _build_measurement(codes.SCT.LongAxis, view.diameters_cm[0], "cm", **measurement_arguments),
        _build_measurement(codes.SCT.ShortAxis, view.diameters_cm[1], "cm", **measurement_arguments),
    ]


def _build_group_arguments(name: str, runtime: Runtime) -> dict[str, Any]:
    return {
        "tracking_identifier": sr.TrackingIdentifier(hd.UID(), name),
        "algorithm_id": sr.AlgorithmIdentification(
            PRODUCT_NAME, format_version(runtime), [f"{runtime.backend}, {runtime.precision}"]
        ),
        "finding_sites": [sr.FindingSite(codes.SCT.Stomach)],
    }


def _build_measurement(
    name: Code, value: float, unit: str, unit_meaning: str = "", **measurement_arguments: Any
) -> sr.Measurement:
    return sr.Measurement(
        name, round(float(value), 4), Code(unit, "UCUM", unit_meaning or unit), **measurement_arguments
    )


def _build_image_reference(
    source: Dataset, frame_indices: Sequence[int]
) -> tuple[str, str, list[int] | None]:
    """DICOM counts frames from 1, and forbids a frame number for a single-frame image."""
    frame_numbers = (
        [int(frame_index) + 1 for frame_index in frame_indices] if "NumberOfFrames" in source else None
    )
    return source.SOPClassUID, source.SOPInstanceUID, frame_numbers
