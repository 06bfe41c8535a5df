"""Decompression of one DICOM frame. No codec converts color, so that `photometry` does it exactly once."""

import io
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import suppress_decoder_warnings
from reason_sdk.inputs.readers.decoder_process import DecoderError, Reply, run_in_decoder_process
from reason_sdk.inputs.readers.image import open_image

PixelOptions = dict[str, Any]
"""The Image Pixel attributes, as keyword arguments of pydicom's decoders."""

LOSSY_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
LOSSLESS_JPEG_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1)

JPEG_END_OF_IMAGE = b"\xff\xd9"
JPEG_START_OF_SCAN = b"\xff\xda"
JPEG_LOSSLESS_START_OF_FRAME = b"\xff\xc3"


class DecodedFrame(NamedTuple):
    values: NDArray[Any]
    """The stored values, before photometric conversion."""
    is_ybr: bool
    """Whether the channels are luma and chroma."""


def _decode_jpeg(codestream: bytes, syntax: uid.UID, options: PixelOptions) -> DecodedFrame:
    if JPEG_END_OF_IMAGE not in codestream[codestream.rfind(JPEG_START_OF_SCAN) :]:
        raise InputError("A JPEG frame is truncated: the end-of-image marker is missing.")
    if options["bits_allocated"] > 8:
        return _decode_jpeg_with_gdcm(codestream, syntax, options)
    image: Any = open_image(io.BytesIO(codestream), ("JPEG",))
    _check_size_matches_tags(image.height, image.width, len(image.getbands()), options)
    # Naming the same mode for the stream and the output stops libjpeg from converting color.
    values = np.asarray(Image.frombytes(image.mode, image.size, codestream, "jpeg", image.mode, image.mode))
    # The JPEG markers are more reliable than PhotometricInterpretation.
    if image.mode == "RGB" and syntax in LOSSY_JPEG_SYNTAXES:
        if "jfif" in image.info or "adobe_transform" in image.info:
            return DecodedFrame(values, is_ybr=image.info.get("adobe_transform") != 0)
        component_ids = bytes(component_id for component_id, *_ in image.layer)
        sampling_factors = [(horizontal, vertical) for _, horizontal, vertical, _ in image.layer]
        if component_ids.upper() == b"RGB":
            return DecodedFrame(values, is_ybr=False)
        if sampling_factors[0] != sampling_factors[1]:  # Only chroma is ever subsampled.
            return DecodedFrame(values, is_ybr=True)
    return DecodedFrame(values, _is_ybr(options))


def _decode_jpeg_with_gdcm(codestream: bytes, syntax: uid.UID, options: PixelOptions) -> DecodedFrame:
    """Decode JPEG of more than 8 bits with GDCM, in the decoder process: it aborts on corrupt data."""
    if syntax in LOSSY_JPEG_SYNTAXES:
        raise InputError(
            f"The transfer syntax {syntax.name} is supported only at 8 bits, "
            f"but BitsAllocated={options['bits_allocated']}."
        )
    _check_decoder_installed("gdcm", "python-gdcm", syntax)
    marker_offset = codestream.index(JPEG_LOSSLESS_START_OF_FRAME)
    height, width = np.frombuffer(codestream, ">u2", 2, marker_offset + 5).tolist()
    sample_count = codestream[marker_offset + 9]
    _check_size_matches_tags(height, width, sample_count, options)
    try:
        reply = run_in_decoder_process(
            handle_gdcm_request, {"syntax": syntax, "options": options}, codestream
        )
    except DecoderError:
        raise InputError("A lossless JPEG frame is damaged: GDCM could not decode it.") from None
    return DecodedFrame(cast(NDArray[Any], reply.array), _is_ybr(options))


def handle_gdcm_request(arguments: dict[str, Any], codestream: bytes, _: Callable[[], None]) -> Reply:
    frame = _decode_with_plugin("gdcm", codestream, uid.UID(arguments["syntax"]), arguments["options"])
    return Reply({}, frame.values)


def _decode_jpeg_ls(codestream: bytes, syntax: uid.UID, options: PixelOptions) -> DecodedFrame:
    _check_decoder_installed("jpeg_ls", "pyjpegls", syntax)
    import jpeg_ls

    codestream_header = jpeg_ls.CharLS._CharLS.read_header(codestream)
    _check_size_matches_tags(
        codestream_header["height"], codestream_header["width"], codestream_header["components"], options
    )
    return _decode_with_plugin("pyjpegls", codestream, syntax, options)


def _decode_jpeg_2000(codestream: bytes, syntax: uid.UID, options: PixelOptions) -> DecodedFrame:
    image = open_image(io.BytesIO(codestream), ("JPEG2000",))
    _check_size_matches_tags(image.height, image.width, len(image.getbands()), options)
    return _decode_with_plugin("pillow", codestream, syntax, options)


def _decode_rle(codestream: bytes, syntax: uid.UID, options: PixelOptions) -> DecodedFrame:
    if options["photometric_interpretation"] == "YBR_FULL_422":
        options = options | {"photometric_interpretation": "YBR_FULL"}
    return _decode_with_plugin("pydicom", codestream, syntax, options)


def _decode_with_plugin(
    plugin: str, codestream: bytes, syntax: uid.UID, options: PixelOptions
) -> DecodedFrame:
    with suppress_decoder_warnings():
        values, _ = get_decoder(syntax).as_array(
            encapsulate([codestream]), index=0, raw=True, decoding_plugin=plugin, **options
        )
    return DecodedFrame(values, _is_ybr(options))


def _is_ybr(options: PixelOptions) -> bool:
    """False for YBR_RCT and YBR_ICT, which the JPEG 2000 decoder converts to RGB itself."""
    return bool(options["photometric_interpretation"].startswith(("YBR_FULL", "YBR_PARTIAL")))


def _check_decoder_installed(module: str, package: str, syntax: uid.UID) -> None:
    if find_spec(module) is None:
        raise InputError(f"Decoding {syntax.name} requires an optional package. Run: pip install {package}")


def _check_size_matches_tags(height: int, width: int, sample_count: int, options: PixelOptions) -> None:
    """The size limits were checked against the tags, so the codestream must declare the same size."""
    expected_size = (options["rows"], options["columns"], options["samples_per_pixel"])
    if (height, width, sample_count) != expected_size:
        raise InputError(
            f"A compressed frame has (Rows, Columns, SamplesPerPixel)={(height, width, sample_count)}, "
            f"but the tags specify {expected_size}."
        )


DECODERS_BY_SYNTAX: dict[str, Callable[[bytes, uid.UID, PixelOptions], DecodedFrame]] = {
    **dict.fromkeys(LOSSY_JPEG_SYNTAXES + LOSSLESS_JPEG_SYNTAXES, _decode_jpeg),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, _decode_jpeg_ls),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), _decode_jpeg_2000),
    uid.RLELossless: _decode_rle,
}
