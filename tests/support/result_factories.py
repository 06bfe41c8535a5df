"""Results with known geometry, built without a model."""

from dataclasses import replace

import numpy as np

from reason_sdk.clinical.content import parse_content_finding
from reason_sdk.clinical.volume import estimate_volume
from reason_sdk.clinical.warnings import collect_warnings
from reason_sdk.core.contour import measure_contour
from reason_sdk.core.enums import Cause, ContentClass, ContentType, View
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.preprocessing.resampling import resample
from reason_sdk.results import Assessment, Reason, Runtime, ViewResult


def create_runtime(demo=False):
    return Runtime("handmade", "cpu", "none", "fp32", "0123456789abcdef", "0.1.0", demo)


def create_view_result(
    view, *, radius=40.0, spacing=(0.04, 0.04), cause=None, frame=None, demo=False, **fields
):
    """Create a result whose contour is a circle in cm, with a radius of `radius` columns."""
    if frame is None:
        frame = np.random.default_rng(list(View).index(view)).integers(40, 120, (240, 320), np.uint8)
    height, width = frame.shape
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    aspect_ratio = spacing[1] / spacing[0] if spacing else 1
    contour = np.stack(
        [width / 2 + radius * np.cos(angles), height / 2 + radius * aspect_ratio * np.sin(angles)], 1
    )
    area, *diameters = measure_contour(contour, spacing or (1, 1))
    is_measured = spacing and not cause
    box = (10, 10, width - 11, height - 11)
    defaults = {
        "view": view,
        "runtime": create_runtime(demo),
        "reasons": (Reason(view, cause),) if cause else (),
        "contour": contour.astype(np.float32),
        "spacing_cm": spacing,
        "area_cm2": area if is_measured else None,
        "diameters_cm": tuple(diameters) if is_measured else None,
        "shape": frame.shape,
        "scan_area": ScanArea(box, np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])),
        "logits": np.zeros((32, 32), np.float32),
        "branch_probabilities": np.array([0.2, 0.7, 0.1], np.float32),
        "normalized_size": (0.1, 0.3),
        "image": resample(frame, box, 32),
        "frame": frame,
    }
    return ViewResult(**defaults | fields)


def create_uninferred_result(view, cause, *, has_scan_area, is_on_gpu=False, **fields):
    """Create the result of a frame that failed a check before inference: no image, logits or contour."""
    result = create_view_result(view, cause=cause, **fields)
    return replace(
        result,
        contour=np.empty((0, 2), np.float32),
        scan_area=result.scan_area if has_scan_area else None,
        frame=None if is_on_gpu else result.frame,
        image=None,
        logits=None,
        branch_probabilities=None,
        normalized_size=(0.0, 0.0),
    )


def create_assessment(
    rld=None,
    sup=None,
    *,
    probabilities=(0.2, 0.7, 0.1),
    patient=None,
    demo=False,
    has_sup=True,
    content_type=None,
    exam_cause=None,
):
    rld = rld or create_view_result(View.RLD)
    sup = (sup or create_view_result(View.SUP, radius=25)) if has_sup else None
    content = parse_content_finding(content_type)
    volume = estimate_volume(rld.area_cm2, patient)
    if content.exam is ContentType.SOLID:
        exam_cause, volume = Cause.SOLID_CONTENT, None
    reasons = (Reason(View.RLD, exam_cause),) if exam_cause else ()
    reasons += rld.reasons + (sup.reasons if sup else (Reason(View.SUP, Cause.MISSING_VIEW),))
    result = Assessment(
        content_class=None if reasons else list(ContentClass)[np.argmax(probabilities)],
        probabilities=None if reasons else probabilities,
        reasons=reasons,
        rld=rld,
        sup=sup,
        volume=volume,
        patient=patient,
        runtime=create_runtime(demo),
        content_type=content.exam,
        perlas_grade=content.perlas_grade,
    )
    return replace(result, warnings=collect_warnings(result, content))
