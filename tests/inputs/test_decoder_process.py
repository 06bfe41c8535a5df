"""The decoder process: a crash or a hang gives an InputError, and open scans keep working."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from reason_sdk.errors import InputError
from reason_sdk.inputs.readers import decoder_process
from reason_sdk.inputs.readers.video.ffmpeg_decoder import MAX_OPEN_VIDEO_COUNT
from reason_sdk.inputs.scan import read_scan
from scan_files import write_video
from synthetic_frames import create_small_frame

LOOP = [np.roll(create_small_frame(), 5 * index, axis=1) for index in range(6)]
HANDLERS = """
import os, signal, time
from reason_sdk.inputs.readers.decoder_process import Reply

def crash(*_):
    os.kill(os.getpid(), signal.SIGSEGV)

def hang(*_):
    time.sleep(600)

def run_slowly(arguments, payload, report_progress):
    for _ in range(25):
        time.sleep(0.1)
        report_progress()
    return Reply({"is_finished": True})
"""


@pytest.fixture
def video_path(tmp_path):
    return write_video(LOOP, tmp_path / "a.mp4")


@pytest.fixture
def handlers(tmp_path, monkeypatch):
    (tmp_path / "faulty_handlers.py").write_text(HANDLERS)
    monkeypatch.syspath_prepend(tmp_path)
    decoder_process._client.stop_process()  # The next process inherits the new sys.path.
    return __import__("faulty_handlers")


def assert_frame_matches(scan, index):
    assert np.abs(scan.frames[index].astype(int) - LOOP[index]).mean() < 4


@pytest.mark.parametrize(("name", "cause"), [("crash", "crashed"), ("hang", "made no progress for 0.5 s")])
def test_failure_raises_input_error_and_spares_open_scans(name, cause, handlers, video_path, monkeypatch):
    scan = read_scan(video_path)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=cause):
        patch.setattr(decoder_process, "TIMEOUT_S", 0.5 if name == "hang" else 20)
        decoder_process.run_in_decoder_process(getattr(handlers, name), {})
    assert_frame_matches(scan, 4)


def test_progress_restarts_timeout(handlers, video_path, monkeypatch):
    read_scan(video_path)
    monkeypatch.setattr(decoder_process, "TIMEOUT_S", 2.2)
    assert decoder_process.run_in_decoder_process(handlers.run_slowly, {}).fields == {"is_finished": True}


def test_killed_process_is_replaced(video_path):
    scan = read_scan(video_path)
    process = decoder_process._client._process
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert_frame_matches(scan, 3)


def test_many_open_videos_share_one_process(video_path):
    scans = [read_scan(video_path) for _ in range(MAX_OPEN_VIDEO_COUNT + 2)]
    process = decoder_process._client._process
    for index, scan in enumerate(scans):
        assert_frame_matches(scan, index)
    assert decoder_process._client._process is process


def test_embedded_host_finds_interpreter(video_path, monkeypatch):
    decoder_process._client.stop_process()
    monkeypatch.setattr(sys, "executable", "/opt/host/scanner")
    assert_frame_matches(read_scan(video_path), 1)
    monkeypatch.setattr(sys, "exec_prefix", str(video_path.parent))
    with pytest.raises(InputError, match="needs a Python interpreter"):
        read_scan(video_path)


def test_forked_child_gets_own_process_and_exit_ends_both(video_path):
    code = """
import os, sys
from reason_sdk import read_scan
from reason_sdk.inputs.readers.decoder_process import _client
scan, parent_process = read_scan(sys.argv[1]), _client._process
is_parent = os.fork() != 0
assert len(list(scan.frames)) == 6 and (_client._process is parent_process) == is_parent
print(_client._process.pid, flush=True)
assert not is_parent or os.wait()[1] == 0
"""
    output = subprocess.run([sys.executable, "-c", code, video_path], check=True, capture_output=True).stdout
    assert len(set(output.split())) == 2
    for process_id in output.split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(process_id), 0)
