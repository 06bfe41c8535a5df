"""Patient-level splits: each patient belongs to exactly one part."""

from collections.abc import Sequence

import numpy as np

from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam
from reason_sdk.model.manifest import StoredStruct
from reason_train.settings import Settings

# Round-robin assignment to parts (0 train, 1 validation, 2 test), in the ratios 7:2:1 and 4:1.
HOLDOUT_ASSIGNMENT_CYCLE = (0, 1, 2, 0, 0, 0, 1, 0, 0, 0)
FOLD_ASSIGNMENT_CYCLE = (0, 1, 0, 0, 0)


class Split(StoredStruct, frozen=True):
    """Patient IDs by part. The field names are keys of run.json."""

    train: list[str]
    validation: list[str]
    test: list[str]
    labelled: list[str]
    """The training patients whose masks are used."""


def create_split(exams: Sequence[Exam], settings: Settings) -> Split:
    """Split the patients, stratified by mask availability and by class."""
    patients_with_masks = {exam.patient_id for exam in exams if exam.rld_mask or exam.sup_mask}
    class_ranks: dict[str, list[int]] = {}
    for exam in exams:
        class_ranks.setdefault(exam.patient_id, []).extend([exam.label.rank] if exam.label else [])
    generator = np.random.default_rng(settings.seed)
    shuffled = [str(patient) for patient in generator.permutation(sorted(class_ranks))]
    # Patients with no class go to the training part, where only the segmenter uses them.
    parts: list[list[str]] = [[patient for patient in shuffled if not class_ranks[patient]], [], []]
    patients_with_class = [patient for patient in shuffled if class_ranks[patient]]
    patients_with_class.sort(
        key=lambda patient: (patient not in patients_with_masks, np.mean(class_ranks[patient]))
    )
    if settings.folds:
        parts[2] = patients_with_class[settings.fold :: settings.folds]
        patients_with_class = [
            patient
            for index, patient in enumerate(patients_with_class)
            if index % settings.folds != settings.fold
        ]
    cycle = FOLD_ASSIGNMENT_CYCLE if settings.folds else HOLDOUT_ASSIGNMENT_CYCLE
    for index, patient in enumerate(patients_with_class):
        parts[cycle[index % len(cycle)]].append(patient)
    train, validation, test = (sorted(part) for part in parts)
    if not (validation and test):
        raise InputError(
            f"Only {sum(map(bool, class_ranks.values()))} patients have a label: too few to split."
        )
    candidates = [str(patient) for patient in generator.permutation(train) if patient in patients_with_masks]
    if not candidates:
        raise InputError("No training patient has a mask. Fill in rld_mask and sup_mask for some exams.")
    requested_count = max(1, round(settings.labelled_fraction * len(train)))
    return Split(train, validation, test, sorted(candidates[:requested_count]))
