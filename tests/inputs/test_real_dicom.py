"""Files from real scanners."""

import numpy as np
import pytest
from PIL import Image

from reason_sdk.inputs.scan import read_scan
from reason_sdk.preprocessing.scan_area import detect_scan_area
from scan_files import run_dcmtk

EXPECTED_BY_FILE = {
    "OBXXXX1A": (1, (600, 800), 0.026229, False),
    "OBXXXX1A_expb": (1, (600, 800), 0.026229, False),
    "OBXXXX1A_rle_2frame": (2, (600, 800), 0.026229, False),
    "examples_palette": (1, (350, 800), None, False),
    "examples_ybr_color": (30, (240, 320), None, False),
    "examples_rgb_color": (1, (240, 320), None, True),
    "US1_J2KR": (1, (480, 640), None, True),
    "color-px": (1, (120, 256), None, True),
    "JPGLosslessP14SV1_1s_1f_8b": (1, (768, 1024), 0.025477, False),
    "US-YBR_FULL_422-EVRLE": (1, (555, 800), 0.006160, False),
}


@pytest.fixture
def get_dicom_path(shared_data):
    return lambda name: shared_data / "dicom" / f"{name}.dcm"


@pytest.mark.parametrize("name", EXPECTED_BY_FILE)
def test_size_spacing_and_doppler_match_expected(get_dicom_path, name):
    frame_count, shape, spacing, has_doppler = EXPECTED_BY_FILE[name]
    scan = read_scan(get_dicom_path(name))
    assert [(frame.shape, frame.dtype) for frame in scan.frames] == [(shape, np.uint8)] * frame_count
    assert scan.spacing_cm == (spacing and pytest.approx((spacing, spacing), abs=1e-6))
    assert (scan.region is None) == (spacing is None)
    assert scan.has_color_doppler(0, detect_scan_area(scan.frames[0], scan.region)) == has_doppler


@pytest.mark.parametrize(
    "name", [name for name in EXPECTED_BY_FILE if name != "US1_J2KR"]
)  # DCMTK has no JPEG 2000.
def test_pixels_match_dcmtk(get_dicom_path, name, tmp_path):
    frames = read_scan(get_dicom_path(name)).frames
    for index in {0, len(frames) - 1}:
        path = run_dcmtk("dcmj2pnm", "-O", "+F", index + 1, get_dicom_path(name), tmp_path / "frame.pnm")
        expected, actual = np.asarray(Image.open(path), int), frames.get_pixels(index)
        assert np.abs(expected - actual).max() <= (2 if "ybr" in name.lower() else 0)


def test_stale_region_sets_scale_note_and_off_by_one_region_is_clipped(get_dicom_path):
    assert read_scan(get_dicom_path("OBXXXX1A")).region == (120, 60, 799, 518)
    for name in ("examples_palette", "examples_ybr_color"):
        assert "stale" in read_scan(get_dicom_path(name)).scale_note


@pytest.mark.parametrize(
    ("name", "tissue_points", "annotation_points"),
    [
        ("JPGLosslessP14SV1_1s_1f_8b", [(500, 400), (250, 450), (800, 450)], [(820, 330), (140, 200)]),
        ("OBXXXX1A", [(460, 110), (460, 500), (200, 400)], [(200, 95), (321, 72), (790, 150)]),
        ("examples_ybr_color", [(165, 60), (165, 170), (110, 130)], [(190, 20), (150, 232), (15, 20)]),
    ],
)
def test_scan_area_includes_tissue_and_excludes_annotations(
    get_dicom_path, name, tissue_points, annotation_points
):
    scan = read_scan(get_dicom_path(name))
    scan_area = detect_scan_area(scan.frames[0], scan.region)
    x0, y0, x1, y1 = scan_area.box

    def is_inside_scan_area(x, y):
        return (
            x0 <= x < x1
            and y0 <= y < y1
            and scan_area.get_mask(128)[128 * (y - y0) // (y1 - y0), 128 * (x - x0) // (x1 - x0)]
        )

    assert all(is_inside_scan_area(*point) for point in tissue_points)
    assert not any(is_inside_scan_area(*point) for point in annotation_points)


def test_full_frame_sector_gives_full_frame_box(shared_data):
    for path in sorted((shared_data / "camus" / "images").iterdir())[::8]:
        assert detect_scan_area(read_scan(path).frames[0]).box == pytest.approx((0, 0, 223, 223), abs=8)
