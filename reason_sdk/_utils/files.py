"""Atomic writes, overwrite checks, checksums and the cache directory."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from reason_sdk.errors import InputError, OutputError

StrPath = str | os.PathLike[str]

TEMPORARY_PREFIX = ".reason-tmp-"
LOCK_SUFFIX = ".lock"
MAX_RESCANNED_ENTRY_COUNT = 1000

_large_directories: set[Path] = set()
"""Scanned for stale temporary files once per process, so that writing N files takes time linear in N."""


def get_cache_directory() -> Path:
    """The directory of compiled models and engines: REASON_CACHE, or the user's cache directory."""
    import platformdirs

    return Path(os.environ.get("REASON_CACHE") or platformdirs.user_cache_dir("reason-sdk", False))


def check_overwrite_allowed(target: StrPath, force: bool, marker: str | None = None) -> None:
    """Raise if writing `target` would replace something and `force` is not set.

    With a `marker`, even `force` replaces only a directory that contains that file: a previous output.
    """
    path = Path(target)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if marker and not (path / marker).is_file():
        raise InputError(
            f"{path} already exists and holds no {marker}, so it is not overwritten. Choose another name."
        )
    if not force:
        raise InputError(f"{path} already exists. Choose another name, or pass --force to replace it.")


@contextmanager
def write_atomically(target: StrPath, *, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success."""
    path = Path(target).resolve()
    _remove_stale_temporary_files(path.parent)
    try:
        check_overwrite_allowed(target, force)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not mkdtemp: on Windows, files keep its owner-only access control list after the rename.
        temporary_directory = path.parent / f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}"
        with hold_lock_file(temporary_directory.with_suffix(LOCK_SUFFIX), wait=True):
            try:
                temporary_path = temporary_directory / "new" / path.name
                temporary_path.parent.mkdir(parents=True)
                yield temporary_path
                _fsync_files(temporary_path)
                check_overwrite_allowed(target, force)
                if (
                    temporary_path.is_dir() and path.is_dir()
                ):  # A rename cannot replace a non-empty directory.
                    (temporary_directory / "previous").mkdir()
                    path.rename(temporary_directory / "previous" / path.name)
                os.replace(temporary_path, path)
            finally:
                _remove_temporary_directory(temporary_directory)
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {describe_os_error(error)}") from error


def describe_os_error(error: OSError) -> str:
    """The system's message. pydicom re-raises a failed write with a traceback as its text."""
    if not error.strerror and isinstance(error.__cause__, OSError):
        return describe_os_error(error.__cause__)
    return error.strerror or str(error)


@contextmanager
def hold_lock_file(path: Path, wait: bool = False) -> Iterator[Literal["acquired", "busy", "unavailable"]]:
    """Lock `path`, and delete it on exit. The operating system releases a killed process's lock.

    Yields "unavailable" if the file system has no locks or `path` cannot be opened.
    """
    from filelock import FileLock, Timeout

    def delete_lock_file() -> None:
        with suppress(OSError):  # Windows cannot delete an open file. There, filelock deletes it on release.
            path.unlink()

    state: Literal["acquired", "busy", "unavailable"] = "acquired"
    with ExitStack() as resources:
        try:
            resources.enter_context(FileLock(path, timeout=-1 if wait else 0))
        except Timeout:
            state = "busy"
        except OSError:
            state = "unavailable"
        if state == "acquired" or wait:
            resources.callback(delete_lock_file)
        yield state


def _remove_stale_temporary_files(directory: Path) -> None:
    """Remove what killed processes left in `directory`. A running writer holds its lock."""
    if directory in _large_directories:
        return
    with suppress(OSError):
        names = os.listdir(directory)
        if len(names) > MAX_RESCANNED_ENTRY_COUNT:
            _large_directories.add(directory)
        for name in {name.removesuffix(LOCK_SUFFIX) for name in names if name.startswith(TEMPORARY_PREFIX)}:
            with hold_lock_file(directory / f"{name}{LOCK_SUFFIX}") as lock_state:
                if lock_state == "acquired":
                    _remove_temporary_directory(directory / name)


def _remove_temporary_directory(directory: Path) -> None:
    """Restore a previous output that was moved into `directory` but not replaced, then delete the rest."""
    for backup_path in directory.glob("previous/*"):
        if not (target := directory.parent / backup_path.name).exists():
            backup_path.rename(target)
    shutil.rmtree(directory, ignore_errors=True)


def _fsync_files(temporary_path: Path) -> None:
    for file in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
