"""DICOM tags that are wrong, that conflict, or that rule out an assessment."""

import sys
from types import ModuleType

import numpy as np
import pytest
from pydicom import encaps, uid
from pydicom.pixels import convert_color_space

from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import read_scan
from scan_files import (
    create_dicom,
    create_jpeg_dicom,
    encode_animation,
    encode_image,
    save_dicom,
    set_compressed_frames,
)
from synthetic_frames import create_small_frame

GRAY = create_small_frame()
LOOP = [create_small_frame(seed) for seed in range(3)]


@pytest.mark.parametrize("declared_count", [1, 3])
@pytest.mark.parametrize("is_color", [False, True])
def test_rle_frames_may_span_fragments(is_color, declared_count):
    dataset = (
        create_dicom([np.dstack([frame] * 3) for frame in LOOP], "RGB") if is_color else create_dicom(LOOP)
    )
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    codestreams = list(encaps.generate_frames(dataset.PixelData, number_of_frames=3))
    set_compressed_frames(dataset, codestreams, uid.RLELossless, fragments_per_frame=4, has_bot=False)
    dataset.NumberOfFrames = declared_count
    assert np.array_equal(list(read_scan(dataset).frames), LOOP)


def test_undercounted_frames_are_read_or_named():
    dataset = create_jpeg_dicom(LOOP, fragments_per_frame=2)
    del dataset.NumberOfFrames
    assert np.abs(np.array(list(read_scan(dataset).frames), int) - LOOP).mean() < 1
    with pytest.raises(InputError, match=r"holds 3 frames .* NumberOfFrames=2"):
        read_scan(create_dicom(LOOP, NumberOfFrames=2))
    assert len(read_scan(create_dicom([GRAY, GRAY * 0], NumberOfFrames=1)).frames) == 1


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.8, 0.5)])
@pytest.mark.parametrize("is_stored_planar", [False, True])
@pytest.mark.parametrize("is_stored_ybr", [False, True])
def test_wrong_color_tags_give_same_pixels(is_stored_ybr, is_stored_planar, tint):
    rgb = (GRAY[..., None] * tint).astype(np.uint8)
    stored = convert_color_space(rgb, "RGB", "YBR_FULL") if is_stored_ybr else rgb
    content = (stored.transpose(2, 0, 1) if is_stored_planar else stored).tobytes()
    for photometric in ("RGB", "YBR_FULL"):
        for configuration in (0, 1):
            dataset = create_dicom(
                [stored], photometric, PlanarConfiguration=configuration, PixelData=content
            )
            assert np.abs(read_scan(dataset).frames.get_pixels(0).astype(int) - rgb).max() <= 2


def test_ybr_jpeg_without_markers_tagged_rgb_is_converted():
    jpeg = encode_image(np.dstack([GRAY] * 3), "JPEG", quality=98, subsampling=0)
    jpeg = jpeg[:2] + jpeg[jpeg.index(b"\xff\xdb") :]
    dataset = set_compressed_frames(
        create_dicom([np.dstack([GRAY] * 3)], "RGB"), [jpeg], uid.JPEGBaseline8Bit
    )
    assert np.abs(read_scan(dataset).frames[0].astype(int) - GRAY).mean() < 1


@pytest.mark.parametrize(
    "rgb",
    [
        np.random.default_rng(0).integers(256, size=(96, 128, 3)),
        np.arange(96)[:, None, None] * np.full((96, 128, 3), 2),
        np.arange(128)[:, None] * np.full((96, 128, 3), (2, 1, 0)),
        np.full((96, 128, 3), 128),
    ],
)
def test_correct_color_tags_are_kept_for_unusual_images(rgb):
    rgb = rgb.astype(np.uint8)
    planar = create_dicom([rgb], "RGB", PlanarConfiguration=1, PixelData=rgb.transpose(2, 0, 1).tobytes())
    for dataset in (create_dicom([rgb], "RGB"), planar):
        assert np.array_equal(read_scan(dataset).frames.get_pixels(0), rgb)


@pytest.mark.parametrize(
    "name",
    ["rle_fragments", "frames_undercounted", "ybr444_jpeg_tagged_rgb", "rgb_tagged_ybr", "planar_tag_wrong"],
)
def test_reported_files_match_clean_image(name, shared_data):
    frames = read_scan(shared_data / f"cases/{name}.dcm").frames
    assert len(frames) == (6 if name == "frames_undercounted" else 1)
    assert np.abs(frames[-1].astype(int) - read_scan(shared_data / "cases/clean.png").frames[0]).mean() < 1


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"SOPClassUID": uid.CTImageStorage}, "CT Image Storage"),
        ({"SOPClassUID": uid.EnhancedUSVolumeStorage}, "Enhanced US Volume Storage"),
        ({"SOPClassUID": uid.SegmentationStorage}, "Segmentation Storage"),
        ({"SOPClassUID": uid.VideoEndoscopicImageStorage, "Modality": "ES"}, "Video Endoscopic"),
        ({"SOPClassUID": "1.2.3.99"}, r"private or unknown \(SOPClassUID=1.2.3.99"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "MR"}, "Modality=MR"),
    ],
)
def test_other_sop_classes_are_rejected(tags, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_scan(save_dicom(create_dicom(LOOP, **tags), tmp_path / "a"))


@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT"},
        {"SOPClassUID": uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage},
        {"SOPClassUID": uid.VideoPhotographicImageStorage},
        {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.6"},
        {"SOPClassUID": None},
    ],
)
def test_captures_and_retired_sop_classes_are_read(tags):
    assert np.array_equal(read_scan(create_dicom([GRAY], **tags)).frames[0], GRAY)


@pytest.mark.parametrize(("pointer", "expected"), [("FrameTime", 0.02), ("FrameTimeVector", 0.05)])
def test_frame_increment_pointer_selects_timing(pointer, expected):
    dataset = create_dicom(LOOP, FrameTime=20, FrameTimeVector=[0, 40, 60], FrameIncrementPointer=pointer)
    assert read_scan(dataset).frame_time_s == pytest.approx(expected)


def test_loop_has_one_bit_depth(tmp_path):
    frames = [GRAY // 16 * np.uint16(16), GRAY * np.uint16(16)]
    frames[0][0, :20] = 300  # Alone, this frame is ambiguous between 8 and 10 bits.
    (tmp_path / "a.tif").write_bytes(encode_animation(frames, "TIFF"))
    for source in (
        tmp_path / "a.tif",
        create_dicom(frames),
        save_dicom(create_dicom(frames), tmp_path / "a"),
    ):
        assert np.array_equal(list(read_scan(source).frames), np.array(frames) // 16)
        assert np.array_equal(list(read_scan(source, bit_depth=14).frames), np.array(frames) // 64)


def test_signed_loop_has_one_black_level():
    frames = [np.maximum(GRAY, 128), GRAY]
    dataset = create_dicom([(frame.astype(np.int16) - 128) * 256 for frame in frames], PixelRepresentation=1)
    assert np.array_equal(list(read_scan(dataset).frames), frames)


def test_array_is_read_while_another_thread_imports_pydicom(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", ModuleType("pydicom"))
    assert np.array_equal(read_scan(GRAY).frames[0], GRAY)
