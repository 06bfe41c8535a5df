"""A directory of simulated exams, with its exam table."""

import csv
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from tqdm import trange

from reason_sdk._utils.files import StrPath, check_overwrite_allowed, write_atomically
from reason_sdk.core.enums import View
from reason_sdk.errors import InputError
from reason_train.simulate.dicom import to_dicom
from reason_train.simulate.scanner import Frame, render
from reason_train.simulate.subject import Subject

TABLE_FILE = "exams.csv"
MARKER_FILE = "SIMULATED.txt"
MAX_PATIENT_COUNT = 1_000_000


def write_dataset(
    out: StrPath,
    patients: int,
    *,
    seed: int = 0,
    shape: tuple[int, int] = (240, 320),
    format: str = "png",
    masks: str = "png",
    text: bool = False,
    varied: bool = False,
    force: bool = False,
) -> Path:
    """Write one simulated exam per patient, with masks and an exam table, atomically.

    Args:
        out: The directory to create.
        patients: The number of patients, from 1 to 1,000,000.
        seed: A non-negative random seed. Datasets with different seeds have no patient in common.
        shape: Each frame's (height, width) in pixels.
        format: The image format: "png" or "dicom".
        masks: The mask format: "png" or "labelme".
        text: Whether to burn in labels and a depth ruler. It is ignored if `varied` is set.
        varied: Whether to randomize the scanner per patient: frames up to 2.5 times `shape`, depths within
            30% of the default, and burned-in text with probability 0.5.
        force: Whether to replace a simulated dataset at `out`. Any other directory is never replaced.

    Returns:
        The path of the exam table.

    Raises:
        InputError: An argument is out of range, or `out` exists and cannot be replaced.
    """
    if not 1 <= patients <= MAX_PATIENT_COUNT or seed < 0:
        raise InputError(
            f"patients={patients} must be from 1 to {MAX_PATIENT_COUNT:,}, and seed={seed} at least 0."
        )
    if format not in ("png", "dicom") or masks not in ("png", "labelme"):
        raise InputError(
            f"format={format!r} must be png or dicom, and masks={masks!r} must be png or labelme."
        )
    check_overwrite_allowed(out, force, MARKER_FILE)
    with write_atomically(out, force=force) as output_directory:
        (output_directory / "images").mkdir(parents=True)
        (output_directory / "masks").mkdir()
        (output_directory / MARKER_FILE).write_text(
            f"Simulated exams, from seed {seed}. No patient was scanned.\n"
        )
        rows = []
        for index in trange(patients, desc="Simulating", unit="patient", disable=None, leave=False):
            subject = Subject.random(seed * MAX_PATIENT_COUNT + index)
            frames = (
                _render_varied_views(subject, shape)
                if varied
                else {view: render(subject, view, shape=shape, text=text) for view in View}
            )
            rows.append(_write_exam(output_directory, subject, frames, format, masks))
        with (output_directory / TABLE_FILE).open("w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return Path(out) / TABLE_FILE


def _render_varied_views(subject: Subject, shape: tuple[int, int]) -> dict[View, Frame]:
    uniform = np.random.default_rng([subject.seed, 6]).uniform
    scale_factor, text = 2.5 ** uniform(0, 1), uniform(0, 1) < 0.5
    shape = round(shape[0] * scale_factor), round(shape[1] * scale_factor * uniform(0.9, 1.1))
    depths = {view: render(subject, view, shape=(32, 32)).depth_cm * uniform(0.7, 1.3) for view in View}
    return {view: render(subject, view, shape=shape, depth_cm=depths[view], text=text) for view in View}


def _write_exam(
    output_directory: Path, subject: Subject, frames: dict[View, Frame], image_format: str, mask_format: str
) -> dict[str, Any]:
    """Write the images and masks of one exam, and return its table row."""
    row: dict[str, Any] = {
        "patient_id": subject.patient_id,
        "exam_id": f"{subject.patient_id}-1",
        "label": subject.content_class.value,
        "volume_ml": subject.volume_ml,
        "age_years": subject.age_years,
        "weight_kg": subject.weight_kg,
    }
    for view, frame in frames.items():
        file_stem = f"{subject.patient_id}_{view}"
        image_path = f"images/{file_stem}.{'dcm' if image_format == 'dicom' else 'png'}"
        mask_path = f"masks/{file_stem}.{'json' if mask_format == 'labelme' else 'png'}"
        if image_format == "dicom":
            to_dicom(subject, view, frame).save_as(output_directory / image_path, enforce_file_format=True)
        else:
            Image.fromarray(frame.pixels).save(output_directory / image_path, compress_level=1)
        if mask_format == "labelme":
            (output_directory / mask_path).write_text(
                json.dumps(_create_labelme_annotation(frame, f"../{image_path}")), encoding="utf-8"
            )
        else:
            Image.fromarray(frame.mask * np.uint8(255)).save(output_directory / mask_path)
        row |= {
            view.value: image_path,
            f"{view}_mask": mask_path,
            f"{view}_spacing_cm": f"{frame.spacing_cm[0]:.6f}",
        }
    return row


def _create_labelme_annotation(frame: Frame, image_path: str) -> dict[str, Any]:
    height, width = frame.pixels.shape
    # Labelme includes the pixels under an outline, so the outline runs through the mask's border pixels.
    borders, _ = cv2.findContours(frame.mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    shapes = [
        {"label": "antrum", "points": border[:, 0].tolist(), "shape_type": "polygon", "flags": {}}
        for border in borders
        if len(border) >= 3
    ]
    return {
        "version": "5.5.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
