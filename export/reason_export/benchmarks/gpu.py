"""`reason-bench --gpu`: verifies the CUDA pipeline against PyTorch, then times it beside stock runtimes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from reason_export.benchmarks import stock_runtimes
from reason_export.benchmarks.engines import create_pipeline
from reason_export.benchmarks.guidance import benchmark_guidance
from reason_export.benchmarks.networks import NetworkSet
from reason_export.benchmarks.torch_cuda import TorchCuda
from reason_sdk import ops
from reason_sdk.backends.cuda.pipeline import CudaPipeline
from reason_sdk.backends.cuda.requirements import find_unusable_reason
from reason_sdk.bench import timing
from reason_sdk.core.enums import Precision, View
from reason_sdk.diagnostics.gpu_checks import Check
from reason_sdk.diagnostics.pipeline_checks import check_concurrency
from reason_sdk.diagnostics.synthetic_inputs import create_noise, create_request
from reason_sdk.errors import DeviceError

if TYPE_CHECKING:
    from reason_train.run import Run

PROBABILITY_TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2}
MAX_PACED_CALL_COUNT = 60


class GpuBenchmark:
    """The stages run in order: only a pipeline that passed its own stage is timed."""

    def __init__(self, networks: NetworkSet, run: Run | None, call_count: int, cuda: TorchCuda) -> None:
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
        self._networks, self._run, self._call_count, self._cuda = networks, run, call_count, cuda
        self._has_tensorrt = find_unusable_reason() is None
        self._resources = ExitStack()
        self._pipelines: dict[tuple[str, Precision], CudaPipeline] = {}
        self._calls: dict[str, timing.Call] = {}
        self._requests = [
            create_request(view, create_noise((600, 800), seed), networks.image_size)
            for seed, view in enumerate(View)
        ]
        self._pair = np.stack([request.create_host_image()[None] for request in self._requests]) / np.float32(
            255
        )
        self._expected = stock_runtimes.create_torch_baseline(networks, cuda.device)(self._pair)

    def get_stages(self) -> dict[str, Check]:
        # Baselines come first: torch.compile frees cuBLAS workspaces that a captured pipeline would use.
        stages: dict[str, Check] = {"baselines": self._prepare_baselines}
        variants: list[tuple[str, Precision]] = [("cudnn", "fp32"), ("cudnn", "fp16"), ("inductor", "fp16")]
        if self._has_tensorrt:
            variants += [("tensorrt", "fp32"), ("tensorrt", "fp16")]
        for engine_kind, precision in variants:
            stages[f"{engine_kind}_{precision}"] = partial(self._verify_pipeline, engine_kind, precision)
        stages["latency"] = self._measure_latency
        if self._run is not None:
            stages["assess"] = partial(self._assess_test_exams, self._run)
        return stages | {
            "guidance": partial(
                benchmark_guidance, self._networks.image_size, self._networks.gamma, self._cuda
            )
        }

    def close(self) -> None:
        self._resources.close()

    def _check_outputs(self, actual: Sequence[Any], precision: str) -> None:
        for values, expected in zip(actual, self._expected, strict=True):
            np.testing.assert_allclose(
                values, expected, 0, PROBABILITY_TOLERANCES[precision], equal_nan=False
            )

    def _prepare_baselines(self) -> dict[str, Any]:
        create_torch = partial(
            stock_runtimes.create_torch_baseline, self._networks, self._cuda.device, use_fp16=True
        )
        baselines = {"PyTorch eager fp16": create_torch(), "torch.compile fp16": create_torch(compiled=True)}
        if self._has_tensorrt:
            graph = stock_runtimes.export_plain_graph(self._networks)
            baselines["TensorRT fp16"] = stock_runtimes.create_tensorrt_baseline(graph)
        for name, baseline in baselines.items():
            for _ in range(5):  # torch.compile records its CUDA graph after a few calls.
                self._check_outputs(baseline(self._pair), "fp16")
            self._calls[name] = partial(baseline, self._pair)
        return {"names": list(baselines), "torch": torch.__version__}

    def _verify_pipeline(self, engine_kind: str, precision: Precision) -> None:
        pipeline = self._resources.enter_context(
            closing(create_pipeline(self._networks, engine_kind, precision, self._cuda))
        )
        outputs = pipeline.run(self._requests)
        maps = np.stack([ops.sigmoid(output.logits)[None] for output in outputs])
        rld, sup = ops.softmax(np.array([output.scores for output in outputs]))
        self._check_outputs([maps, ops.fuse(rld, sup, self._networks.beta)[None]], precision)
        check_concurrency(pipeline, self._networks.image_size)
        self._pipelines[engine_kind, precision] = pipeline

    def _time_beside_baselines(self, sdk_calls: dict[str, timing.Call]) -> dict[str, Any]:
        if not (sdk_calls and self._calls):
            raise DeviceError(
                "Nothing to time: the baselines and at least one fp16 pipeline must pass first."
            )
        calls = self._calls | sdk_calls
        times = timing.time_interleaved(calls, self._call_count)
        fastest_baseline_ms = min(times[name]["p50_ms"] for name in self._calls)
        paced_call_count = min(self._call_count, MAX_PACED_CALL_COUNT)
        return {
            "speedup": {name: fastest_baseline_ms / times[name]["p50_ms"] for name in sdk_calls},
            "back_to_back": times,
            "paced": {name: timing.time_paced(call, paced_call_count) for name, call in calls.items()},
        }

    def _measure_latency(self) -> dict[str, Any]:
        """From two 800x600 host frames to the networks' outputs. The baselines get frames already resized."""
        return self._time_beside_baselines(
            {
                f"SDK backend, {engine_kind} fp16": partial(pipeline.run, self._requests)
                for (engine_kind, precision), pipeline in self._pipelines.items()
                if precision == "fp16"
            }
        )

    def _assess_test_exams(self, run: Run) -> dict[str, Any]:
        """Hold each pipeline to the export's gates on the test exams, and time whole `assess` calls."""
        from reason_export.verification.agreement import (
            compute_agreement,
            find_failed_thresholds,
            run_inference,
        )
        from reason_sdk import Assessor, read_scan
        from reason_sdk.bench.suite import resize_to_screen
        from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer

        exams, reference = run.read_exams("test"), run.create_analyzer()
        expected = run_inference(reference, exams, "PyTorch")
        rld, sup = (resize_to_screen(exams[0].read_scan(view)) for view in View)
        agreements: dict[str, dict[str, float]] = {}
        calls: dict[str, timing.Call] = {}
        for (engine_kind, precision), pipeline in self._pipelines.items():
            name = f"{engine_kind} {precision}"
            analyzer = FrameAnalyzer(
                pipeline, reference.config, replace(reference.runtime, precision=precision)
            )
            agreements[name] = compute_agreement(
                expected, run_inference(analyzer, exams, name), reference.config
            )
            if failures := find_failed_thresholds(agreements[name], precision):
                raise DeviceError(f"{name} misses the export's gates: {'; '.join(failures)}")
            if precision == "fp16":
                assess = Assessor(analyzer).assess
                calls[f"assess, {name}"] = assess_pair = partial(
                    assess, rld=rld.read_scan(), sup=sup.read_scan()
                )
                result = assess_pair()
                calls[f"assess with known scan area, {name}"] = partial(
                    assess,
                    rld=read_scan(rld.read_scan(), scan_area=result.rld.scan_area),
                    sup=read_scan(sup.read_scan(), scan_area=result.views[-1].scan_area),
                )
        return {"agreement": agreements, **self._time_beside_baselines(calls)}


def create_gpu_benchmark(run_directory: str | None, table: str | None, call_count: int) -> GpuBenchmark:
    """A benchmark of a run's networks, or of the paper's networks with random weights."""
    if not torch.cuda.is_available():
        raise DeviceError("The GPU benchmark needs a GPU that PyTorch can use.")
    if run_directory is None:
        return GpuBenchmark(NetworkSet.create_untrained(), None, call_count, TorchCuda())
    from reason_train.run import Run

    run = Run(run_directory, table)
    return GpuBenchmark(NetworkSet.from_run(run), run, call_count, TorchCuda())
