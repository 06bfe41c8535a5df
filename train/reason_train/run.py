"""The run directory, which training writes, and export and evaluation read."""

from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from reason_sdk import __version__
from reason_sdk._utils.files import StrPath, compute_checksum
from reason_sdk.assessor import Assessor
from reason_sdk.errors import InputError, ModelError
from reason_sdk.inputs.table import Exam, read_table
from reason_sdk.model.bundle import check_format_version, read_stored_file
from reason_sdk.model.manifest import PostprocessingConfig, StoredStruct
from reason_sdk.model.migrations import migrate_postprocessing
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer
from reason_sdk.results import Runtime
from reason_train.data.split import Split
from reason_train.models.networks import Networks
from reason_train.models.torch_backend import TorchBackend
from reason_train.settings import Settings

FORMAT_VERSION = 2
CONFIG_FILE = "run.json"
POSTPROCESSING_FILE = "decision.json"
WEIGHTS_FILE = "weights.safetensors"
METRICS_FILE = "metrics.json"

T = TypeVar("T")


class RunConfig(StoredStruct, frozen=True):
    """The content of run.json. The field names are its keys."""

    format_version: int
    settings: Settings
    split: Split
    table: str
    """The exam table's path: absolute, or relative to the run."""
    data_checksum: str
    teacher: str | None = None
    """For a distilled run, its teacher's `run_id`."""


class Run:
    """Read access to a run directory."""

    def __init__(self, run_directory: StrPath, table: StrPath | None = None) -> None:
        """`table` overrides the path of the exam table in run.json."""
        self.directory = Path(run_directory)
        self.plan = self._read_json(CONFIG_FILE, RunConfig)
        self.settings, self.split = self.plan.settings, self.plan.split
        self.table = Path(table) if table else self.directory / self.plan.table

    @cached_property
    def postprocessing(self) -> PostprocessingConfig:
        config = self._read_json(POSTPROCESSING_FILE, PostprocessingConfig)
        return migrate_postprocessing(config, self.plan.format_version)

    @cached_property
    def run_id(self) -> str:
        return compute_checksum(self._read_bytes(WEIGHTS_FILE))[:16]

    def load_networks(self) -> Networks:
        """A new copy of the trained networks, on the CPU."""
        networks = Networks(self.settings)
        try:
            networks.load_state_dict(load(self._read_bytes(WEIGHTS_FILE)))
        except (SafetensorError, RuntimeError) as error:
            raise ModelError(f"{self.directory / WEIGHTS_FILE} is damaged: {error}") from error
        return networks.eval()

    def read_exams(self, part: str) -> list[Exam]:
        """The exams of "train", "validation" or "test"."""
        if not self.table.exists():
            raise InputError(
                f"The run's exam table {self.table} does not exist. Pass its new path with --table."
            )
        patient_ids = set(getattr(self.split, part))
        exams = [exam for exam in read_table(self.table) if exam.patient_id in patient_ids]
        if missing_ids := patient_ids - {exam.patient_id for exam in exams}:
            raise InputError(f"{self.table} lacks {len(missing_ids)} patient IDs of the run's {part} part.")
        return exams

    def create_analyzer(self, config: PostprocessingConfig | None = None) -> FrameAnalyzer:
        """An fp32 analyzer, on the GPU if there is one. `config` overrides the run's postprocessing."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        backend = TorchBackend(self.load_networks().to(device, memory_format=torch.channels_last))  # type: ignore[call-overload]
        runtime = Runtime(backend.name, device, backend.hardware, "fp32", self.run_id, __version__, False)
        return FrameAnalyzer(backend, config or self.postprocessing, runtime)

    def create_assessor(self) -> Assessor:
        return Assessor(self.create_analyzer())

    def _read_bytes(self, name: str) -> bytes:
        return read_stored_file(
            self.directory / name, "Expected a run directory written by reason-train fit."
        )

    def _read_json(self, name: str, record_type: type[T]) -> T:
        content = self._read_bytes(name)
        try:
            if name == CONFIG_FILE:
                check_format_version(content, FORMAT_VERSION, self.directory)
            return msgspec.json.decode(content, type=record_type)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise ModelError(f"{self.directory / name} is damaged: {error}") from error
