"""Termination signals, a full disk and an unusable standard output."""

import os
import signal
import subprocess
import sys

import pytest

from dicom_results import create_dicom_assessment
from reason_sdk.errors import OutputError
from reason_sdk.outputs.dicom import write_dicom

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals and /dev/full")

COMMAND_MODULES = [
    "reason_sdk.cli.main",
    "reason_sdk.cli.bench",
    "reason_train.cli.main",
    "reason_export.cli",
]


def run_main(module, *arguments, redirection="", setup="", **options):
    script = f"import os, signal, sys\n{setup}\nfrom {module} import main\nsys.exit(main())"
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-c", script, *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("module", COMMAND_MODULES)
@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "closed"), (">/dev/full", "No space left")])
def test_unusable_stdout_gives_one_error_line(module, redirection, cause):
    process = run_main(module, "--help", redirection=redirection)
    (line,) = process.stderr.splitlines()
    assert (process.returncode, "standard output" in line, cause in line) == (1, True, True)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_result_written_to_closed_pipe_gives_one_error_line(unbuffered):
    read_end, write_end = os.pipe()
    os.close(read_end)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    process = run_main("reason_sdk.cli.main", "inspect", "demo", stdout=write_end, env=environment)
    os.close(write_end)
    assert process.stderr == "reason: error: Cannot write to standard output: Broken pipe\n"
    assert process.returncode == 1


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_unusable_stderr_keeps_exit_status_and_stdout(redirection):
    process = run_main(
        "reason_sdk.cli.main", "inspect", "absent", redirection=redirection, stdout=subprocess.PIPE
    )
    assert (process.returncode, process.stdout) == (2, "")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_signal_during_write_leaves_no_file(name, tmp_path):
    setup = (
        f"import shutil; signal.signal(signal.{name}, signal.SIG_DFL)\n"
        f"os.fsync = lambda _: signal.raise_signal(signal.{name})\n"
        "rmtree = shutil.rmtree\n"  # A second signal arrives during the cleanup.
        "shutil.rmtree = lambda *paths, **options: (os.fsync(0), rmtree(*paths, **options))"
    )
    arguments = ["simulate", "--out", tmp_path / "exams", "--patients", "1", "--format", "dicom"]
    process = run_main("reason_train.cli.main", *arguments, setup=setup)
    assert (process.returncode, os.listdir(tmp_path)) == (128 + signal.Signals[name], [])
    assert process.stderr == f"reason-train: terminated by {name}\n"


@pytest.mark.parametrize("file_format", ["png", "dicom"])
def test_full_disk_gives_one_error_line_and_leaves_no_file(file_format, tmp_path):
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    arguments = ["simulate", "--out", tmp_path / "exams", "--patients", "1", "--format", file_format]
    process = run_main("reason_train.cli.main", *arguments, setup=setup)
    assert process.stderr == f"reason-train: error: Cannot write {tmp_path / 'exams'}: File too large\n"
    assert (process.returncode, os.listdir(tmp_path)) == (1, [])


def test_full_disk_during_dicom_output_names_cause_and_leaves_no_file(tmp_path):
    import resource

    result, limits = create_dicom_assessment(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OutputError, match=r"overlay.dcm: File too large$"):
            write_dicom(result, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == []


def test_full_disk_in_tensorboard_thread_gives_one_error_line(tmp_path):
    script = """
import argparse, resource, sys, threading
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from reason_sdk.cli.runner import run_command

resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
parser = argparse.ArgumentParser(prog="reason-train")
parser.set_defaults(handler=lambda _: EventFileWriter(".").close())
status = run_command(parser, [])
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join(10)
sys.exit(status)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (1, "reason-train: error: File too large\n")
