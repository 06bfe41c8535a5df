"""The self-test: synthetic frames stored with a model, and the trained networks' outputs for them."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.core.enums import View
from reason_sdk.core.frames import HostFrame
from reason_sdk.core.types import Box, GrayImage
from reason_sdk.errors import DeviceError, ModelError
from reason_sdk.preprocessing.scan_area import detect_scan_area

SELF_TEST_FILE = "selftest.npz"
MAX_BOX_ERROR_FRACTION = 0.01


def _get_stored_outputs(output: InferenceOutput) -> dict[str, Any]:
    """The outputs by their key suffix in SELF_TEST_FILE."""
    return {
        "image": output.image,
        "logits": output.logits,
        "map_sum": output.probability_sum,
        "features": output.features,
        "scores": output.scores,
    }


def _detect_box(frame: GrayImage) -> Box | None:
    scan_area = detect_scan_area(frame)
    return None if scan_area is None else scan_area.box


def check_detection(content: bytes) -> None:
    """Raise ModelError if this SDK crops the stored frames differently from the one that exported them."""
    stored = np.load(io.BytesIO(content), allow_pickle=False)
    for view in View:
        if f"{view}_detected_box" not in stored:  # Format 1 does not record it.
            continue
        frame, expected = stored[f"{view}_frame"], stored[f"{view}_detected_box"]
        actual = _detect_box(frame)
        if actual is None or np.abs(actual - expected).max() > MAX_BOX_ERROR_FRACTION * max(frame.shape):
            raise ModelError(
                f"The self-test failed: this SDK detects the scan area {actual}, but the model was validated "
                f"with {tuple(expected.tolist())}. Export and validate the run again with this SDK."
            )


def record_reference_outputs(reference: Backend, requests: Sequence[InferenceRequest]) -> bytes:
    """The content of SELF_TEST_FILE, for one host request of each view."""
    arrays: dict[str, Any] = {}
    for request, output in zip(requests, reference.run(requests), strict=True):
        assert isinstance(request.frame, HostFrame)
        inputs: dict[str, Any] = {"frame": request.frame.gray, "box": request.box, "keep": request.mask}
        if (box := _detect_box(request.frame.gray)) is not None:
            inputs["detected_box"] = box
        arrays |= {
            f"{request.view}_{key}": value for key, value in (inputs | _get_stored_outputs(output)).items()
        }
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def compute_max_relative_error(backend: Backend, content: bytes) -> float:
    """The largest relative RMS error among the backend's outputs; NaN if any output is NaN."""
    stored = np.load(io.BytesIO(content), allow_pickle=False)
    requests = [
        InferenceRequest(
            view,
            HostFrame(stored[f"{view}_frame"]),
            tuple(stored[f"{view}_box"].tolist()),
            stored[f"{view}_keep"],
        )
        for view in View
    ]
    errors = []
    for request, output in zip(requests, backend.run(requests), strict=True):
        for key, actual in _get_stored_outputs(output).items():
            expected = stored[f"{request.view}_{key}"].astype(float)
            # The lower bound prevents near-zero outputs from amplifying rounding error.
            min_scale = output.logits.size / 100 if key == "map_sum" else 1.0
            scale = max(np.sqrt(np.mean(expected**2)), min_scale)
            errors.append(np.sqrt(np.mean((actual - expected) ** 2)) / scale)
    return float(np.max(errors))


def run_self_test(backend: Backend, content: bytes, tolerance: float) -> None:
    error = compute_max_relative_error(backend, content)
    if not error <= tolerance:
        raise DeviceError(
            f"The self-test failed: relative error {error:.2g} exceeds the tolerance {tolerance:.2g}. "
            "Try another precision, or clear the engine cache."
        )
