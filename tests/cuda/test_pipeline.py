"""The real pipeline on the simulated device."""

import inspect
import os
import re
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import minimal_onnx_model
from minimal_onnx_model import SIZE
from reason_sdk import Assessor
from reason_sdk.backends.cuda.backend import create_tensorrt_backend
from reason_sdk.core.enums import View
from reason_sdk.diagnostics import pipeline_checks
from reason_sdk.diagnostics.pipeline_checks import assert_outputs_match
from reason_sdk.diagnostics.synthetic_inputs import (
    create_noise,
    create_request,
    enter_host_context,
    upload_array,
)
from reason_sdk.errors import DeviceError, InputError, ModelError
from reason_sdk.model.bundle import ModelBundle

FRAME = create_noise((60, 80), 0)
PAIR = [create_request(view, FRAME, SIZE) for view in View]
FULL_BOX = (0, 0, 79, 59)


def open_pipeline(model_directory, precision="fp32"):
    bundle = ModelBundle(model_directory)
    variant = next(each for each in bundle.manifest.variants if each.precision == precision)
    return closing(create_tensorrt_backend(bundle, variant))


@pytest.fixture
def backend(trt, minimal_model_directory):
    with open_pipeline(minimal_model_directory) as backend:
        yield backend


@pytest.fixture(scope="module")
def reference():
    return minimal_onnx_model.ReferenceBackend()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_host_frames_of_any_size_match_the_reference(
    trt, minimal_model_directory, reference, precision, tolerance
):
    with open_pipeline(minimal_model_directory, precision) as backend:
        pipeline_checks.check_host_frames(backend, SIZE, reference, tolerance)


@pytest.mark.parametrize("separate_context", [False, True])
def test_device_frames_respect_strides_and_the_producer_stream(backend, separate_context):
    pipeline_checks.check_device_frames(backend, SIZE, separate_context)


def test_lifecycle_inside_a_separate_context(trt, minimal_model_directory, reference):
    with enter_host_context(separate=True), open_pipeline(minimal_model_directory) as backend:
        assert_outputs_match(backend.run(PAIR)[1], reference(PAIR[1]), 1e-5)


def test_threads_without_a_context(backend):
    pipeline_checks.check_threads(backend, SIZE)


def test_call_costs_one_upload_and_graph_per_view_and_one_synchronization(backend, gpu, simulated_gpu):
    for shape in [(600, 800), (1080, 1920), (50, 50)]:
        gpu.calls.clear()
        backend.run([create_request(view, create_noise(shape, 0), SIZE) for view in View])
        counted = ("cuMemcpyHtoDAsync", "cuGraphLaunch", "cuStreamSynchronize", "cuStreamBeginCapture")
        assert [gpu.calls[name] for name in counted] == [2, 2, 1, 0]
        assert not any(gpu.calls[name] for name in simulated_gpu.ALLOCATION_FUNCTIONS)
    assert sum(bool(stream.work) for stream in gpu.streams.values()) == 2


@pytest.mark.parametrize("pooled", [False, True])
def test_device_frame_is_read_without_a_copy(backend, gpu, reference, pooled):
    with enter_host_context(separate=False) as resources:
        array = upload_array(resources, FRAME, 1)
        if pooled:
            gpu.find_allocation(array.__cuda_array_interface__["data"][0]).context = 0
        gpu.calls.clear()
        (output,) = backend.run([create_request(View.RLD, array, SIZE, box=FULL_BOX)])
        assert not [name for name in gpu.calls if name.startswith("cuMem")]
    assert_outputs_match(output, reference(PAIR[0]), 1e-5)


def test_removing_any_wait_or_synchronization_fails_a_check(trt, gpu, minimal_model_directory, reference):
    def run_scenario():
        with open_pipeline(minimal_model_directory) as backend:
            assert not gpu.count_pending_work()
            for each, output in zip(PAIR, backend.run(PAIR), strict=True):
                assert_outputs_match(output, reference(each), 1e-5)
            pipeline_checks.check_device_frames(backend, SIZE, separate_context=False)
            pipeline_checks.check_device_frames(backend, SIZE, separate_context=True)

    run_scenario()
    sites = [site for site in gpu.wait_sites if len(site) > 2]  # Shorter call stacks belong to the checks.
    assert len(sites) == 9
    for gpu.dropped_site in sites:
        with pytest.raises(AssertionError):
            run_scenario()


def test_rejected_second_frame_leaves_no_pending_work(backend, gpu, reference):
    gpu.device_count = 2
    with enter_host_context(separate=False) as resources:
        array = upload_array(resources, FRAME, 1)
        gpu.find_allocation(array.__cuda_array_interface__["data"][0]).ordinal = 1
        with pytest.raises(InputError, match="is on GPU 1"):
            backend.run([PAIR[0], create_request(View.SUP, array, SIZE)])
        assert not gpu.count_pending_work()
    assert_outputs_match(backend.run(PAIR)[1], reference(PAIR[1]), 1e-5)


