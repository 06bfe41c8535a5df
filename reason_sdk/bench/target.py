"""Measures one model through `Assessor`, on frames in memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from reason_sdk._utils.stage_timer import StageTimer
from reason_sdk.assessor import Assessor
from reason_sdk.backends.selection import BackendOptions, open_backend
from reason_sdk.bench.replay_backend import ReplayBackend
from reason_sdk.bench.timing import time_back_to_back, time_interleaved, time_paced
from reason_sdk.core.enums import View
from reason_sdk.core.types import GrayImage, Spacing
from reason_sdk.errors import InputError, ReasonError
from reason_sdk.inputs.scan import Scan, read_scan
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer
from reason_sdk.results import Assessment, ViewResult

START_COUNT = 5
MAX_PACED_CALL_COUNT = 150


class ScreenFrame(NamedTuple):
    pixels: GrayImage
    spacing_cm: Spacing | None

    def read_scan(self) -> Scan:
        return read_scan(self.pixels, spacing_cm=self.spacing_cm)


class BenchmarkTarget:
    def __init__(self, model: str, options: BackendOptions, frames: Sequence[ScreenFrame]) -> None:
        self._model, self._options = model, options
        self._rld, self._sup = frames
        bundle = ModelBundle(model)
        self._backend, self.runtime = open_backend(bundle, options)
        self._create_analyzer = partial(
            FrameAnalyzer, config=bundle.manifest.postprocessing, runtime=self.runtime
        )
        self._assessor = Assessor(self._create_analyzer(self._backend))
        self.run_id = str(bundle.manifest.provenance.get("run_id", ""))
        self.name = f"{Path(model).resolve().name} ({self.runtime.precision})"
        self.agreement = next(
            variant.agreement
            for variant in bundle.manifest.variants
            if (variant.device, variant.precision) == (self.runtime.device, self.runtime.precision)
        )

    def assess(self, assessor: Assessor | None = None) -> Assessment:
        return (assessor or self._assessor).assess(rld=self._rld.read_scan(), sup=self._sup.read_scan())

    def measure_details(self, call_count: int) -> dict[str, Any]:
        def analyze() -> ViewResult:
            return self._assessor.analyze(self._rld.read_scan(), View.RLD)

        return {
            "runtime": asdict(self.runtime),
            "one_view": time_back_to_back(analyze, 5 * call_count),
            "both_views": time_back_to_back(self.assess, 5 * call_count),
            "one_view_paced": time_paced(analyze, min(call_count, MAX_PACED_CALL_COUNT)),
            "both_views_paced": time_paced(self.assess, min(call_count, MAX_PACED_CALL_COUNT)),
            **self._measure_host_and_inference(call_count),
            "stages_ms": self._measure_stages(call_count),
            "start": self._measure_startup(),
        }

    def close(self) -> None:
        self._assessor.close()

    def _measure_host_and_inference(self, call_count: int) -> dict[str, float]:
        """The median `assess` call with inference replayed, and the time that real inference adds to it."""
        backend = ReplayBackend(self._backend, resamples_on_host=self.runtime.device == "cpu")
        with Assessor(self._create_analyzer(backend)) as replaying_assessor:
            assess_on_host = partial(self.assess, replaying_assessor)
            times = time_interleaved({"host": assess_on_host, "total": self.assess}, call_count)
        host_ms, total_ms = times["host"]["p50_ms"], times["total"]["p50_ms"]
        return {"host_ms": host_ms, "inference_ms": total_ms - host_ms}

    def _measure_stages(self, call_count: int) -> dict[str, float]:
        """The median time of each stage within `assess` calls. Inference includes cropping and resizing."""
        timer = StageTimer()
        assessor = Assessor(self._create_analyzer(self._backend, on_stage_end=timer.end_stage))
        for _ in range(call_count):
            timer.restart()
            result = self.assess(assessor)
            timer.end_stage("grading")
            if any(view.logits is None for view in result.views):
                raise InputError("A benchmark frame shows no tissue, so the networks would not run.")
        return {stage: float(np.median(durations)) for stage, durations in timer.durations_ms.items()}

    def _measure_startup(self) -> dict[str, float | None]:
        """The time from starting Python to the first result, with warm caches."""
        command = [sys.executable, "-P"] if sys.version_info >= (3, 11) else [sys.executable]
        command += [
            "-m",
            "reason_sdk.bench.first_result",
            self._model,
            msgspec.json.encode(self._options).decode(),
        ]
        durations_s, peak_memory_kib = [], []
        with tempfile.TemporaryDirectory() as directory:
            for view, frame in zip(View, (self._rld, self._sup), strict=True):
                command.append(str(Path(directory, f"{view}.npy")))
                np.save(command[-1], frame.pixels)
            for _ in range(START_COUNT):
                start = time.perf_counter()
                with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                    line = process.stdout.readline() if process.stdout else b""
                    durations_s.append(time.perf_counter() - start)
                if process.returncode:
                    raise ReasonError(f"The start-up measurement exited with status {process.returncode}.")
                peak_memory_kib.append(int(line))
        return {
            "seconds": float(np.median(durations_s)),
            "peak_memory_mb": max(peak_memory_kib) * 1024 / 1e6 or None,
        }
