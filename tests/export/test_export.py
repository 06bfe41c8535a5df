import errno
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from reason_export import export as exporter
from reason_export.cli import main
from reason_export.graphs.conversion import convert_to_fp16
from reason_export.graphs.rewrites import rewrite_for_inference
from reason_export.verification import agreement
from reason_export.verification.onnx_backend import create_session, insert_bf16_casts, insert_fp16_casts
from reason_export.verification.verifier import VerificationResult, Verifier
from reason_sdk import Assessor, View
from reason_sdk.core.enums import Cause
from reason_sdk.errors import InputError
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.results import Reason
from reason_train.fit import fit
from reason_train.models.classifier import create_branch
from reason_train.models.unet import create_segmenter
from reason_train.run import Run
from reason_train.settings import resolve_settings
from reason_train.simulate import write_dataset

FP32_ONLY_OPTIONS = ["--precisions", "fp32", "--no-engines"]
PASSING_METRICS = {
    "class_agreement": 0.99,
    "mask_dice": 0.99,
    "median_area_error": 0.01,
    "network_probability_error": 2e-4,
}


def assert_agrees_in_fp32(run, model, exams):
    with Assessor(model, "cpu", "fp32") as exported, run.create_assessor() as trained:
        for exam in exams:
            actual, expected = exported.assess_exam(exam), trained.assess_exam(exam)
            assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
            for view in View:
                actual_view, expected_view = getattr(actual, view), getattr(expected, view)
                assert np.abs(actual_view.probability_map - expected_view.probability_map).max() < 1e-4
                assert actual_view.branch_probabilities == pytest.approx(
                    expected_view.branch_probabilities, abs=1e-4
                )


def test_fp32_matches_pytorch_within_1e_4_on_the_test_split(tiny_run, tiny_model):
    assert_agrees_in_fp32(Run(tiny_run), tiny_model, Run(tiny_run).read_exams("test"))


def test_paper_preset_trains_exports_and_matches_pytorch(tmp_path):
    table = write_dataset(tmp_path / "exams", 10, seed=3)
    overrides = [
        "segmenter.pretrain_steps=1",
        "segmenter.steps=1",
        "segmenter.batch_size=2",
        "classifier.epochs=1",
    ]
    run = fit(table, tmp_path / "run", resolve_settings("paper", [*overrides, "classifier.weights=random"]))
    manifest = exporter.export(run, tmp_path / "model", precisions=["fp32"])
    assert (manifest.postprocessing.image_size, manifest.provenance["classifier"]) == (
        256,
        "densenet121.tv_in1k",
    )
    assert_agrees_in_fp32(run, tmp_path / "model", run.read_exams("test"))


@pytest.mark.parametrize("name", ["densenet121", "resnet18", "compact", "unet", "compact unet"])
def test_rewrite_for_inference_changes_layers_and_preserves_outputs(name):
    torch.manual_seed(0)
    is_segmenter = name.endswith("unet")
    network = (
        (create_segmenter(name.split()[0]) if is_segmenter else create_branch(name, "random", 64))
        .double()
        .eval()
    )
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(module.weight, 1, 0.5)
            torch.nn.init.normal_(module.bias, 0, 0.2)
    image = torch.randn(2, 1, 64, 64, dtype=torch.float64)
    expected, original_structure = network(image), repr(network)
    torch.testing.assert_close(rewrite_for_inference(network)(image), expected, rtol=1e-6, atol=1e-9)
    assert repr(network) != original_structure
    if name == "densenet121":
        assert [child for child, _ in network.features.transition1.named_children()] == [
            "norm",
            "pool",
            "conv",
        ]


def get_targets(manifest):
    return {(variant.device, variant.precision) for variant in manifest.variants}


def test_gpu_int8_is_verified_only_when_int8_is_named(tiny_run, tmp_path, monkeypatch):
    verified_targets = []

    def accept_variant(self, device, precision, graphs):
        verified_targets.append((device, precision))
        return VerificationResult(PASSING_METRICS | {"exams": 1, "class_probability_error": 0.0}, 0.1)

    monkeypatch.setattr(Verifier, "verify_variant", accept_variant)
    fp32_targets = {("cpu", "fp32"), ("cuda", "fp32")}
    assert main([str(tiny_run), "--out", str(tmp_path / "default"), "--no-engines"]) == 0
    assert ("cuda", "int8") not in verified_targets
    expected = fp32_targets | {("cpu", "int8"), ("cpu", "bf16"), ("cuda", "fp16")}
    assert get_targets(ModelBundle(tmp_path / "default").manifest) == expected
    assert main([str(tiny_run), "--out", str(tmp_path / "int8"), "--no-engines", "--precisions", "int8"]) == 0
    expected = fp32_targets | {("cpu", "int8"), ("cuda", "int8")}
    manifest = ModelBundle(tmp_path / "int8").manifest
    assert get_targets(manifest) == expected
    weight_bits = {v.device: v.int8_weight_bits for v in manifest.variants if v.precision == "int8"}
    assert weight_bits == {"cpu": 7, "cuda": 8}


