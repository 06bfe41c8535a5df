"""The header of a DICOM source, and the limits on parsing it."""

import io
import zlib
from contextlib import suppress
from typing import Any

from pydicom import Dataset, FileMetaDataset, uid

from reason_sdk.errors import InputError
from reason_sdk.inputs.limits import MAX_INFLATED_BYTES

PIXEL_GROUP = 0x7FE0
MAX_ZERO_ELEMENT_COUNT = 1000
ZERO_ELEMENT = bytes(8)


class HeaderStream(io.BufferedReader):
    """Raises before pydicom spends minutes on a run of zeros, or inflates a dataset beyond the limit."""

    _zero_element_count = 0

    def read(self, size: int | None = -1) -> bytes:
        if size == -1:  # pydicom reads to the end of the file only to inflate it in memory.
            self._check_inflated_size()
        content = super().read(size)
        self._zero_element_count = self._zero_element_count + 1 if content == ZERO_ELEMENT else 0
        if self._zero_element_count > MAX_ZERO_ELEMENT_COUNT:
            raise InputError("The DICOM header is damaged: it contains a long run of zeros.")
        return content

    def _check_inflated_size(self) -> None:
        start_offset, inflater, inflated_size = self.tell(), zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := super().read(4096):
            inflated_size += len(inflater.decompress(chunk))
            if inflated_size > MAX_INFLATED_BYTES:
                raise InputError(
                    f"The deflated dataset inflates to more than the limit of {MAX_INFLATED_BYTES >> 20} MiB."
                )
        self.seek(start_offset)


def extract_header(dataset: Dataset) -> Dataset:
    """The public elements, parsed now so that a malformed one cannot raise or warn in later code.

    They are shared with `dataset`.
    """
    elements: dict[Any, Any] = {}
    for tag in list(dataset.keys()):
        if not tag.is_private and tag.group < PIXEL_GROUP:
            with suppress(Exception):
                elements[tag] = dataset[tag]
    header = Dataset(elements)
    header.file_meta = FileMetaDataset(dict(getattr(dataset, "file_meta", Dataset()).items()))
    if not header.file_meta.get("TransferSyntaxUID"):
        _, is_little_endian = dataset.original_encoding
        is_big_endian = is_little_endian is False
        syntax = uid.ExplicitVRBigEndian if is_big_endian else uid.ExplicitVRLittleEndian
        header.file_meta.add_new("TransferSyntaxUID", "UI", syntax)
    return header
