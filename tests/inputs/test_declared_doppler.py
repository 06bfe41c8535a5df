"""Color Doppler that only the DICOM header shows, through assessment, `inspect` and training's check."""

import json

import pytest

from reason_sdk import Assessor, Cause, read_scan
from reason_sdk.cli.main import main as reason
from reason_train.cli.main import main as reason_train
from scan_files import create_dicom, create_region_item, save_dicom
from synthetic_frames import create_small_frame

TISSUE_REGION = create_region_item((0, 0, 127, 95))
FLOW_REGION = create_region_item((70, 30, 110, 70), region_type=(1, 2))
IMAGE_TYPE = ["ORIGINAL", "PRIMARY", "ABDOMINAL"]


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu", threads=1) as demo_assessor:
        yield demo_assessor


@pytest.mark.parametrize(
    ("tags", "is_doppler"),
    [
        ({"regions": [TISSUE_REGION, FLOW_REGION]}, True),
        ({"regions": [FLOW_REGION]}, True),
        ({"ImageType": [*IMAGE_TYPE, "0011"]}, True),
        ({"ImageType": [*IMAGE_TYPE, "0101"], "regions": [TISSUE_REGION]}, True),
        ({"ImageType": [*IMAGE_TYPE, "0001"], "UltrasoundColorDataPresent": 1}, False),
        ({"ImageType": [*IMAGE_TYPE, "GEMSSINGLEFRAME"]}, False),
    ],
)
def test_header_decides_for_gray_pixels(tags, is_doppler, assessor, tmp_path, capsys):
    path = save_dicom(create_dicom([create_small_frame()], **tags), tmp_path / "rld.dcm")
    for source in (path, create_dicom([create_small_frame()] * 3, **tags)):
        causes = [each.cause for each in assessor.analyze(source, "rld").reasons]
        assert (Cause.COLOUR_DOPPLER in causes) == is_doppler
    reason(["inspect", str(path), "--json"])
    assert json.loads(capsys.readouterr().out)["colour_doppler"] == is_doppler
    save_dicom(create_dicom([create_small_frame(1)]), tmp_path / "sup.dcm")
    (tmp_path / "exams.csv").write_text("patient_id,rld,sup,label\na,rld.dcm,sup.dcm,I\n")
    reason_train(["check", str(tmp_path / "exams.csv")])
    assert ("shows color Doppler" in "".join(capsys.readouterr())) == is_doppler


def test_b_mode_half_of_dual_screen_is_not_doppler():
    regions = [create_region_item((0, 0, 63, 95)), create_region_item((64, 0, 127, 95)), FLOW_REGION]
    dataset = create_dicom([create_small_frame()], regions=regions, ImageType=[*IMAGE_TYPE, "0011"])
    assert [read_scan(dataset, region=number).is_doppler_declared for number in (1, 2)] == [False, True]
