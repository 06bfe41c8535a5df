"""The contract of `Backend`, for every implementation, on the stored format-1 networks.

It lives beside the CUDA tests because it needs their simulated device.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from reason_export.verification.onnx_backend import OnnxBackend
from reason_sdk import View
from reason_sdk.backends.selection import BackendOptions, open_backend
from reason_sdk.backends.self_test import SELF_TEST_FILE, compute_max_relative_error
from reason_sdk.diagnostics.pipeline_checks import assert_outputs_match, check_host_frames
from reason_sdk.diagnostics.synthetic_inputs import (
    create_noise,
    create_request,
    enter_host_context,
    upload_array,
)
from reason_sdk.errors import DeviceError, InputError
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.preprocessing.resampling import resample
from reason_train.run import Run

RELEASE = Path(__file__).parents[1] / "stored" / "format-1"
BUNDLE = ModelBundle(RELEASE / "model")
SIZE = BUNDLE.manifest.postprocessing.image_size
PAIR = [create_request(view, create_noise((90, 120), seed), SIZE) for seed, view in enumerate(View)]


@pytest.fixture(scope="module")
def reference():
    return Run(RELEASE / "run").create_analyzer().backend


@pytest.fixture(params=["openvino", "cuda", "onnxruntime", "torch"])
def backend(request, trt):
    if request.param == "torch":
        backend = Run(RELEASE / "run").create_analyzer().backend
    elif request.param == "onnxruntime":
        graphs = {role: BUNDLE.read(f"{role}.fp32.onnx") for role in ("segmenter", "rld", "sup")}
        backend = OnnxBackend(graphs, BUNDLE.manifest.postprocessing.gamma)
    else:
        backend, _ = open_backend(
            BUNDLE, BackendOptions("cuda" if request.param == "cuda" else "cpu", "fp32")
        )
    with closing(backend):
        yield backend


def test_outputs_match_the_stored_reference(backend):
    assert compute_max_relative_error(backend, BUNDLE.read(SELF_TEST_FILE)) < 1e-4


def test_outputs_are_independent_of_order_and_frame_size_and_never_overwritten(backend, reference):
    check_host_frames(backend, SIZE, lambda request: reference.run([request])[0], 1e-4)


def test_output_types(backend):
    (output,) = backend.run(PAIR[:1])
    assert (output.image.shape, output.image.dtype) == ((SIZE, SIZE), np.uint8)
    assert (output.logits.shape, output.logits.dtype) == ((SIZE, SIZE), np.float32)
    assert (output.features.ndim, output.scores.shape, type(output.probability_sum)) == (1, (3,), float)
    assert backend.run([]) == []


def test_segmenter_only_omits_scores_and_changes_nothing_else(backend):
    for actual, expected in zip(backend.run(PAIR, segmenter_only=True), backend.run(PAIR), strict=True):
        assert actual.scores is None
        assert_outputs_match(replace(actual, scores=expected.scores), expected, 1e-6)


def test_concurrent_calls_match_sequential_ones(backend):
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(backend.run, [PAIR[:1], PAIR[1:]] * 4))
    for index, (actual,) in enumerate(outputs):
        assert_outputs_match(actual, backend.run([PAIR[index % 2]])[0])


def test_invalid_requests_are_rejected(backend):
    with pytest.raises(InputError, match="different views"):
        backend.run([PAIR[0], PAIR[0]])
    with pytest.raises(InputError, match="does not lie inside"):
        backend.run([replace(PAIR[0], box=(0, 0, 120, 89))])


def test_device_frame_is_processed_or_rejected_with_advice(backend):
    pixels, box = PAIR[0].frame.gray, PAIR[0].box
    np.testing.assert_array_equal(
        backend.resample(PAIR[0].frame, box, 16, True), resample(pixels, box, 16, True)
    )
    with enter_host_context(separate=False) as resources:
        request = create_request(View.RLD, upload_array(resources, pixels, 1), SIZE)
        if backend.hardware == "Simulated GPU":
            assert_outputs_match(backend.run([request])[0], backend.run(PAIR[:1])[0])
        else:
            for call in (
                lambda: backend.run([request]),
                lambda: backend.resample(request.frame, box, 16, True),
            ):
                with pytest.raises(InputError, match='device="cuda"'):
                    call()


def test_close_is_idempotent_and_final(backend):
    backend.close()
    backend.close()
    with pytest.raises(DeviceError, match="closed"):
        backend.run(PAIR)
