"""Conversion of PyTorch networks to simplified ONNX graphs, in fp32 and fp16."""

import logging
import warnings

import onnx
import onnxsim
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

from reason_export.graphs.classifier_head import convert_head_to_convolution
from reason_sdk.errors import InputError
from reason_train.models.networks import Networks

Graphs = dict[str, bytes]
"""Serialized ONNX models by role: "segmenter", "rld" and "sup"."""

OPSET = 18  # TensorRT 10.3 supports opsets up to 20.


def convert_to_onnx(network: nn.Module, size: int, outputs: list[str], batch: int = 1) -> bytes:
    """Serialize `network` for a (batch, 1, size, size) input named "image", with output names `outputs`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(batch, 1, size, size),),
            input_names=["image"],
            output_names=outputs,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model, _ = onnxsim.simplify(program.model_proto)
    graph = model.graph
    # The exporter records each node's Python stack trace, which contains local file paths.
    for message in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
    return model.SerializeToString()


def export_branch(branch: nn.Module, size: int) -> bytes:
    """The fp32 graph of one view's classifier, with its head as a 1x1 convolution."""
    return convert_head_to_convolution(convert_to_onnx(branch, size, ["scores"]))


def export_networks(networks: Networks, size: int) -> Graphs:
    """The fp32 graph of each role, for network images of `size` pixels a side."""
    if networks.classifier.joint is not None:
        raise InputError(
            "This run uses feature-level fusion, which is for study only: the runtime infers each view "
            "independently. Train with classifier.fusion=weighted to export."
        )
    return {
        "segmenter": convert_to_onnx(networks.segmenter, size, ["logits", "features"]),
        "rld": export_branch(networks.classifier.rld, size),
        "sup": export_branch(networks.classifier.sup, size),
    }


def convert_to_fp16(graph: bytes) -> bytes:
    """Convert the weights, activations, input and outputs to fp16, as a strongly typed engine requires."""
    return convert_float_to_float16(onnx.load_from_string(graph), op_block_list=[]).SerializeToString()
