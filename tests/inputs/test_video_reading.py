"""Video files, animations and video inside DICOM."""

import struct
import tempfile

import numpy as np
import pytest
from pydicom import uid

from reason_sdk.errors import InputError
from reason_sdk.inputs.pixels import convert_to_gray
from reason_sdk.inputs.readers.video import ffmpeg_decoder
from reason_sdk.inputs.readers.video.source import VideoSource
from reason_sdk.inputs.scan import read_scan
from reason_sdk.inputs.table import read_table
from scan_files import (
    create_dicom,
    create_video_dicom,
    encode_animation,
    encode_uncompressed_avi,
    encode_video,
    run_ffmpeg,
    save_dicom,
)
from synthetic_frames import create_small_frame

GRAY = create_small_frame()
LOOP = [np.roll(GRAY, 3 * index, axis=1) for index in range(40)]
H264 = "-c:v libx264 -pix_fmt yuv420p -crf 8"


def assert_frames_match(scan, expected_frames):
    decoded = list(scan.frames)
    assert len(decoded) == len(expected_frames)
    assert np.abs(np.array(decoded, int) - expected_frames).mean(axis=(1, 2)).max() < 2.5
    for index in np.random.default_rng(0).integers(len(decoded), size=8):
        assert np.array_equal(scan.frames[index], decoded[index])


def read_content(content, tmp_path):
    (tmp_path / "video").write_bytes(content)
    return read_scan(tmp_path / "video")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b_frames.mp4", f"{H264} -g 12"),
        ("b_frames.avi", f"{H264} -g 12"),
        ("open_gop.mp4", f"{H264} -g 12 -x264-params open-gop=1"),
        ("interlaced.mp4", f"{H264} -flags +ildct+ilme"),
        ("interlaced.mpg", "-c:v mpeg2video -q 1 -bf 2 -flags +ildct+ilme"),
        ("fragmented.mp4", f"{H264} -g 12 -movflags frag_keyframe+empty_moov"),
        ("hevc.mp4", "-c:v libx265 -pix_fmt yuv420p -crf 5 -x265-params log-level=none"),
        ("h264.ts", H264),
        ("h264.m2ts", H264),
        ("mpeg1.mpg", "-c:v mpeg1video -q 1"),
        ("mpeg2.m2v", "-c:v mpeg2video -q 1 -bf 2"),
        ("mpeg4.avi", "-c:v mpeg4 -q 1 -bf 2"),
        *(
            (f"{pixel_format}.avi", f"-c:v rawvideo -pix_fmt {pixel_format}")
            for pixel_format in ("gray", "bgr24", "bgra", "yuyv422", "uyvy422", "yuv420p")
        ),
    ],
)
def test_frames_and_frame_time_match_source(name, options, tmp_path):
    scan = read_scan(encode_video(LOOP, tmp_path / name, options))
    assert scan.frame_time_s == pytest.approx(0.04)
    assert_frames_match(scan, LOOP)


@pytest.mark.parametrize(
    ("name", "options", "max_grab_count"),
    [
        ("b_frames.mp4", f"{H264} -g 12", 0),
        ("open_gop.mp4", f"{H264} -g 12 -x264-params open-gop=1", 0),
        ("mpeg4.mp4", "-c:v mpeg4 -q 1", 0),
        ("variable_rate.mp4", f"{H264} -g 12 -vf setpts=(N+N*N/100)/25/TB -fps_mode vfr", 200),
    ],
)
def test_forward_seek_gives_the_exact_frame(name, options, max_grab_count, tmp_path):
    path = encode_video([np.roll(GRAY, index, axis=1) for index in range(200)], tmp_path / name, options)
    expected, grabs = list(read_scan(path).frames), []
    source = VideoSource(str(path), [(0, path.stat().st_size)])
    decoder = ffmpeg_decoder._VideoDecoder(source, is_indexed=True, report_progress=lambda: grabs.append(1))
    decoder.describe_video(None)
    grabs.clear()
    for index in (50, 97, 150, 199):
        assert np.array_equal(convert_to_gray(decoder.decode_frame(index)), expected[index])
    assert len(grabs) <= max_grab_count


@pytest.mark.parametrize(("cut_options", "frames"), [("-ss 0.4", LOOP[10:]), ("-ss 0.04", LOOP[1:])])
def test_frames_hidden_by_edit_list_are_not_counted(cut_options, frames, tmp_path):
    path = encode_video(LOOP, tmp_path / "a.mp4", H264)
    cut_path = run_ffmpeg(*cut_options.split(), "-i", path, "-c", "copy", tmp_path / "b.mp4")
    assert_frames_match(read_scan(cut_path), frames)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.ts"])
