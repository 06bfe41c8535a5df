from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reason_sdk import ContentClass, ReasonError
from reason_sdk.inputs.table import Exam
from reason_train.data.split import create_split
from reason_train.settings import resolve_settings

IMAGE_PATH = Path("image.png")


def create_exam(patient, label=ContentClass.I, has_mask=True):
    return Exam(2, f"p{patient}", "e", IMAGE_PATH, IMAGE_PATH, IMAGE_PATH if has_mask else None, None, label)


extra_rows = st.lists(
    st.builds(create_exam, st.integers(0, 40), st.sampled_from([*ContentClass, None]), st.booleans())
)


@settings(derandomize=True, deadline=None, database=None)
@given(extra_rows, st.integers(0, 1000), st.sampled_from([0, 2, 5]), st.floats(0.01, 1), st.randoms())
def test_split_parts_are_disjoint_and_complete(rows, seed, folds, fraction, random):
    exams = [create_exam(patient) for patient in range(10)] + rows
    test_patient_ids = []
    for fold in range(max(folds, 1)):
        fold_settings = resolve_settings(
            "quick", [f"seed={seed}", f"folds={folds}", f"fold={fold}", f"labelled_fraction={fraction}"]
        )
        split = create_split(exams, fold_settings)
        assert sorted(split.train + split.validation + split.test) == sorted(
            {row.patient_id for row in exams}
        )
        assert split.labelled and set(split.labelled) <= set(split.train)
        assert split == create_split(random.sample(exams, len(exams)), fold_settings)
        test_patient_ids += split.test
    if folds:
        assert sorted(test_patient_ids) == sorted({row.patient_id for row in exams if row.label})


def test_split_is_7_2_1_and_stratifies_masks():
    split = create_split(
        [create_exam(patient, has_mask=patient < 10) for patient in range(100)], resolve_settings("quick")
    )
    parts = split.train, split.validation, split.test
    assert [len(part) for part in parts] == [70, 20, 10]
    assert [sum(int(patient[1:]) < 10 for patient in part) for part in parts] == [7, 2, 1]


def test_labeled_fraction_is_relative_to_training_patients():
    assert (
        len(
            create_split([create_exam(patient) for patient in range(100)], resolve_settings("paper")).labelled
        )
        == 7
    )


@pytest.mark.parametrize(
    ("exams", "cause"),
    [
        ([create_exam(1), create_exam(2)], "too few"),
        ([create_exam(n, has_mask=False) for n in range(10)], "No training patient has a mask"),
    ],
)
def test_unsplittable_table_error_names_cause(exams, cause):
    with pytest.raises(ReasonError, match=cause):
        create_split(exams, resolve_settings("quick"))
