"""Live mode: the host pushes frames as they are acquired, and one worker thread analyzes the newest."""

from __future__ import annotations

import atexit
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from numpy.typing import NDArray

from reason_sdk._utils.fork import ProcessBound
from reason_sdk.assessor import Assessor
from reason_sdk.clinical.content import ContentFinding
from reason_sdk.core.enums import View
from reason_sdk.core.patient import Patient
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import Box, Buffer, GpuArray, Spacing
from reason_sdk.errors import InputError, ReasonError
from reason_sdk.inputs.frame_format import parse_frame_format
from reason_sdk.inputs.readers.memory_reader import read_memory
from reason_sdk.inputs.scan import Scan, read_scan
from reason_sdk.live.view_history import MAX_FRAME_INTERVAL_S, LiveResult, ViewHistory
from reason_sdk.pipeline.scan_area_tracker import ScanAreaTracker
from reason_sdk.results import Assessment, ViewResult

__all__ = ["LiveResult", "LiveSession"]

DEFAULT_SETTLE_S = 10.0  # Longer than an antral contraction.
MAX_CONSECUTIVE_PAUSE_COUNT = 2


class _PendingFrame(NamedTuple):
    scan: Scan
    timestamp_s: float
    view: View
    frame_index: int
    tracker: ScanAreaTracker
    history: ViewHistory
    """The view's history at push time. `clear` replaces it, which invalidates this frame."""


