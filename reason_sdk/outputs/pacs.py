"""Store DICOM files in a PACS. This is the only code in the SDK that opens a connection."""

from __future__ import annotations

import logging
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import dcmread
from pydicom.dataelem import RawDataElement
from pydicom.misc import is_dicom
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from reason_sdk._utils.files import StrPath
from reason_sdk._utils.imports import import_optional_dependency
from reason_sdk.errors import InputError, OutputError
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.outputs.pacs_deadline import ConnectionDeadline

if TYPE_CHECKING:
    from pynetdicom.association import Association

logger = logging.getLogger(__name__)

UNDEFINED_LENGTH = 0xFFFFFFFF
MAX_PORT = 65_535
MAX_TIMEOUT_S = 86_400
CONNECTION_ADVICE = "Check the port, and whether the PACS requires TLS or a client certificate"


@dataclass(frozen=True)
class Pacs:
    """The address and connection settings of a DICOM storage server.

    Args:
        host: The server's host name or IP address.
        port: The server's TCP port.
        called_ae: The server's AE title.
        calling_ae: The client's AE title.
        timeout_s: The total time allowed for each operation: association, each file, and release.
        tls: A context from `tls_context`, or the caller's own. None disables encryption.

    Raises:
        InputError: `host` is empty, or `port` or `timeout_s` is out of range.
    """

    host: str
    port: int
    called_ae: str = "ANY-SCP"
    calling_ae: str = "REASON"
    timeout_s: float = 30.0
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        if not self.host.strip() or not 0 < self.port <= MAX_PORT:
            raise InputError(
                f"Pacs requires a host and a port from 1 to {MAX_PORT}, not {self.host!r} and {self.port}."
            )
        if not 0 < self.timeout_s <= MAX_TIMEOUT_S:
            raise InputError(
                f"timeout_s must be above 0 and at most {MAX_TIMEOUT_S} seconds, not {self.timeout_s}."
            )

    def __str__(self) -> str:
        return f"{self.called_ae} at {self.host}:{self.port}"


def tls_context(
    ca: StrPath | None = None, cert: StrPath | None = None, key: StrPath | None = None
) -> ssl.SSLContext:
    """Create a client context for TLS 1.2 or newer that verifies the server's certificate and name.

    Args:
        ca: A PEM file of trusted certificate authorities. None uses the system's.
        cert: A PEM file with the client certificate.
        key: A PEM file with the private key, if `cert` does not contain it.

    Returns:
        The context, for `Pacs.tls`.

    Raises:
        InputError: A file cannot be loaded, or `key` is given without `cert`.
    """
    if key and not cert:
        raise InputError(f"key={key} requires cert, the matching TLS certificate.")
    with wrap_read_errors(ca):
        context = ssl.create_default_context(cafile=ca)
    if ca:
        # Strict mode, the default since Python 3.13, rejects a CA without keyUsage: `openssl req -x509`'s.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert:
        with wrap_read_errors(f"{cert} with the key in {key or 'that file'}"):
            context.load_cert_chain(cert, key)
    return context


def send(paths: Iterable[StrPath], pacs: Pacs) -> list[Path]:
    """Store DICOM files in a PACS with C-STORE. All files are validated before connecting.

    Args:
        paths: DICOM files, and directories to search for DICOM files, not recursively.
        pacs: The destination.

    Returns:
        The files that were stored.

    Raises:
        InputError: There is no file, a file is not complete DICOM, or an AE title is invalid.
        OutputError: The connection failed or a file was rejected. A rejection does not stop later files.
        MissingExtraError: The `dicom` extra is not installed.
    """
    import_optional_dependency("pynetdicom", "dicom")
    context_by_file = {
        file: _read_presentation_context(file) for path in paths for file in _list_dicom_files(Path(path))
    }
    if not context_by_file:
        raise InputError("paths is empty: there are no files to send.")
    stored_files, failures = [], []
    deadline = ConnectionDeadline(pacs.timeout_s)
    try:
        with deadline.enforce():
            association = _open_association(pacs, set(context_by_file.values()), deadline)
        try:
            for file in context_by_file:
                with deadline.enforce():
                    rejection = _store_file(association, file, pacs)
                if rejection:
                    failures.append(f"the PACS rejected {file}: {rejection}")
                else:
                    stored_files.append(file)
        finally:
            with deadline.enforce():
                association.release()
    except OutputError as error:
        failures.append(str(error))
    if failures:
        raise OutputError(
            f"Cannot send to {pacs}: {'; '.join(failures)}. "
            f"{len(stored_files)} of {len(context_by_file)} files were stored. "
            "The local files are unchanged and can be sent again."
        )
    return stored_files


