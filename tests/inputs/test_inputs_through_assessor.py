"""The readers, tested end to end through `Assessor.assess` with the demo model."""

import json

import numpy as np
import pytest
from PIL import Image

from reason_sdk import Assessor, ReasonError
from reason_sdk.cli.main import main as reason
from reason_sdk.core.enums import Cause, View
from reason_train.simulate import Subject, render
from scan_files import create_dicom, create_palette_dicom, save_dicom
from synthetic_frames import add_annotations


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu", threads=1) as demo_assessor:
        yield demo_assessor


def render_views(seed, **options):
    return {view.value: render(Subject.random(seed), view, seed=seed, **options).pixels for view in View}


@pytest.mark.parametrize("seed", range(3))
def test_burned_in_text_does_not_change_result(assessor, seed):
    unannotated = render_views(seed, shape=(600, 800))
    expected = assessor.assess(**unannotated)
    assert expected.rld.mask.any()
    annotated = {
        view: add_annotations(frame, frame > 0, np.random.default_rng(seed))
        for view, frame in unannotated.items()
    }
    assert assessor.assess(**render_views(seed, shape=(600, 800), text=True)).to_dict() == expected.to_dict()
    result = assessor.assess(**annotated)
    assert result.probabilities == pytest.approx(expected.probabilities, abs=0.02)
    assert (result.rld.mask != expected.rld.mask).sum() < 0.02 * expected.rld.mask.sum()


def test_all_source_types_give_same_result(assessor, tmp_path):
    rld, sup = render_views(0).values()
    expected = assessor.assess(rld=rld, sup=sup).to_dict()
    Image.fromarray(rld * np.uint16(257)).save(tmp_path / "deep.png")
    for source in (
        rld / 255,
        np.dstack([rld] * 4),
        np.asfortranarray(rld),
        tmp_path / "deep.png",
        create_palette_dicom(rld),
        save_dicom(
            create_dicom([4095 - rld * np.uint16(16)], "MONOCHROME1", BitsStored=12), tmp_path / "inverted"
        ),
    ):
        assert assessor.assess(rld=source, sup=sup).to_dict() == expected


def test_mismatched_pairs_are_rejected(assessor):
    rld, sup = render_views(0).values()
    with pytest.raises(ReasonError, match="same image"):
        assessor.assess(rld=rld, sup=create_dicom([rld]))
    with pytest.raises(ReasonError, match="different patient IDs"):
        assessor.assess(rld=create_dicom([rld], PatientID="A"), sup=create_dicom([sup], PatientID="B"))


@pytest.mark.parametrize("name", ["examples_rgb_color", "US1_J2KR", "color-px"])
def test_real_doppler_causes_abstention(assessor, shared_data, name):
    result = assessor.assess(rld=shared_data / "dicom" / f"{name}.dcm", sup=render_views(0)["sup"])
    assert result.content_class is None
    assert result.reasons[0].cause is Cause.COLOUR_DOPPLER


def test_inspect_reports_model_id_and_demo_notice(assessor, capsys):
    assert reason(["inspect", "demo", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["model_id"] == assessor.runtime.model_id
    assert reason(["inspect", "demo"]) == 0
    assert "Not for clinical use" in capsys.readouterr().out
