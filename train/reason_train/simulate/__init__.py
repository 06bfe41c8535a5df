"""Simulated gastric B-mode exams with known contours, scale and volume."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reason_train.simulate.dataset import write_dataset
    from reason_train.simulate.dicom import to_dicom
    from reason_train.simulate.scanner import Frame, render, render_loop
    from reason_train.simulate.subject import Subject

__all__ = ["Frame", "Subject", "render", "render_loop", "to_dicom", "write_dataset"]

_MODULES_BY_NAME = {
    "Frame": "scanner",
    "Subject": "subject",
    "render": "scanner",
    "render_loop": "scanner",
    "to_dicom": "dicom",
    "write_dataset": "dataset",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `reason-train --help` does not import NumPy."""
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
