"""Every server here is started by the test, on loopback."""

import argparse
import http.client
import io
import json
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import pydicom
import pytest
from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, evt

from dicom_results import STUDY_UID, create_dicom_assessment, find_program
from reason_sdk.cli import runner, send
from reason_sdk.outputs.dicom import write_dicom

LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    result_directory = tmp_path_factory.mktemp("results")
    write_dicom(create_dicom_assessment(demo=True), result_directory)
    (result_directory / "notes.txt").write_text("not DICOM")
    return result_directory


@pytest.fixture
def run_send(capsys):
    def run(path, port, *options):
        parser = argparse.ArgumentParser(prog="reason")
        send.register(parser.add_subparsers())
        status = runner.run_command(
            parser, list(map(str, ["send", path, "--host", LOOPBACK, "--port", port, *options]))
        )
        return status, capsys.readouterr().err

    return run


@pytest.fixture
def start_server():
    """Yield a function that starts a storage server, and returns its port and received datasets."""
    ae = AE("ARCHIVE")

    def start(get_status=lambda: 0, tls=None, classes=None, syntax=ExplicitVRLittleEndian, handlers=()):
        received = []

        def handle_store(event):
            received.append(event.dataset)
            return get_status()

        for sop_class in classes or [context.abstract_syntax for context in AllStoragePresentationContexts]:
            ae.add_supported_context(sop_class, syntax)
        handlers = [(evt.EVT_C_STORE, handle_store), *handlers]
        server = ae.start_server((LOOPBACK, 0), block=False, ssl_context=tls, evt_handlers=handlers)
        return server.server_address[1], received

    start.ae = ae
    yield start
    ae.shutdown()


