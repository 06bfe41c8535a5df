"""Image files, videos and host arrays."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import LazyFrames
from reason_sdk.inputs.scan import read_scan
from reason_sdk.pipeline.exam_validation import check_pair
from scan_files import create_dicom, encode_image, write_video
from synthetic_frames import create_small_frame

GRAY = create_small_frame()
RGBA = np.dstack([GRAY, GRAY, GRAY, np.full_like(GRAY, 255)])
LOOP = np.stack([create_small_frame(seed) for seed in range(3)])


@pytest.mark.parametrize(
    "array",
    [
        *(GRAY / 255, (GRAY / 255).astype(np.float16), GRAY.astype(np.float32), GRAY.astype(int)),
        *(GRAY * np.uint16(16), np.rint(GRAY / 255 * 4095).astype(">u2"), GRAY * np.uint16(257)),
        *(RGBA, RGBA / 255, RGBA[..., :3], RGBA[..., 0], GRAY[..., None], GRAY[None]),
        *(np.asfortranarray(GRAY), GRAY[::-1].copy()[::-1]),
    ],
)
def test_array_dtypes_and_layouts_decode_to_same_frame(array):
    (frame,) = read_scan(array).frames
    assert frame.dtype == np.uint8
    assert frame.flags.c_contiguous
    assert np.array_equal(frame, GRAY)


def test_contiguous_gray_array_is_not_copied():
    assert read_scan(GRAY).frames[0] is GRAY


def test_ambiguous_shape_requires_axes():
    with pytest.raises(InputError, match="axes='TYX'"):
        read_scan(LOOP)
    assert np.array_equal(list(read_scan(LOOP, axes="TYX").frames), LOOP)
    assert np.array_equal(list(read_scan(LOOP.transpose(2, 1, 0), axes="xyt").frames), LOOP)
    assert np.array_equal(read_scan(np.stack([GRAY] * 3), axes="CYX").frames[0], GRAY)
    assert len(read_scan(np.stack([RGBA] * 3)).frames) == 3


def test_spacing_and_region_arguments_are_applied():
    scan = read_scan(read_scan(GRAY, spacing_cm=0.02), region=np.array([1, 2, 60, 70]))
    assert (scan.spacing_cm, scan.region) == ((0.02, 0.02), (1, 2, 60, 70))


class DlpackArray:
    """A host array that exposes only the DLPack protocol."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("array", [GRAY, RGBA, GRAY / 255, np.asfortranarray(GRAY)])
def test_host_dlpack_array_decodes_to_same_frame(array):
    (frame,) = read_scan(DlpackArray(array)).frames
    assert np.array_equal(frame, GRAY)


def test_contiguous_gray_dlpack_array_is_not_copied():
    assert np.shares_memory(read_scan(DlpackArray(GRAY)).frames[0], GRAY)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (np.full((32, 32), np.nan), {}, "nan"),
        (GRAY - 60.0, {}, "black at 0"),
        (GRAY > 0, {}, "bool"),
        (np.zeros((0, 0), np.uint8), {}, "each side"),
        (np.zeros(64), {}, "axes"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), {}, "limit"),
        (np.broadcast_to(np.uint8(0), (200_000, 32, 32)), {}, "limit"),
        (np.broadcast_to(np.uint8(0), (90_000, 4000, 4000)), {}, "64 GiB"),
        (LOOP, {"axes": "YX"}, "one letter per axis"),
        (GRAY, {"spacing_cm": 0.3}, "not mm"),
        (GRAY, {"spacing_cm": (0.1, 0.1, 0.1)}, "row, column"),
        (GRAY, {"region": (0, 0, 128, 95)}, "lie inside"),
        (GRAY, {"region": 1}, "needs a DICOM"),
        (GRAY, {"region": "left"}, "four integers"),
        ("a.png", {"axes": "YX"}, "only to NumPy"),
        ("missing.png", {}, r"missing\.png: No such file"),
        (".", {}, "is a directory"),
        (__file__, {}, "not a DICOM"),
        (None, {}, "source must be"),
    ],
)
def test_invalid_source_error_names_cause(source, options, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(source, **options)


@pytest.mark.parametrize(
    ("image_format", "pixels"),
    [
        *((image_format, pixels) for image_format in ("PNG", "BMP", "TIFF") for pixels in (GRAY, RGBA)),
        *((image_format, GRAY * np.uint16(scale)) for image_format in ("PNG", "TIFF") for scale in (16, 257)),
        ("TIFF", (GRAY / 255).astype(np.float32)),
        ("PNG", RGBA[..., 2:]),
    ],
)
def test_image_format_is_detected_by_signature(image_format, pixels, tmp_path):
    path = tmp_path / "größe 胃 1.jpg"
    path.write_bytes(encode_image(pixels, image_format))
    assert np.array_equal(read_scan(str(path)).frames[0], GRAY)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "TIFF"])
