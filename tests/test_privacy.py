"""No command opens a socket or writes to the home directory, with the CI variable unset."""

import os
import shutil
import subprocess
import sys

import pytest

ASSESS_SCRIPT = """
import sys
from reason_sdk.cli.main import main
assert main(["demo"]) == 0
assert not {"torch", "onnxruntime", "pydicom"} & set(sys.modules)
"""
EXPORT_SCRIPT = (
    "import sys; from reason_export.cli import main; assert main([sys.argv[1], '--out', 'model']) == 0"
)


def trace_internet_sockets(script, *arguments, directory):
    """Run under strace, which records native libraries' sockets as well as Python's."""
    if not shutil.which("strace"):
        assert not os.environ.get("CI"), "CI must install strace"
        pytest.skip("strace is not installed")
    (directory / "home").mkdir()
    environment = {
        "HOME": str(directory / "home"),
        "PATH": os.environ["PATH"],
        "REASON_CACHE": str(directory / "cache"),
    }
    strace_command = ["strace", "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", directory / "trace"]
    subprocess.run(
        [*strace_command, sys.executable, "-c", script, *arguments],
        cwd=directory,
        env=environment,
        check=True,
    )
    return [line for line in (directory / "trace").read_text().splitlines() if "AF_INET" in line]


def test_strace_detects_socket(tmp_path):
    assert trace_internet_sockets("import socket; socket.socket().close()", directory=tmp_path)


@pytest.mark.parametrize("script", [ASSESS_SCRIPT, EXPORT_SCRIPT], ids=["assess", "export"])
def test_command_opens_no_socket_and_writes_nothing_to_home_directory(script, tiny_run, tmp_path):
    assert trace_internet_sockets(script, tiny_run, directory=tmp_path) == []
    assert [path for path in (tmp_path / "home").rglob("*") if path.is_file()] == []
