"""An Assessor and a LiveSession inherited through fork. Each scenario runs in a process of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

SCRIPT = """
import gc, os, signal, sys, threading
from reason_sdk import Assessor, read_scan
from reason_sdk.errors import DeviceError
from reason_sdk.inputs.table import read_table
from reason_sdk.live import LiveSession
from reason_sdk.model.bundle import DEMO_EXAM_TABLE
from reason_sdk.backends.openvino import backend

backend.resolve_thread_count = lambda threads: 4  # Worker threads, even on a machine with one CPU.
(exam,) = read_table(DEMO_EXAM_TABLE)
frame = read_scan(exam.rld).frames[0]
assessor = Assessor.demo(device="cpu")
expected = assessor.assess_exam(exam).probabilities
is_blocked, resume = threading.Event(), threading.Event()

def hold_locks(result):
    with assessor._analyzer.backend._lock:
        is_blocked.set()
        resume.wait()

session = LiveSession(assessor, hold_locks)
session.push(frame, 0, "rld")
is_blocked.wait()

def expect_error(*calls):
    for call in calls:
        try:
            call()
        except DeviceError as error:
            assert "fork" in str(error) and "spawn" in str(error), error
        else:
            raise AssertionError("no error")

def use_inherited_objects():
    expect_error(
        lambda: assessor.assess_exam(exam),
        lambda: assessor.analyze(frame, "rld"),
        lambda: session.push(frame, 1, "rld"),
        lambda: session.resting("rld"),
        lambda: session.clear("rld"),
        session.wait, session.latest, session.assess, session.new_patient,
    )

def close_inherited_objects():
    global session, assessor
    session.close()
    assessor.close()
    del session, assessor
    gc.collect()

def open_new_assessor():
    with Assessor.demo(device="cpu") as new_assessor:
        assert new_assessor.assess_exam(exam).probabilities == expected

def expect_error_from_new_assessor():
    expect_error(open_new_assessor)

def run_in_child(scenario):
    if not (child := os.fork()):
        signal.alarm(60)
        scenario()
        sys.exit()
    print(scenario.__name__, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

for scenario in (use_inherited_objects, close_inherited_objects, open_new_assessor, gc.collect):
    run_in_child(scenario)
resume.set()
assert session.wait() and session.latest()
assert assessor.assess_exam(exam).probabilities == expected
session.close()
assessor.close()
run_in_child(expect_error_from_new_assessor)
"""


def test_child_gets_error_and_exits_while_parent_keeps_working():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert [line.split()[1] for line in process.stdout.splitlines()] == ["0"] * 5, (
        process.stdout + process.stderr
    )
    assert (process.returncode, "Traceback" in process.stderr) == (0, False), process.stderr
