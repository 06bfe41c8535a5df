"""Building, caching and shipping engines."""

import importlib.util
import multiprocessing
import shutil
import time

import pytest

import minimal_onnx_model
from reason_sdk import Assessor
from reason_sdk.backends.cuda.tensorrt import engine_cache, library
from reason_sdk.backends.cuda.tensorrt.engine_cache import build_engines
from reason_sdk.cli.main import main
from reason_sdk.errors import DeviceError
from reason_sdk.model.bundle import ModelBundle, write_manifest


def count_builds(trt, model, precision="fp32"):
    """Open the model, and count the engines that this built."""
    before = len(trt._builds)
    Assessor(model, device="cuda", precision=precision).close()
    return len(trt._builds) - before


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_engines_are_built_once_without_tf32_and_share_timings(trt, minimal_model_directory):
    before = read_all_files(minimal_model_directory)
    assert [count_builds(trt, minimal_model_directory), count_builds(trt, minimal_model_directory)] == [3, 0]
    assert [config._cache._content for config in trt._builds] == [b"", b"+", b"++"]
    assert not any(config._flags for config in trt._builds)
    assert read_all_files(minimal_model_directory) == before


def test_another_graph_gpu_or_tensorrt_gets_its_own_engine(
    trt, gpu, minimal_model_directory, monkeypatch, caplog
):
    assert [
        count_builds(trt, minimal_model_directory),
        count_builds(trt, minimal_model_directory, "fp16"),
    ] == [3, 3]
    gpu.name = "Another GPU"
    assert count_builds(trt, minimal_model_directory) == 3
    monkeypatch.setattr(trt, "__version__", "11.0.0")
    library.load_library.cache_clear()
    assert count_builds(trt, minimal_model_directory) == 3
    assert "not usable" not in caplog.text


@pytest.mark.parametrize(
    "corrupt", [lambda old: b"", lambda old: old[:-9], lambda old: old[:99] + b"?" + old[100:]]
)
def test_damaged_engines_and_timings_are_rebuilt(trt, minimal_model_directory, cache, corrupt):
    count_builds(trt, minimal_model_directory)
    for path, content in read_all_files(cache).items():
        path.write_bytes(corrupt(content))
    assert [count_builds(trt, minimal_model_directory), count_builds(trt, minimal_model_directory)] == [3, 0]


def test_plan_rejected_by_tensorrt_is_rebuilt(trt, minimal_model_directory, cache, monkeypatch, caplog):
    count_builds(trt, minimal_model_directory)
    engine_cache.cache.write_with_checksum(next(cache.rglob("*.timings")), b"from another device")
    monkeypatch.setattr(trt, "__version__", "10.3.0 patched in place")
    assert [count_builds(trt, minimal_model_directory), count_builds(trt, minimal_model_directory)] == [3, 0]
    assert "plan file is not compatible" in caplog.text


