"""The cache of compiled models and engines. Entries have checksums: a runtime can crash on a corrupt one."""

import logging
from pathlib import Path

from reason_sdk._utils.files import compute_checksum, get_cache_directory, write_atomically
from reason_sdk.errors import OutputError

CHECKSUM_LENGTH = 64  # Each file starts with the SHA-256 of the rest.

log = logging.getLogger(__name__)


def verify_and_strip_checksum(content: bytes) -> bytes:
    """The stored payload, or empty bytes if its checksum does not match."""
    payload = content[CHECKSUM_LENGTH:]
    return payload if content[:CHECKSUM_LENGTH] == compute_checksum(payload).encode() else b""


def write_with_checksum(path: Path, content: bytes) -> None:
    with write_atomically(path, force=True) as temporary_path:
        temporary_path.write_bytes(compute_checksum(content).encode() + content)


def read_entry(name: str) -> bytes:
    """The entry's payload, or empty bytes if it is missing or corrupt."""
    try:
        return verify_and_strip_checksum((get_cache_directory() / name).read_bytes())
    except OSError:
        return b""


def write_entry(name: str, content: bytes) -> None:
    try:
        write_with_checksum(get_cache_directory() / name, content)
    except OutputError as error:
        log.warning("%s. The next start will be slow too. Set REASON_CACHE to a writable directory.", error)
