"""Stock runtimes on a plain export of a run's networks, for `reason-bench --run`."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch

from reason_export.benchmarks import stock_runtimes
from reason_export.benchmarks.networks import NetworkSet
from reason_export.benchmarks.stock_runtimes import Baseline
from reason_sdk._utils.files import StrPath
from reason_sdk.backends.cuda.requirements import find_unusable_reason
from reason_sdk.bench.suite import SCRIPT_BASELINE, STOCK_BASELINE, TimedEntry
from reason_sdk.core.overlap import compute_dice
from reason_sdk.core.types import FloatArray, GrayImage
from reason_train.data.tensors import load_exams
from reason_train.run import Run

log = logging.getLogger(__name__)

MAX_EXAM_COUNT = 40


class Baselines:
    def __init__(self, run_directory: StrPath, table: StrPath | None) -> None:
        self._run = Run(run_directory, table)
        self._networks = NetworkSet.from_run(self._run)
        self.exam = self._run.read_exams("validation")[0]

    def prepare(self, names: Sequence[str], frames: Sequence[GrayImage]) -> dict[str, TimedEntry]:
        """For each named baseline that can run here, the call to time and its agreement with PyTorch fp32.

        "script" is timed from the RLD and SUP `frames`, and the others from a pair of network images.
        Agreement is always measured on network images.
        """
        has_gpu = torch.cuda.is_available()
        create_torch = partial(
            stock_runtimes.create_torch_baseline, self._networks, "cuda" if has_gpu else "cpu"
        )
        factories: dict[str, tuple[str, Callable[[], Baseline]]] = {
            "eager": ("PyTorch eager", create_torch),
            "compiled": ("PyTorch compiled", partial(create_torch, use_fp16=has_gpu, compiled=True)),
            "onnxruntime": ("ONNX Runtime", lambda: stock_runtimes.create_onnxruntime_baseline(self._graph)),
            "openvino": (STOCK_BASELINE, lambda: self._stock_openvino),
            "script": (SCRIPT_BASELINE, lambda: self._stock_openvino),
            "nncf": (
                "OpenVINO, NNCF int8",
                lambda: stock_runtimes.create_openvino_baseline(self._graph, self._load_pairs("train")),
            ),
            "tensorrt": ("TensorRT fp16", lambda: stock_runtimes.create_tensorrt_baseline(self._graph)),
        }
        pairs = self._load_pairs("validation")
        expected = list(map(create_torch(), pairs))
        entries = {}
        for name in names:
            title, create_baseline = factories[name]
            if name == "tensorrt" and (
                reason := find_unusable_reason() or (not has_gpu and "PyTorch sees no GPU")
            ):
                log.info("Skipping %s: %s", title, reason)
                continue
            log.info("Preparing %s", title)
            baseline = create_baseline()
            call = (
                partial(stock_runtimes.run_stock_script, baseline, frames, self._networks.image_size)
                if name == "script"
                else partial(baseline, pairs[0])
            )
            agreement = _compute_agreement(expected, list(map(baseline, pairs)))
            entries[title] = TimedEntry(call, agreement, self._run.run_id)
        return entries

    def _load_pairs(self, part: str) -> list[FloatArray]:
        exams = self._run.read_exams(part)[:MAX_EXAM_COUNT]
        images = load_exams(exams, self._networks.image_size, (), True).images
        return list(images[:, :, None].div(255).numpy())

    @cached_property
    def _graph(self) -> bytes:
        return stock_runtimes.export_plain_graph(self._networks)

    @cached_property
    def _stock_openvino(self) -> Baseline:
        return stock_runtimes.create_openvino_baseline(self._graph)


def _compute_agreement(
    expected: Sequence[Sequence[FloatArray]], actual: Sequence[Sequence[FloatArray]]
) -> dict[str, float]:
    dice_scores: list[float] = []
    class_matches = []
    for (expected_maps, expected_probabilities), (maps, probabilities) in zip(expected, actual, strict=True):
        dice_scores += map(compute_dice, expected_maps > 0.5, maps > 0.5)
        class_matches.append(expected_probabilities.argmax() == probabilities.argmax())
    return {
        "exams": len(actual),
        "class_agreement": float(np.mean(class_matches)),
        "mask_dice": float(np.mean(dice_scores)),
    }