def test_exported_graphs_have_no_matrix_multiplication(tiny_model):
    operators = {node.op_type for path in tiny_model.glob("*.onnx") for node in onnx.load(path).graph.node}
    assert "Conv" in operators and not operators & {"Gemm", "MatMul"}


def test_every_exported_variant_meets_its_thresholds(tiny_model):
    variants = ModelBundle(tiny_model).manifest.variants
    assert {("cpu", "fp32"), ("cuda", "fp32"), ("cuda", "fp16")} <= {
        (v.device, v.precision) for v in variants
    }
    assert not any(
        agreement.find_failed_thresholds(variant.agreement, variant.precision) for variant in variants
    )


@pytest.mark.parametrize(
    "failing_metric",
    [
        {"class_agreement": 0.985},
        {"mask_dice": 0.989},
        {"median_area_error": 0.011},
        {"mask_dice": float("nan")},
    ],
)
def test_find_failed_thresholds_reports_each_threshold(failing_metric):
    assert not agreement.find_failed_thresholds(PASSING_METRICS, "int8")
    assert agreement.find_failed_thresholds(PASSING_METRICS, "fp32")
    assert agreement.find_failed_thresholds(PASSING_METRICS | failing_metric, "int8")


def test_agreement_penalizes_an_abstention_in_only_one_pipeline(tiny_run):
    run = Run(tiny_run)
    results = agreement.run_inference(run.create_analyzer(), run.read_exams("test")[:4], "")
    results = [[replace(view, reasons=()) for view in pair] for pair in results]
    changed = [
        [replace(results[0][0], reasons=(Reason(View.RLD, Cause.UNFAMILIAR),)), results[0][1]],
        *results[1:],
    ]
    assert agreement.compute_agreement(results, changed, run.postprocessing)["class_agreement"] == 0.75


def test_export_excludes_validation_exams_that_fail_a_frame_check(tiny_run, tiny_table, tmp_path):
    run = Run(tiny_run, shutil.copytree(tiny_table.parent, tmp_path / "exams") / tiny_table.name)
    blank_exam, doppler_exam, *other_exams = run.read_exams("validation")
    Image.new("L", (320, 240)).save(tmp_path / f"exams/images/{blank_exam.patient_id}_rld.png")
    doppler_path = tmp_path / f"exams/images/{doppler_exam.patient_id}_sup.png"
    pixels = np.array(Image.open(doppler_path).convert("RGB"))
    pixels[100:130, 130:160], pixels[100:130, 160:190] = (230, 20, 20), (20, 20, 230)
    Image.fromarray(pixels).save(doppler_path)
    results = agreement.run_inference(run.create_analyzer(), [blank_exam, doppler_exam], "")
    assert [[view.logits is None for view in exam] for exam in results] == [[True, False], [False, True]]

    manifest = exporter.export(run, tmp_path / "model", precisions=["fp32"], engines=False)
    assert {variant.agreement["exams"] for variant in manifest.variants} == {len(other_exams)}
    with pytest.raises(InputError, match="each of the 2 exams has a blank or color Doppler view"):
        agreement.compute_agreement(results, results, run.postprocessing)


def remove_network_outputs(result):
    """`result` as the pipeline returns it when a frame check fails."""
    empty_contour = np.empty((0, 2), np.float32)
    return replace(
        result,
        logits=None,
        image=None,
        branch_probabilities=None,
        contour=empty_contour,
        normalized_size=(0, 0),
    )


def test_agreement_penalizes_a_frame_check_that_fails_in_only_one_pipeline(tiny_run):
    run = Run(tiny_run)
    results = agreement.run_inference(run.create_analyzer(), run.read_exams("test")[:4], "")
    changed = [[remove_network_outputs(results[0][0]), results[0][1]], *results[1:]]
    for reference, candidate in ((results, changed), (changed, results)):
        metrics = agreement.compute_agreement(reference, candidate, run.postprocessing)
        assert (metrics["exams"], metrics["class_agreement"], metrics["mask_dice"]) == (4, 0.75, 7 / 8)
        assert metrics["network_probability_error"] == metrics["class_probability_error"] == 1


