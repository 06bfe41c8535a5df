"""Per-frame pipeline: decoding, scan-area detection, frame checks, inference, measurement and abstention."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from reason_sdk import ops
from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.clinical.abstention import AbstentionPolicy
from reason_sdk.clinical.contour_metrics import compute_contour_metrics
from reason_sdk.core.contour import extract_contour, map_to_source, measure_contour
from reason_sdk.core.enums import Cause, View
from reason_sdk.core.frames import DeviceFrame, Frame, HostFrame
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import FloatArray, Spacing
from reason_sdk.errors import DeviceError
from reason_sdk.inputs.scan import Scan
from reason_sdk.model.manifest import PostprocessingConfig
from reason_sdk.pipeline.truncation import is_antrum_truncated
from reason_sdk.preprocessing.blank_detection import is_blank_frame, is_blank_image
from reason_sdk.preprocessing.color_sampling import detect_color_doppler_in_frame
from reason_sdk.preprocessing.doppler_detection import detect_color_doppler_in_sample
from reason_sdk.preprocessing.scan_area import create_thumbnail, detect_scan_area_in_thumbnail
from reason_sdk.results import Reason, Runtime, ViewResult


class FrameRequest(NamedTuple):
    """Which frame of `scan` to analyze, and as which view."""

    view: View
    scan: Scan
    frame_index: int = 0
    frame: Frame | None = None
    """The frame, if it was decoded in advance."""


class _CheckedFrame(NamedTuple):
    """A decoded frame after the checks that precede inference. It is inferred only if `causes` is empty."""

    request: FrameRequest
    frame: Frame
    scan_area: ScanArea | None
    causes: list[Cause]


class FrameAnalyzer:
    """Turns frames into ViewResults. It keeps no state between calls, and is thread-safe."""

    def __init__(
        self,
        backend: Backend,
        config: PostprocessingConfig,
        runtime: Runtime,
        on_stage_end: Callable[[str], None] = lambda stage: None,
    ) -> None:
        """`on_stage_end` receives the name of each stage of `analyze` as it completes, for profiling."""
        self.backend, self.config, self.runtime = backend, config, runtime
        self.policy = AbstentionPolicy(config)
        self._end_stage = on_stage_end

    def analyze(self, requests: Sequence[FrameRequest], *, segmenter_only: bool = False) -> list[ViewResult]:
        """Analyze one frame, or two of different views concurrently.

        With `segmenter_only`, the results have no `branch_probabilities` and no `frame`.
        """
        frames = [request.frame or request.scan.get_frame(request.frame_index) for request in requests]
        self._end_stage("decode")
        scan_areas = list(map(self._get_scan_area, requests, frames))
        self._end_stage("scan_area")
        checked_frames = list(map(self._check_frame, requests, frames, scan_areas))
        self._end_stage("frame_checks")
        outputs = self._infer(checked_frames, segmenter_only)
        self._end_stage("inference")
        results = [
            self._build_result(each, outputs.get(each.request.view), keep_frame=not segmenter_only)
            for each in checked_frames
        ]
        self._end_stage("measurement")
        return results

    def _get_scan_area(self, request: FrameRequest, frame: Frame) -> ScanArea | None:
        scan = request.scan
        if scan.scan_area is not None:
            return scan.scan_area
        box = scan.search_box
        return detect_scan_area_in_thumbnail(
            create_thumbnail(frame, box, self.backend.resample), box, scan.apex
        )

    def _check_frame(self, request: FrameRequest, frame: Frame, scan_area: ScanArea | None) -> _CheckedFrame:
        is_blank, has_color_doppler = scan_area is None, False
        if scan_area is not None and isinstance(frame, HostFrame):
            # Detection finds no scan area in a blank frame, so only a stated one needs this test.
            is_blank = request.scan.scan_area is not None and is_blank_frame(frame.gray, scan_area)
            has_color_doppler = request.scan.is_doppler_declared or detect_color_doppler_in_frame(
                frame, scan_area
            )
        causes = self.policy.check_frame(is_blank=is_blank, has_color_doppler=has_color_doppler)
        return _CheckedFrame(request, frame, scan_area, causes)

    def _infer(self, frames: Sequence[_CheckedFrame], segmenter_only: bool) -> dict[View, InferenceOutput]:
        requests = [
            InferenceRequest(request.view, frame, scan_area.box, scan_area.get_mask(self.config.image_size))
            for request, frame, scan_area, causes in frames
            if scan_area is not None and not causes
        ]
        outputs = self.backend.run(requests, segmenter_only=segmenter_only)
        for output in outputs:
            score_sum = 0.0 if output.scores is None else output.scores.sum()
            if not math.isfinite(cv2.sumElems(output.logits)[0] + output.features.sum() + score_sum):
                raise DeviceError(
                    f"The networks overflowed in {self.runtime.precision}. Use a wider precision."
                )
        return {request.view: output for request, output in zip(requests, outputs, strict=True)}

    def _build_result(
        self, checked: _CheckedFrame, output: InferenceOutput | None, keep_frame: bool
    ) -> ViewResult:
        (view, scan, frame_index, _), frame, scan_area, causes = checked
        create_result = partial(
            ViewResult,
            view=view,
            runtime=self.runtime,
            spacing_cm=scan.spacing_cm,
            shape=scan.shape,
            scan_area=scan_area,
            frame=frame.gray.copy() if keep_frame and isinstance(frame, HostFrame) else None,
            header=scan.header,
            frame_index=frame_index,
            frames_used=(frame_index,),
        )
        if output is not None and scan_area is not None:
            mask = scan_area.get_mask(self.config.image_size)
            if isinstance(frame, DeviceFrame):  # Testing it before inference would cost a synchronization.
                sample = output.color_sample
                causes = self.policy.check_frame(
                    is_blank=is_blank_image(output.image, mask),
                    has_color_doppler=sample is not None
                    and detect_color_doppler_in_sample(sample, scan_area),
                )
            if not causes:
                points = extract_contour(output.logits)
                metrics = compute_contour_metrics(points, output.probability_sum, output.image, mask)
                contour = map_to_source(points, scan_area.box, len(mask))
                is_truncated = partial(is_antrum_truncated, self.backend, view, output.image, mask)
                get_causes = partial(self.policy.check_segmentation, output.features, metrics, is_truncated)
                return create_result(
                    image=output.image,
                    logits=output.logits,
                    branch_probabilities=None
                    if output.scores is None
                    else ops.softmax(output.scores.astype(float)),
                    **compute_measurements(view, contour, scan_area, scan.spacing_cm, get_causes),
                )
        return create_result(
            reasons=tuple(Reason(view, cause) for cause in causes), contour=np.empty((0, 2), np.float32)
        )


def compute_measurements(
    view: View,
    contour: FloatArray,
    scan_area: ScanArea | None,
    spacing_cm: Spacing | None,
    get_causes: Callable[[float | None], list[Cause]],
) -> dict[str, Any]:
    """The ViewResult fields that depend on the contour. `get_causes` takes the area in cm2, if known."""
    spacing = spacing_cm or (1.0, 1.0)
    size = measure_contour(contour, spacing)
    causes = get_causes(size.area if spacing_cm else None)
    depth = scan_area.height * spacing[0] if scan_area else math.inf
    is_measured = spacing_cm is not None and not causes
    return {
        "contour": contour,
        "reasons": tuple(Reason(view, cause) for cause in causes),
        "normalized_size": (size.area / depth**2, size.length / depth),
        "area_cm2": size.area if is_measured else None,
        "diameters_cm": (size.length, size.width) if is_measured else None,
    }