def _list_dicom_files(path: Path) -> list[Path]:
    with wrap_read_errors(path):
        if not path.is_dir():
            return [path]
        if dicom_files := sorted(file for file in path.iterdir() if file.is_file() and is_dicom(file)):
            return dicom_files
        raise InputError("The directory contains no DICOM file.")


def _read_presentation_context(file: Path) -> tuple[UID, UID]:
    """Check that `file` is complete DICOM, and return its SOP class and transfer syntax."""
    with wrap_read_errors(file):
        if not is_dicom(file):
            raise InputError("The file is not a DICOM file.")
        dataset = dcmread(file)
        for element in dataset.elements():
            if (
                isinstance(element, RawDataElement)
                and len(element.value or b"") < element.length < UNDEFINED_LENGTH
            ):
                raise InputError(f"The file is truncated in element {element.tag}.")
        if not (dataset.get("SOPClassUID") and dataset.get("SOPInstanceUID")):
            raise InputError("SOPClassUID or SOPInstanceUID is missing.")
        return dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID


def _open_association(
    pacs: Pacs, contexts: set[tuple[UID, UID]], deadline: ConnectionDeadline
) -> Association:
    from pynetdicom import AE, evt

    # pynetdicom reports the cause of a connection failure only in its log.
    transport_logger, log_handler = logging.getLogger("pynetdicom.transport"), BufferingHandler(1000)
    transport_logger.addHandler(log_handler)
    try:
        ae = AE(pacs.calling_ae)
        ae.connection_timeout = ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = pacs.timeout_s
        for sop_class, syntax in sorted(contexts):
            fallback = [ImplicitVRLittleEndian] if syntax == ExplicitVRLittleEndian else []
            ae.add_requested_context(sop_class, [syntax, *fallback])
        association = ae.associate(
            pacs.host,
            pacs.port,
            ae_title=pacs.called_ae,
            tls_args=(pacs.tls, pacs.host) if pacs.tls else None,
            evt_handlers=[(evt.EVT_REQUESTED, deadline.attach), (evt.EVT_CONN_OPEN, deadline.attach)],
        )
    except ValueError as error:
        raise InputError(f"Cannot send to {pacs}: {error}") from error
    except OSError as error:
        raise OutputError(error.strerror or error) from error
    finally:
        transport_logger.removeHandler(log_handler)
    if association.is_established:
        return association
    if deadline.has_expired:
        raise OutputError(
            f"the connection timed out, with no DICOM response in {pacs.timeout_s:g} s. {CONNECTION_ADVICE}"
        )
    if association_records := [
        record for record in log_handler.buffer if record.thread == association.dul.ident
    ]:
        raise OutputError(association_records[-1].getMessage().removeprefix("TCP Initialisation Error: "))
    if association.is_rejected:
        raise OutputError(f"the PACS rejected the association ({association.acceptor.primitive.reason_str})")  # type: ignore[union-attr]
    if association.rejected_contexts:
        raise OutputError("the PACS accepts none of the requested SOP classes and transfer syntaxes")
    raise OutputError(
        f"the PACS closed the connection or sent no DICOM response in {pacs.timeout_s:g} s. "
        + CONNECTION_ADVICE
    )


def _store_file(association: Association, file: Path, pacs: Pacs) -> str | None:
    """Send `file`. A rejection is returned, not raised, so that the remaining files are still sent."""
    from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

    try:
        status = association.send_c_store(file).get("Status")
    except ValueError as error:
        return str(error)
    except (RuntimeError, OSError) as error:
        raise OutputError(f"{file}: {error}") from error
    if status is None:
        raise OutputError(f"the PACS closed the connection or did not confirm {file} in {pacs.timeout_s:g} s")
    category = code_to_category(status)  # By range, as in DICOM PS3.7 Annex C: a PACS has its own codes.
    _, description = STORAGE_SERVICE_CLASS_STATUS.get(status, (category, "unknown status"))
    if category == "Warning":
        logger.warning("%s was stored with a warning: %s (0x%04X).", file, description, status)
    return None if category in ("Success", "Warning") else f"{description} (0x{status:04X})"