@pytest.fixture
def reserved_socket():
    """A bound loopback socket that is not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind((LOOPBACK, 0))
        yield bound_socket


@pytest.fixture
def orthanc(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as first, socket.create_server((LOOPBACK, 0)) as second:
        http_port, dicom_port = first.getsockname()[1], second.getsockname()[1]
    storage = {"StorageDirectory": str(tmp_path), "IndexDirectory": str(tmp_path)}
    # Orthanc listens on every interface, so access is restricted to loopback.
    access = {
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowStore": False,
        "DicomAlwaysAllowEcho": False,
        "DicomCheckModalityHost": True,
        "DicomCheckCalledAet": True,
        "DicomModalities": {"sdk": ["REASON", LOOPBACK, dicom_port]},
    }
    (tmp_path / "orthanc.json").write_text(
        json.dumps({"HttpPort": http_port, "DicomPort": dicom_port} | storage | access)
    )

    def get_resource(path):
        with closing(http.client.HTTPConnection(LOOPBACK, http_port, timeout=30)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read()

    log = tmp_path / "orthanc.log"
    with subprocess.Popen(
        [find_program("Orthanc"), f"--logfile={log}", tmp_path / "orthanc.json"]
    ) as process:
        try:
            deadline = time.monotonic() + 60
            while not (log.exists() and "Orthanc has started" in log.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield dicom_port, get_resource
        finally:
            process.kill()


def read_datasets(result_directory):
    return {
        dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, result_directory.glob("*.dcm"))
    }


def test_orthanc_stores_and_returns_identical_objects(result_directory, orthanc, run_send):
    port, get_resource = orthanc
    assert run_send(result_directory, port, "--called-ae", "ORTHANC") == (0, "")
    stored = [
        pydicom.dcmread(io.BytesIO(get_resource(f"/instances/{key}/file")))
        for key in json.loads(get_resource("/instances"))
    ]
    assert len(stored) == 4
    assert {dataset.SOPInstanceUID: dataset for dataset in stored} == read_datasets(result_directory)
    (study,) = json.loads(get_resource("/studies?expand"))
    assert study["MainDicomTags"]["StudyInstanceUID"] == STUDY_UID


def test_implicit_vr_server_receives_identical_objects(result_directory, start_server, run_send):
    port, received = start_server(syntax=ImplicitVRLittleEndian)
    assert run_send(result_directory, port) == (0, "")
    assert {dataset.SOPInstanceUID: dataset.get("PixelData") for dataset in received} == {
        uid: dataset.get("PixelData") for uid, dataset in read_datasets(result_directory).items()
    }


def test_refused_connection_is_reported_and_files_are_unchanged(result_directory, reserved_socket, run_send):
    before, port = read_datasets(result_directory), reserved_socket.getsockname()[1]
    status, error = run_send(result_directory, port)
    assert status == 1
    assert f"{LOOPBACK}:{port}" in error
    assert "Connection refused. 0 of 4 files were stored. The local files are unchanged" in error
    assert read_datasets(result_directory) == before


def test_unresponsive_port_times_out(result_directory, reserved_socket, run_send):
    reserved_socket.listen()
    status, error = run_send(result_directory, reserved_socket.getsockname()[1], "--timeout", 0.3)
    assert (status, "no DICOM response in 0.3 s" in error) == (1, True)


def test_server_that_stops_reading_times_out(result_directory, start_server, run_send, tmp_path):
    large_dataset = pydicom.dcmread(result_directory / "overlay.dcm")
    large_dataset.PixelData = bytes(20_000_000)  # More than the sockets' buffers hold.
    large_dataset.save_as(tmp_path / "large.dcm")
    resume = threading.Event()
    port, _ = start_server(
        handlers=[(evt.EVT_DATA_RECV, lambda event: event.data[0] == 4 and resume.wait(60))]
    )
    status, error = run_send(tmp_path, port, "--timeout", 1)
    resume.set()
    assert (status, "did not confirm" in error) == (1, True)


def test_rejected_ae_title_is_reported(result_directory, start_server, run_send):
    start_server.ae.require_called_aet = True
    status, error = run_send(result_directory, start_server()[0], "--called-ae", "OTHER")
    assert (status, "Called AE title not recognised" in error) == (1, True)


def test_failure_status_reports_stored_file_count(result_directory, start_server, run_send):
    statuses = iter([0x0000, 0xB000, 0xA700, 0x0000])
    status, error = run_send(result_directory, start_server(lambda: next(statuses))[0])
    assert (status, "Out of Resources (0xA700). 3 of 4 files were stored" in error) == (1, True)


def test_unsupported_sop_class_does_not_block_report(result_directory, start_server, run_send):
    port, received = start_server(classes=[ComprehensiveSRStorage])
    status, error = run_send(result_directory, port)
    assert (status, [dataset.Modality for dataset in received]) == (1, ["SR"])
    assert "Segmentation Storage" in error
    assert "1 of 4 files" in error


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("notes.txt", [], "not a DICOM file"),
        ("absent.dcm", [], "No such file"),
        ("partial.dcm", [], "truncated"),
        ("empty", [], "contains no DICOM file"),
        ("complete.dcm", ["--timeout", "0"], "timeout_s"),
        ("complete.dcm", ["--port", "70000"], "port from 1"),
        ("complete.dcm", ["--called-ae", "A" * 17], "16 characters"),
        ("complete.dcm", ["--ca", "absent.pem"], "absent.pem"),
        ("complete.dcm", ["--key", "absent.pem"], "requires cert"),
    ],
)
def test_invalid_input_is_rejected_before_connecting(
    name, options, message, result_directory, reserved_socket, run_send, tmp_path
):
    content = (result_directory / "overlay.dcm").read_bytes()
    for file, data in {"complete.dcm": content, "partial.dcm": content[:-999], "notes.txt": b"text"}.items():
        (tmp_path / file).write_bytes(data)
    (tmp_path / "empty").mkdir()
    status, error = run_send(tmp_path / name, reserved_socket.getsockname()[1], *options)
    assert (status, message in error) == (2, True)


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """Self-signed certificates: NAME.pem and NAME.key."""
    directory = tmp_path_factory.mktemp("keys")
    for name, subject in {
        "server": f"IP:{LOOPBACK}",
        "client": "DNS:cart.test",
        "other": "DNS:other.test",
    }.items():
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        files = f"-addext subjectAltName={subject} -keyout {name}.key -out {name}.pem"
        subprocess.run([find_program("openssl"), *request.split(), *files.split()], cwd=directory, check=True)
    return directory


@pytest.mark.parametrize(
    ("identity", "options", "message"),
    [
        ("server", "--ca server.pem --cert client.pem --key client.key", None),
        ("server", "--ca other.pem --cert client.pem --key client.key", "certificate verify failed"),
        ("server", "--tls --cert client.pem --key client.key", "certificate verify failed"),
        ("other", "--ca other.pem --cert client.pem --key client.key", "mismatch"),
        ("server", "--ca server.pem", "client certificate"),
        ("server", "", "requires TLS"),
    ],
)
def test_tls_verifies_server_and_client_certificates(
    identity, options, message, certificate_directory, result_directory, start_server, run_send, monkeypatch
):
    monkeypatch.chdir(certificate_directory)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="client.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(f"{identity}.pem", f"{identity}.key")
    port, received = start_server(tls=context)
    status, error = run_send(result_directory, port, "--timeout", 5, *options.split())
    assert (status, len(received)) == ((1, 0) if message else (0, 4))
    assert (message or "") in error


def test_tls_failure_prints_one_line_without_traceback(result_directory, certificate_directory, start_server):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_directory / "server.pem", certificate_directory / "server.key")
    command = [sys.executable, "-c", "from reason_sdk.cli.main import main; raise SystemExit(main())"]
    address = ["--host", LOOPBACK, "--port", str(start_server(tls=context)[0])]
    process = subprocess.run(
        [*command, "send", result_directory, *address, "--tls"], capture_output=True, text=True
    )
    (line,) = process.stderr.splitlines()
    assert (process.returncode, "certificate verify failed" in line) == (1, True)


@pytest.mark.parametrize(
    ("subject", "ca", "message"),
    [
        (f"IP:{LOOPBACK}", "ca.pem", ""),
        ("DNS:other.test", "ca.pem", "mismatch"),
        (f"IP:{LOOPBACK}", "other-ca.pem", "certificate verify failed"),
    ],
)
def test_private_ca_without_key_usage_verifies_server(
    subject, ca, message, result_directory, start_server, run_send, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "extensions").write_text(f"subjectAltName={subject}")
    request = "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"{request} -x509 -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{request} -x509 -subj /CN=ca -keyout other-ca.key -out other-ca.pem",
        f"{request} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile extensions -out server.pem",
    ):
        subprocess.run([find_program("openssl"), *command.split()], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain("server.pem", "server.key")
    port, received = start_server(tls=context)
    status, error = run_send(result_directory, port, "--ca", ca)
    assert (status, len(received), message in error) == ((1, 0, True) if message else (0, 4, True))


@pytest.mark.parametrize("warning_status", [0x0001, 0x0107, 0x0116, 0xB000, 0xB001, 0xB007, 0xBFFF])
def test_warning_status_counts_as_stored(warning_status, result_directory, start_server, run_send, caplog):
    port, _ = start_server(lambda: warning_status)
    assert run_send(result_directory / "report.dcm", port)[0] == 0
    assert "stored with a warning" in caplog.text and f"0x{warning_status:04X}" in caplog.text


@pytest.mark.parametrize("failure_status", [0x0002, 0x0122, 0xA900, 0xC000, 0xFE00, 0xFF00])
def test_other_status_counts_as_rejected(failure_status, result_directory, start_server, run_send):
    status, error = run_send(result_directory / "report.dcm", start_server(lambda: failure_status)[0])
    assert (status, f"(0x{failure_status:04X}). 0 of 1" in error) == (1, True)


@pytest.mark.parametrize("use_tls", [False, True])
@pytest.mark.parametrize(
    ("request_pdu_type", "expected_status", "message"),
    [(1, 1, "no DICOM response in 1 s"), (4, 1, "did not confirm"), (5, 0, "")],
    ids=["associate", "store", "release"],
)
def test_slow_response_is_cut_off_at_deadline(
    request_pdu_type,
    expected_status,
    message,
    use_tls,
    result_directory,
    certificate_directory,
    start_server,
    run_send,
):
    response_completed = threading.Event()

    def send_response_slowly(event):
        if event.data[0] == request_pdu_type:
            with suppress(OSError, AttributeError):  # The client closes the connection.
                for byte in bytes([request_pdu_type + (request_pdu_type != 4), 0, 0, 0, 1, 0]) + bytes(200):
                    event.assoc.dul.socket.socket.send(bytes([byte]))
                    time.sleep(0.05)
                response_completed.set()

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_directory / "server.pem", certificate_directory / "server.key")
    port, _ = start_server(
        tls=context if use_tls else None, handlers=[(evt.EVT_DATA_RECV, send_response_slowly)]
    )
    options = ["--ca", certificate_directory / "server.pem"] * use_tls
    status, error = run_send(result_directory / "report.dcm", port, "--timeout", 1, *options)
    assert (status, message in error, response_completed.is_set()) == (expected_status, True, False)
