"""`fit`: the training pipeline, from an exam table to a run directory."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from reason_sdk._utils.files import StrPath, check_overwrite_allowed, write_atomically
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam, read_table
from reason_train.data.split import create_split
from reason_train.data.tensors import ExamTensors, load_exams
from reason_train.data.validation import find_problems
from reason_train.engine.checkpoint import RESUME_DIRECTORY, save_tensors
from reason_train.engine.output_lock import lock_output_directory
from reason_train.engine.trainer import Trainer
from reason_train.evaluation.scoring import evaluate
from reason_train.models.networks import Networks
from reason_train.run import (
    CONFIG_FILE,
    FORMAT_VERSION,
    METRICS_FILE,
    POSTPROCESSING_FILE,
    WEIGHTS_FILE,
    Run,
    RunConfig,
)
from reason_train.settings import Settings
from reason_train.stages.classification import train_classifier
from reason_train.stages.distillation import apply_teacher_targets
from reason_train.stages.postprocessing import fit_postprocessing
from reason_train.stages.safety import describe_population
from reason_train.stages.segmentation import train_segmenter

logger = logging.getLogger(__name__)


@lock_output_directory
def fit(
    table: StrPath,
    output_directory: StrPath,
    settings: Settings,
    *,
    force: bool = False,
    teacher: Run | None = None,
    segmenter_run: Run | None = None,
) -> Run:
    """Train the segmenter and the classifier, then fit the postprocessing.

    Checkpoints go to `<output_directory>.partial`, from which the same call resumes after an interruption.

    Args:
        table: The path of the exam table.
        output_directory: The run directory to create.
        settings: The training settings, usually from `resolve_settings`.
        force: Replace an existing run, or an unfinished run that has other settings or data.
        teacher: A run to distill. Its split is reused, and its predictions become training targets.
        segmenter_run: A run whose segmenter is reused without further training.

    Returns:
        The finished run.

    Raises:
        InputError: The table fails validation or cannot be split, the classifier's backbone cannot be
            loaded, the output exists and cannot be replaced, or another command is training into it.
        ModelError: `teacher`, `segmenter_run` or the unfinished run is damaged.
        ReasonError: A training loss is not finite.
    """
    check_overwrite_allowed(output_directory, force, CONFIG_FILE)
    resolved_output = Path(output_directory).resolve()
    partial_directory = resolved_output.with_name(f"{resolved_output.name}.partial")
    trainer = Trainer(partial_directory, settings)
    is_main_process = trainer.distributed.is_main_process
    trainer.set_seed("networks")
    networks = Networks(settings, settings.classifier.weights)

    exams = read_table(table)
    if problems := find_problems(exams):
        raise InputError("\n  ".join([f"{table} cannot be trained on:", *problems]))
    split = teacher.split if teacher else create_split(exams, settings)
    if is_main_process:
        counts = map(len, (split.train, split.labelled, split.validation, split.test))
        logger.info(
            "Patients: %d train (%d with masks), %d validate, %d test. Device: %s", *counts, trainer.device
        )
    train_exams = _filter_by_patient(exams, split.train)
    validation_exams = _filter_by_patient(exams, split.validation)
    train = load_exams(train_exams, settings.image_size, set(split.labelled), not is_main_process)
    validation = load_exams(validation_exams, settings.image_size, set(split.validation), not is_main_process)
    if is_main_process:
        config = RunConfig(
            FORMAT_VERSION,
            settings,
            split,
            table=str(Path(table).resolve()),
            data_checksum=_compute_data_checksum(train, validation),
            teacher=teacher.run_id if teacher else None,
        )
        _prepare_partial_directory(partial_directory, config, force)
    trainer.distributed.barrier()

    if teacher:
        apply_teacher_targets(train, train_exams, teacher, trainer.device)
    if segmenter_run:
        networks.segmenter = segmenter_run.load_networks().segmenter.to(trainer.device)
    else:
        train_segmenter(networks.segmenter, train, validation, trainer)
    train_classifier(networks.classifier, networks.segmenter, train, validation, trainer)
    trainer.distributed.barrier()

    if is_main_process:
        trainer.set_seed("decision")
        save_tensors(networks.state_dict(), partial_directory / WEIGHTS_FILE)
        postprocessing = fit_postprocessing(
            networks, train, validation, settings, describe_population(train_exams)
        )
        _write_json(partial_directory / POSTPROCESSING_FILE, postprocessing, indent=-1)
        _write_validation_metrics(partial_directory, validation_exams)
        _finalize_run(partial_directory, output_directory, force)
    trainer.distributed.barrier()
    return Run(output_directory)


def load_or_fit_run(
    table: StrPath, output_directory: Path, settings: Settings, force: bool, segmenter_run: Run | None = None
) -> Run:
    """Open the finished run in `output_directory`, or train it if it is missing or `force` is set."""
    if force or not (output_directory / CONFIG_FILE).exists():
        return fit(table, output_directory, settings, force=force, segmenter_run=segmenter_run)
    run = Run(output_directory, table)
    if run.settings != settings or run.split != create_split(read_table(table), settings):
        raise InputError(
            f"{output_directory} was trained with other settings or patients. "
            "Choose another directory, or pass --force to train every run again."
        )
    return run


def _filter_by_patient(exams: Sequence[Exam], patient_ids: Sequence[str]) -> list[Exam]:
    selected_ids = set(patient_ids)
    return [exam for exam in exams if exam.patient_id in selected_ids]


def _compute_data_checksum(*parts: ExamTensors) -> str:
    """The checksum in run.json. It depends on the order of the fields of ExamTensors."""
    digest = hashlib.sha256()
    for part in parts:
        for tensor in vars(part).values():
            digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def _prepare_partial_directory(directory: Path, config: RunConfig, force: bool) -> None:
    """Keep `directory` if its run.json equals `config`; otherwise recreate it with only that file."""
    if (directory / CONFIG_FILE).exists() and Run(directory).plan == config:
        logger.info("Resuming from %s", directory)
        return
    if (directory / RESUME_DIRECTORY).exists() and not force:
        raise InputError(
            f"{directory} contains an unfinished run with other settings or data. "
            "Repeat its command to resume it, or pass --force to start again."
        )
    check_overwrite_allowed(directory, True, CONFIG_FILE)
    with write_atomically(directory, force=True) as temporary_path:
        _write_json(temporary_path / CONFIG_FILE, config)


def _write_validation_metrics(run_directory: Path, exams: Sequence[Exam]) -> None:
    evaluation = evaluate(Run(run_directory).create_assessor(), exams)
    content = {"part": "validation", "counts": evaluation.counts, **evaluation.metrics}
    _write_json(run_directory / METRICS_FILE, content)


def _finalize_run(partial_directory: Path, output_directory: StrPath, force: bool) -> None:
    """Move everything except the resume state and temporary files to `output_directory`."""
    with write_atomically(output_directory, force=force) as temporary_path:
        shutil.copytree(
            partial_directory, temporary_path, ignore=shutil.ignore_patterns(RESUME_DIRECTORY, ".*")
        )
    shutil.rmtree(partial_directory)


def _write_json(path: Path, content: Any, indent: int = 2) -> None:
    """A negative `indent` writes no whitespace."""
    with write_atomically(path, force=True) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=indent))
