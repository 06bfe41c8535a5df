import json

import msgspec

from reason_sdk import Assessor
from reason_sdk.inputs.table import read_table
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer
from reason_train.cli.main import main
from reason_train.evaluation.robustness import evaluate_robustness
from reason_train.simulate import write_dataset


def test_table_shows_what_the_safety_rules_prevent(tmp_path, capsys):
    table = write_dataset(tmp_path / "exams", 12, seed=9, format="dicom")
    assert main(["evaluate", "demo", "--table", str(table), "--robustness", "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)["robustness"]
    assert len(counts) == 12
    assert {name: row["silently_lower"] for name, row in counts.items()} == dict.fromkeys(counts, 0)
    assert counts["no_scale"]["causes"] == {"no_scale": counts["no_scale"]["exams"]}
    assert counts["three_click_correction"]["causes"] == {"refused": counts["no_scale"]["exams"]}

    with Assessor.demo(device="cpu") as assessor:
        analyzer = assessor._analyzer
        config = msgspec.structs.replace(analyzer.config, safety=None)
        unguarded = evaluate_robustness(
            Assessor(FrameAnalyzer(analyzer.backend, config, analyzer.runtime)), read_table(table)
        )
    assert unguarded["views_swapped"].silently_lower > 0 and unguarded["solid_content"].silently_lower > 0
