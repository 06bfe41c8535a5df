import csv
import json
import subprocess
import sys

import pytest

from reason_sdk.cli.bench import main as bench
from reason_sdk.cli.main import main
from reason_sdk.core.enums import View
from reason_sdk.errors import DeviceError
from reason_sdk.inputs.table import read_table
from reason_sdk.model.bundle import DEMO_EXAM_TABLE

(EXAM,) = read_table(DEMO_EXAM_TABLE)
ASSESS_ARGUMENTS = ["assess", "demo", "--rld", str(EXAM.rld), "--sup", str(EXAM.sup)]


def test_repeated_demo_does_not_overwrite_overlay(tmp_path, capsys):
    assert [main(["demo", "--out", str(tmp_path)]) for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["overlay-2.png", "overlay.png"]
    output = capsys.readouterr().out
    assert "Not for clinical use" in output and f"Class {EXAM.label}" in output


def test_assess_prints_json_and_writes_overlay(tmp_path, capsys):
    options = [
        "--spacing-cm",
        str(EXAM.rld_spacing_cm),
        "--age",
        "40",
        "--json",
        "--overlay",
        str(tmp_path / "a.png"),
    ]
    assert main(ASSESS_ARGUMENTS + options) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["content_class"], result["volume"]["formula"]) == (EXAM.label, "Perlas")
    assert main(ASSESS_ARGUMENTS + options) == 2
    assert "--force" in capsys.readouterr().err


def run_assess_json(arguments, capsys):
    assert main([*arguments, "--spacing-cm", str(EXAM.rld_spacing_cm), "--age", "40", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_assess_without_sup_gives_volume_and_no_class(capsys):
    result = run_assess_json(ASSESS_ARGUMENTS[:4], capsys)
    assert (result["content_class"], result["sup"], result["volume"]["age_years"]) == (None, None, 40)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--content-type solid", ("solid", None)),
        ("--sup-content-type solid", ("solid", None)),
        ("--rld-content-type clear_fluid --sup-content-type empty", ("clear_fluid", 1)),
    ],
)
def test_assess_passes_content_type(options, expected, capsys):
    result = run_assess_json(ASSESS_ARGUMENTS + options.split(), capsys)
    assert (result["content_type"], result["perlas_grade"]) == expected


def test_override_spacing_replaces_scale_of_file(tmp_path, capsys):
    from reason_train.simulate import Subject, render, to_dicom

    subject = Subject.random(3)
    frame = render(subject, View.RLD)
    to_dicom(subject, View.RLD, frame).save_as(tmp_path / "rld.dcm", enforce_file_format=True)
    spacing_cm = 1.5 * float(frame.spacing_cm[0])
    arguments = [
        "assess",
        "demo",
        "--rld",
        str(tmp_path / "rld.dcm"),
        "--spacing-cm",
        str(spacing_cm),
        "--json",
    ]
    assert main(arguments) == 2
    assert "--override-spacing" in capsys.readouterr().err
    assert main([*arguments, "--override-spacing"]) == 0
    assert json.loads(capsys.readouterr().out)["rld"]["spacing_cm"] == [spacing_cm, spacing_cm]


def test_demo_passes_device_index(tmp_path, monkeypatch):
    device_indices = []

    def record_options(bundle, options):
        device_indices.append(options.device_index)
        raise DeviceError("No such device.")

    monkeypatch.setattr("reason_sdk.assessor.open_backend", record_options)
    assert main(["demo", "--out", str(tmp_path), "--device-index", "3"]) == 1
    assert device_indices == [3]


def test_assess_table_continues_after_invalid_row(tmp_path, capsys):
    table = tmp_path / "exams.csv"
    table.write_text(f"patient_id,rld,sup\na,gone.png,{EXAM.sup}\nb,{EXAM.rld},{EXAM.sup}\n")
    assert main(["assess", "demo", "--table", str(table), "--out", str(tmp_path / "out.csv")]) == 2
    invalid_row, valid_row = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert "gone.png" in invalid_row["error"] and not valid_row["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*ASSESS_ARGUMENTS[:2], *ASSESS_ARGUMENTS[4:]], "--rld and --sup"),
        ([*ASSESS_ARGUMENTS[:4], "--sup-region", "0", "0", "99", "99"], "requires --sup"),
        ([*ASSESS_ARGUMENTS, "--override-spacing"], "requires --spacing-cm"),
        (
            [*ASSESS_ARGUMENTS, "--content-type", "solid", "--rld-content-type", "empty"],
            "either --content-type",
        ),
        ([*ASSESS_ARGUMENTS, "--table", "exams.csv"], "--rld and --sup"),
        ([*ASSESS_ARGUMENTS[:5], "missing.png"], "missing.png"),
        ([*ASSESS_ARGUMENTS[:5], str(EXAM.rld)], "same image"),
        ([*ASSESS_ARGUMENTS, "--age", "400"], "age_years"),
        (["assess", "no-model", *ASSESS_ARGUMENTS[2:]], "no-model"),
    ],
)
def test_invalid_input_exits_with_2_and_names_cause(arguments, cause, capsys):
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert cause in output.err and not output.out


def test_missing_extra_error_contains_install_command(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from reason_export.cli import main; sys.exit(main())"
    process = subprocess.run(
        [sys.executable, "-c", script, "run", "--out", "model"], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 1
    assert b'pip install ".[export]"' in process.stderr and b"Traceback" not in process.stderr


def test_benchmark_reports_model_and_baselines(tiny_run, tiny_model, tmp_path, capsys):
    from reason_sdk.bench.report import format_results

    peers = ["--peers", "eager", "onnxruntime", "openvino", "script", "nncf", "tensorrt"]
    options = ["--run", str(tiny_run), *peers, "--calls", "3", "--json", "--plot", str(tmp_path / "plot.png")]
    assert bench([str(tiny_model), *options]) == 0
    results = json.loads(capsys.readouterr().out)
    rows = results["both_views"]
    assert rows["OpenVINO, defaults"]["times_stock"] == 1
    assert rows["ONNX Runtime"]["agreement"]["mask_dice"] > 0.999
    (model,) = results["models"].values()
    assert model["start"]["peak_memory_mb"] > 20
    report = "\n".join(format_results(results))
    assert "OpenVINO, NNCF int8" in report and report.startswith("Like for like")
    (ratios,) = results["like_for_like"].values()
    assert list(ratios) == ["OpenVINO, defaults", "OpenVINO, stock script"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
