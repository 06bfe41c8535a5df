"""Frames in GPU memory. The pixels are not copied."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import LEGACY_STREAM, Event, call_driver, push_context
from reason_sdk.core.frames import PLAIN_ENCODING, DeviceFrame, SampleEncoding, StridedView
from reason_sdk.errors import DeviceError, InputError
from reason_sdk.inputs.frame_format import DEFAULT_FORMAT, FrameFormat
from reason_sdk.inputs.frame_layout import FrameLayout, compute_contiguous_strides, resolve_layout
from reason_sdk.inputs.frames import Scan
from reason_sdk.inputs.limits import check_frame_size
from reason_sdk.inputs.readers.dlpack import export_dlpack, is_cuda_dlpack_array

GPU_ARRAY_NAME = "the GPU array"


def is_gpu_array(source: object) -> bool:
    if hasattr(source, "__dlpack_device__"):
        return is_cuda_dlpack_array(source)
    return hasattr(source, "__cuda_array_interface__")


def read_gpu_array(array: Any, axes: str | None, frame_format: FrameFormat) -> Scan:
    frame = create_device_frame(array, axes, frame_format)
    check_frame_size(*frame.shape)
    return Scan(GPU_ARRAY_NAME, (array,), frame.shape, device_frame=frame)


def create_device_frame(
    array: Any, axes: str | None = None, frame_format: FrameFormat = DEFAULT_FORMAT
) -> DeviceFrame:
    """Read the array's description once, and record an event after its producer's pending work.

    Both must happen on the caller's thread: CuPy reports the stream that is current on the reading thread.
    """
    interface, owner = getattr(array, "__cuda_array_interface__", None), array
    if is_cuda_dlpack_array(array) and (interface is None or interface.get("stream") is None):
        interface, owner = export_dlpack(
            array
        )  # PyTorch synchronizes its current stream only through DLPack.
    assert interface is not None
    _validate_interface(interface)
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    strides = tuple(map(int, interface.get("strides") or compute_contiguous_strides(shape, dtype.itemsize)))
    address = int(interface["data"][0])
    if len(shape) == 2 and dtype == np.uint8 and axes is None and frame_format == DEFAULT_FORMAT:
        planes: tuple[StridedView, ...] = (StridedView(address, shape, strides),)
        encoding = PLAIN_ENCODING
    else:
        layout = resolve_layout(shape, strides, dtype, axes, frame_format)
        planes, encoding = _locate_planes(address, layout, frame_format), _get_encoding(layout, frame_format)
    device_index, context = _get_pointer_location(address)
    # PyCUDA reports no stream even while work is pending, so None is treated as the default stream.
    ready_event = _record_ready_event(interface.get("stream") or LEGACY_STREAM, context, device_index)
    return DeviceFrame(planes, encoding, device_index, context, ready_event, owner)


def _locate_planes(address: int, layout: FrameLayout, frame_format: FrameFormat) -> tuple[StridedView, ...]:
    if layout.shape[0] != 1:
        raise InputError(f"A GPU array must hold one frame, but holds {layout.shape[0]}.")
    stored = StridedView(address, layout.shape[1:], layout.strides[1:])
    planes = [stored.select(index) for index in layout.pixel_format.get_plane_indices(stored.shape[0])]
    is_transposed, flip_index = frame_format.orientation
    return tuple((plane.transpose() if is_transposed else plane).select(flip_index) for plane in planes)


def _get_encoding(layout: FrameLayout, frame_format: FrameFormat) -> SampleEncoding:
    if layout.dtype not in ("u1", "<u2"):
        raise InputError(f"A GPU frame must be little-endian uint16 or uint8, but is {layout.dtype}.")
    if layout.dtype.itemsize == 2 and frame_format.bit_depth is None:
        raise InputError("A uint16 GPU frame needs bit_depth, because the host does not read its pixels.")
    return SampleEncoding(
        layout.pixel_format.is_yuv,
        frame_format.is_video_range,
        layout.dtype.itemsize,
        frame_format.bit_depth or 8,
    )


def _validate_interface(interface: dict[str, Any]) -> None:
    strides = interface.get("strides")
    if not interface["data"][0] or (strides is not None and len(strides) != len(interface["shape"])):
        raise InputError("__cuda_array_interface__ has a null pointer or the wrong number of strides.")
    if interface.get("mask") is not None:
        raise InputError("Masked GPU arrays are not supported.")
    if interface.get("stream") == 0:
        raise InputError("__cuda_array_interface__ forbids stream=0. Use 1 for the default stream.")


def _get_pointer_location(address: int) -> tuple[int, int]:
    """The device index and the context of the allocation that holds `address`."""
    try:
        attribute = cuda_driver.load_driver_bindings().CUpointer_attribute
        device_index = call_driver(
            "cuPointerGetAttribute", attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
        )
        context = call_driver("cuPointerGetAttribute", attribute.CU_POINTER_ATTRIBUTE_CONTEXT, address)
    except DeviceError as error:
        raise InputError(
            f"Address {address:#x} does not point to GPU memory. Was it freed? {error}"
        ) from error
    # Memory from a stream-ordered pool belongs to no context.
    return int(device_index), int(context or 0) or cuda_driver.get_primary_context(int(device_index))


def _record_ready_event(stream: int, context: int, device_index: int) -> Event:
    """A primary-context event that follows the work now enqueued on `stream`, which belongs to `context`."""
    with push_context(context):
        event = Event(stream)
    primary_context = cuda_driver.get_primary_context(device_index)
    if context == primary_context:
        return event
    # The host may destroy its own context, and the event with it, while the frame is still referenced.
    with closing(event), push_context(primary_context), ExitStack() as resources:
        relay_stream = cuda_driver.create_stream(resources)
        call_driver("cuStreamWaitEvent", relay_stream, int(event), 0)
        return Event(relay_stream)
