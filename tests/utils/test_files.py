"""Atomic writes: killed writers, concurrent writers and permissions."""

import os
import stat
import subprocess
import sys

import pytest

from reason_sdk._utils.files import write_atomically

WRITER_SCRIPT = """
import sys
from reason_sdk._utils.files import write_atomically
with write_atomically(sys.argv[1]) as path:
    path.write_text("patient data")
    print(flush=True)
    sys.stdin.read()
"""


def start_writer(target):
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER_SCRIPT, target], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


def write_text(target):
    with write_atomically(target, force=True) as path:
        path.write_text("text")


def test_next_write_removes_killed_writers_files_and_keeps_running_writers(tmp_path):
    (tmp_path / ".report.dcm.backup").mkdir()
    with start_writer(tmp_path / "running") as running, start_writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        write_text(tmp_path / "next")
        assert (list(tmp_path.rglob("killed")), len(list(tmp_path.rglob("running")))) == ([], 1)
        running.communicate()
    assert (tmp_path / "running").read_text() == "patient data"
    assert sorted(os.listdir(tmp_path)) == [".report.dcm.backup", "next", "running"]


def test_directory_is_restored_after_kill_between_renames(tmp_path):
    script = """
import os, pathlib, sys
from reason_sdk._utils.files import write_atomically
rename = pathlib.Path.rename
pathlib.Path.rename = lambda *paths: (rename(*paths), os._exit(9))
with write_atomically(sys.argv[1], force=True) as path:
    path.mkdir()
"""
    write_text(tmp_path / "run/weights")
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "run"]).returncode == 9
    write_text(tmp_path / "next")
    assert (tmp_path / "run/weights").read_text() == "text"
    assert sorted(os.listdir(tmp_path)) == ["next", "run"]


def test_output_and_temporary_directories_have_default_permissions(tmp_path):
    """On Windows, a file keeps the access control list of the directory in which it was created."""
    (tmp_path / "reference").mkdir()
    expected_mode = (tmp_path / "reference").stat().st_mode
    with write_atomically(tmp_path / "output") as path:
        path.mkdir()
        assert {entry.stat().st_mode for entry in tmp_path.rglob("*") if entry.is_dir()} == {expected_mode}


def test_saved_tensors_have_default_permissions(tmp_path):
    torch = pytest.importorskip("torch")
    from reason_train.engine.checkpoint import save_tensors

    (tmp_path / "reference").touch()
    save_tensors({"weight": torch.zeros(1)}, tmp_path / "weights")
    assert len({stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}) == 1


def test_longest_file_name_is_written(tmp_path):
    write_text(tmp_path / ("a" * 255))
    assert os.listdir(tmp_path) == ["a" * 255]
