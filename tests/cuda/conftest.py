import gc
import os
import shutil

import pytest

from reason_sdk.diagnostics import pipeline_checks


@pytest.fixture(scope="session")
def require_dependency():
    """Skip when something is missing, except in CI, where a skip would go unnoticed."""

    def check(present, description):
        if not present:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {description}")

    return check


@pytest.fixture(scope="session")
def simulated_gpu(require_dependency):
    require_dependency(shutil.which("g++"), "g++ 12 or newer")
    try:
        import simulated_gpu
    except ModuleNotFoundError as error:
        require_dependency(False, error.name)
    return simulated_gpu


@pytest.fixture(scope="session")
def host_kernels(simulated_gpu, tmp_path_factory):
    return simulated_gpu.build_host_kernels(tmp_path_factory.mktemp("kernels") / "kernels.so")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REASON_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def gpu(simulated_gpu, host_kernels, monkeypatch):
    """The simulated device. A test must leave nothing on it, and no context pushed."""
    monkeypatch.setattr(pipeline_checks, "PRODUCER_DELAY_BYTES", 64)  # The simulated device defers all work.
    gpu = simulated_gpu.SimulatedGpu(host_kernels).install(monkeypatch.setattr)
    yield gpu
    if gpu.memory or gpu.events:
        gc.collect()
    assert not (gpu.faults or gpu.stack or gpu.memory or gpu.streams or gpu.events or gpu.graphs)


@pytest.fixture
def trt(gpu, monkeypatch):
    import simulated_tensorrt

    return simulated_tensorrt._install(gpu, monkeypatch.setattr)


@pytest.fixture(scope="session")
def minimal_model_directory(tmp_path_factory):
    import minimal_onnx_model

    return minimal_onnx_model.write_model(tmp_path_factory.mktemp("minimal_model_directory") / "model")
