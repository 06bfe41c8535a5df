"""Error wrapping that names the source, and suppression of decoder warnings."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reason_sdk.errors import InputError

MAX_DETAIL_LENGTH = 200

_WARNING_FILTER_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit the lock while another thread holds it.
    os.register_at_fork(
        before=_WARNING_FILTER_LOCK.acquire,
        after_in_parent=_WARNING_FILTER_LOCK.release,
        after_in_child=_WARNING_FILTER_LOCK.release,
    )


@contextmanager
def wrap_read_errors(source_name: object) -> Iterator[None]:
    """Convert any exception to an InputError that names the source. Decoders raise arbitrary types."""
    prefix = f"Cannot read {source_name}: "
    try:
        yield
    except InputError as error:
        raise InputError(prefix + str(error).removeprefix(prefix)) from error
    except Exception as error:
        detail = " ".join(str(error).split())[:MAX_DETAIL_LENGTH] or type(error).__name__
        cause = getattr(error, "strerror", None) or f"The data is damaged or unsupported ({detail})"
        raise InputError(f"{prefix}{cause}.") from error


@contextmanager
def suppress_decoder_warnings() -> Iterator[None]:
    """Suppress the file libraries' warnings and pydicom's log records, which can contain patient data."""
    thread_id, logger = threading.get_ident(), logging.getLogger("pydicom")

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    with _WARNING_FILTER_LOCK, warnings.catch_warnings():  # The warning filters are shared by all threads.
        warnings.filterwarnings("ignore", module=r"(pydicom|PIL|openpyxl)\b")
        logger.addFilter(is_from_other_thread)
        try:
            yield
        finally:
            logger.removeFilter(is_from_other_thread)


def read_utf8_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"The text encoding is not UTF-8 (invalid byte at offset {error.start}). Save the file as UTF-8."
        ) from None
