"""`reason doctor --gpu`, `reason-bench --gpu` and on_gpu.py, on the simulated device."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import minimal_onnx_model
from reason_export.benchmarks import gpu as gpu_benchmark
from reason_export.benchmarks.networks import NetworkSet
from reason_export.benchmarks.torch_cuda import TorchCuda
from reason_sdk._utils import cuda_driver
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.cli import bench
from reason_sdk.cli.main import main
from reason_sdk.diagnostics.gpu_checks import run_checks
from reason_train.run import Run

STORED_RUN = Path(__file__).parents[1] / "stored" / "format-1" / "run"


def test_doctor_passes_every_check(trt, minimal_model_directory, capsys):
    assert main(["doctor", "--gpu", str(minimal_model_directory)]) == 0
    lines = capsys.readouterr().out.partition("Checks on Simulated GPU:\n")[2].splitlines()
    names = [
        "crop_resize_kernel",
        "pixel_formats",
        "guide_kernel",
        "buffers",
        "streams",
        "contexts",
        "threads",
    ]
    assert [line.split()[:2] for line in lines] == [
        [name, "passed"] for name in (*names, "engines_fp16", "engines_fp32")
    ]


def test_doctor_names_each_failed_check(trt, gpu, tmp_path, monkeypatch, capsys):
    model = minimal_onnx_model.write_model(tmp_path / "model", sup_fp16=b"invalid")
    monkeypatch.setattr(type(gpu), "memcpyPeerAsync", lambda *arguments: None)
    assert main(["doctor", "--gpu", str(model)]) == 1
    assert (
        "4 of 9 GPU checks failed: pixel_formats, contexts, engines_fp16, engines_fp32"
        in capsys.readouterr().err
    )


@pytest.fixture
def simulated_cuda(gpu, simulated_gpu, monkeypatch):
    class SimulatedTorchCuda(TorchCuda):
        device = "cpu"

        def wrap_address(self, address, spec):
            return torch.from_numpy(simulated_gpu.wrap_address(address, *spec))

        def bind_to_stream(self, stream, work):
            return lambda: gpu.enqueue(stream, work)

        def get_current_stream(self):
            return 1

        def measure_device_time_us(self, work):
            with (
                cuda_driver.push_context(cuda_driver.get_primary_context(0)),
                cuda_driver.synchronize_on_exit(1),
            ):
                work()
            return 1.0

    monkeypatch.setattr(torch, "compile", lambda network, **options: network)
    return SimulatedTorchCuda()


def test_bench_verifies_and_times_a_run(trt, simulated_cuda, monkeypatch, capsys):
    monkeypatch.setattr(library, "MODULE_NAMES", ("absent_module",))
    monkeypatch.setattr(torch.cuda, "is_available", iter([True, *[False] * 1000]).__next__)
    monkeypatch.setattr(gpu_benchmark, "TorchCuda", lambda: simulated_cuda)
    monkeypatch.setattr(gpu_benchmark, "check_concurrency", lambda *arguments: None)  # Covered by the doctor.
    assert bench.main(["--gpu", "--run", str(STORED_RUN), "--calls", "1"]) == 0
    report = {line["check"]: line for line in map(json.loads, capsys.readouterr().out.splitlines())}
    assert list(report) == [
        "baselines",
        "cudnn_fp32",
        "cudnn_fp16",
        "inductor_fp16",
        "latency",
        "assess",
        "guidance",
    ]
    assert report["assess"]["agreement"]["cudnn fp32"]["class_agreement"] == 1
    assert len(report["latency"]["paced"]) == 4


def test_bench_verifies_tensorrt_engines(trt, simulated_cuda):
    networks = NetworkSet.from_run(Run(STORED_RUN))
    with closing(gpu_benchmark.GpuBenchmark(networks, None, 1, simulated_cuda)) as benchmark:
        benchmark.get_stages()["tensorrt_fp32"]()
    assert len(trt._builds) == 3


def test_bench_rejects_a_pipeline_that_misses_the_export_gates(trt, simulated_cuda):
    run = Run(STORED_RUN)
    networks = replace(NetworkSet.from_run(run), gamma=0.0)
    with closing(gpu_benchmark.GpuBenchmark(networks, run, 1, simulated_cuda)) as benchmark:
        stages = benchmark.get_stages()
        pipeline, assess = run_checks({name: stages[name] for name in ("cudnn_fp32", "assess")})
    assert pipeline.passed
    assert "misses the export's gates" in assess.details["error"]


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("reason_sdk.diagnostics.gpu_checks", ["torch"]),
        ("reason_export.benchmarks.gpu", ["msgspec", "platformdirs", "pydicom", "openvino", "onnxsim"]),
    ],
)
def test_checks_import_without_optional_dependencies(module, absent, tmp_path):
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {module}"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def test_on_gpu_script_reports_a_missing_driver(simulated_gpu):
    if simulated_gpu.HAS_DRIVER:
        pytest.skip("this machine has a driver")
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("on_gpu.py")], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr[:16]) == (1, "No NVIDIA driver")