def test_opening_h264_decodes_only_first_frames(name, tmp_path):
    content = encode_video(LOOP, tmp_path / name, H264).read_bytes()
    decoder = ffmpeg_decoder._VideoDecoder(VideoSource(content, [(0, len(content))]), True, lambda: None)
    assert decoder.describe_video(None)["frame_count"] == len(LOOP)
    assert decoder._next_index == ffmpeg_decoder.PROBE_FRAME_COUNT


def pack_rows(rows, alignment, is_top_down):
    rows = rows.reshape(len(rows), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % alignment)))
    return (rows if is_top_down else rows[::-1]).tobytes()


@pytest.mark.parametrize("is_top_down", [False, True])
@pytest.mark.parametrize(("width", "alignment"), [(32, 4), (33, 4), (33, 1), (35, 2), (35, 16)])
@pytest.mark.parametrize("bit_count", [1, 4, 8, 15, 16, 24, 32])
def test_uncompressed_avi_has_exact_pixels(bit_count, width, alignment, is_top_down, tmp_path):
    rng, color_table, compression = np.random.default_rng(0), b"", 0
    if bit_count <= 8:
        palette = rng.integers(256, size=(2**bit_count, 4), dtype=np.uint8)
        indices = rng.integers(len(palette), size=(2, 19, width), dtype=np.uint8)
        bits = np.unpackbits(indices[..., None], axis=-1)[..., -bit_count:]
        stored, expected = np.packbits(bits.reshape(2, 19, -1), axis=-1), palette[indices, 2::-1]
        color_table = palette.tobytes()
    elif bit_count <= 16:
        maxima = np.array([31, 63 if bit_count == 16 else 31, 31])
        levels = rng.integers(maxima + 1, size=(2, 19, width, 3))
        stored, expected = (levels @ [1 << (bit_count - 5), 32, 1]).astype("<u2"), levels * 255 // maxima
        if bit_count == 16:
            color_table, compression = struct.pack("<III", 0xF800, 0x07E0, 0x001F), 3
        bit_count = 16
    else:
        stored = rng.integers(256, size=(2, 19, width, bit_count // 8), dtype=np.uint8)
        expected = stored[..., 2::-1]
    chunks = [pack_rows(frame, alignment, is_top_down) for frame in stored]
    height = -19 if is_top_down else 19
    scan = read_content(
        encode_uncompressed_avi(chunks, width, height, bit_count, color_table, compression), tmp_path
    )
    assert np.array_equal([scan.frames.get_pixels(index) for index in range(len(scan.frames))], expected)
    assert scan.frame_time_s == 0.05


def test_uncompressed_avi_follows_dropped_frames_and_palette_changes(tmp_path):
    inverted_palette = bytes(4) + np.arange(255, -1, -1, dtype=np.uint8).repeat(4).tobytes()
    chunks = [GRAY.tobytes(), b"", (b"01wb", b"sound"), (b"00pc", inverted_palette), GRAY.tobytes()]
    content = encode_uncompressed_avi(chunks, 128, -96, 8)
    assert np.array_equal(list(read_content(content, tmp_path).frames), [GRAY, GRAY, ~GRAY])
    with pytest.raises(InputError, match="truncated"):
        read_content(content[:-100], tmp_path)


@pytest.mark.parametrize(
    ("matrix", "transform"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda frame: np.rot90(frame, 2)),
        ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), np.transpose),
        ((0, -1, -1, 0), lambda frame: np.rot90(frame, 2).T),
    ],
)
def test_mp4_display_matrix_is_applied(matrix, transform, tmp_path):
    content = bytearray(encode_video(LOOP[:2], tmp_path / "a.mp4", f"{H264} -vf setsar=2").read_bytes())
    struct.pack_into(">iiiii", content, content.rindex(b"tkhd") + 44, *np.insert(matrix, 2, 0) << 16)
    scan = read_content(content, tmp_path)
    assert_frames_match(scan, [transform(frame) for frame in LOOP[:2]])
    assert (scan.shape, scan.pixel_aspect_ratio) == (transform(GRAY).shape, 2 if matrix[0] else 0.5)


