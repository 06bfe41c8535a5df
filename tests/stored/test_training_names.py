"""Identifiers of `reason_train` that are also stored names. Expected values come from the release."""

import json
from pathlib import Path

import msgspec
import pytest
from safetensors.torch import load_file

from reason_train import fit as fit_module
from reason_train.cli.main import main
from reason_train.evaluation.scoring import Evaluation
from reason_train.models.fusion import FEATURE_FUSIONS
from reason_train.models.networks import Networks
from reason_train.run import Run
from reason_train.settings import PRESETS, flatten_settings, resolve_settings

FIXTURE_DIRECTORY = Path(__file__).parent / "training"
RELEASE_DIRECTORY = Path(__file__).parent / "format-1"
WEIGHT_KEYS = json.loads((FIXTURE_DIRECTORY / "weight_keys.json").read_text())
SETTING_KEYS = [
    "seed", "image_size", "gamma", "beta", "labelled_fraction", "folds", "fold", "use_outline", "calibrate",
    "mixed_precision", "checkpoint_every",
    "segmenter.architecture", "segmenter.method", "segmenter.pretrain_steps", "segmenter.steps",
    "segmenter.batch_size", "segmenter.patch_area", "segmenter.unlabelled_weight", "segmenter.ema",
    "segmenter.strong_augmentation", "segmenter.size_weight",
    "segmenter.optimiser.kind", "segmenter.optimiser.learning_rate", "segmenter.optimiser.weight_decay",
    "segmenter.optimiser.schedule",
    "classifier.backbone", "classifier.weights", "classifier.fusion", "classifier.u", "classifier.epochs",
    "classifier.batch_size",
    "classifier.optimiser.kind", "classifier.optimiser.learning_rate", "classifier.optimiser.weight_decay",
    "classifier.optimiser.schedule",
]  # fmt: skip


def add_prefix(prefix, keys):
    return {prefix + key for key in keys}


def list_dotted_keys(tree, prefix=""):
    if not isinstance(tree, dict):
        return [prefix[:-1]]
    return [key for name, child in tree.items() for key in list_dotted_keys(child, f"{prefix}{name}.")]


@pytest.fixture(scope="module")
def partial_directory(tmp_path_factory):
    """The working directory of a run that is interrupted after its last training phase."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    overrides = ["image_size=64", "labelled_fraction=0.5", "classifier.epochs=1", "segmenter.batch_size=2"]
    settings = resolve_settings("quick", [*overrides, "segmenter.pretrain_steps=2", "segmenter.steps=2"])
    output_directory = tmp_path_factory.mktemp("interrupted") / "run"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit_module, "evaluate", raise_interrupt)
        fit_module.fit(RELEASE_DIRECTORY / "exams/exams.csv", output_directory, settings)
    return output_directory.with_name("run.partial")


def test_paper_networks_keep_weight_keys():
    assert set(Networks(PRESETS["paper"]).state_dict()) == (
        add_prefix("segmenter.", WEIGHT_KEYS["unet"])
        | add_prefix("classifier.rld.", WEIGHT_KEYS["densenet121"])
        | add_prefix("classifier.sup.", WEIGHT_KEYS["densenet121"])
    )


@pytest.mark.parametrize("fusion", sorted({*FEATURE_FUSIONS, *WEIGHT_KEYS["fusions"]}))
def test_feature_fusion_keeps_weight_keys(fusion):
    compact_keys = set(load_file(RELEASE_DIRECTORY / "run/weights.safetensors"))
    networks = Networks(resolve_settings("quick", [f"classifier.fusion={fusion}"]))
    fusion_keys = add_prefix("classifier.joint.", WEIGHT_KEYS["fusions"][fusion])
    assert set(networks.state_dict()) == compact_keys | fusion_keys


def test_set_option_keeps_keys():
    assert list(flatten_settings(PRESETS["paper"])) == SETTING_KEYS


def test_run_json_keeps_keys(partial_directory):
    assert list_dotted_keys(json.loads((partial_directory / "run.json").read_text())) == [
        "format_version",
        *(f"settings.{key}" for key in SETTING_KEYS),
        *("split.train", "split.validation", "split.test", "split.labelled"),
        *("table", "data_checksum", "teacher"),
    ]


@pytest.mark.parametrize(
    ("phase", "network_name", "network_prefixes", "extra_keys"),
    [
        ("pretrain", "segmenter", [], []),
        ("segmenter", "segmenter", ["teacher"], ["objective/size_loss.weights", "objective/size_loss.cuts"]),
        ("classifier", "classifier", [], []),
    ],
)
def test_resume_state_keeps_keys(partial_directory, phase, network_name, network_prefixes, extra_keys):
    network = getattr(Run(RELEASE_DIRECTORY / "run").load_networks(), network_name)
    expected = {"step", "score", *extra_keys} | add_prefix("best/", network.state_dict())
    for prefix in ("network", *network_prefixes):
        expected |= add_prefix(f"objective/{prefix}.", network.state_dict())
    for index in range(len(list(network.parameters()))):
        expected |= add_prefix(f"optimiser/{index}/", ["step", "exp_avg", "exp_avg_sq"])
    assert set(load_file(partial_directory / "resume" / f"{phase}.safetensors")) == expected


def test_compare_reads_released_crossval_json(capsys):
    directory = str(FIXTURE_DIRECTORY / "crossval")
    assert main(["compare", directory, directory, "--json"]) == 0
    comparison = json.loads(capsys.readouterr().out)
    folds = json.loads(Path(directory, "crossval.json").read_text())["folds"]
    dice = [value for fold in folds for outcome in fold["outcomes"] for value in outcome["dice"].values()]
    assert list(comparison) == ["patients", "exams", "metrics"]
    assert (comparison["patients"], comparison["exams"]) == (6, 6)
    assert comparison["metrics"]["dice"] == {
        "first": pytest.approx(sum(dice) / 12),
        "second": pytest.approx(sum(dice) / 12),
        "difference": {"value": 0, "low": 0, "high": 0},
        "p_patients": 1,
        "p_folds": None,
    }


def test_released_folds_round_trip_with_all_keys():
    for stored in json.loads((FIXTURE_DIRECTORY / "crossval/crossval.json").read_text())["folds"]:
        restored = json.loads(json.dumps(msgspec.convert(stored, Evaluation).to_dict()))
        assert list_dotted_keys(restored) == list_dotted_keys(stored)
        assert (restored["runtime"], restored["outcomes"]) == (stored["runtime"], stored["outcomes"])
