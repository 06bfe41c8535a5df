"""DICOM reading: encodings, regions and errors."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid
from pydicom.pixels import convert_color_space

from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import read_scan
from scan_files import (
    create_dicom,
    create_jpeg_dicom,
    create_palette_dicom,
    create_region_item,
    encode_image,
    run_dcmtk,
    save_dicom,
    set_compressed_frames,
)
from synthetic_frames import create_small_frame

GRAY = create_small_frame()
RGB = np.dstack([GRAY, GRAY // 2, GRAY // 4])
YBR = convert_color_space(RGB, "RGB", "YBR_FULL")
FULL_BOX, LEFT_BOX, RIGHT_BOX = (0, 0, 127, 95), (0, 0, 63, 95), (64, 0, 127, 95)


def compute_absolute_error(actual, expected):
    return np.abs(actual.astype(int) - expected)


@pytest.mark.parametrize(
    "dataset",
    [
        create_dicom([GRAY]),
        create_dicom([GRAY], syntax=uid.ImplicitVRLittleEndian),
        create_dicom([GRAY], syntax=uid.DeflatedExplicitVRLittleEndian),
        create_dicom([~GRAY], "MONOCHROME1"),
        create_dicom([GRAY * np.uint16(16)], BitsStored=12),
        create_dicom([4095 - GRAY * np.uint16(16)], "MONOCHROME1", BitsStored=12),
        create_dicom([GRAY * np.uint16(16)]),
        create_dicom([GRAY * np.uint16(257)]),
        create_dicom([(GRAY.astype(np.int16) - 128) * 256], PixelRepresentation=1),
        create_dicom([np.dstack([GRAY] * 3)], "RGB"),
        create_palette_dicom(GRAY),
        create_palette_dicom(GRAY, segmented=True),
    ],
)
def test_gray_encodings_decode_to_same_frame(dataset, tmp_path):
    for source in (save_dicom(dataset, tmp_path / "no extension, Müller 胃"), dataset):
        assert np.array_equal(read_scan(source).frames[0], GRAY)


@pytest.mark.parametrize(
    "dataset",
    [create_dicom([GRAY]), create_dicom([GRAY * np.uint16(16)], BitsStored=12), create_palette_dicom(GRAY)],
)
@pytest.mark.parametrize(
    "command", ["dcmconv +tb", "dcmconv -F +ti", "dcmcrle", "dcmcjpeg +e1", "dcmcjpeg +el +fs 1", "dcmcjpls"]
)
def test_lossless_transfer_syntaxes_decode_exactly(dataset, command, tmp_path):
    path = run_dcmtk(*command.split(), save_dicom(dataset, tmp_path / "plain"), tmp_path / "converted")
    assert np.array_equal(read_scan(path).frames[0], GRAY)


@pytest.mark.parametrize("dataset", [create_dicom([RGB], "RGB"), create_dicom([YBR], "YBR_FULL")])
@pytest.mark.parametrize(
    "command",
    [
        *(
            "dcmconv +te",
            "dcmconv +tb",
            "dcmcrle",
            "dcmcjpeg +e1",
            "dcmcjpls",
            "dcmcjpls +in",
            "dcmcjpls +il",
        ),
        *(f"dcmcjpeg +eb +q 100 {color}" for color in ("+cy +s4", "+cy +s2", "+cr")),
    ],
)
def test_color_is_converted_exactly_once(dataset, command, tmp_path):
    pixels = read_scan(
        run_dcmtk(*command.split(), save_dicom(dataset, tmp_path / "a"), tmp_path / "b")
    ).frames.get_pixels(0)
    assert compute_absolute_error(pixels, RGB).mean() < 1.5
    assert pixels[0, 0].tolist() == [0, 0, 0]


def test_color_encodings_unsupported_by_dcmtk_decode_to_rgb():
    pairs = YBR.reshape(-1, 2, 3)
    packed = np.column_stack([pairs[:, 0, 0], pairs[:, 1, 0], pairs[:, 0, 1], pairs[:, 0, 2]])
    partial_range = np.rint((YBR - [0, 128, 128]) * np.array([219, 224, 224]) / 255 + [16, 128, 128]).astype(
        np.uint8
    )
    for dataset in (
        create_dicom([YBR], "YBR_FULL_422", PixelData=packed.tobytes()),
        create_dicom([YBR], "YBR_FULL_422"),
        create_dicom([partial_range], "YBR_PARTIAL_422"),
        create_dicom([RGB], "RGB", PlanarConfiguration=1, PixelData=RGB.transpose(2, 0, 1).tobytes()),
        create_jpeg_dicom([RGB], "YBR_FULL_422"),
        create_jpeg_dicom([RGB], "RGB"),
        set_compressed_frames(
            create_dicom([RGB], "YBR_RCT"),
            [encode_image(RGB, "JPEG2000", no_jp2=True, mct=1)],
            uid.JPEG2000Lossless,
        ),
        set_compressed_frames(
            create_dicom([YBR], "YBR_FULL"),
            [encode_image(YBR, "JPEG2000", no_jp2=True)],
            uid.JPEG2000Lossless,
        ),
    ):
        pixels = read_scan(dataset).frames.get_pixels(0)
        assert compute_absolute_error(pixels, RGB).mean() < 1.5
        assert pixels[0, 0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("frame_count", [2, 3, 4])
@pytest.mark.parametrize("color", [False, True])
def test_axes_are_determined_by_tags(frame_count, color, tmp_path):
    frames = [create_small_frame(seed) for seed in range(frame_count)]
    dataset = (
        create_dicom([np.dstack([frame] * 3) for frame in frames], "RGB") if color else create_dicom(frames)
    )
    assert np.array_equal(list(read_scan(save_dicom(dataset, tmp_path / "loop")).frames), frames)


@pytest.mark.parametrize("has_offset_table", [False, True])
@pytest.mark.parametrize("fragment_count", [1, 3])
def test_compressed_loops_are_indexed_once_and_read_in_any_order(
    has_offset_table, fragment_count, tmp_path, monkeypatch
):
    frames = [create_small_frame(seed) for seed in range(8)]
    scan = read_scan(
        save_dicom(
            create_jpeg_dicom(frames, has_bot=has_offset_table, fragments_per_frame=fragment_count),
            tmp_path / "a",
        )
    )
    monkeypatch.delattr(encaps, "parse_fragments")
    order = [5, 0, -1, 3, 3, 2] * 4
    with ThreadPoolExecutor(4) as pool:
        for index, frame in zip(order, pool.map(scan.frames.__getitem__, order), strict=True):
            assert compute_absolute_error(frame, frames[index]).mean() < 1
    assert np.array_equal(scan.frames[2:6:3][1], scan.frames[5])
    with pytest.raises(IndexError):
        scan.frames[8]


@pytest.mark.parametrize("tags", [{"FrameTime": 40}, {"FrameTimeVector": [0, 30, 50]}, {"CineRate": 25}])
def test_frame_time_is_read_from_timing_tags(tags):
    assert read_scan(create_dicom([GRAY] * 3, **tags)).frame_time_s == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("regions", "box", "spacing"),
    [
        (
            [create_region_item((0, 70, 127, 95), (0, 0.01), (4, 10), (0, 4)), create_region_item(LEFT_BOX)],
            LEFT_BOX,
            (0.03, 0.02),
        ),
        ([create_region_item(LEFT_BOX, (-0.03, -0.02))], LEFT_BOX, (0.03, 0.02)),
        ([create_region_item((0, 0, 128, 96))], FULL_BOX, (0.03, 0.02)),
        (
            [create_region_item(LEFT_BOX), create_region_item(FULL_BOX), create_region_item(FULL_BOX)],
            FULL_BOX,
            (0.03, 0.02),
        ),
        ([create_region_item((0, 0, 129, 95))], None, None),
        ([create_region_item(LEFT_BOX, region_type=(2, 1))], None, None),
        ([create_region_item(LEFT_BOX, units=(3, 4))], LEFT_BOX, None),
        ([create_region_item(LEFT_BOX, (0, 0))], LEFT_BOX, None),
        ([create_region_item(LEFT_BOX, (float("nan"), 0.02))], LEFT_BOX, None),
    ],
)
def test_spacing_requires_tissue_region_inside_frame(regions, box, spacing):
    scan = read_scan(create_dicom([GRAY], regions=regions, PixelSpacing=[0.5, 0.5]))
    assert (scan.region, scan.spacing_cm) == (box, spacing)
    assert (scan.scale_note is None) == (spacing is not None)


def test_multiple_tissue_regions_require_region_argument():
    dataset = create_dicom(
        [GRAY], regions=[create_region_item(LEFT_BOX), create_region_item(RIGHT_BOX, (0.01, 0.01))]
    )
    with pytest.raises(InputError, match=r"1 at \(0, 0, 63, 95\) and 2 at \(64, 0, 127, 95\).*region=1"):
        read_scan(dataset)
    for requested_region in (2, RIGHT_BOX):
        scan = read_scan(dataset, region=requested_region)
        assert (scan.region, scan.spacing_cm) == (RIGHT_BOX, (0.01, 0.01))
    assert read_scan(dataset, region=(5, 5, 40, 40)).spacing_cm == (0.03, 0.02)
    assert read_scan(dataset, region=FULL_BOX).spacing_cm is None
    with pytest.raises(InputError, match="no tissue region 3"):
        read_scan(dataset, region=3)


JPEG = encode_image(GRAY, "JPEG")


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (create_dicom([GRAY], NumberOfFrames=2), "truncated"),
        (create_dicom([GRAY], PixelData=GRAY.tobytes()[:-200]), "truncated"),
        (set_compressed_frames(create_dicom([GRAY]), [JPEG[:-400]], uid.JPEGBaseline8Bit), "truncated"),
        (
            set_compressed_frames(create_dicom([GRAY], Rows=90), [JPEG], uid.JPEGBaseline8Bit),
            "the tags specify",
        ),
        (
            set_compressed_frames(create_dicom([GRAY]), [b"\0\0\0\1"], uid.MPEG4HP41),
            r"H\.264.*1\.2\.840\.10008\.1\.2\.4\.102",
        ),
        (create_dicom([GRAY], "RGB"), "PhotometricInterpretation='RGB' .* SamplesPerPixel=1"),
        (create_dicom([GRAY], Rows=None), "lacks Rows"),
    ],
)
def test_errors_name_file_and_cause(dataset, cause, tmp_path):
    with pytest.raises(InputError, match=rf"bad\.dcm: .*{cause}"):
        read_scan(save_dicom(dataset, tmp_path / "bad.dcm"))


def test_truncated_cine_loop_is_rejected_on_open(tmp_path):
    path = save_dicom(create_jpeg_dicom([GRAY] * 4), tmp_path / "loop")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="3 of 4 frames"):
        read_scan(path)


def test_header_is_copied_without_pixel_data():
    dataset = create_dicom([GRAY])
    header = read_scan(dataset).header
    dataset.PatientID = "someone else"
    assert header.PatientID == "ID-7731"
    assert "PixelData" not in header


def test_malformed_patient_details_are_never_logged(tmp_path, caplog):
    path = save_dicom(create_dicom([GRAY], PatientSize="1.75", StudyInstanceUID="1.2.3456"), tmp_path / "a")
    path.write_bytes(path.read_bytes().replace(b"1.2.3456", b"Jane Doe").replace(b"1.75", b"tall"))
    with pytest.warns(UserWarning, match="Jane Doe"):
        pydicom.dcmread(path).get("StudyInstanceUID")
    caplog.clear()
    with caplog.at_level(logging.DEBUG), warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        scan = read_scan(path)
        list(scan.header)
    assert not caught_warnings
    assert not caplog.records
    assert "Secret" not in repr(scan)


def test_large_elements_before_pixel_data_are_supported(tmp_path):
    dataset = create_dicom([GRAY], ICCProfile=bytes(2_000_000))
    dataset.private_block(0x0009, "vendor", create=True).add_new(1, "OB", bytes(2_000_000))
    scan = read_scan(save_dicom(dataset, tmp_path / "a"))
    assert np.array_equal(scan.frames[0], GRAY)
    assert len(scan.header.ICCProfile) == 2_000_000
    assert not scan.header.group_dataset(0x0009)


def test_apex_is_reference_pixel_in_frame_coordinates():
    item = create_region_item((10, 20, 120, 90))
    assert read_scan(create_dicom([GRAY], regions=[item])).apex is None
    item.ReferencePixelX0, item.ReferencePixelY0 = 55, -30
    assert read_scan(create_dicom([GRAY], regions=[item])).apex == (65, -10)