class LiveSession(ProcessBound):
    """Analyzes a stream of frames on a worker thread. Every method is thread-safe.

    Callbacks run on the worker, and must not block on another thread.

    Args:
        assessor: Analyzes the frames. The session does not close it.
        on_result: Called with each LiveResult.
        on_error: Called with each exception from the analysis or from `on_result`. If None, the next
            `push`, `latest`, `wait`, `resting` or `assess` raises that exception, once.
        settle_s: How long the antrum must be visible before a view has resting frames.

    Raises:
        InputError: `settle_s` is negative or not finite.
    """

    def __init__(
        self,
        assessor: Assessor,
        on_result: Callable[[LiveResult], object] | None = None,
        on_error: Callable[[Exception], object] | None = None,
        *,
        settle_s: float = DEFAULT_SETTLE_S,
    ) -> None:
        if not 0 <= settle_s < math.inf:
            raise InputError(f"settle_s must be 0 seconds or more, not {settle_s}.")
        super().__init__()
        self._assessor, self._on_result, self._on_error = assessor, on_result, on_error
        self._settle_s = settle_s
        # Held while histories are accessed and callbacks run. Acquired before `_pending_condition`.
        self._history_lock = threading.RLock()
        # Held only for a few assignments, so that `push` never blocks on inference or a callback.
        self._pending_condition = threading.Condition()
        self._histories: dict[View, ViewHistory] = {}
        self._pending_frame: _PendingFrame | None = None
        self._latest_result: LiveResult | None = None
        self._pending_error: Exception | None = None
        self._bit_depth: int | None = None
        self._is_busy = self._is_closed = False
        self.new_patient()
        self._worker = threading.Thread(target=self._run_worker, name="reason-live", daemon=True)
        self._worker.start()
        atexit.register(self.close)  # Killing a daemon thread during inference aborts the process.

    def push(
        self,
        frame: NDArray[Any] | Buffer | GpuArray,
        timestamp_s: float,
        view: View | str,
        *,
        spacing_cm: float | Spacing | None = None,
        region: Box | None = None,
        scan_area: ScanArea | None = None,
        copy: bool = True,
        pixel_format: str | None = None,
        shape: tuple[int, int] | None = None,
        row_pitch: int | None = None,
        color_range: str | None = None,
        bit_depth: int | None = None,
        orientation: str | None = None,
    ) -> None:
        """Submit a frame without blocking. It replaces a pending frame that the worker has not started.

        Args:
            frame: One frame, as a NumPy, DLPack or GPU array, or a buffer.
            timestamp_s: The acquisition time, in seconds on any clock.
            view: "rld" or "sup".
            spacing_cm: The pixel spacing, as one number or (row, column).
            region: The box (x0, y0, x1, y1) in which to detect the scan area.
            scan_area: The frame's scan area, if known. Detection is then skipped.
            copy: Copy the pixels, so that the host may reuse its buffer. If false, which a GPU array
                requires, the host must not write to `frame` again.
            pixel_format: The channels in memory order, such as "bgra" or "nv12". See `read_scan`.
            shape: The (height, width) of the frame in a flat buffer.
            row_pitch: The bytes from one row of a flat buffer to the next.
            color_range: "video" or "full". By default only YUV formats are video range.
            bit_depth: The significant bits per sample. By default the patient's first frame determines it.
            orientation: What makes the stored frame upright, such as "flip_vertical".

        Raises:
            InputError: An argument is invalid, `frame` contains several frames, the timestamps are not
                in seconds, or `frame` disproves the inferred bit depth, which also clears both views.
            ReasonError: The session is closed.
        """
        self._check_process()
        view = View.parse(view)
        if not (isinstance(timestamp_s, Real) and math.isfinite(timestamp_s)):
            raise InputError(f"timestamp_s must be a finite number of seconds, not {timestamp_s!r}.")
        frame_format = parse_frame_format(pixel_format, shape, row_pitch, color_range, bit_depth, orientation)
        # Not on the worker: a GPU array's stream and context belong to the calling thread.
        scan = read_memory(frame, None, frame_format, copy=copy, min_bit_depth=self._bit_depth)
        if scan is None:
            raise InputError(
                f"frame must be a NumPy array, a buffer or a GPU array, not {type(frame).__name__}."
            )
        scan = read_scan(scan, spacing_cm=spacing_cm, region=region, scan_area=scan_area)
        if len(scan.frames) != 1:
            raise InputError(f"Push one frame at a time. The array contains {len(scan.frames)} frames.")
        if scan.inferred_bit_depth:
            self._update_bit_depth(scan.inferred_bit_depth)
        with self._pending_condition:
            if self._is_closed:
                raise ReasonError("This LiveSession is closed.")
            self._record_timestamp(float(timestamp_s))
            self.dropped += self._pending_frame is not None
            self._pending_frame = _PendingFrame(
                scan, float(timestamp_s), view, self.pushed, self._tracker, self._histories[view]
            )
            self.pushed += 1
            self._pending_condition.notify_all()
        self._raise_pending_error()

    def latest(self) -> LiveResult | None:
        """Get the newest result.

        Returns:
            The result, or None before the first result and after a frame that raised an exception.
        """
        self._raise_pending_error()
        return self._latest_result

    def wait(self, timeout_s: float | None = None) -> bool:
        """Block until the last pushed frame has been analyzed.

        Args:
            timeout_s: The timeout in seconds, or None for no timeout.

        Returns:
            False if the timeout expired, else True.

        Raises:
            ReasonError: The caller is one of the session's callbacks.
        """
        self._check_process()
        if threading.current_thread() is self._worker:
            raise ReasonError("A callback cannot wait for the worker that runs it.")
        with self._pending_condition:
            is_idle = self._pending_condition.wait_for(
                lambda: not (self._pending_frame or self._is_busy), timeout_s
            )
        self._raise_pending_error()
        return is_idle

    def resting(self, view: View | str) -> ViewResult | None:
        """Average a view's resting frames.

        Args:
            view: "rld" or "sup".

        Returns:
            A result for `Assessor.assess`, or None until the antrum has been visible for `settle_s`,
            and once its frames have expired.

        Raises:
            InputError: `view` is invalid.
        """
        self._raise_pending_error()
        with self._history_lock:
            return self._histories[View.parse(view)].compute_resting_result(self._newest_timestamp_s)

    def assess(self, patient: Patient | None = None, content_type: ContentFinding = None) -> Assessment:
        """Grade the resting frames of both views, without running inference again.

        Args:
            patient: The inputs of the volume formulas.
            content_type: The operator's finding, as for `Assessor.assess`.

        Returns:
            The assessment.

        Raises:
            InputError: A view has no resting frames yet, or `Assessor.assess` rejects the pair.
        """
        self._check_process()
        with self._history_lock:
            rld, sup = self.resting(View.RLD), self.resting(View.SUP)
        if rld is None or sup is None:
            missing_views = " and ".join(
                view.name for view, result in zip(View, (rld, sup), strict=True) if not result
            )
            raise InputError(
                f"No current resting frames for {missing_views}. "
                f"Keep the antrum in view for {self._settle_s:g} s."
            )
        return self._assessor.assess(rld=rld, sup=sup, patient=patient, content_type=content_type)

    def clear(self, view: View | str) -> None:
        """Discard one view's history and pending frame, so that it can be scanned again.

        Args:
            view: "rld" or "sup".

        Raises:
            InputError: `view` is invalid.
        """
        self._check_process()
        view = View.parse(view)
        with self._history_lock, self._pending_condition:
            self._histories[view] = ViewHistory(self._settle_s)
            if self._pending_frame and self._pending_frame.view is view:
                self._pending_frame = None
            if self._latest_result and self._latest_result.analysis.view is view:
                self._latest_result = None
            self._pending_condition.notify_all()

    def new_patient(self) -> None:
        """Reset all state. After this returns, no earlier frame reaches a result or a callback."""
        self._check_process()
        with self._history_lock, self._pending_condition:
            for view in View:
                self.clear(view)
            self._tracker = self._assessor.create_scan_area_tracker()
            self._newest_timestamp_s, self._long_interval_count = -math.inf, 0
            self._pending_error = self._bit_depth = None
            self.pushed = 0
            """The number of frames pushed for this patient."""
            self.dropped = 0
            """The number of pushed frames that a newer frame replaced before analysis."""

    def close(self) -> None:
        """Stop the worker and discard all state. The Assessor stays open."""
        if self._is_inherited:
            return
        with self._history_lock, self._pending_condition:
            self._is_closed = True
            self.new_patient()
        if threading.current_thread() is not self._worker:
            self._worker.join()
        atexit.unregister(self.close)

    def __enter__(self) -> LiveSession:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _update_bit_depth(self, bit_depth: int) -> None:
        with self._pending_condition:
            previous_bit_depth = self._bit_depth or bit_depth
            self._bit_depth = max(bit_depth, previous_bit_depth)
        if bit_depth > previous_bit_depth:
            for view in View:
                self.clear(view)
            raise InputError(
                f"This frame has {bit_depth} bits per sample, but earlier frames were read as "
                f"{previous_bit_depth}, so both views are cleared. State bit_depth in push."
            )

    def _run_worker(self) -> None:
        while pending := self._wait_for_frame():
            try:
                self._publish_result(pending, self._analyze_frame(pending))
            except Exception as error:
                self._report_error(pending, error)
            del pending  # An idle worker must not reference a cleared patient's frames.

    def _analyze_frame(self, pending: _PendingFrame) -> ViewResult:
        scan = pending.scan
        scan_area = scan.scan_area or pending.tracker.update(scan, pending.timestamp_s)
        return self._assessor.analyze(replace(scan, scan_area=scan_area), pending.view)

    def _record_timestamp(self, timestamp_s: float) -> None:
        """Reject timestamps in a smaller unit than seconds. One or two long intervals are pauses."""
        interval_s = timestamp_s - self._newest_timestamp_s
        is_long = MAX_FRAME_INTERVAL_S < interval_s < math.inf
        self._newest_timestamp_s = timestamp_s
        self._long_interval_count = self._long_interval_count + 1 if is_long else 0
        if self._long_interval_count > MAX_CONSECUTIVE_PAUSE_COUNT:
            raise InputError(
                f"timestamp_s advanced by {interval_s:g} between frames, and by more than "
                f"{MAX_FRAME_INTERVAL_S:g} on {self._long_interval_count} consecutive frames. "
                "No probe is that slow: give it in seconds, not ms."
            )

    def _wait_for_frame(self) -> _PendingFrame | None:
        with self._pending_condition:
            self._is_busy = False
            self._pending_condition.notify_all()
            self._pending_condition.wait_for(lambda: self._pending_frame or self._is_closed)
            pending, self._pending_frame = self._pending_frame, None
            self._is_busy = pending is not None
            return pending

    def _publish_result(self, pending: _PendingFrame, result: ViewResult) -> None:
        result = replace(result, frame_index=pending.frame_index, frames_used=(pending.frame_index,))
        with self._history_lock:
            if pending.history is self._histories[pending.view]:
                self._latest_result = live_result = pending.history.add_result(result, pending.timestamp_s)
                if self._on_result:
                    self._on_result(live_result)

    def _report_error(self, pending: _PendingFrame, error: Exception) -> None:
        with self._history_lock:
            if pending.history is not self._histories[pending.view]:
                return
            self._latest_result = None
            try:
                if self._on_error is None:
                    raise error
                self._on_error(error)
            except Exception as unhandled_error:
                with self._pending_condition:
                    self._pending_error = unhandled_error

    def _raise_pending_error(self) -> None:
        self._check_process()
        with self._pending_condition:
            error, self._pending_error = self._pending_error, None
        if error:
            raise error
