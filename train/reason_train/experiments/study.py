"""The paper's ablations: Table 3 (guidance, two views) and Table 4 (how the segmenter is trained)."""

import logging
from pathlib import Path

from reason_sdk._utils.files import StrPath, write_atomically
from reason_sdk.assessor import Assessor
from reason_sdk.model.manifest import PostprocessingConfig
from reason_train.engine.distributed import get_rank
from reason_train.engine.output_lock import lock_output_directory
from reason_train.evaluation.paired import compare_evaluations
from reason_train.evaluation.scoring import Evaluation, evaluate
from reason_train.fit import load_or_fit_run
from reason_train.run import Run
from reason_train.settings import Settings, apply_overrides

logger = logging.getLogger(__name__)

STUDY_FILE = "study.md"
# The runs of Table 3 reuse the segmenter of "bcp", which must come first.
OVERRIDES_BY_RUN = {
    "bcp": ["segmenter.method=bcp"],
    "plain": ["gamma=0", "classifier.fusion=none"],
    "guided": ["classifier.fusion=none"],
    "fused": ["gamma=0"],
    "supervised": ["segmenter.method=supervised"],
    "all-masks": ["segmenter.method=supervised", "labelled_fraction=1"],
    "mean-teacher": ["segmenter.method=mean_teacher"],
}
TABLE_3 = {
    "One view": "plain",
    "One view, guided": "guided",
    "Two views": "fused",
    "Two views, guided": "bcp",
}
TABLE_4 = {
    "Supervised": "supervised",
    "Mean teacher": "mean-teacher",
    "BCP": "bcp",
    "Supervised, all masks": "all-masks",
}


@lock_output_directory
def run_ablation_study(
    table: StrPath, output_directory: StrPath, settings: Settings, *, force: bool = False
) -> str:
    """Train every variant, score each on the test patients, and return the two tables as Markdown."""
    runs: dict[str, Run] = {}
    for name, overrides in OVERRIDES_BY_RUN.items():
        logger.info("Run %d of %d: %s", len(runs) + 1, len(OVERRIDES_BY_RUN), name)
        segmenter_run = runs.get("bcp") if name in TABLE_3.values() else None
        runs[name] = load_or_fit_run(
            table, Path(output_directory, name), apply_overrides(settings, overrides), force, segmenter_run
        )
    if get_rank() != 0:
        return ""
    evaluations = {name: _evaluate_networks(run) for name, run in runs.items()}
    text = "\n".join(
        [
            _format_table(
                {title: evaluations[name] for title, name in TABLE_3.items()},
                ["accuracy", "precision", "recall", "f1"],
            ),
            _format_table(
                {title: evaluations[name] for title, name in TABLE_4.items()}, ["dice", "accuracy", "f1"]
            ),
        ]
    )
    with write_atomically(Path(output_directory, STUDY_FILE), force=True) as temporary_path:
        temporary_path.write_text(text)
    return text


def _evaluate_networks(run: Run) -> Evaluation:
    """The networks alone, as in the paper. A one-view row pools both views, so each exam counts twice."""
    settings, outcomes = run.settings, []
    for beta in (1.0, 0.0) if settings.classifier.fusion == "none" else (settings.beta,) * 2:
        with Assessor(
            run.create_analyzer(PostprocessingConfig(settings.image_size, settings.gamma, beta))
        ) as assessor:
            outcomes += evaluate(assessor, run.read_exams("test")).outcomes
    return Evaluation(assessor.runtime, outcomes)


def _format_table(rows: dict[str, Evaluation], metric_names: list[str]) -> str:
    """Percentages with 95% intervals, and the first metric's paired gain over the first row."""

    def format_cell(metric: dict[str, float] | None, sign: str = "") -> str:
        if metric is None:
            return ""
        value, low, high = (f"{100 * metric[key]:{sign}.1f}" for key in ("value", "low", "high"))
        return f"{value} ({low} to {high})"

    baseline = next(iter(rows.values()))
    lines = [
        ["", *map(str.capitalize, metric_names), f"Gain in {metric_names[0]}"],
        ["---"] * (len(metric_names) + 2),
    ]
    for title, row in rows.items():
        gain = (
            None
            if row is baseline
            else compare_evaluations([baseline], [row])["metrics"].get(metric_names[0])
        )
        lines.append(
            [
                title,
                *(format_cell(row.metrics[name]) for name in metric_names),
                format_cell(gain and gain["difference"], "+"),
            ]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
