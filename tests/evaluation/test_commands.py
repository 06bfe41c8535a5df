import csv
import json
import re
from statistics import fmean, stdev

import pytest

from reason_sdk.core.enums import View
from reason_train import fit as fit_module
from reason_train.cli import main
from reason_train.run import Run

SHORT_SCHEDULE = [
    *("image_size=64", "folds=2", "segmenter.pretrain_steps=2", "segmenter.steps=0"),
    *("segmenter.batch_size=2", "classifier.epochs=1"),
]


@pytest.fixture
def run_cli(capsys):
    """Run a command, check its status, and return its JSON, its output or its error."""

    def run_command(*arguments, status=0):
        assert main.main(list(map(str, arguments))) == status
        out, error = capsys.readouterr()
        return error if status else json.loads(out) if "--json" in arguments else out

    return run_command


@pytest.fixture
def write_external_table(tiny_run, tmp_path):
    """A table that holds one of the run's exams under each of the given patient IDs."""
    exam = Run(tiny_run).read_exams("test")[0]

    def write_table(*patients, rld=exam.rld):
        with (tmp_path / "external.csv").open("w", newline="") as stream:
            table = csv.writer(stream)
            table.writerow(["patient_id", "rld", "sup", "rld_mask", "label"])
            table.writerows([patient, rld, exam.sup, exam.rld_mask, "I"] for patient in patients)
        return tmp_path / "external.csv"

    return write_table


def get_patient_ids(scores):
    return {outcome["patient_id"] for outcome in scores["outcomes"]}


def test_evaluate_scores_run_on_test_patients(run_cli, tiny_run):
    run, scores = Run(tiny_run), run_cli("evaluate", tiny_run, "--json")
    assert get_patient_ids(scores) == set(run.split.test)
    exam, outcome = run.read_exams("test")[0], scores["outcomes"][0]
    result = run.create_assessor().assess_exam(exam)
    predicted_mask, true_mask = result.sup.mask, exam.read_mask(View.SUP, result.sup.shape)
    assert (outcome["label"], outcome["predicted"]) == (exam.label, result.content_class)
    assert outcome["dice"]["sup"] == pytest.approx(
        2 * (predicted_mask & true_mask).sum() / (predicted_mask.sum() + true_mask.sum())
    )
    assert f"{scores['metrics']['dice']['value']:.3f}" in run_cli("evaluate", tiny_run)


def test_evaluate_model_selects_patients_from_run(run_cli, tiny_run, tiny_model):
    scores = run_cli("evaluate", tiny_model, "--run", tiny_run, "--part", "validation", "--json")
    assert get_patient_ids(scores) == set(Run(tiny_run).split.validation)
    assert scores["runtime"]["backend"].startswith("openvino")
    assert "--table" in run_cli("evaluate", tiny_model, status=2)


def test_evaluate_warns_if_model_was_exported_from_another_run(run_cli, tiny_run, tiny_model, caplog):
    run_cli("evaluate", tiny_model, "--run", tiny_run)
    assert "not exported from" not in caplog.text
    assert "Not for clinical use" in run_cli("evaluate", "demo", "--run", tiny_run)
    assert "not exported from" in caplog.text


def test_evaluate_rejects_patient_overlap_with_training(run_cli, tiny_run, tiny_model, write_external_table):
    split = Run(tiny_run).split
    table = write_external_table("new", split.train[0], split.validation[0], split.test[0])
    assert "2 patient IDs" in run_cli("evaluate", tiny_run, "--table", table, status=2)
    assert "2 patient IDs" in run_cli("evaluate", tiny_model, "--run", tiny_run, "--table", table, status=2)
    assert "shares 2 patient IDs" in run_cli("evaluate", tiny_run, "--table", table, "--allow-overlap")


def test_unreadable_exam_error_names_row(run_cli, tiny_run, write_external_table):
    error = run_cli("evaluate", tiny_run, "--table", write_external_table("new", rld="absent.png"), status=2)
    assert re.search(r"Row 2 .*absent\.png", error)


def test_report_is_self_contained_and_escapes_html(run_cli, tiny_run, write_external_table, tmp_path):
    arguments = ("evaluate", tiny_run, "--table", write_external_table("<script>alert(1)</script>"))
    run_cli(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["external.csv"]
    run_cli(*arguments, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "holds patient images" in page
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="([^;"]*)', page)) == {"data:image/png", "data:image/jpeg"}
    assert "already exists" in run_cli(*arguments, "--report", tmp_path / "report.html", status=2)


def test_compare_finds_run_and_export_equivalent(run_cli, tiny_run, tiny_model):
    result = run_cli("compare", tiny_run, tiny_model, "--run", tiny_run, "--json")
    assert result["patients"] == len(Run(tiny_run).split.test)
    assert result["metrics"]["dice"]["difference"]["value"] == pytest.approx(0, abs=0.02)


def test_crossval_tests_each_patient_once_and_resumes(run_cli, tiny_run, tiny_table, tmp_path, monkeypatch):
    command = [
        "crossval",
        tiny_table,
        "--out",
        tmp_path,
        "--preset",
        "quick",
        *(f"--set={item}" for item in SHORT_SCHEDULE),
    ]
    fit, fitted_folds = fit_module.fit, []

    def fit_with_one_interrupt(table, out, settings, **options):
        fitted_folds.append(settings.fold)
        if len(fitted_folds) == 2:
            raise KeyboardInterrupt
        return fit(table, out, settings, **options)

    monkeypatch.setattr(fit_module, "fit", fit_with_one_interrupt)
    run_cli(*command, status=1)
    summary = run_cli(*command, "--json")
    assert fitted_folds == [0, 1, 1]

    split, test_ids_by_fold = Run(tiny_run).split, list(map(get_patient_ids, summary["folds"]))
    assert sorted([*test_ids_by_fold[0], *test_ids_by_fold[1]]) == sorted(
        split.train + split.validation + split.test
    )
    for fold, test_ids in enumerate(test_ids_by_fold):
        fold_split = Run(tmp_path / f"fold-{fold}").split
        assert not test_ids & {*fold_split.train, *fold_split.validation}
    dice = [fold["metrics"]["dice"]["value"] for fold in summary["folds"]]
    assert summary["metrics"]["dice"] == pytest.approx({"mean": fmean(dice), "deviation": stdev(dice)})

    assert "other settings" in run_cli(*command, "--set", "gamma=0.1", status=2)
    assert re.search(r"Dice .* \+0\.000", run_cli("compare", tmp_path, tmp_path))
    assert "requires identical exams" in run_cli("compare", tmp_path, tiny_run, status=2)
