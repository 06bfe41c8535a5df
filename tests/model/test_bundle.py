import io
import json
import random
import shutil

import msgspec
import numpy as np
import onnx
import pytest

from reason_sdk import Assessor, ReasonError
from reason_sdk.errors import ModelError
from reason_sdk.inputs.table import read_table
from reason_sdk.model.bundle import DEMO_EXAM_TABLE, DEMO_MODEL_DIRECTORY, ModelBundle, write_manifest
from reason_sdk.preprocessing.scan_area import detect_scan_area


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(DEMO_MODEL_DIRECTORY, tmp_path / "model")


def test_demo_model_is_under_5_mb():
    assert sum(path.stat().st_size for path in DEMO_MODEL_DIRECTORY.iterdir()) < 5_000_000


def test_single_bit_flip_in_any_file_is_rejected(model_directory):
    rng = random.Random(0)
    for path in sorted(model_directory.iterdir()):
        original = path.read_bytes()
        for _ in range(8):
            corrupted = bytearray(original)
            corrupted[rng.randrange(len(original))] ^= 1 << rng.randrange(8)
            path.write_bytes(corrupted)
            with pytest.raises(ReasonError, match=path.name):
                Assessor(model_directory, "cpu")
        path.write_bytes(original)


def test_error_names_missing_file_or_directory(model_directory):
    (model_directory / "rld.fp32.onnx").unlink()
    with pytest.raises(ReasonError, match=r"rld\.fp32\.onnx"):
        Assessor(model_directory)
    with pytest.raises(ReasonError, match="nowhere"):
        Assessor(model_directory / "nowhere")


def test_newer_format_error_names_both_versions(model_directory):
    (model_directory / "manifest.json").write_text(json.dumps({"format_version": 9, "anything": []}))
    with pytest.raises(ReasonError, match="format 9, and this SDK reads up to format 2"):
        Assessor(model_directory)


@pytest.mark.parametrize("factor", [1.5, float("nan")])
def test_self_test_rejects_modified_weights(model_directory, factor):
    manifest, graph = ModelBundle(model_directory).manifest, onnx.load(model_directory / "sup.fp32.onnx")
    weights = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = (onnx.numpy_helper.to_array(weights) * factor).tobytes()
    onnx.save(graph, model_directory / "sup.fp32.onnx")
    write_manifest(model_directory, manifest)
    with pytest.raises(ReasonError, match="self-test failed"):
        Assessor(model_directory, "cpu")


def test_auto_precision_skips_and_logs_variant_that_fails_self_test(model_directory, caplog):
    manifest = ModelBundle(model_directory).manifest
    strict_variants = [
        variant if variant.precision == "fp32" else msgspec.structs.replace(variant, self_test_tolerance=1e-9)
        for variant in manifest.variants
    ]
    write_manifest(model_directory, msgspec.structs.replace(manifest, variants=strict_variants))
    with Assessor(model_directory, "cpu") as assessor:
        assert assessor.runtime.precision == "fp32"
    assert "Not using bf16" in caplog.text
    with pytest.raises(ReasonError, match="bf16"):
        Assessor(model_directory, "cpu", "bf16")


def test_compiled_models_are_cached_and_corrupt_entry_is_recompiled(tmp_path, monkeypatch):
    import openvino

    monkeypatch.setenv("REASON_CACHE", str(tmp_path))
    compile_calls, compile_model = [], openvino.Core.compile_model
    monkeypatch.setattr(
        openvino.Core,
        "compile_model",
        lambda *arguments: compile_calls.append(1) or compile_model(*arguments),
    )
    (exam,) = read_table(DEMO_EXAM_TABLE)

    def assess_and_count_compilations():
        with Assessor.demo(device="cpu") as assessor:
            return assessor.assess_exam(exam).to_dict(), len(compile_calls)

    expected, compile_count = assess_and_count_compilations()
    assert assess_and_count_compilations() == (expected, compile_count)
    blob = next(tmp_path.rglob("*.blob"))
    blob.write_bytes(blob.read_bytes()[:-9] + b"different")
    assert assess_and_count_compilations() == (expected, compile_count + 1)


def test_model_is_rejected_if_this_sdk_detects_another_scan_area(tmp_path):
    def write_model(name, box_offset):
        directory = shutil.copytree(DEMO_MODEL_DIRECTORY, tmp_path / name)
        arrays = dict(np.load(io.BytesIO((directory / "selftest.npz").read_bytes())))
        box = np.add(detect_scan_area(arrays["rld_frame"]).box, box_offset)
        np.savez(directory / "selftest.npz", **arrays, rld_detected_box=box)
        write_manifest(directory, ModelBundle("demo").manifest)
        return directory

    Assessor(write_model("unchanged", 1), "cpu").close()
    with pytest.raises(ModelError, match="detects the scan area"):
        Assessor(write_model("changed", 10), "cpu")
