"""A model directory of hand-built ONNX graphs, small enough to open hundreds of times."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from reason_sdk import ops
from reason_sdk.backends import self_test
from reason_sdk.backends.protocol import InferenceOutput
from reason_sdk.core.enums import View
from reason_sdk.diagnostics.synthetic_inputs import create_noise, create_request
from reason_sdk.model.bundle import write_manifest
from reason_sdk.model.manifest import FORMAT_VERSION, Manifest, PostprocessingConfig, Variant

SIZE, GAMMA = 48, 0.4
ROLES = ("segmenter", "rld", "sup")


def create_cpu_session(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def build_graph(role, precision, size=SIZE):
    kind, dtype = ("float16", np.float16) if precision == "fp16" else ("float", np.float32)
    image_type, channel_count = f"{kind}[1,1,{size},{size}]", 5 if role == "segmenter" else 3
    name = "features" if role == "segmenter" else "scores"
    extra = (
        (f", {image_type} logits", "logits = Conv <pads=[1,1,1,1]> (hidden, head)")
        if channel_count == 5
        else ("", "")
    )
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        minimal ({image_type} image) => ({kind}[1,{channel_count}] {name} {extra[0]}) {{
            mixed = Conv <pads=[1,1,1,1]> (image, stem)
            hidden = Relu(mixed)
            pooled = GlobalAveragePool(hidden)
            {name} = Flatten(pooled)
            {extra[1]}
        }}""")
    rng = np.random.default_rng(ROLES.index(role))
    for weights, shape in {"stem": (channel_count, 1, 3, 3), "head": (1, channel_count, 3, 3)}.items():
        model.graph.initializer.append(
            numpy_helper.from_array(rng.normal(0, 0.4, shape).astype(dtype), weights)
        )
    return model.SerializeToString()


class ReferenceBackend:
    """The expected outputs: the NumPy definitions around ONNX Runtime."""

    def __init__(self):
        self._sessions = {role: create_cpu_session(build_graph(role, "fp32")) for role in ROLES}

    def __call__(self, request):
        def infer(role, outputs, image):
            return self._sessions[role].run(outputs, {"image": image[None, None]})

        image = request.create_host_image()
        logits, features = infer("segmenter", ["logits", "features"], ops.compute_segmenter_input(image))
        guided, probability_sum = ops.compute_classifier_input(image, logits[0, 0], GAMMA)
        return InferenceOutput(
            image, logits[0, 0], probability_sum, features[0], infer(request.view, ["scores"], guided)[0][0]
        )

    def run(self, requests):
        return list(map(self, requests))


def write_model(directory, **overrides):
    """`overrides` gives other content to files, such as rld_fp16."""
    directory.mkdir()
    for precision in ("fp16", "fp32"):
        for role in ROLES:
            name = f"{role}_{precision}"
            (directory / f"{name}.onnx").write_bytes(overrides.get(name) or build_graph(role, precision))
    requests = [create_request(view, create_noise((70, 90), 1), SIZE) for view in View]
    (directory / self_test.SELF_TEST_FILE).write_bytes(
        self_test.record_reference_outputs(ReferenceBackend(), requests)
    )
    variants = [
        Variant(device, precision, *(f"{role}_{precision}.onnx" for role in ROLES), {}, tolerance)
        for device, precision, tolerance in [
            ("cuda", "fp16", 1e-2),
            ("cuda", "fp32", 1e-4),
            ("cpu", "fp32", 1e-4),
        ]
    ]
    write_manifest(
        directory, Manifest(FORMAT_VERSION, PostprocessingConfig(SIZE, GAMMA, 0.7), variants, {}, {})
    )
    return directory
