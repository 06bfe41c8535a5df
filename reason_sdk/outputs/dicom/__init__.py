"""DICOM output: an assessment as objects in its source's study. Requires the `dicom` extra."""

from contextlib import ExitStack
from pathlib import Path

from reason_sdk._utils.files import StrPath, check_overwrite_allowed, write_atomically
from reason_sdk._utils.imports import import_optional_dependency
from reason_sdk.results import Assessment


def write_dicom(result: Assessment, output_directory: StrPath, force: bool = False) -> list[Path]:
    """Write the report, the overlay, and a segmentation of each assessed single-frame view.

    Args:
        result: An assessment whose views were read from DICOM.
        output_directory: Created if missing. Files with other names in it are not modified.
        force: Overwrite a previous result, and delete its segmentations that this result lacks.

    Returns:
        The paths of the files written.

    Raises:
        InputError: A source is not DICOM or lacks a UID, or an output exists and `force` is false.
        OutputError: A file cannot be written.
        MissingExtraError: The `dicom` extra is not installed.
    """
    import_optional_dependency("highdicom", "dicom")
    from reason_sdk.outputs.dicom.images import build_secondary_capture, build_segmentation
    from reason_sdk.outputs.dicom.report import build_report

    dataset_by_path = {
        Path(output_directory, "report.dcm"): build_report(result),
        Path(output_directory, "overlay.dcm"): build_secondary_capture(result),
        Path(output_directory, "segmentation_rld.dcm"): build_segmentation(result, result.rld),
        Path(output_directory, "segmentation_sup.dcm"): build_segmentation(result, result.sup),
    }
    with ExitStack() as pending_writes:
        for path, dataset in dataset_by_path.items():
            check_overwrite_allowed(path, force)
            if dataset is not None:
                dataset.save_as(
                    pending_writes.enter_context(write_atomically(path, force=force)),
                    enforce_file_format=True,
                )
        # Delete a previous exam's segmentation, which would otherwise be sent with this report.
        for path in (path for path, dataset in dataset_by_path.items() if dataset is None):
            path.unlink(missing_ok=True)
    return [path for path, dataset in dataset_by_path.items() if dataset is not None]