def test_unwritable_cache_rebuilds_at_each_start(trt, minimal_model_directory, cache, caplog):
    cache.write_text("a file in the directory's place")
    assert [count_builds(trt, minimal_model_directory), count_builds(trt, minimal_model_directory)] == [3, 3]
    assert "REASON_CACHE" in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_two_processes_at_once_build_each_engine_once(trt, minimal_model_directory, monkeypatch):
    context, build = multiprocessing.get_context("fork"), library.TensorRtLibrary.build_plan
    barrier, counts = context.Barrier(2), context.SimpleQueue()
    monkeypatch.setattr(
        library.TensorRtLibrary, "build_plan", lambda *a, **k: time.sleep(0.1) or build(*a, **k)
    )

    def start():
        barrier.wait()
        counts.put(count_builds(trt, minimal_model_directory))

    processes = [context.Process(target=start, daemon=True) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        assert process.exitcode == 0
    assert counts.get() + counts.get() == 3
    assert count_builds(trt, minimal_model_directory) == 0


def test_prebuilt_engines_load_with_nothing_written_anywhere(
    trt, gpu, minimal_model_directory, cache, tmp_path, capsys
):
    model = tmp_path / "shipped"
    assert main(["engines", str(minimal_model_directory), "--out", str(model)]) == 0
    assert "6 engines" in capsys.readouterr().out
    shutil.rmtree(cache)
    before = read_all_files(tmp_path)
    assert [count_builds(trt, model), count_builds(trt, model, "fp16")] == [0, 0]
    assert read_all_files(tmp_path) == before
    gpu.name = "Another GPU"
    assert count_builds(trt, model) == 3
    assert main(["engines", str(minimal_model_directory), "--out", str(model)]) == 2


def test_the_engines_command_fills_the_cache(trt, minimal_model_directory, capsys):
    assert main(["engines", str(minimal_model_directory)]) == 0
    assert capsys.readouterr().out.count("passed its self-test") == 2
    assert [
        count_builds(trt, minimal_model_directory),
        count_builds(trt, minimal_model_directory, "fp16"),
    ] == [0, 0]


def test_a_graph_that_does_not_parse_is_named(trt, tmp_path, capsys):
    model = minimal_onnx_model.write_model(tmp_path / "model", sup_fp16=b"nonsense")
    assert main(["engines", str(model)]) == 1
    assert "sup_fp16.onnx: simulated_tensorrt 10.3.0 could not parse" in capsys.readouterr().err


def test_without_a_gpu_only_rtx_builds_and_its_engines_are_portable(
    trt, gpu, minimal_model_directory, tmp_path
):
    model, manifest = (
        shutil.copytree(minimal_model_directory, tmp_path / "model"),
        ModelBundle(minimal_model_directory).manifest,
    )
    gpu.name = ""
    with pytest.raises(DeviceError, match="builds engines only on a GPU"):
        build_engines(model, manifest.variants)
    library.load_library().is_rtx = True
    build_engines(model, manifest.variants)
    write_manifest(model, manifest)
    gpu.name = "Any GPU"
    assert count_builds(trt, model) == 0


def test_rtx_engines_can_be_captured_and_target_this_gpu(trt, minimal_model_directory):
    library.load_library().is_rtx = True
    count_builds(trt, minimal_model_directory)
    assert trt._builds[0]._flags == {trt.BuilderFlag.REQUIRE_USER_ALLOCATION}
    assert trt._builds[0].num_compute_capabilities == 1


@pytest.mark.parametrize("attribute", ["multiprocessor_count", "memory_gib"])
def test_gpus_with_the_same_name_and_sm_get_separate_engines(trt, gpu, minimal_model_directory, attribute):
    assert count_builds(trt, minimal_model_directory) == 3
    setattr(gpu, attribute, 8)
    assert count_builds(trt, minimal_model_directory) == 3


def test_tensorrt_warnings_are_logged_as_warnings(trt, caplog):
    library.load_library().logger.log(trt.ILogger.Severity.WARNING, "plan is for another device")
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", "TensorRT: plan is for another device")
    ]


def test_rtx_compiles_each_engine_once_across_starts(trt, minimal_model_directory):
    library.load_library().is_rtx = True
    for _ in range(2):
        count_builds(trt, minimal_model_directory)
        assert trt._compile_count == 3


def test_rtx_rebuilds_an_engine_that_it_reports_as_invalid(trt, minimal_model_directory, monkeypatch, caplog):
    library.load_library().is_rtx = True
    count_builds(trt, minimal_model_directory)
    monkeypatch.setattr(trt, "__version__", "patched in place")
    assert count_builds(trt, minimal_model_directory) == 3
    assert "reports an invalid engine" in caplog.text


def test_stored_engine_whose_context_fails_is_rebuilt(trt, minimal_model_directory):
    count_builds(trt, minimal_model_directory)
    trt._failing_context_count = 1
    assert count_builds(trt, minimal_model_directory) == 1


@pytest.fixture
def real_rtx(require_dependency, monkeypatch):
    require_dependency(importlib.util.find_spec("tensorrt_rtx"), "tensorrt_rtx")
    monkeypatch.setattr(library, "MODULE_NAMES", ("tensorrt_rtx",))
    return library.load_library()


@pytest.mark.parametrize("model", ["tiny_model", "demo"])
def test_the_real_rtx_builder_builds_every_gpu_graph(real_rtx, request, tmp_path, model):
    bundle = ModelBundle(model if model == "demo" else request.getfixturevalue(model))
    variants = [variant for variant in bundle.manifest.variants if variant.device == "cuda"]
    assert {"fp32", "fp16"} <= {variant.precision for variant in variants}
    paths = build_engines(shutil.copytree(bundle.directory, tmp_path / "model"), bundle.manifest.variants)
    assert len(paths) == len({name for each in variants for name in (each.segmenter, each.rld, each.sup)})
    assert all(
        len(engine_cache.cache.verify_and_strip_checksum(path.read_bytes())) > 10_000 for path in paths
    )


def test_real_rtx_parser_error_is_reported(real_rtx):
    graph = minimal_onnx_model.build_graph("rld", "fp32").replace(b"Relu", b"Rule")
    with pytest.raises(DeviceError, match=r"could not parse the graph: .+"):
        real_rtx.build_plan(graph, b"", for_current_gpu=False)
