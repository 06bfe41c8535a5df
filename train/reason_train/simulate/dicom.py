"""Encoding of simulated frames as an ultrasound DICOM dataset."""

import hashlib
from collections.abc import Iterable

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import DSfloat

from reason_sdk.core.enums import View
from reason_sdk.errors import InputError
from reason_train.simulate.scanner import Frame
from reason_train.simulate.subject import Subject


def to_dicom(subject: Subject, view: View | str, frames: Frame | Iterable[Frame]) -> Dataset:
    """Encode one frame as an ultrasound image, or several as a multi-frame image.

    Args:
        subject: The patient, who determines the demographics and the study's UID.
        view: "rld" or "sup", which determines the series.
        frames: One frame, or a cine loop's frames at a constant interval.

    Returns:
        The dataset. Write it with `.save_as(path, enforce_file_format=True)`.

    Raises:
        InputError: `frames` is empty, or its frames differ in shape or `spacing_cm`.
        ValueError: `view` is not a view.
    """
    frame_list = [frames] if isinstance(frames, Frame) else list(frames)
    if len({(frame.pixels.shape, frame.spacing_cm) for frame in frame_list}) != 1:
        raise InputError(
            "frames must contain at least one frame, and all must have equal shape and spacing_cm."
        )
    first_frame, view = frame_list[0], View(view)
    pixels = b"".join(frame.pixels.tobytes() for frame in frame_list)

    def create_uid(*parts: str) -> uid.UID:
        return uid.generate_uid(entropy_srcs=[repr(subject), *parts])

    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = (
        uid.UltrasoundMultiFrameImageStorage if len(frame_list) > 1 else uid.UltrasoundImageStorage
    )
    dataset.SOPInstanceUID = create_uid(view, hashlib.sha256(pixels).hexdigest())
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = create_uid(), create_uid(view)
    dataset.PatientName, dataset.PatientID = "SIMULATED^NOT A PATIENT", subject.patient_id
    dataset.PatientAge, dataset.PatientWeight = f"{subject.age_years:03.0f}Y", subject.weight_kg
    dataset.PatientBirthDate = dataset.PatientSex = dataset.ReferringPhysicianName = (
        dataset.AccessionNumber
    ) = ""
    dataset.StudyDate = dataset.ContentDate = "20000101"
    dataset.StudyTime = dataset.ContentTime = "120000"
    dataset.StudyID, dataset.SeriesNumber, dataset.InstanceNumber = "SIMULATED", list(View).index(view) + 1, 1
    dataset.Modality, dataset.Manufacturer, dataset.BodyPartExamined = "US", "REASON simulator", "STOMACH"
    dataset.SeriesDescription = f"Simulated antrum, {view.name}"
    dataset.ImageType, dataset.PatientOrientation = ["DERIVED", "PRIMARY", "ABDOMINAL", "0001"], ""
    dataset.SequenceOfUltrasoundRegions = [_create_region_item(first_frame)]
    dataset.Rows, dataset.Columns = first_frame.pixels.shape
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation, dataset.PixelRepresentation = (
        1,
        "MONOCHROME2",
        0,
    )
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8, 8, 7
    aspect = round(1000 * first_frame.spacing_cm[0] / first_frame.spacing_cm[1])
    if aspect != 1000:
        dataset.PixelAspectRatio = [aspect, 1000]
    if len(frame_list) > 1:
        dataset.NumberOfFrames = len(frame_list)
        dataset.FrameTime = DSfloat(
            round(1000 * (frame_list[1].time_s - first_frame.time_s), 6), auto_format=True
        )
        dataset.FrameIncrementPointer = dataset["FrameTime"].tag
    dataset.add_new("PixelData", "OB", pixels)
    return dataset


def _create_region_item(frame: Frame) -> Dataset:
    region = Dataset()
    region.RegionSpatialFormat, region.RegionDataType, region.RegionFlags = 1, 1, 0  # 2D tissue.
    region.RegionLocationMinX0, region.RegionLocationMinY0 = frame.region[:2]
    region.RegionLocationMaxX1, region.RegionLocationMaxY1 = frame.region[2:]
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3  # cm.
    region.PhysicalDeltaY, region.PhysicalDeltaX = frame.spacing_cm
    return region
