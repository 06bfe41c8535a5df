"""Exams decoded once, by the runtime's own readers, into tensors at the networks' size."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reason_sdk._utils.parallel import map_rows
from reason_sdk.core.enums import ContentClass, View
from reason_sdk.inputs.table import Exam
from reason_sdk.preprocessing.resampling import create_network_image, resample
from reason_train.data.validation import get_training_frame


@dataclass
class ExamTensors:
    """N exams. The second axis is the view: RLD, then SUP."""

    images: Tensor
    """(N, 2, S, S) uint8."""
    scan_area_masks: Tensor
    """(N, 2, S, S) uint8: the scan area."""
    masks: Tensor
    """(N, 2, S, S) uint8: the antrum's coverage of each pixel, from 0 to 255."""
    has_mask: Tensor
    """(N, 2) bool."""
    relative_spacing: Tensor
    """(N, 2, 2): a pixel's height and width, as fractions of the scan area's height."""
    spacing_cm: Tensor
    """(N, 2, 2): a pixel's height and width in cm; zero if the file has no pixel spacing."""
    targets: Tensor
    """(N, 3) class probabilities; all zero for an exam with no label."""

    @property
    def labeled_indices(self) -> Tensor:
        """The indices of the exams that have a label."""
        return self.targets.any(dim=1).nonzero()[:, 0]


def load_exams(
    exams: Sequence[Exam], size: int, mask_patient_ids: Collection[str], quiet: bool = False
) -> ExamTensors:
    """Read the exams, and the masks of the patients in `mask_patient_ids`."""

    def load_exam(exam: Exam) -> list[tuple[Any, ...]]:
        return [_load_view(exam, view, size, exam.patient_id in mask_patient_ids) for view in View]

    views = [
        view
        for pair in map_rows(load_exam, exams, desc="reading", disable=quiet, leave=False)
        for view in pair
    ]
    columns = [
        torch.from_numpy(np.stack(column)).unflatten(0, (-1, 2)) for column in zip(*views, strict=True)
    ]
    targets = [[float(exam.label is label) for label in ContentClass] for exam in exams]
    return ExamTensors(*columns, torch.tensor(targets))  # type: ignore[call-arg]


def _load_view(exam: Exam, view: View, size: int, with_mask: bool) -> tuple[Any, ...]:
    scan = exam.read_scan(view)
    frame, scan_area = get_training_frame(scan)
    scan_area_mask = scan_area.get_mask(size)
    mask = exam.read_mask(view, frame.shape) if with_mask else None
    coverage = (
        np.zeros_like(scan_area_mask) if mask is None else resample(mask * np.uint8(255), scan_area.box, size)
    )
    x0, y0, x1, y1 = scan_area.box
    spacing = (np.array([y1 - y0 + 1, x1 - x0 + 1]) * (scan.spacing_cm or 1) / size).astype(np.float32)
    spacing_cm = spacing * bool(scan.spacing_cm)
    return (
        create_network_image(frame, scan_area.box, scan_area_mask),
        scan_area_mask,
        coverage,
        mask is not None,
        spacing / spacing[0] / size,
        spacing_cm,
    )


def to_float_batch(pixels: Tensor, device: torch.device) -> Tensor:
    """uint8 images of any leading shape, as (B, 1, S, S) floats in [0, 1]."""
    return pixels.to(device).reshape(-1, 1, *pixels.shape[-2:]) / 255
