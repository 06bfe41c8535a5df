"""A stream of one view moves to a model compiled for all threads, with the same outputs."""

from contextlib import closing

import numpy as np
import pytest

from reason_sdk import View
from reason_sdk.backends.openvino import backend as openvino_backend
from reason_sdk.backends.openvino.backend import MIN_STREAM_CALL_COUNT, OpenVinoBackend
from reason_sdk.backends.protocol import InferenceRequest
from reason_sdk.core.frames import HostFrame
from reason_sdk.model.bundle import ModelBundle

FRAME = HostFrame(np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8))
RLD, SUP = (
    InferenceRequest(view, FRAME, (0, 0, 199, 199), np.full((128, 128), 255, np.uint8)) for view in View
)


@pytest.fixture
def create_backend(monkeypatch):
    monkeypatch.setattr(openvino_backend, "resolve_thread_count", lambda threads: threads)
    graphs = {role: ModelBundle("demo").read(f"{role}.fp32.onnx") for role in ("segmenter", "rld", "sup")}
    return lambda threads: closing(OpenVinoBackend(graphs, 0.5, "fp32", threads))


def test_stream_switches_to_all_threads_with_the_same_outputs(create_backend):
    with create_backend(threads=2) as backend:
        _, expected = backend.run([RLD, SUP])
        for _ in range(MIN_STREAM_CALL_COUNT):
            backend.run([SUP])
        executor = backend._stream_executors[View.SUP].result()
        (actual,) = backend.run([SUP])
        np.testing.assert_array_equal(executor.input, actual.image)
        for name in ("logits", "features", "scores"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-5)


@pytest.mark.parametrize(("threads", "second_call"), [(1, [RLD]), (2, [RLD, SUP])])
def test_one_thread_or_interleaved_pairs_compile_nothing_more(create_backend, threads, second_call):
    with create_backend(threads) as backend:
        for _ in range(MIN_STREAM_CALL_COUNT):
            backend.run([RLD])
            backend.run(second_call)
        assert not backend._stream_executors