def test_truncated_image_is_rejected(image_format, tmp_path):
    content = encode_image(GRAY, image_format)
    (tmp_path / "partial").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(InputError, match=r"partial: .*(truncated|buffer is not large enough)"):
        read_scan(tmp_path / "partial")


def test_tiff_with_equal_pages_is_cine_loop(tmp_path):
    first, *others = map(Image.fromarray, [*LOOP, GRAY[::4, ::4].copy()])
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression="tiff_lzw")
    assert np.array_equal(list(read_scan(tmp_path / "a.tif").frames[::-1]), LOOP[::-1])


@pytest.mark.parametrize("name", ["größe 100%d.mp4", "loop.avi"])
def test_video_random_access_matches_sequential_decoding(name, tmp_path):
    frames = [np.roll(GRAY, shift, axis=1) for shift in range(90)]
    path = write_video(frames, tmp_path / f"a{name[-4:]}").rename(tmp_path / name)
    scan = read_scan(path)
    decoded = list(scan.frames)
    assert (len(decoded), scan.frame_time_s) == (90, pytest.approx(0.05))
    assert np.abs(np.array(decoded, int) - frames).mean() < 4
    for index in (70, 3, 3, 89, 0, 50, 49):
        assert np.array_equal(scan.frames[index], decoded[index])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        read_scan(path)


def test_reading_array_imports_neither_pydicom_nor_pillow():
    code = "import sys, numpy, reason_sdk.inputs.scan as s; s.read_scan(numpy.ones((32, 32)));"
    code += "assert not {'pydicom', 'PIL'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def create_view_stub(image, patient_id=None):
    header = None if patient_id is None else create_dicom([image], PatientID=patient_id)
    return SimpleNamespace(
        image=image, header=header, frame=None, scan_area=SimpleNamespace(box=(0, 0, 9, 9))
    )


def test_check_pair_rejects_same_image_and_different_patients():
    check_pair(create_view_stub(LOOP[0], "A"), create_view_stub(LOOP[1], "A "))
    check_pair(create_view_stub(LOOP[0], "A"), create_view_stub(LOOP[1], ""))
    check_pair(create_view_stub(None), create_view_stub(None))
    with pytest.raises(InputError, match="same image"):
        check_pair(create_view_stub(GRAY), create_view_stub(GRAY.copy()))
    with pytest.raises(InputError, match="different patient IDs") as error_info:
        check_pair(create_view_stub(LOOP[0], "ID-1"), create_view_stub(LOOP[1], "ID-2"))
    assert "ID-1" not in str(error_info.value)


def test_two_most_recent_frames_are_cached():
    decoded = []
    frames = LazyFrames("loop", 9, lambda index: decoded.append(index) or np.zeros((40, 40, 3), np.uint8))
    for index in (0, 4, 0, 4, 8):
        frames.get_pixels(index)
    assert decoded == [0, 4, 8]
