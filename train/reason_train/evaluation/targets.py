"""Resolves an evaluation target (a run, a model or a crossval directory) and the exams to score it on."""

import logging
from dataclasses import dataclass
from pathlib import Path

from reason_sdk.assessor import Assessor
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam, read_table
from reason_sdk.model.bundle import ModelBundle
from reason_train.evaluation.folds import CROSSVAL_FILE, read_folds
from reason_train.evaluation.scoring import Evaluation, evaluate
from reason_train.run import CONFIG_FILE, Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExamSelection:
    """Which exams to score. The default is the test part of the run's split."""

    table: str | None = None
    """An external table; with `part`, the new path of the run's own table."""
    part: str | None = None
    """The part of the run's split: "test" or "validation"."""
    run_directory: str | None = None
    """For a model: the run that it was exported from."""
    allow_overlap: bool = False
    """Accept an external table that shares patient IDs with the training or validation part."""


@dataclass(frozen=True)
class RuntimeOptions:
    """Arguments of `Assessor`. They apply to exported models only."""

    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None


def select_exams(target: str, selection: ExamSelection) -> tuple[list[Exam], str]:
    """A part of the run's split or a whole external table, and a description for the output's title."""
    run_directory = target if _is_run(target) else selection.run_directory
    if run_directory and run_directory != target:
        _warn_if_run_differs(target, run_directory)
    if selection.table and not selection.part:
        return _read_external_exams(selection.table, run_directory, selection.allow_overlap)
    if not run_directory:
        raise InputError(
            f"{target} is not a run. For a model, pass --table with external exams, "
            "or --run with the run that it was exported from."
        )
    part = selection.part or "test"
    return Run(run_directory, selection.table).read_exams(part), f"the {part} patients"


def open_assessor(target: str, options: RuntimeOptions) -> Assessor:
    if not _is_run(target):
        return Assessor(target, options.device, options.precision, options.threads)
    if options != RuntimeOptions():
        raise InputError(
            f"--device, --precision and --threads apply to exported models, and {target} is a run."
        )
    return Run(target).create_assessor()


def collect_evaluations(target: str, selection: ExamSelection, options: RuntimeOptions) -> list[Evaluation]:
    """The stored folds of a crossval directory, or one new evaluation of a run or a model."""
    if Path(target, CROSSVAL_FILE).exists():
        if selection.table or selection.part:
            raise InputError(f"--table and --part do not apply to {target}, whose folds are already scored.")
        return read_folds(target)
    exams, _ = select_exams(target, selection)
    with open_assessor(target, options) as assessor:
        return [evaluate(assessor, exams)]


def _is_run(target: str) -> bool:
    return Path(target, CONFIG_FILE).exists()


def _warn_if_run_differs(model_directory: str, run_directory: str) -> None:
    if ModelBundle(model_directory).manifest.provenance.get("run_id") != Run(run_directory).run_id:
        logger.warning(
            "%s was not exported from %s, so it may have been trained on these patients.",
            model_directory,
            run_directory,
        )


def _read_external_exams(
    table: str, run_directory: str | None, allow_overlap: bool
) -> tuple[list[Exam], str]:
    exams, name = read_table(table), Path(table).name
    if not run_directory:
        logger.info(
            "A model does not record its patients. Pass --run to check that %s has none of them.", name
        )
        return exams, name
    split = Run(run_directory).split
    overlap_count = len({exam.patient_id for exam in exams} & {*split.train, *split.validation})
    if overlap_count and not allow_overlap:
        raise InputError(
            f"{overlap_count} patient IDs in {table} were used to train or validate {run_directory}, which "
            "would inflate the scores. Pass --part test if this is the run's own table, "
            "or --allow-overlap if they are other patients with the same IDs."
        )
    return exams, f"{name}, which shares {overlap_count} patient IDs with training" if overlap_count else name
