"""Pixel formats, flat buffers, ranges, bit depths and orientations in host memory."""

import ctypes
import mmap

import cv2
import numpy as np
import pytest
from PIL import Image

from reason_sdk import Assessor, Cause, LiveSession, ScanArea, read_scan
from reason_sdk.diagnostics.frame_encoding import encode_frame, pad_rows
from reason_sdk.errors import InputError
from reason_sdk.inputs.frame_format import ORIENTATIONS, PIXEL_FORMATS
from reason_sdk.preprocessing.color_sampling import compute_sample_indices
from reason_sdk.preprocessing.doppler_detection import GRID_SIZE
from scan_files import create_dicom

# Color is constant in 2x2 blocks, so chroma subsampling loses nothing.
RGB = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8).repeat(2, 0).repeat(2, 1)
GRAY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
TISSUE = np.random.default_rng(1).integers(40, 200, (200, 240), np.uint8)
TISSUE_AREA = ScanArea.from_polygon([(21, 11), (220, 11), (220, 180), (21, 180)])
COLOR_FORMATS = [name for name in PIXEL_FORMATS if name != "gray"]


def get_max_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).max()


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu") as assessor:
        yield assessor


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
@pytest.mark.parametrize("color_range", [None, "video", "full"])
@pytest.mark.parametrize("bit_depth", [8, 10, 16])
def test_pixel_format_gives_gray_frame_within_one_level(pixel_format, color_range, bit_depth):
    for orientation in ORIENTATIONS:
        options = {"pixel_format": pixel_format, "color_range": color_range}
        options |= {"bit_depth": bit_depth, "orientation": orientation}
        stored = encode_frame(np.dstack([GRAY] * 3), **options)
        buffer, row_pitch = pad_rows(stored, 5)
        shape = GRAY.shape[::-1] if ORIENTATIONS[orientation].is_transposed else GRAY.shape
        for scan in (
            read_scan(stored, **options),
            read_scan(stored[None], **options),
            read_scan(np.asfortranarray(stored), **options),
            read_scan(stored.tobytes(), shape=shape, **options),
            read_scan(buffer, shape=shape, row_pitch=row_pitch, **options),
        ):
            (frame,) = scan.frames
            assert (scan.shape, frame.dtype, frame.flags.c_contiguous) == (GRAY.shape, np.uint8, True)
            assert get_max_error(frame, GRAY) <= 1


@pytest.mark.parametrize("pixel_format", COLOR_FORMATS)
@pytest.mark.parametrize("color_range", ["video", "full"])
@pytest.mark.parametrize("bit_depth", [8, 12])
def test_color_is_preserved_in_every_orientation(pixel_format, color_range, bit_depth):
    for orientation in ORIENTATIONS:
        options = {"pixel_format": pixel_format, "color_range": color_range, "orientation": orientation}
        options["bit_depth"] = bit_depth
        frames = read_scan(encode_frame(RGB, **options), **options).frames
        assert get_max_error(frames[0], GRAY) <= 1
        assert get_max_error(frames[:1].get_pixels(0), RGB) <= 3


@pytest.mark.parametrize(
    ("pixel_format", "conversion"), [("yuyv", cv2.COLOR_RGB2YUV_YUYV), ("uyvy", cv2.COLOR_RGB2YUV_UYVY)]
)
def test_packed_yuv_from_opencv_is_read(pixel_format, conversion):
    frames = read_scan(cv2.cvtColor(RGB, conversion), pixel_format=pixel_format).frames
    assert get_max_error(frames[0], GRAY) <= 1
    assert get_max_error(frames.get_pixels(0), RGB) <= 3


def test_nv12_color_matches_opencv():
    stored = encode_frame(RGB, "nv12")
    pixels = read_scan(stored, pixel_format="NV12").frames.get_pixels(0)
    assert get_max_error(pixels, cv2.cvtColor(stored, cv2.COLOR_YUV2RGB_NV12)) <= 2


def test_quarter_turn_has_the_direction_of_its_name():
    (frame,) = read_scan(GRAY, orientation="rotate_90_clockwise").frames
    assert np.array_equal(frame, cv2.rotate(GRAY, cv2.ROTATE_90_CLOCKWISE))


def test_sample_indices_match_nearest_neighbor_resizing():
    for length in range(16, 2000):
        ramp = np.arange(length, dtype=np.float32)[None]
        (expected,) = cv2.resize(ramp, (GRID_SIZE, 1), interpolation=cv2.INTER_NEAREST)
        assert np.array_equal(compute_sample_indices((3, 0, length + 2, 15))[1], expected + 3)


