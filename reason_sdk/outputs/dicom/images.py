"""DICOM image objects: a single frame's segmentation, and a secondary capture of the overlay."""

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes

from reason_sdk.core.enums import View
from reason_sdk.outputs.dicom.identity import PRODUCT_NAME, build_series_arguments, format_version
from reason_sdk.outputs.dicom.private_codes import ANTRUM_CODE
from reason_sdk.outputs.dicom.source import build_source_dataset, restore_source_attributes
from reason_sdk.outputs.overlay import render_overlay
from reason_sdk.outputs.summary import describe, has_valid_contour
from reason_sdk.results import Assessment, ViewResult

OVERLAY_SERIES_NUMBER = 9002
SEGMENTATION_SERIES_NUMBERS = {View.RLD: 9003, View.SUP: 9004}


def build_segmentation(result: Assessment, view: ViewResult | None) -> Dataset | None:
    """Return None unless `view` is one frame with a valid contour. A cine's contour is only in the report."""
    if view is None or not has_valid_contour(view):
        return None
    source = build_source_dataset(view)
    if "NumberOfFrames" in source:
        return None
    algorithm = hd.AlgorithmIdentificationSequence(
        PRODUCT_NAME, codes.DCM.ArtificialIntelligence, format_version(result.runtime)
    )
    segment = hd.seg.SegmentDescription(
        segment_number=1,
        segment_label=f"{ANTRUM_CODE.meaning}, {view.view.name}",
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=codes.SCT.Stomach,
        algorithm_type="SEMIAUTOMATIC" if view.corrected else "AUTOMATIC",
        algorithm_identification=algorithm,
    )
    dataset = hd.seg.Segmentation(
        [source],
        view.mask,
        "BINARY",
        [segment],
        content_label=f"ANTRUM_{view.view.name}",
        content_description=result.notice,
        omit_empty_frames=False,
        **build_series_arguments(result, SEGMENTATION_SERIES_NUMBERS[view.view], f"antrum {view.view.name}"),
    )
    return _finalize_dataset(dataset, result, view)


def build_secondary_capture(result: Assessment) -> Dataset:
    source = build_source_dataset(result.rld)
    dataset = hd.sc.SCImage.from_ref_dataset(
        source,
        render_overlay(result),
        "RGB",
        coordinate_system="PATIENT",
        patient_orientation=("F", "P"),  # Required by highdicom, but unknown: cleared on finalization.
        **build_series_arguments(result, OVERLAY_SERIES_NUMBER, "overlay"),
    )
    dataset.copy_patient_and_study_information(source)
    dataset.BodyPartExamined = "STOMACH"
    dataset.ConversionType = "WSD"
    dataset.BurnedInAnnotation = "YES"  # The scanner's own text can lie inside the scan area.
    return _finalize_dataset(dataset, result, result.rld)


def _finalize_dataset(dataset: Dataset, result: Assessment, view: ViewResult) -> Dataset:
    dataset.PatientOrientation = None
    dataset.ImageComments = "\r\n".join(describe(result))
    return restore_source_attributes(dataset, view)