@pytest.mark.parametrize(("invalidated_count", "graph_launch_count"), [(2, 2), (1000, 0)])
def test_invalidated_capture_is_retried_then_bypassed_at_the_same_precision(
    trt, gpu, minimal_model_directory, invalidated_count, graph_launch_count
):
    gpu.invalidated_capture_count = invalidated_count
    with Assessor(minimal_model_directory, "cuda") as assessor:  # Its self-test launches both views.
        assert (assessor.runtime.precision, gpu.calls["cuGraphLaunch"]) == ("fp16", graph_launch_count)


def test_running_out_of_memory_at_any_step_of_loading_leaks_nothing(
    trt, gpu, minimal_model_directory, simulated_gpu
):
    with open_pipeline(minimal_model_directory):
        counts = {
            name: gpu.calls[name] for name in (*simulated_gpu.ALLOCATION_FUNCTIONS, "cuMemcpyDtoHAsync")
        }
    for name, count in counts.items():
        for call_number in range(1, count + 1):
            gpu.failing_calls = {name: gpu.calls[name] + call_number}
            with pytest.raises(DeviceError, match=f"{name} failed with CUDA_ERROR_OUT_OF_MEMORY"):
                open_pipeline(minimal_model_directory)
            assert not (gpu.memory or gpu.streams or gpu.graphs or gpu.stack)


def test_recovers_from_a_failed_staging_allocation(backend, gpu, reference):
    gpu.failing_calls = {"cuMemHostAlloc": gpu.calls["cuMemHostAlloc"] + 1}
    with pytest.raises(DeviceError, match="OUT_OF_MEMORY"):
        backend.run([create_request(View.RLD, np.zeros((2000, 2000), np.uint8), SIZE)])
    assert_outputs_match(backend.run(PAIR)[0], reference(PAIR[0]), 1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        {"segmenter_fp32": minimal_onnx_model.build_graph("segmenter", "fp32", SIZE - 1)},
        {"sup_fp32": minimal_onnx_model.build_graph("sup", "fp16")},
        {"segmenter_fp32": minimal_onnx_model.build_graph("rld", "fp32")},
    ],
)
def test_graphs_that_the_kernels_would_overrun_are_refused(trt, tmp_path, overrides):
    with pytest.raises(ModelError, match="expected"):
        open_pipeline(minimal_onnx_model.write_model(tmp_path / "model", **overrides))


def test_closing_from_another_thread_twice(backend, gpu):
    thread = threading.Thread(target=backend.close)
    thread.start()
    thread.join()
    assert not gpu.memory
    backend.close()
    with pytest.raises(DeviceError, match="closed"):
        backend.run(PAIR)


def test_garbage_collection_frees_device_memory(trt, gpu, minimal_model_directory):
    backend = open_pipeline(minimal_model_directory)
    assert gpu.memory
    del backend
    assert not gpu.memory


def test_exit_without_closing_frees_everything_in_the_right_context(
    host_kernels, minimal_model_directory, simulated_gpu
):
    program = """
import atexit, sys
atexit.register(lambda: print(gpu.faults, gpu.stack, gpu.memory, gpu.streams))
import simulated_gpu, simulated_tensorrt
from reason_sdk import Assessor
gpu = simulated_gpu.SimulatedGpu(sys.argv[1]).install(setattr)
simulated_tensorrt._install(gpu, setattr)
assessor = Assessor(sys.argv[2], device="cuda")
print(sorted({"torch", "openvino"} & set(sys.modules)))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(simulated_gpu.__file__).parent)}
    command = [sys.executable, "-c", program, host_kernels, minimal_model_directory]
    output = subprocess.check_output(command, env=environment, cwd=minimal_model_directory, text=True)
    assert output.splitlines() == ["[]", "[] [] {} {}"]


def test_simulated_calls_return_what_the_real_bindings_document(backend, gpu, simulated_gpu):
    pipeline_checks.check_device_frames(backend, SIZE, separate_context=True)
    backend.close()
    for name, count in gpu.results.items():
        returns = inspect.getdoc(getattr(simulated_gpu.real, name)).partition("Returns\n-------\n")[2]
        assert len(re.findall(r"^\w+ : ", returns, re.MULTILINE)) == count, name


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_child_gets_error_and_releases_no_gpu_resources(backend, gpu):
    allocation_count = len(gpu.memory)
    if not (child := os.fork()):
        exit_status = 1
        try:
            with pytest.raises(DeviceError, match="fork"):
                backend.run(PAIR)
            backend.close()
            backend._finalizer()  # As at interpreter exit.
            exit_status = int(len(gpu.memory) != allocation_count)
        finally:
            os._exit(exit_status)
    assert os.waitpid(child, 0)[1] == 0
    assert len(backend.run(PAIR)) == 2
