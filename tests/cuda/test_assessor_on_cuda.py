"""The GPU path through its public interfaces: Assessor, `reason doctor` and the PyCUDA example."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import minimal_onnx_model
from reason_sdk import Assessor, read_scan
from reason_sdk._utils import cuda_driver
from reason_sdk.backends.cuda.requirements import find_unusable_reason
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.cli.main import main
from reason_sdk.core.enums import View
from reason_sdk.diagnostics.synthetic_inputs import (
    enter_host_context,
    upload_array,
)
from reason_sdk.errors import DeviceError
from reason_sdk.inputs.table import read_table


@pytest.fixture(scope="module")
def exams(tiny_table):
    return read_table(tiny_table)[:4]


@pytest.fixture(scope="module")
def cpu_results(tiny_model, exams):
    with Assessor(tiny_model, device="cpu", precision="fp32") as assessor:
        results = [assessor.assess_exam(exam) for exam in exams]
    assert any(result.probabilities for result in results)
    return results


def assert_assessments_match(actual, expected, tolerance):
    assert (actual.content_class, actual.reasons) == (expected.content_class, expected.reasons)
    np.testing.assert_allclose(actual.probabilities or 0, expected.probabilities or 0, 0, tolerance)
    for actual_view, expected_view in [(actual.rld, expected.rld), (actual.sup, expected.sup)]:
        np.testing.assert_array_equal(actual_view.image, expected_view.image)
        np.testing.assert_allclose(
            actual_view.branch_probabilities, expected_view.branch_probabilities, 0, tolerance
        )
        np.testing.assert_allclose(actual_view.probability_map, expected_view.probability_map, 0, tolerance)
        assert actual_view.area_cm2 == pytest.approx(expected_view.area_cm2, rel=tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_exported_graphs_match_the_cpu_backend(trt, tiny_model, exams, cpu_results, precision, tolerance):
    with Assessor(tiny_model, device="cuda", precision=precision) as assessor:
        assert (assessor.runtime.device, assessor.runtime.precision) == ("cuda", precision)
        for exam, expected in zip(exams, cpu_results, strict=True):
            assert_assessments_match(assessor.assess_exam(exam), expected, tolerance)


def test_every_exported_gpu_variant_loads_and_passes_its_self_test(trt, tiny_model):
    assert main(["engines", str(tiny_model)]) == 0


@pytest.mark.parametrize("separate_context", [False, True])
def test_device_frames_match_the_cpu_backend(trt, gpu, tiny_model, exams, cpu_results, separate_context):
    with enter_host_context(separate_context) as resources, Assessor(tiny_model, "cuda", "fp32") as assessor:
        scans = {str(view): exams[0].read_scan(view) for view in View}
        frames = {
            view: read_scan(
                upload_array(resources, scan.frames[0], 1), spacing_cm=scan.spacing_cm, region=scan.region
            )
            for view, scan in scans.items()
        }
        gpu.calls.clear()
        assert_assessments_match(assessor.assess(**frames), cpu_results[0], 1e-4)
        assert gpu.calls["cuStreamSynchronize"] == 3  # A thumbnail of each frame, and the pair.


@pytest.mark.parametrize("separate_context", [False, True])
def test_the_pycuda_example(trt, tiny_model, exams, cpu_results, monkeypatch, capsys, separate_context):
    """PyCUDA does not import without a driver, so its three calls are mocked."""
    with enter_host_context(separate_context) as resources:

        def create_stream():
            stream = int(cuda_driver.call_driver("cuStreamCreate", 0))
            resources.callback(cuda_driver.call_driver, "cuStreamDestroy", stream)
            return stream

        pycuda = SimpleNamespace(
            autoprimaryctx=SimpleNamespace(),
            driver=SimpleNamespace(Stream=create_stream),
            gpuarray=SimpleNamespace(
                to_gpu_async=lambda ary, stream: upload_array(resources, ary, stream, reports_stream=False)
            ),
        )
        for name, module in {"pycuda": pycuda, **{f"pycuda.{k}": v for k, v in vars(pycuda).items()}}.items():
            monkeypatch.setitem(sys.modules, name, module)
        arguments = (tiny_model, exams[0].rld, exams[0].sup, "--spacing-cm", exams[0].rld_spacing_cm)
        monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
        runpy.run_path(Path(__file__).parents[2] / "examples" / "pycuda_host.py", run_name="__main__")
    printed = ast.literal_eval(capsys.readouterr().out)
    assert printed["runtime"]["device"] == "cuda"
    assert printed["content_class"] == cpu_results[0].to_dict()["content_class"] is not None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fp16_overflow_fails_the_self_test(trt, tmp_path):
    graph = onnx.load_from_string(minimal_onnx_model.build_graph("segmenter", "fp16"))
    graph.graph.initializer[0].raw_data = np.full(45, 60000, np.float16).tobytes()
    model = minimal_onnx_model.write_model(tmp_path / "model", segmenter_fp16=graph.SerializeToString())
    with pytest.raises(DeviceError, match="self-test failed"):
        Assessor(model, device="cuda", precision="fp16")
    with Assessor(model, device="cuda") as assessor:
        assert assessor.runtime.precision == "fp32"


def test_missing_driver_raises_without_importing_cuda_modules(simulated_gpu, minimal_model_directory):
    if simulated_gpu.HAS_DRIVER:
        pytest.skip("this machine has a driver")
    program = """
import sys
from reason_sdk import Assessor, ReasonError
try:
    Assessor(sys.argv[1], device="cuda")
except ReasonError as error:
    print(type(error).__name__, error)
print([name for name in sys.modules if name.startswith(("cuda", "tensorrt"))])
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program, minimal_model_directory], cwd=minimal_model_directory, text=True
    )
    assert output.startswith("DeviceError Cannot use the GPU: No NVIDIA driver")
    assert output.endswith("[]\n")


@pytest.mark.parametrize(
    ("target", "attribute", "value", "advice"),
    [
        ("gpu", "version", 11080, "Install one for CUDA 12"),
        ("gpu", "name", "", "CUDA_ERROR_NO_DEVICE"),
        ("gpu", "sm", 61, "needs SM 75"),
        ("kernels", "CUDA_VERSION", 13000, "Update the driver"),
        ("trt", "__version__", "8.6.1", "Install 10.3 or newer"),
        ("tensorrt", "MODULE_NAMES", ("absent_module",), 'pip install ".[tensorrt]"'),
    ],
)
def test_doctor_and_assessor_report_the_missing_requirement(
    trt, gpu, minimal_model_directory, monkeypatch, capsys, target, attribute, value, advice
):
    targets = {"gpu": gpu, "kernels": gpu.kernels, "trt": trt, "tensorrt": library}
    monkeypatch.setattr(targets[target], attribute, value)
    assert advice in find_unusable_reason()
    with pytest.raises(DeviceError) as raised:
        Assessor(minimal_model_directory, device="cuda")
    assert advice in str(raised.value)
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert advice in report
    assert "will use the CPU" in report


def test_doctor_reports_a_working_gpu_without_making_a_context(trt, gpu, capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    for fact in ("fp32", "for CUDA 12.6", "Simulated GPU, SM 87", "tensorrt 10.3.0", "will try the GPU"):
        assert fact in report
    assert not gpu.calls["cuDevicePrimaryCtxRetain"]
