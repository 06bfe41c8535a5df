"""Reads the description of a CUDA tensor from a DLPack capsule."""

import ctypes
from typing import Any

from reason_sdk._utils.cuda_driver import LEGACY_STREAM
from reason_sdk.errors import InputError

CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_NUMPY_KIND_BY_TYPE_CODE = {0: "i", 1: "u", 2: "f"}


class _DLTensor(ctypes.Structure):
    """`DLTensor` of dlpack.h, which is the first member of the capsule's `DLManagedTensor`."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_cuda_dlpack_array(source: Any) -> bool:
    return hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] in CUDA_DEVICE_TYPES


def export_dlpack(array: Any) -> tuple[dict[str, Any], object]:
    """Return the equivalent `__cuda_array_interface__`, and the capsule that keeps the memory allocated.

    The producer orders LEGACY_STREAM after its own pending work. The capsule is never marked as consumed,
    so its destructor releases the tensor.
    """
    capsule = array.__dlpack__(stream=LEGACY_STREAM)
    tensor = _get_capsule_pointer(capsule, b"dltensor").contents
    if tensor.type_code not in _NUMPY_KIND_BY_TYPE_CODE or tensor.lanes != 1:
        raise InputError(f"A GPU frame must be uint8 or uint16, but has DLPack type code {tensor.type_code}.")
    item_size = tensor.bits // 8
    interface = {
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "typestr": f"<{_NUMPY_KIND_BY_TYPE_CODE[tensor.type_code]}{item_size}",
        "data": (tensor.data + tensor.byte_offset, False),
        "strides": [stride * item_size for stride in tensor.strides[: tensor.ndim]]
        if tensor.strides
        else None,
        "stream": LEGACY_STREAM,
    }
    return interface, capsule
