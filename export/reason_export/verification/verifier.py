"""Verification of one variant's graphs: agreement thresholds, then the self-test."""

from dataclasses import replace
from typing import NamedTuple

from reason_export.graphs.conversion import Graphs
from reason_export.verification import agreement
from reason_export.verification.onnx_backend import OnnxBackend
from reason_sdk.backends import self_test
from reason_sdk.backends.openvino.backend import OpenVinoBackend
from reason_sdk.backends.openvino.processor import PORTABLE_WEIGHT_BITS, describe_cpu
from reason_sdk.backends.protocol import Backend, InferenceRequest
from reason_sdk.core.enums import Device, Precision, View
from reason_sdk.core.frames import HostFrame
from reason_sdk.errors import DeviceError
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer
from reason_sdk.preprocessing.scan_area import detect_scan_area
from reason_train.run import Run
from reason_train.simulate import Subject, render

# Other hardware rounds differently, so `self_test_tolerance` is TOLERANCE_FACTOR x the export-time error,
# clamped between MIN_TOLERANCES and MAX_TOLERANCE.
TOLERANCE_FACTOR = 3
MIN_TOLERANCES = {"fp32": 0.002, "fp16": 0.02, "bf16": 0.05, "int8": 0.08}
MAX_TOLERANCE = 0.5


class VerificationResult(NamedTuple):
    """The fields of a manifest's `Variant` that verification determines."""

    agreement: dict[str, float]
    self_test_tolerance: float


class Verifier:
    """Compares candidate graphs with the trained networks on the run's validation exams."""

    def __init__(self, run: Run) -> None:
        self._config, self._exams = run.postprocessing, run.read_exams("validation")
        reference_analyzer = run.create_analyzer()
        self._runtime = reference_analyzer.runtime
        self._reference_results = agreement.run_inference(reference_analyzer, self._exams, "PyTorch")
        self.self_test_content = self_test.record_reference_outputs(
            reference_analyzer.backend, [self._create_synthetic_request(view) for view in View]
        )
        """The content of the model's SELF_TEST_FILE."""

    def verify_variant(self, device: Device, precision: Precision, graphs: Graphs) -> VerificationResult:
        """Run `graphs` through the frame pipeline and the self-test.

        Raises:
            DeviceError: The graphs do not compile, or a threshold or the self-test failed.
        """
        backend = self._create_backend(device, precision, graphs)
        analyzer = FrameAnalyzer(backend, self._config, replace(self._runtime, precision=precision))
        results = agreement.run_inference(analyzer, self._exams, f"{precision} for {device}")
        metrics = agreement.compute_agreement(self._reference_results, results, self._config)
        if failures := agreement.find_failed_thresholds(metrics, precision):
            raise DeviceError("; ".join(failures))
        self_test.run_self_test(backend, self.self_test_content, MAX_TOLERANCE / 2)
        tolerance = TOLERANCE_FACTOR * self_test.compute_max_relative_error(backend, self.self_test_content)
        return VerificationResult(metrics, min(max(tolerance, MIN_TOLERANCES[precision]), MAX_TOLERANCE))

    def _create_backend(self, device: Device, precision: Precision, graphs: Graphs) -> Backend:
        """The deployed runtime if this machine can run `precision` on it, and otherwise an emulation."""
        if device == "cpu" and precision in describe_cpu()[1]:
            return OpenVinoBackend(
                graphs, self._config.gamma, precision, None, int8_weight_bits=PORTABLE_WEIGHT_BITS
            )
        return OnnxBackend(graphs, self._config.gamma, precision)

    def _create_synthetic_request(self, view: View) -> InferenceRequest:
        pixels = render(Subject.random(0, volume_ml=120), view).pixels
        scan_area = detect_scan_area(pixels)
        assert scan_area is not None
        mask = scan_area.get_mask(self._config.image_size)
        return InferenceRequest(view, HostFrame(pixels), scan_area.box, mask)
