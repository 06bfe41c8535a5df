"""`export`: write a run as a model directory that contains only verified variants."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

import torch

from reason_export.graphs.conversion import Graphs, convert_to_fp16, export_networks
from reason_export.graphs.rewrites import rewrite_for_inference
from reason_export.quantization.calibration import create_calibration_inputs
from reason_export.quantization.quantizer import WEIGHT_BITS, Quantizer, generate_int8_candidates
from reason_export.verification.verifier import Verifier
from reason_sdk import __version__
from reason_sdk._utils.files import StrPath, check_overwrite_allowed, write_atomically
from reason_sdk.backends.cuda.tensorrt.engine_cache import build_engines
from reason_sdk.backends.self_test import SELF_TEST_FILE
from reason_sdk.core.enums import Device, Precision
from reason_sdk.errors import DeviceError, MissingExtraError, ReasonError
from reason_sdk.model.bundle import MANIFEST_FILE, write_manifest
from reason_sdk.model.manifest import FORMAT_VERSION, Manifest, Variant
from reason_train.run import Run

log = logging.getLogger(__name__)

Target = tuple[Device, Precision]

# On a GPU, int8 follows fp16 because Q/DQ nodes can prevent TensorRT from fusing DenseNet's concatenations.
TARGETS_FASTEST_FIRST: list[Target] = [
    ("cpu", "int8"),
    ("cpu", "bf16"),
    ("cpu", "fp32"),
    ("cuda", "fp16"),
    ("cuda", "int8"),
    ("cuda", "fp32"),
]
# TensorRT-RTX documents int8 only for weight-only GEMM, so an int8 engine that builds may fail to run.
OPT_IN_TARGETS: set[Target] = {("cuda", "int8")}


def export(
    run: Run,
    out: StrPath,
    *,
    precisions: Collection[str] | None = None,
    engines: bool = True,
    force: bool = False,
    demo: bool = False,
) -> Manifest:
    """Convert a run's networks to ONNX, verify each precision, and write the model atomically.

    A precision other than fp32 that fails verification is logged and omitted.

    Args:
        run: A completed training run, whose exam table must be readable.
        out: The model directory to create.
        precisions: The precisions to verify, on every device that supports them. fp32 is always included.
            None selects all of them, except int8 on the GPU.
        engines: Whether to build TensorRT engines into the model, if TensorRT and a GPU are available.
        force: Whether to replace an existing model at `out`.
        demo: Whether to mark the model as not for clinical use.

    Returns:
        The model's manifest, whose `variants` passed verification.

    Raises:
        InputError: `out` exists and cannot be replaced, the exams are missing or unusable, or the run uses
            feature-level fusion.
        ModelError: A file of the run is damaged.
        ReasonError: The fp32 graphs disagree with the trained networks. Nothing is written.
    """
    check_overwrite_allowed(out, force, MANIFEST_FILE)
    variants, files = _create_verified_variants(run, _select_targets(precisions))
    manifest = Manifest(FORMAT_VERSION, run.postprocessing, variants, {}, _create_provenance(run), demo)
    with write_atomically(out, force=force) as model_directory:
        model_directory.mkdir()
        for name, content in files.items():
            (model_directory / name).write_bytes(content)
        if engines:
            _add_engines(model_directory, variants)
        write_manifest(model_directory, manifest)
    return manifest


def _select_targets(precisions: Collection[str] | None) -> list[Target]:
    if precisions is None:
        return [target for target in TARGETS_FASTEST_FIRST if target not in OPT_IN_TARGETS]
    requested = {*precisions, "fp32"}
    return [(device, precision) for device, precision in TARGETS_FASTEST_FIRST if precision in requested]


def _create_verified_variants(run: Run, targets: list[Target]) -> tuple[list[Variant], dict[str, bytes]]:
    """The first candidate of each target that passes verification, and the model's files by name."""
    image_size = run.postprocessing.image_size
    networks = run.load_networks()
    verifier = Verifier(run)
    fp32_graphs = export_networks(rewrite_for_inference(networks), image_size)
    try:
        fp32_result = verifier.verify_variant("cpu", "fp32", fp32_graphs)
    except DeviceError as error:
        raise ReasonError(
            f"The fp32 export disagrees with the trained networks, so nothing was written: {error}"
        ) from error

    quantizers = {}
    if any(precision == "int8" for _, precision in targets):
        calibration_inputs = create_calibration_inputs(networks, run.read_exams("train"), image_size)
        quantizers = {
            role: Quantizer(fp32_graphs[role], inputs) for role, inputs in calibration_inputs.items()
        }

    def generate_candidates(device: Device, precision: Precision) -> Iterable[Graphs]:
        if precision == "int8":
            return generate_int8_candidates(quantizers, device)
        if precision == "fp16":
            return [{role: convert_to_fp16(graph) for role, graph in fp32_graphs.items()}]
        return [fp32_graphs]

    variants, files = [], {SELF_TEST_FILE: verifier.self_test_content}
    for device, precision in targets:
        for graphs in generate_candidates(device, precision):
            try:
                result = (
                    fp32_result if precision == "fp32" else verifier.verify_variant(device, precision, graphs)
                )
            except DeviceError as error:
                log.info("Rejected a candidate for %s on %s: %s", precision, device, error)
                continue
            suffix = "fp32" if graphs is fp32_graphs else f"{precision}-{device}"
            file_names = {role: f"{role}.{suffix}.onnx" for role in graphs}
            files |= {name: graphs[role] for role, name in file_names.items()}
            variants.append(
                Variant(
                    device,
                    precision,
                    **file_names,
                    agreement=result.agreement,
                    self_test_tolerance=result.self_test_tolerance,
                    int8_weight_bits=WEIGHT_BITS[device] if precision == "int8" else 8,
                )
            )
            break
    return variants, files


def _add_engines(model_directory: Path, variants: list[Variant]) -> None:
    try:
        engines = build_engines(
            model_directory, [variant for variant in variants if variant.device == "cuda"]
        )
        log.info("Built %d TensorRT engines", len(engines))
    except (DeviceError, MissingExtraError) as error:
        log.info("No engines were built, so a GPU machine will build its own on first use: %s", error)


def _create_provenance(run: Run) -> dict[str, str | int | float]:
    return {
        "sdk_version": __version__,
        "torch_version": str(torch.__version__),
        "run_id": run.run_id,
        "segmenter": run.settings.segmenter.architecture,
        "classifier": run.settings.classifier.backbone,
        "training_patients": len(run.split.train),
        "patients_with_masks": len(run.split.labelled),
        "validation_patients": len(run.split.validation),
    }
