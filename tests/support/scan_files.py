"""Factories for small files in each format that the readers support."""

import io
import shutil
import struct
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


def create_region_item(box, spacing=(0.03, 0.02), region_type=(1, 1), units=(3, 3)):
    """An item of Sequence of Ultrasound Regions.

    `spacing` and `units` are (row, column), and `region_type` is (spatial format, data type).
    """
    item = Dataset()
    item.RegionSpatialFormat, item.RegionDataType = region_type
    item.RegionLocationMinX0, item.RegionLocationMinY0 = box[:2]
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box[2:]
    item.PhysicalUnitsYDirection, item.PhysicalUnitsXDirection = units
    item.PhysicalDeltaY, item.PhysicalDeltaX = spacing
    return item


def create_dicom(frames, photometric="MONOCHROME2", regions=(), syntax=uid.ExplicitVRLittleEndian, **tags):
    """An uncompressed dataset of a list of frames."""
    pixels = np.stack(frames)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.UltrasoundMultiFrameImageStorage, "1.2.3.4"
    dataset.Modality, dataset.PatientID, dataset.PatientName = "US", "ID-7731", "Secret^Person"
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = pixels.shape[:3]
    dataset.PhotometricInterpretation, dataset.PixelRepresentation = photometric, 0
    dataset.SamplesPerPixel = 3 if pixels.ndim == 4 else 1
    if pixels.ndim == 4:
        dataset.PlanarConfiguration = 0
    dataset.BitsAllocated = dataset.BitsStored = 8 * pixels.itemsize
    if regions:
        dataset.SequenceOfUltrasoundRegions = list(regions)
    dataset.add_new("PixelData", "OB" if pixels.itemsize == 1 else "OW", pixels.tobytes())
    dataset.update(tags)
    dataset.HighBit = dataset.BitsStored - 1
    return dataset


def encode_image(pixels, image_format, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def set_compressed_frames(dataset, codestreams, syntax, **options):
    """Replace the dataset's pixel data with `codestreams`, one per frame, and return the dataset."""
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.NumberOfFrames = len(codestreams)
    dataset.add_new("PixelData", "OB", encapsulate(codestreams, **options))
    return dataset


def create_jpeg_dicom(frames, photometric="MONOCHROME2", **options):
    codestreams = [encode_image(frame, "JPEG", quality=98) for frame in frames]
    return set_compressed_frames(
        create_dicom(frames, photometric), codestreams, uid.JPEGBaseline8Bit, **options
    )


def create_palette_dicom(frame, segmented=False):
    """A dataset that stores the inverted frame, with a 16-bit palette that inverts it again."""
    dataset = create_dicom([~frame], "PALETTE COLOR")
    table = [0, 1, 65535, 1, 255, 0] if segmented else np.arange(255, -1, -1) * 257
    for color in ("Red", "Green", "Blue"):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        keyword = f"{'Segmented' * segmented}{color}PaletteColorLookupTableData"
        dataset.add_new(keyword, "OW", np.array(table, "<u2").tobytes())
    return dataset


def save_dicom(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_video(frames, path, fps=20):
    codec = cv2.VideoWriter.fourcc(*("mp4v" if path.suffix == ".mp4" else "MJPG"))
    writer = cv2.VideoWriter(str(path), codec, fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if frame.ndim == 2 else cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def encode_video(frames, path, options, frame_rate=25):
    """Encode gray frames with the ffmpeg program. `options` is its output options, as one string."""
    height, width = frames[0].shape
    source_options = f"-f rawvideo -pix_fmt gray -s {width}x{height} -r {frame_rate} -i -"
    return run_ffmpeg(*source_options.split(), *options.split(), path, content=np.stack(frames).tobytes())


def run_ffmpeg(*arguments, content=b""):
    """Run the ffmpeg program, and return its last argument: the output path."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], input=content, check=True)
    return arguments[-1]


def create_video_dicom(frames, content, syntax=uid.MPEG4HP41, fragment_count=1, **tags):
    dataset = create_dicom([np.dstack([frames[0]] * 3)], "YBR_PARTIAL_420", **tags)
    set_compressed_frames(dataset, [content], syntax, fragments_per_frame=fragment_count, has_bot=False)
    dataset.NumberOfFrames = len(frames)
    return dataset


def encode_uncompressed_avi(chunks, width, height, bit_count, color_table=b"", compression=0):
    """An AVI at 20 Hz. A chunk is a frame's bytes, or (ID, payload). A negative `height` means top down."""

    def pack_chunk(chunk_id, payload):
        return chunk_id + struct.pack("<I", len(payload)) + payload + bytes(len(payload) % 2)

    frame_count = sum(isinstance(chunk, bytes) for chunk in chunks)
    main_header = struct.pack("<10I16x", 50_000, 0, 0, 0, frame_count, 0, 1, 0, width, abs(height))
    stream_header = b"vidsDIB " + struct.pack("<12xIIII20x", 1, 20, 0, frame_count)
    bitmap_info = struct.pack("<IiiHHI20x", 40, width, height, 1, bit_count, compression) + color_table
    stream_list = b"strl" + pack_chunk(b"strh", stream_header) + pack_chunk(b"strf", bitmap_info)
    header_list = b"hdrl" + pack_chunk(b"avih", main_header) + pack_chunk(b"LIST", stream_list)
    movie_list = b"movi" + b"".join(
        pack_chunk(b"00db", chunk) if isinstance(chunk, bytes) else pack_chunk(*chunk) for chunk in chunks
    )
    return pack_chunk(b"RIFF", b"AVI " + pack_chunk(b"LIST", header_list) + pack_chunk(b"LIST", movie_list))


def encode_animation(frames, image_format, **options):
    others = [Image.fromarray(frame) for frame in frames[1:]]
    return encode_image(frames[0], image_format, save_all=True, append_images=others, **options)


def run_dcmtk(tool, *arguments):
    """Run a DCMTK program, and return its last argument: the output path."""
    if not shutil.which(tool):
        pytest.skip("DCMTK is not installed")
    subprocess.run([tool, *map(str, arguments)], check=True, capture_output=True)
    return arguments[-1]
