"""The model directory: a manifest, and the files whose checksums it lists."""

from pathlib import Path

import msgspec

from reason_sdk._utils.files import StrPath, compute_checksum
from reason_sdk.errors import ModelError
from reason_sdk.model.manifest import FORMAT_VERSION, Manifest
from reason_sdk.model.migrations import migrate_postprocessing

MANIFEST_FILE = "manifest.json"
MANIFEST_CHECKSUM_FILE = "manifest.sha256"
DEMO_MODEL_DIRECTORY = Path(__file__).parents[1] / "demo" / "model"
DEMO_EXAM_TABLE = Path(__file__).parents[1] / "demo" / "exam" / "exams.csv"


class _FormatHeader(msgspec.Struct):
    format_version: int


def read_stored_file(path: Path, hint: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. {hint}") from error


def check_format_version(content: bytes, max_version: int, directory: Path) -> None:
    """Raise ModelError if the `format_version` of the JSON in `content` exceeds `max_version`."""
    version = msgspec.json.decode(content, type=_FormatHeader).format_version
    if version > max_version:
        raise ModelError(
            f"{directory} has format {version}, and this SDK reads up to format {max_version}. "
            "Upgrade the SDK."
        )


class ModelBundle:
    """A model directory whose files all match their checksums.

    Args:
        model: The directory, or "demo" for the demo model.

    Raises:
        ModelError: A file is missing or corrupt, or the format is newer than this SDK supports.
    """

    def __init__(self, model: StrPath) -> None:
        self.directory = DEMO_MODEL_DIRECTORY if model == "demo" else Path(model)
        content = self._read_unverified(MANIFEST_FILE)
        try:
            check_format_version(content, FORMAT_VERSION, self.directory)
            manifest = msgspec.json.decode(content, type=Manifest)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise ModelError(f"{self.directory / MANIFEST_FILE} is damaged: {error}") from error
        digest = compute_checksum(content)
        if self._read_unverified(MANIFEST_CHECKSUM_FILE).strip() != digest.encode():
            raise ModelError(
                f"{self.directory / MANIFEST_FILE} is damaged: it does not match {MANIFEST_CHECKSUM_FILE}."
            )
        config = migrate_postprocessing(manifest.postprocessing, manifest.format_version)
        self.manifest = msgspec.structs.replace(manifest, postprocessing=config)
        self.model_id = digest[:16]
        for name in self.manifest.files:
            self.read(name)

    def read(self, name: str) -> bytes:
        """Read a file that the manifest lists, and verify its checksum."""
        content = self._read_unverified(name)
        if compute_checksum(content) != self.manifest.files.get(name):
            raise ModelError(f"{self.directory / name} is damaged: its SHA-256 differs from the manifest's.")
        return content

    def _read_unverified(self, name: str) -> bytes:
        return read_stored_file(self.directory / name, "A model is a directory written by reason-export.")


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest`, with the checksum of every file currently in `directory`."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    files = {path.relative_to(directory).as_posix(): compute_checksum(path.read_bytes()) for path in paths}
    files = {
        name: digest for name, digest in files.items() if name not in (MANIFEST_FILE, MANIFEST_CHECKSUM_FILE)
    }
    content = msgspec.json.encode(
        msgspec.structs.replace(manifest, format_version=FORMAT_VERSION, files=files)
    )
    (directory / MANIFEST_FILE).write_bytes(content)
    (directory / MANIFEST_CHECKSUM_FILE).write_text(compute_checksum(content) + "\n")
