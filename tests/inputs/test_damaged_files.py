"""Corrupt and oversized files give a result or a ReasonError: never a crash, a hang or a huge allocation."""

import base64
import json
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from pydicom import uid

import file_fuzzer
from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import read_scan
from scan_files import (
    create_dicom,
    create_jpeg_dicom,
    create_palette_dicom,
    create_region_item,
    create_video_dicom,
    encode_animation,
    encode_image,
    encode_uncompressed_avi,
    encode_video,
    run_dcmtk,
    save_dicom,
    set_compressed_frames,
    write_video,
)
from synthetic_frames import create_small_frame

GRAY = create_small_frame()
RGB = np.dstack([GRAY, GRAY, GRAY // 2])
TRIAL_COUNT = 200


def assert_fuzzing_passes(paths, trial_count=TRIAL_COUNT):
    process = subprocess.run(
        [sys.executable, file_fuzzer.__file__, str(trial_count), *paths], capture_output=True
    )
    assert process.returncode == 0, process.stderr[-3000:].decode(errors="replace")
    assert b"Secret" not in process.stderr
    outcome_counts = json.loads(process.stdout.splitlines()[-1])
    assert outcome_counts["read"] + outcome_counts["rejected"] == trial_count * len(paths)


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    return [directory / name for name in contents]


def test_fuzzed_dicom_is_read_or_rejected(tmp_path):
    datasets = [
        create_dicom([GRAY, GRAY], regions=[create_region_item((0, 0, 127, 95))], FrameTime=30),
        create_dicom([GRAY], syntax=uid.DeflatedExplicitVRLittleEndian),
        create_palette_dicom(GRAY, segmented=True),
        create_jpeg_dicom([RGB, RGB], "YBR_FULL_422", fragments_per_frame=2),
        set_compressed_frames(
            create_dicom([GRAY]), [encode_image(GRAY, "JPEG2000", no_jp2=True)], uid.JPEG2000Lossless
        ),
    ]
    assert_fuzzing_passes(
        [save_dicom(dataset, tmp_path / f"{index}.dcm") for index, dataset in enumerate(datasets)]
    )


def test_fuzzed_lossless_dicom_is_read_or_rejected(tmp_path):
    uncompressed_path = save_dicom(create_dicom([GRAY]), tmp_path / "plain")
    assert_fuzzing_passes(
        [run_dcmtk(tool, uncompressed_path, tmp_path / tool) for tool in ("dcmcjpeg", "dcmcjpls", "dcmcrle")]
    )


def test_gdcm_crash_raises_input_error(tmp_path):
    uncompressed_path = save_dicom(create_dicom([GRAY * np.uint16(16)], BitsStored=12), tmp_path / "plain")
    path = run_dcmtk("dcmcjpeg", uncompressed_path, tmp_path / "lossless")
    path.write_bytes(patch_bytes(path.read_bytes(), b"\xff\xc3", 4, "B", 99))  # 99 bits per sample
    with pytest.raises(InputError, match="GDCM could not"):
        read_scan(path)


def test_missing_decoder_error_names_package(tmp_path, monkeypatch):
    path = run_dcmtk("dcmcjpls", save_dicom(create_dicom([GRAY]), tmp_path / "plain"), tmp_path / "packed")
    monkeypatch.setitem(sys.modules, "jpeg_ls", None)
    with pytest.raises(InputError, match="pip install pyjpegls"):
        read_scan(path)


def test_zero_filled_header_is_rejected(tmp_path):
    path = save_dicom(create_dicom([GRAY]), tmp_path / "a")
    path.write_bytes(path.read_bytes()[:132] + bytes(100_000))
    with pytest.raises(InputError, match="zeros"):
        read_scan(path)


def test_fuzzed_images_videos_masks_and_tables_are_read_or_rejected(tmp_path):
    mask = encode_image(GRAY > 0, "PNG")
    shapes = [
        {"shape_type": "mask", "points": [[0, 0], [127, 95]], "mask": base64.b64encode(mask).decode()},
        {"points": [[10, 10], [90, 20], [40, 80]]},
    ]
    contents = {image_format: encode_image(RGB, image_format) for image_format in ("PNG", "JPEG", "BMP")} | {
        "TIFF": encode_image(GRAY, "TIFF", compression="tiff_lzw"),
        "mask.png": mask,
        "mask.json": json.dumps({"shapes": shapes}).encode(),
        "exams.csv": b'patient_id,rld,sup,label,age_years,spacing_cm\na,"b c",d,II,40.5,0.02\ne,f,g,1,,\n',
    }
    videos = [write_video([GRAY] * 3, tmp_path / name) for name in ("a.mp4", "a.avi")]
    assert_fuzzing_passes(write_files(tmp_path, contents) + videos)


def test_fuzzed_animations_and_uncompressed_videos_are_read_or_rejected(tmp_path):
    contents = {name: encode_animation([GRAY, ~GRAY], name, duration=40) for name in ("GIF", "WEBP", "PNG")}
    contents["rgb.avi"] = encode_uncompressed_avi([RGB.tobytes()] * 2, 128, 96, 24)
    contents["palette.avi"] = encode_uncompressed_avi([GRAY.tobytes()] * 2, 128, 96, 8, bytes(range(256)) * 4)
    assert_fuzzing_passes(write_files(tmp_path, contents))


def test_fuzzed_compressed_videos_are_read_or_rejected(tmp_path):
    frames = [np.roll(GRAY, shift, axis=1) for shift in range(5)]
    options_by_name = {
        "h264.mp4": "-c:v libx264 -pix_fmt yuv420p -movflags faststart",
        "h264.avi": "-c:v libx264 -pix_fmt yuv420p",
        "h264.ts": "-c:v libx264 -pix_fmt yuv420p -flags +ildct",
        "mpeg1.mpg": "-c:v mpeg1video",
        "mpeg2.m2v": "-c:v mpeg2video -bf 2",
        "yuyv.avi": "-c:v rawvideo -pix_fmt yuyv422",
    }
    paths = [encode_video(frames, tmp_path / name, options) for name, options in options_by_name.items()]
    dataset = create_video_dicom(frames, paths[0].read_bytes(), fragment_count=3)
    assert_fuzzing_passes([*paths, save_dicom(dataset, tmp_path / "h264.dcm")], trial_count=80)


def patch_bytes(content, marker, offset, struct_format, *values):
    start = content.index(marker) + offset
    return (
        content[:start]
        + struct.pack(struct_format, *values)
        + content[start + struct.calcsize(struct_format) :]
    )


@pytest.mark.parametrize("side_length", [8000, 12_000, 60_000])
def test_oversized_declared_dimensions_are_rejected_before_decoding(side_length, tmp_path):
    png = patch_bytes(encode_image(GRAY, "PNG"), b"IHDR", 4, ">II", side_length, side_length)
    jpeg = patch_bytes(encode_image(GRAY, "JPEG"), b"\xff\xc0", 5, ">HH", side_length, side_length)
    j2k = patch_bytes(
        encode_image(GRAY, "JPEG2000", no_jp2=True), b"\xff\x51", 6, ">II", side_length, side_length
    )
    images = {
        "png": png[:29] + struct.pack(">I", zlib.crc32(png[12:29])) + png[33:],
        "jpeg": jpeg,
        "bmp": patch_bytes(encode_image(GRAY, "BMP"), b"BM", 18, "<ii", side_length, side_length),
    }
    datasets = [
        create_dicom([GRAY], Rows=side_length, Columns=side_length),
        create_dicom([GRAY], NumberOfFrames=side_length * 1000),
        set_compressed_frames(create_dicom([GRAY]), [jpeg], uid.JPEGBaseline8Bit),
        set_compressed_frames(create_dicom([GRAY]), [j2k], uid.JPEG2000Lossless),
    ]
    for path in write_files(tmp_path, images) + [
        save_dicom(dataset, tmp_path / f"{index}.dcm") for index, dataset in enumerate(datasets)
    ]:
        with pytest.raises(InputError, match=r"limit|the tags specify"):
            read_scan(path)


def test_inflated_size_is_limited(tmp_path):
    dataset = create_dicom([np.zeros((1024, 1024), np.uint8)] * 65, syntax=uid.DeflatedExplicitVRLittleEndian)
    with pytest.raises(InputError, match="inflates"):
        read_scan(save_dicom(dataset, tmp_path / "a"))


def test_cine_loop_memory_use_is_bounded(tmp_path):
    path = save_dicom(create_dicom([GRAY] * 400), tmp_path / "loop")
    tracemalloc.start()
    frame_count = sum(1 for _ in read_scan(path).frames)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame_count == 400
    assert peak_bytes < path.stat().st_size / 5