@pytest.mark.parametrize("pixel_format", COLOR_FORMATS)
def test_color_format_gets_the_doppler_check(assessor, pixel_format):
    b_mode = np.dstack([TISSUE] * 3)
    flow = cv2.ellipse(b_mode.copy(), (120, 90), (40, 14), 20, 0, 360, (220, 30, 20), -1)
    options = {"pixel_format": pixel_format, "orientation": "flip_vertical"}
    for pixels in (b_mode, flow):
        scan = read_scan(encode_frame(pixels, **options), scan_area=TISSUE_AREA, **options)
        causes = [reason.cause for reason in assessor.analyze(scan, "rld").reasons]
        assert (Cause.COLOUR_DOPPLER in causes) == scan.has_color_doppler(0, TISSUE_AREA) == (pixels is flow)


def create_memory_map(content):
    memory = mmap.mmap(-1, len(content))
    memory.write(content)
    return memory


@pytest.mark.parametrize(
    "create_buffer",
    [
        *(bytes, bytearray, memoryview, create_memory_map),
        *(
            lambda content, item=item: (item * (len(content) // ctypes.sizeof(item))).from_buffer_copy(
                content
            )
            for item in (ctypes.c_uint8, ctypes.c_byte, ctypes.c_char, ctypes.c_uint32)
        ),
    ],
)
def test_any_buffer_is_read(create_buffer):
    buffer = create_buffer(encode_frame(RGB, "bgra").tobytes())
    assert np.array_equal(read_scan(buffer, pixel_format="bgra", shape=GRAY.shape).frames[0], GRAY)


def test_shaped_buffer_needs_no_options():
    assert np.array_equal(read_scan(memoryview(RGB)).frames[0], GRAY)


FLAT = {"pixel_format": "gray", "shape": (48, 64)}


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (bytes(3072), {}, r"shape=\(height, width\)"),
        (bytes(3071), FLAT, "has 3,071 bytes.* take 3,072"),
        (b"", FLAT, "has 0 bytes"),
        (bytes(48 * 80), FLAT, "state row_pitch"),
        (bytes(47 * 80 + 63), FLAT | {"row_pitch": 80}, "take 3,824"),
        (bytes(3072), FLAT | {"row_pitch": 2**70}, "has 3,072 bytes"),
        (bytes(3072), FLAT | {"row_pitch": 0}, "less than the 64 bytes"),
        (bytes(3072), FLAT | {"row_pitch": -64}, "flip_vertical"),
        (bytes(3072), FLAT | {"row_pitch": 64.0}, "integer"),
        (bytes(3072), FLAT | {"bit_depth": 12}, "take 6,144"),
        (bytes(3072), FLAT | {"shape": (-48, -64)}, "each side"),
        (bytes(3072), FLAT | {"shape": (10**6, 10**6)}, "limit"),
        (bytes(3072), FLAT | {"shape": (48, 64, 1)}, "two integers"),
        (bytes(3072), FLAT | {"axes": "YX"}, "together"),
        (bytes(3072), {"shape": (48, 64)}, "needs a pixel_format"),
        (bytes(9000), {"pixel_format": "nv12", "shape": (48, 64), "row_pitch": 64}, "chroma plane"),
        (bytes(4480), {"pixel_format": "nv12", "shape": (47, 64)}, "even width and height"),
        (GRAY[::-1], FLAT, "C-contiguous"),
        (np.full(3072, None), FLAT, "not object"),
        (ctypes.pointer(ctypes.c_uint8()), FLAT, "from_address"),
        (GRAY, {"row_pitch": 64}, "needs shape"),
        (GRAY, {"pixel_format": "i420"}, "one of gray, rgb"),
        (GRAY, {"pixel_format": "yuyv"}, r"\(H, W, 2\)"),
        (GRAY[:47], {"pixel_format": "nv12"}, r"\(H \* 3 / 2, W\)"),
        (GRAY * np.uint16(4), {"pixel_format": "nv12"}, "needs bit_depth"),
        (RGB, {"pixel_format": "bgra"}, r"\(H, W, 4\)"),
        (RGB, {"pixel_format": "gray"}, r"\(H, W\)"),
        (RGB[:, 1:, :2], {"pixel_format": "uyvy"}, "even width"),
        (RGB[..., :2], {}, "pixel_format='yuyv'"),
        (GRAY, {"color_range": "tv"}, "video, full"),
        (GRAY, {"orientation": 90}, "rotate_90_clockwise"),
        (GRAY, {"bit_depth": 24}, "8 to 16"),
        (GRAY, {"bit_depth": 12}, "does not fit"),
        (GRAY * np.uint16(256), {"bit_depth": 10}, "state bit_depth=16"),
        ("a.png", {"pixel_format": "bgr"}, "apply only to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_format_error_names_cause(source, options, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(source, **options)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((96, 20, 128, 3), "YTXC"), ((96, 5, 128, 3), "YTXC"), ((96, 20, 128), "YTX"), ((96, 128, 20), "YXT")],
)
def test_time_axis_that_is_not_first_must_be_stated(shape, axes):
    array = np.zeros(shape, np.uint8)
    with pytest.raises(InputError, match=f"axes='{axes}' for {shape[axes.index('T')]} frames of 128x96"):
        read_scan(array)
    assert read_scan(array, axes=axes).shape == (96, 128)


def create_deep_frame(level, excess_count=0, excess_level=65535):
    frame = np.full((200, 240), level, np.uint16)
    frame.flat[:excess_count] = excess_level
    return frame


@pytest.mark.parametrize("excess_level", [1024, 4095, 65535])
def test_outlier_does_not_change_the_bit_depth(excess_level):
    frame = create_deep_frame(800, 1, excess_level)
    for source in (frame, np.stack([frame] * 40), frame.astype(float)):
        scan = read_scan(source)
        assert (scan.inferred_bit_depth, *scan.frames[0][0, :2]) == (10, 255, 200)


def test_outlier_does_not_change_the_scale_of_floats():
    frame = GRAY / 255
    frame[0, 0] = 3
    assert np.array_equal(read_scan(frame).frames[0][1:], GRAY[1:])


def test_ambiguous_bit_depth_must_be_stated():
    frame = create_deep_frame(800, 30, 4095)
    with pytest.raises(InputError, match="State bit_depth"):
        read_scan(frame)
    assert [read_scan(frame, bit_depth=depth).frames[0][-1, -1] for depth in (10, 12, 16)] == [200, 50, 3]


def test_loop_has_one_bit_depth():
    scan = read_scan(np.stack([create_deep_frame(800), create_deep_frame(4000)]))
    assert [frame[0, 0] for frame in scan.frames] == [50, 250]


def test_tiff_loop_with_a_dark_first_page_has_one_bit_depth(tmp_path):
    first, *others = (Image.fromarray(create_deep_frame(level)) for level in (800, 4000, 200))
    first.save(tmp_path / "loop.tif", save_all=True, append_images=others)
    assert [frame[0, 0] for frame in read_scan(tmp_path / "loop.tif").frames] == [50, 250, 12]


def test_bit_depth_of_a_file_can_be_stated(tmp_path):
    frame = create_deep_frame(800, 30, 4095)
    Image.fromarray(frame).save(tmp_path / "scan.png")
    dataset = create_dicom([frame])
    dataset.save_as(tmp_path / "scan.dcm", enforce_file_format=True)
    for source in (tmp_path / "scan.png", tmp_path / "scan.dcm", dataset):
        with pytest.raises(InputError, match="State bit_depth"):
            read_scan(source)
        assert [read_scan(source, bit_depth=depth).frames[0][-1, -1] for depth in (10, 12)] == [200, 50]


def push_frame(session, frame, **options):
    session.push(frame, session.pushed, "rld", **options)
    session.wait()
    return session.latest().analysis.frame


def test_stream_has_one_bit_depth(assessor):
    with LiveSession(assessor) as session:
        levels = [push_frame(session, create_deep_frame(level))[0, 0] for level in (0, 4000, 800, 200)]
        assert levels == [0, 250, 50, 12]
        assert push_frame(session, create_deep_frame(800, 1))[-1, -1] == 50
        session.new_patient()
        assert push_frame(session, create_deep_frame(800), bit_depth=12)[0, 0] == 50
        assert push_frame(session, create_deep_frame(800))[0, 0] == 200


def test_frame_that_disproves_the_bit_depth_clears_the_session(assessor):
    with LiveSession(assessor) as session:
        push_frame(session, create_deep_frame(800))
        with pytest.raises(InputError, match="12 bits per sample, but earlier frames were read as 10"):
            push_frame(session, create_deep_frame(4000))
        assert session.latest() is None
        assert push_frame(session, create_deep_frame(800))[0, 0] == 50


def test_push_copies_a_padded_bottom_up_buffer(assessor):
    options = {"pixel_format": "uyvy", "orientation": "flip_vertical"}
    buffer, row_pitch = pad_rows(encode_frame(np.dstack([TISSUE] * 3), **options), 32)
    with LiveSession(assessor) as session:
        with create_memory_map(buffer) as memory:  # Closing fails while a view of the memory exists.
            session.push(memory, 0, "rld", shape=TISSUE.shape, row_pitch=row_pitch, **options)
        session.wait()
        assert get_max_error(session.latest().analysis.frame, TISSUE) <= 1