def test_one_spacing_follows_pixel_aspect_ratio(tmp_path):
    square_path = encode_video(LOOP[:2], tmp_path / "square.mp4", H264)
    paths = [
        encode_video(LOOP[:2], tmp_path / "a.mp4", f"{H264} -vf setsar=4/3"),
        encode_video(LOOP[:2], tmp_path / "a.avi", "-c:v rawvideo -pix_fmt bgr24 -vf setsar=4/3"),
        encode_video(LOOP[:2], tmp_path / "a.mpg", "-c:v mpeg2video -aspect 16:9"),
        run_ffmpeg("-i", square_path, "-c", "copy", "-aspect", "16:9", tmp_path / "container.mp4"),
        save_dicom(create_dicom([GRAY], PixelAspectRatio=[3, 4]), tmp_path / "a.dcm"),
    ]
    for path in paths:
        assert read_scan(path, spacing_cm=0.03).spacing_cm == pytest.approx((0.03, 0.04))
        assert read_scan(path, spacing_cm=(0.03, 0.03)).spacing_cm == (0.03, 0.03)
    assert read_scan(square_path, spacing_cm=0.03).spacing_cm == (0.03, 0.03)
    (tmp_path / "exams.csv").write_text("patient_id,rld,sup,spacing_cm\np,a.mp4,a.dcm,0.03\n")
    (row,) = read_table(tmp_path / "exams.csv")
    assert row.read_scan("rld").spacing_cm == pytest.approx((0.03, 0.04))


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "PNG"])
def test_animation_is_loop_and_single_frame_is_still(image_format, tmp_path):
    content = encode_animation(LOOP[:3], image_format, duration=[30, 40, 50], lossless=True)
    scan = read_content(content, tmp_path)
    assert np.array_equal(list(scan.frames[::-1]), LOOP[2::-1])
    assert scan.frame_time_s == pytest.approx(0.04)
    scan = read_content(encode_animation([GRAY], image_format, lossless=True), tmp_path)
    assert np.array_equal(list(scan.frames), [GRAY])


@pytest.mark.parametrize("fragment_count", [1, 5])
@pytest.mark.parametrize(
    ("name", "options", "syntax"),
    [
        ("a.mp4", H264, uid.MPEG4HP41),
        ("a.ts", H264, uid.MPEG4HP41F),
        ("a.h264", H264, uid.MPEG4HP41),
        ("a.m2v", "-c:v mpeg2video -q 1", uid.MPEG2MPML),
        ("a.mpg", "-c:v mpeg2video -q 1", uid.MPEG2MPHL),
    ],
)
def test_video_inside_dicom_is_read_without_temporary_file(
    name, options, syntax, fragment_count, tmp_path, monkeypatch
):
    content = encode_video(LOOP[:8], tmp_path / name, options).read_bytes()
    dataset = create_video_dicom(LOOP[:8], content, syntax, fragment_count, FrameTime=50)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    for source in (dataset, save_dicom(dataset, tmp_path / "a.dcm")):
        scan = read_scan(source)
        assert_frames_match(scan, LOOP[:8])
        assert (scan.frame_time_s, scan.header.PatientID) == (0.05, "ID-7731")
    dataset.NumberOfFrames = 20
    with pytest.raises(InputError, match="8 frames, but NumberOfFrames=20"):
        read_scan(dataset)


def test_reported_videos_are_read(shared_data):
    cases = shared_data / "cases"
    assert read_scan(cases / "h264_b_frames.avi").frame_time_s == pytest.approx(0.04)
    assert len(read_scan(cases / "lung_mpeg1.mpeg").frames) == 183
    content = (cases / "uncompressed_24bit.avi").read_bytes()
    rows = np.frombuffer(content, np.uint8, 240 * 320 * 3, content.index(b"00db") + 8).reshape(240, 320, 3)
    assert np.array_equal(
        read_scan(cases / "uncompressed_24bit.avi").frames.get_pixels(0), rows[::-1, :, ::-1]
    )
    scan = read_scan(cases / "anamorphic.mp4", spacing_cm=0.035255)
    assert scan.spacing_cm == pytest.approx((0.035255, 0.035255 * 640 / 480))  # clean.png is 640 pixels wide.


def test_missing_timestamps_are_excluded_from_frame_time():
    for start in (80, -7e15):
        timestamps_ms = [start, start + 40, start + 80, 0, 0]
        assert ffmpeg_decoder._compute_frame_time_s(timestamps_ms) == pytest.approx(0.04)
    assert ffmpeg_decoder._compute_frame_time_s([0, 0, 0]) is None
