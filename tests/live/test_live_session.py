"""LiveSession's threading, with a fake assessor whose calls can be blocked or made to raise."""

import gc
import queue
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from reason_sdk import Assessor, ReasonError, ScanArea, View, read_scan
from reason_sdk.errors import DeviceError, InputError
from reason_sdk.live import LiveSession
from result_factories import create_view_result

TIMEOUT_S = 30


class BlockingAssessor:
    def __init__(self):
        self.started_calls, self.resume_event, self.error = queue.SimpleQueue(), threading.Event(), None
        self.resume_event.set()

    def analyze(self, scan, view):
        self.started_calls.put(None)
        assert self.resume_event.wait(TIMEOUT_S)
        if self.error:
            raise self.error
        return create_view_result(view, frame=scan.frames[0], radius=10, image=None)

    def create_scan_area_tracker(self):
        return SimpleNamespace(update=lambda scan, timestamp_s: None)

    def block_on_frame(self, session, *push_arguments):
        """Push a frame, and return while it is being analyzed."""
        assert session.wait(TIMEOUT_S)
        self.started_calls = queue.SimpleQueue()
        self.resume_event.clear()
        session.push(*push_arguments)
        self.started_calls.get(timeout=TIMEOUT_S)

    def resume_analysis(self, session):
        self.resume_event.set()
        assert session.wait(TIMEOUT_S)


def create_frame(intensity):
    return np.full((64, 64), intensity, np.uint8)


def push_and_wait(session, view, timestamps):
    for timestamp in timestamps:
        session.push(create_frame(1), timestamp, view)
        assert session.wait(TIMEOUT_S)


@pytest.fixture
def assessor():
    return BlockingAssessor()


@pytest.fixture
def results():
    return []


@pytest.fixture
def session(assessor, results):
    with LiveSession(assessor, results.append, settle_s=1) as session:
        yield session
        assessor.resume_event.set()


def test_push_replaces_pending_frame_without_blocking_on_inference(assessor, session, results):
    buffer = create_frame(0)
    assessor.block_on_frame(session, buffer, 100.0, "rld")
    for index in range(1, 6):
        buffer[:] = index
        session.push(buffer, 100.0 + index, "rld")
    buffer[:] = 255
    assert not session.wait(0)
    assessor.resume_analysis(session)
    observed = [(live.timestamp_s, live.analysis.frame_index, live.analysis.frame.max()) for live in results]
    assert observed == [(100.0, 0, 0), (105.0, 5, 5)]
    assert (session.pushed, session.dropped) == (6, 4)
    assert session.latest() is results[-1]


def test_push_does_not_block_on_callback(assessor):
    callback_started, callback_released = threading.Event(), threading.Event()
    with LiveSession(
        assessor, lambda live: (callback_started.set(), callback_released.wait(TIMEOUT_S))
    ) as session:
        session.push(create_frame(1), 0, "rld")
        assert callback_started.wait(TIMEOUT_S)
        session.push(create_frame(2), 1, "rld")
        assert session.latest().timestamp_s == 0
        callback_released.set()


def test_copy_false_shares_buffer(session):
    buffer = create_frame(3)
    session.push(buffer, 0, "sup", copy=False)
    assert session.wait(TIMEOUT_S)
    assert np.shares_memory(session.latest().analysis.frame, buffer)


def test_new_patient_discards_history_and_in_flight_frames(assessor, session, results):
    for view in View:
        push_and_wait(session, view, range(3))
        assert session.resting(view) is not None
    assessor.block_on_frame(session, create_frame(7), 3, "rld")
    session.push(create_frame(8), 4, "sup")
    frames = [weakref.ref(live.analysis.frame) for live in results]
    results.clear()
    session.new_patient()
    assessor.resume_analysis(session)
    gc.collect()
    assert results == [] and session.latest() is None and session.pushed == 0
    assert [frame() for frame in frames] == [None] * 6
    with pytest.raises(InputError, match="RLD and SUP"):
        session.assess()
    push_and_wait(session, "rld", [5])
    assert results[0].trace[:, 0].tolist() == [5] and results[0].progress == 0


def test_clear_keeps_other_view(session):
    for view in View:
        push_and_wait(session, view, range(3))
    session.clear("sup")
    assert session.resting("rld").frames_used == (0, 1, 2)
    with pytest.raises(InputError, match="frames for SUP"):
        session.assess()


@pytest.mark.parametrize("method_name", ["latest", "wait", "resting", "push"])
def test_worker_error_is_raised_once_and_session_continues(method_name, assessor, session):
    push_and_wait(session, "rld", [0])
    assessor.error = DeviceError("device lost")
    assessor.block_on_frame(session, create_frame(1), 1, "rld")
    assessor.resume_event.set()
    with session._pending_condition:  # Not `wait`, which would consume the error.
        assert session._pending_condition.wait_for(lambda: not session._is_busy, TIMEOUT_S)
    assessor.error = None
    with pytest.raises(DeviceError, match="device lost"):
        getattr(session, method_name)(
            *{"resting": ["rld"], "push": [create_frame(1), 2, "rld"]}.get(method_name, [])
        )
    assert method_name == "push" or session.latest() is None
    push_and_wait(session, "rld", [3])
    assert session.latest().timestamp_s == 3


