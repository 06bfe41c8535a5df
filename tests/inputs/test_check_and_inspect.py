"""`reason-train check` and `reason inspect`."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from reason_sdk.cli.main import main as reason
from reason_sdk.inputs.table import read_rows
from reason_sdk.preprocessing.scan_area import detect_scan_area
from reason_train.cli.main import main as reason_train
from reason_train.data import contact_sheet
from reason_train.data.validation import find_problems
from scan_files import create_dicom, create_region_item, encode_image, save_dicom
from synthetic_frames import create_small_frame

HEADER = "patient_id,rld,sup,rld_mask,label\n"
VALID_ROWS = "a,0.png,1.png,mask.png,I\nb,2.png,3.png,,II\nc,4.png,5.png,,III\n"


@pytest.fixture
def write_table(tmp_path):
    mask = np.zeros((96, 128), bool)
    mask[40:55, 55:75] = True
    images = {str(seed): create_small_frame(seed) for seed in range(14)}
    images |= {
        "copy": images["0"],
        "black": images["0"] * 0,
        "mask": mask,
        "small": mask[:64],
        "inverted": ~mask,
    }
    for name, pixels in (
        images | {"empty": mask & False, "outside": np.roll(mask, (-40, -55), (0, 1))}
    ).items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    for seed, patient_id in ((20, "X"), (21, "Y"), (22, "X")):
        save_dicom(create_dicom([create_small_frame(seed)], PatientID=patient_id), tmp_path / f"{seed}.dcm")
    save_dicom(create_dicom([create_small_frame(23)] * 2), tmp_path / "loop.dcm")

    def write_rows(rows):
        (tmp_path / "exams.csv").write_text(HEADER + rows)
        return str(tmp_path / "exams.csv")

    return write_rows


def test_check_reports_all_errors_in_one_run(write_table, capsys):
    rows = {
        "d,gone.png,6.png,lost.png,I": ["rld: Cannot read", "rld_mask: Cannot read"],
        "e,7.png,copy.png,small.png,I": ["The mask is 128 x 64", "row 2, under another patient"],
        "f,8.png,8.png,inverted.png,I": ["inverted", "is the rld view"],
        "g,9.png,black.png,outside.png,I": ["outside the scan", "no tissue"],
        "h,10.png,loop.dcm,,I": ["is a loop"],
        "i,20.dcm,21.dcm,,I": ["different patient IDs"],
        "l,13.png,,,I": ["sup is empty. Training requires both views"],
        "j,11.png,12.png,,V": ["label must be"],
    }
    path = write_table(VALID_ROWS + "\n".join(rows))
    expected = [
        (row_number, cause) for row_number, causes in enumerate(rows.values(), start=5) for cause in causes
    ]
    problems = find_problems(read_rows(path))
    for problem, (row_number, cause) in zip(problems, expected, strict=True):
        assert problem.startswith(f"row {row_number}")
        assert cause in problem
    assert reason_train(["check", path]) == 2
    assert "\n".join(problems) in capsys.readouterr().out


@pytest.mark.parametrize(("seed", "problem_count"), [(6, 0), (7, 1)])
@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_labelme_image_data_must_be_the_scan(write_table, tmp_path, image_format, seed, problem_count):
    annotation = {
        "shapes": [{"label": "antrum", "shape_type": "rectangle", "points": [[55, 40], [74, 54]]}],
        "imageData": base64.b64encode(encode_image(create_small_frame(seed), image_format)).decode(),
    }
    (tmp_path / "outline.json").write_text(json.dumps(annotation))
    problems = find_problems(read_rows(write_table(VALID_ROWS + "d,6.png,8.png,outline.json,I\n")))
    assert len(problems) == problem_count
    assert all(problem.startswith("row 5, rld_mask: The imageData") for problem in problems)


@pytest.mark.parametrize(
    ("image_path", "has_warning"), [("6.png", False), ("gone.png", False), ("7.png", True)]
)
def test_labelme_image_path_of_other_scan_is_warning(write_table, tmp_path, capsys, image_path, has_warning):
    shape = {"label": "antrum", "shape_type": "rectangle", "points": [[55, 40], [74, 54]]}
    (tmp_path / "outline.json").write_text(json.dumps({"shapes": [shape], "imagePath": image_path}))
    assert reason_train(["check", write_table(VALID_ROWS + "d,6.png,8.png,outline.json,I\n")]) == 0
    assert ("names another image" in capsys.readouterr().out) == has_warning


def test_mask_label_column_selects_antrum(write_table, tmp_path):
    pixels = np.zeros((96, 128), np.uint8)
    pixels[40:55, 55:75], pixels[60:80, 55:75] = 1, 2
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    (problem,) = find_problems(read_rows(write_table(VALID_ROWS)))
    assert "are 1, 2. Write the antrum's in the table's mask_label column" in problem
    (tmp_path / "exams.csv").write_text(
        HEADER.replace("\n", ",mask_label\n") + VALID_ROWS.replace("\n", ",1\n")
    )
    rows = read_rows(tmp_path / "exams.csv")
    assert find_problems(rows) == []
    assert np.array_equal(rows[0].read_mask("rld", pixels.shape), pixels == 1)


def test_check_reports_missing_classes_and_masks(write_table):
    problems = find_problems(read_rows(write_table("a,0.png,1.png,,I\nb,2.png,3.png,,III\n")))
    assert [problem.split(".")[0] for problem in problems] == [
        "table: No exam has class II",
        "table: No exam has a mask",
    ]


def test_check_succeeds_with_warnings(write_table, capsys):
    path = write_table(VALID_ROWS + "A,6.png,20.dcm,empty.png,\nk,22.dcm,7.png,,\nb,2.png,8.png,,\n")
    assert reason_train(["check", path]) == 0
    output = capsys.readouterr().out
    for text in (
        "mask is empty",
        "rows 2, 5: These have IDs",
        "rows 5, 6: These have different",
        "is in row 3",
    ):
        assert text in output


def test_contact_sheet_shows_contours_and_is_not_overwritten(write_table, tmp_path):
    command = ["check", write_table(VALID_ROWS), "--out", str(tmp_path / "sheet.png")]
    assert [reason_train(command), reason_train(command), reason_train([*command, "--force"])] == [0, 2, 0]
    outline = np.argwhere(
        (np.asarray(Image.open(tmp_path / "sheet.png")) == contact_sheet.OUTLINE).all(axis=2)
    )
    x0, y0, x1, y1 = detect_scan_area(create_small_frame(0)).box
    expected_center = (
        contact_sheet.CAPTION + contact_sheet.TILE * (47 - y0) / (y1 - y0),
        contact_sheet.TILE * (64.5 - x0) / (x1 - x0),
    )
    assert outline.mean(axis=0) == pytest.approx(expected_center, abs=2)


def test_inspect_omits_patient_identifiers(tmp_path, capsys):
    path = str(
        save_dicom(
            create_dicom(
                [create_small_frame()] * 2, regions=[create_region_item((0, 0, 127, 95))], FrameTime=50
            ),
            tmp_path / "a",
        )
    )
    assert reason(["inspect", path, "--json"]) == 0
    report = json.loads(output := capsys.readouterr().out)
    assert (report["frames"], report["spacing_cm"], report["frame_time_s"]) == (2, [0.03, 0.02], 0.05)
    assert reason(["inspect", path]) == 0
    output += capsys.readouterr().out
    assert "0.03, 0.02" in output
    assert "Secret" not in output
    assert "7731" not in output


def test_inspect_rejects_path_that_is_neither_scan_nor_model(tmp_path):
    assert [reason(["inspect", str(path)]) for path in (tmp_path, tmp_path / "missing")] == [2, 2]