def test_views_without_inference_do_not_raise_the_mean_dice(tiny_run):
    run = Run(tiny_run)
    (rld, sup), second_exam = agreement.run_inference(run.create_analyzer(), run.read_exams("test")[:2], "")
    skipped, empty = remove_network_outputs(rld), replace(sup, contour=np.empty((0, 2), np.float32))
    metrics = agreement.compute_agreement(
        [[skipped, sup], second_exam], [[skipped, empty], second_exam], run.postprocessing
    )
    assert (metrics["exams"], metrics["mask_dice"]) == (1, pytest.approx(2 / 3))


def test_export_writes_nothing_when_fp32_verification_fails(tiny_run, tmp_path, monkeypatch, capsys):
    def perturb_segmenter_bias(networks):
        networks.segmenter.head.bias.data += 0.01
        return networks

    monkeypatch.setattr(exporter, "rewrite_for_inference", perturb_segmenter_bias)
    assert main([str(tiny_run), "--out", str(tmp_path / "model"), *FP32_ONLY_OPTIONS]) == 1
    assert "disagrees" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_insert_fp16_casts_exposes_an_intermediate_overflow():
    text = """<ir_version: 9, opset_import: ["": 18]>
        g (float[1] image) => (float[1] out) { big = Mul(image, image) out = Sqrt(big) }"""
    fp16_graph = insert_fp16_casts(convert_to_fp16(onnx.parser.parse_model(text).SerializeToString()))
    assert np.isinf(
        create_session(fp16_graph, optimize=False).run(None, {"image": np.array([300], np.float16)})[0]
    )


def test_insert_bf16_casts_rounds_the_input_the_weights_and_the_output():
    text = """<ir_version: 9, opset_import: ["": 18]>
        g (float[1, 1] image) => (float[1, 1] out) <float[1, 1] weight = {1.3}>
        { out = MatMul(image, weight) }"""
    session = create_session(
        insert_bf16_casts(onnx.parser.parse_model(text).SerializeToString()), optimize=False
    )
    inputs = torch.linspace(1, 2, 50)
    actual = [session.run(None, {"image": value.view(1, 1).numpy()})[0].item() for value in inputs]
    assert actual == (inputs.bfloat16() * torch.tensor(1.3).bfloat16()).tolist()


def test_bf16_is_verified_on_a_processor_without_it(tiny_run, monkeypatch):
    monkeypatch.setattr(
        "reason_export.verification.verifier.describe_cpu", lambda: ("AVX2", ("fp32", "int8"))
    )
    monkeypatch.setattr(agreement, "find_failed_thresholds", lambda metrics, precision: [])
    variants, _ = exporter._create_verified_variants(Run(tiny_run), [("cpu", "bf16")])
    assert [variant.precision for variant in variants] == ["bf16"]
    assert 1e-4 < variants[0].agreement["network_probability_error"] < 0.2


def test_model_contains_no_file_path_or_patient_id(tiny_run, tiny_model):
    content = b"".join(path.read_bytes() for path in tiny_model.iterdir())
    for sensitive_text in (str(tiny_run.parent), sys.prefix, "site-packages", *Run(tiny_run).split.train):
        assert sensitive_text.encode() not in content


def test_disk_full_error_preserves_the_previous_model(tiny_run, tiny_model, tmp_path, monkeypatch, capsys):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = shutil.copytree(tiny_model, tmp_path / "model")
    monkeypatch.setattr(exporter, "write_manifest", raise_disk_full)
    assert main([str(tiny_run), "--out", str(model), "--force", *FP32_ONLY_OPTIONS]) == 1
    assert "No space left" in capsys.readouterr().err
    assert ModelBundle(model).model_id == ModelBundle(tiny_model).model_id
    assert list(tmp_path.iterdir()) == [model]


def test_sigkill_during_export_preserves_the_previous_model(tiny_run, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    script = (
        "import os; from reason_export import cli, export;"
        "export.write_manifest = lambda *_: os.kill(os.getpid(), 9); cli.main()"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, tiny_run, "--out", model, "--force", *FP32_ONLY_OPTIONS], cwd=tmp_path
    )
    assert process.returncode == -9
    assert ModelBundle(model).model_id == ModelBundle(tiny_model).model_id


@pytest.mark.parametrize("name", ["run.json", "decision.json", "weights.safetensors"])
def test_error_names_the_corrupt_run_file(tiny_run, tmp_path, capsys, name):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:200])
    assert main([str(run), "--out", str(tmp_path / "model")]) == 2
    assert f"{name} is damaged" in capsys.readouterr().err


def test_newer_run_format_is_rejected_with_both_versions(tmp_path, capsys):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 7}))
    assert main([str(tmp_path), "--out", str(tmp_path / "model")]) == 2
    assert "format 7, and this SDK reads up to format 2" in capsys.readouterr().err