def test_on_error_receives_inference_and_callback_errors(assessor):
    errors = []
    with LiveSession(assessor, lambda live: 1 / 0, errors.append) as session:
        push_and_wait(session, "rld", [0])
        assessor.error = DeviceError("lost")
        push_and_wait(session, "rld", [1])
    assert [type(error) for error in errors] == [ZeroDivisionError, DeviceError]


def test_exception_in_on_error_is_raised_to_host(assessor):
    assessor.error = DeviceError("lost")
    with LiveSession(assessor, on_error=lambda error: 1 / 0) as session, pytest.raises(ZeroDivisionError):
        push_and_wait(session, "rld", [0])


def test_callback_can_query_and_close_session_but_not_wait(assessor):
    observed = queue.SimpleQueue()

    def on_result(live):
        observed.put(session.resting("rld"))
        try:
            session.wait()
        except ReasonError as error:
            session.close()
            observed.put(error)

    with LiveSession(assessor, on_result, settle_s=0) as session:
        session.push(create_frame(1), 0, "rld")
        assert observed.get(timeout=TIMEOUT_S).frames_used == (0,)
        assert "cannot wait" in str(observed.get(timeout=TIMEOUT_S))


class FakeGpuArray:
    __cuda_array_interface__ = {"shape": (64, 64), "typestr": "|u1", "data": (1, False)}  # noqa: RUF012


@pytest.mark.parametrize(
    ("push_arguments", "message"),
    [
        ((create_frame(1), 0, "prone"), "view must be"),
        ((create_frame(1), float("nan"), "rld"), "timestamp_s"),
        ((create_frame(1), "now", "rld"), "timestamp_s"),
        (("frame.png", 0, "rld"), "NumPy array"),
        ((FakeGpuArray(), 0, "rld"), "copy=False"),
        ((np.zeros((5, 64, 64), np.uint8), 0, "rld"), "one frame at a time"),
    ],
)
def test_push_rejects_invalid_arguments(push_arguments, message, session):
    with pytest.raises(InputError, match=message):
        session.push(*push_arguments)
    assert session.pushed == 0


def test_push_with_scan_area_skips_detection():
    frame = np.random.default_rng(0).integers(40, 120, (96, 128), np.uint8)
    scan_area = ScanArea.from_polygon([(20, 10), (99, 10), (99, 79), (20, 79)])
    with Assessor.demo(device="cpu") as assessor, LiveSession(assessor) as session:
        session.push(frame, 0, "rld", scan_area=scan_area)
        assert session.wait(TIMEOUT_S)
        assert session.latest().analysis.scan_area is scan_area
        session.push(frame, 1, "rld")
        assert session.wait(TIMEOUT_S)
        assert session.latest().analysis.scan_area.box != scan_area.box


@pytest.mark.parametrize("scan_area", [(0, 0, 63, 63), ScanArea.from_polygon([(0, 0), (99, 0), (99, 99)])])
def test_push_rejects_invalid_scan_area(scan_area, session):
    with pytest.raises(InputError, match="scan_area"):
        session.push(create_frame(1), 0, "rld", scan_area=scan_area)
    assert session.pushed == 0


def test_push_reads_gpu_array_on_calling_thread(session, monkeypatch):
    gpu_array, calls = FakeGpuArray(), []

    def record_read_gpu_array(source, *options):
        calls.append((source, threading.current_thread()))
        return read_scan(create_frame(1))

    monkeypatch.setattr("reason_sdk.inputs.readers.memory_reader.read_gpu_array", record_read_gpu_array)
    session.push(gpu_array, 0, "rld", copy=False)
    assert session.wait(TIMEOUT_S)
    assert calls == [(gpu_array, threading.current_thread())]


def test_close_stops_worker_and_rejects_frames(assessor):
    before = set(threading.enumerate())
    session = LiveSession(assessor)
    session.push(create_frame(1), 0, "rld")
    session.close()
    session.close()
    assert set(threading.enumerate()) <= before
    with pytest.raises(ReasonError, match="closed"):
        session.push(create_frame(1), 1, "rld")


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a thread's CPU clock")
def test_idle_worker_uses_no_cpu(session):
    push_and_wait(session, "rld", [0])
    clock = time.pthread_getcpuclockid(session._worker.ident)
    before = time.clock_gettime(clock)
    time.sleep(0.2)
    assert time.clock_gettime(clock) - before < 0.001


def test_concurrently_pushed_frames_are_analyzed_or_counted_as_dropped(session, results):
    def push_frames(intensity):
        for _ in range(200):
            session.push(create_frame(intensity), intensity, list(View)[intensity % 2])

    threads = [threading.Thread(target=push_frames, args=(intensity,)) for intensity in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert session.wait(TIMEOUT_S)
    assert len(results) + session.dropped == session.pushed == 800
    assert all(live.analysis.frame[0, 0] == live.timestamp_s for live in results)
