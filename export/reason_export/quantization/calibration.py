"""Calibration for int8: the values of a graph's tensors on training exams."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reason_export.graphs.conversion import OPSET
from reason_export.verification.onnx_backend import create_session
from reason_sdk.core.types import FloatArray
from reason_sdk.inputs.table import Exam
from reason_sdk.ops import normalize
from reason_train.data.tensors import load_exams, to_float_batch
from reason_train.models.networks import Networks

CALIBRATION_EXAM_COUNT = 32


class ChannelRanges(NamedTuple):
    """The minimum and maximum of each channel of a tensor."""

    minimum: FloatArray
    maximum: FloatArray


def create_calibration_inputs(
    networks: Networks, exams: Sequence[Exam], size: int
) -> dict[str, list[FloatArray]]:
    """The inputs of each role's graph, for evenly spaced `exams`."""
    images = load_exams(exams[:: max(1, len(exams) // CALIBRATION_EXAM_COUNT)], size, (), quiet=True).images
    classifier_inputs = [networks.segment(pair)[2].numpy() for pair in images]
    return {
        "segmenter": [
            normalize(to_float_batch(pair[index % 2], networks.device)).numpy()
            for index, pair in enumerate(images)
        ],
        "rld": [pair[:1] for pair in classifier_inputs],
        "sup": [pair[1:] for pair in classifier_inputs],
    }


def measure_ranges(
    graph: bytes, inputs: Sequence[FloatArray], tensor_names: Collection[str]
) -> dict[str, ChannelRanges]:
    model = onnx.load_from_string(graph)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
    session = create_session(model.SerializeToString())
    ranges: dict[str, ChannelRanges] = {}
    for image in inputs:
        for name, tensor in zip(tensor_names, session.run(None, {"image": image}), strict=True):
            minimum, maximum = tensor.min(axis=(0, 2, 3)), tensor.max(axis=(0, 2, 3))
            previous = ranges.get(name, ChannelRanges(minimum, maximum))
            ranges[name] = ChannelRanges(
                np.minimum(minimum, previous.minimum), np.maximum(maximum, previous.maximum)
            )
    return ranges


class NodeExecutor:
    """Executes a graph node by node on all inputs, so that each layer can be fitted to its activations."""

    def __init__(self, inputs: Sequence[FloatArray], constants: dict[str, np.ndarray]) -> None:
        self.activations: dict[str, Sequence[FloatArray]] = {"image": inputs}
        self._constants = constants

    def run_nodes(self, *nodes: onnx.NodeProto) -> None:
        """Execute `nodes`, and store the last one's output in `activations`."""
        input_names = dict.fromkeys(name for node in nodes for name in node.input)
        output_name = nodes[-1].output[0]
        activation_names = [name for name in input_names if name in self.activations]
        graph = helper.make_graph(
            nodes,
            "step",
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in activation_names],
            [onnx.ValueInfoProto(name=output_name)],
            [
                numpy_helper.from_array(self._constants[name], name)
                for name in input_names
                if name in self._constants
            ],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        session = create_session(model.SerializeToString(), thread_count=1, optimize=False)
        samples = zip(*(self.activations[name] for name in activation_names), strict=True)
        self.activations[output_name] = [
            session.run(None, dict(zip(activation_names, sample, strict=True)))[0] for sample in samples
        ]

    def retain_activations(self, names: Collection[str]) -> None:
        """Free every activation that is not in `names`."""
        self.activations = {name: value for name, value in self.activations.items() if name in names}
