import json
import os
import shutil
import signal
import subprocess
import sys
import time
from copy import deepcopy

import pytest
import torch
from safetensors.torch import load_file

from reason_sdk import ReasonError
from reason_sdk._utils.files import hold_lock_file
from reason_sdk.errors import InputError
from reason_train import fit as fit_module
from reason_train.cli.main import main
from reason_train.data.tensors import load_exams
from reason_train.experiments.study import OVERRIDES_BY_RUN, TABLE_3, TABLE_4
from reason_train.fit import fit
from reason_train.models.classifier import DualBranch
from reason_train.models.fusion import FEATURE_FUSIONS
from reason_train.run import Run
from reason_train.settings import PRESETS, ClassifierSettings, flatten_settings, resolve_settings
from reason_train.simulate import write_dataset
from reason_train.stages.distillation import apply_teacher_targets

SHORT_SCHEDULE = [
    *("image_size=64", "labelled_fraction=0.5", "checkpoint_every=5", "classifier.epochs=3"),
    *("segmenter.pretrain_steps=10", "segmenter.steps=10", "segmenter.batch_size=4"),
]
CLI_SCRIPT = "import sys; from reason_train.cli.main import main; sys.exit(main())"
SINGLE_THREAD_ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("few") / "exams", 20, seed=2)


def build_fit_arguments(table, output_directory, *overrides):
    return [
        "fit",
        str(table),
        "--out",
        str(output_directory),
        "--preset",
        "quick",
        *(f"--set={item}" for item in (*SHORT_SCHEDULE, *overrides)),
    ]


def read_weights(run):
    return (run / "weights.safetensors").read_bytes()


def test_tiny_run_is_complete_and_exceeds_metric_thresholds(tiny_run):
    assert {path.name for path in tiny_run.iterdir()} == {
        "run.json", "decision.json", "weights.safetensors", "metrics.json", "tensorboard",
    }  # fmt: skip
    metrics = json.loads((tiny_run / "metrics.json").read_text())
    assert metrics["dice"]["value"] > 0.6
    assert metrics["accuracy"]["value"] > 0.5
    assert not tiny_run.with_name("run.partial").exists()


def test_killed_run_resumes_to_identical_weights(table, tmp_path):
    def start_training(name, *overrides):
        arguments = [
            sys.executable,
            "-c",
            CLI_SCRIPT,
            *build_fit_arguments(table, tmp_path / name, "segmenter.steps=40", *overrides),
        ]
        return subprocess.Popen(
            arguments, cwd=tmp_path, env=SINGLE_THREAD_ENVIRONMENT, stderr=subprocess.PIPE, text=True
        )

    uninterrupted, killed = start_training("uninterrupted"), start_training("resumed")
    while not (tmp_path / "resumed.partial/resume/segmenter.safetensors").exists():
        assert killed.poll() is None, killed.stderr.read()
        time.sleep(0.01)
    killed.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(InputError, match="Another training command"):
            fit(table, tmp_path / "resumed", resolve_settings("quick", SHORT_SCHEDULE), force=True)
    finally:
        killed.kill()
    killed.communicate()
    assert not (tmp_path / "resumed").exists()
    assert load_file(tmp_path / "resumed.partial/resume/segmenter.safetensors")["step"] < 40
    with pytest.raises(ReasonError, match="other settings or data"):
        fit(table, tmp_path / "resumed", resolve_settings("quick", SHORT_SCHEDULE))
    assert "Resuming" in start_training("resumed").communicate()[1]
    uninterrupted.communicate()
    assert read_weights(tmp_path / "resumed") == read_weights(tmp_path / "uninterrupted")
    assert sorted(os.listdir(tmp_path)) == ["resumed", "uninterrupted"]


@pytest.mark.parametrize("command", ["fit", "crossval", "study"])
def test_command_on_locked_output_is_refused(command, table, tmp_path, capsys):
    with hold_lock_file(tmp_path / ".run.lock"):
        assert main([command, *build_fit_arguments(table, tmp_path / "run")[1:], "--force"]) == 2
        assert os.listdir(tmp_path) == [".run.lock"]
    assert "Another training command" in capsys.readouterr().err


def test_two_gloo_processes_keep_identical_parameters(table, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import os, torch\n"
        "from reason_train import fit\n"
        "from reason_train.cli.main import main\n"
        "train = fit.train_classifier\n"
        "def train_and_save_parameters(classifier, segmenter, *rest):\n"
        "    last = {}\n"
        "    def record_parameters(optimizer, *_):\n"
        "        last['p'] = [p.detach().clone() for p in optimizer.param_groups[0]['params']]\n"
        "    from torch.optim.optimizer import register_optimizer_step_post_hook as hook\n"
        "    hook(record_parameters)\n"
        "    train(classifier, segmenter, *rest)\n"
        "    torch.save(last['p'], f'rank{os.environ[\"RANK\"]}.pt')\n"
        "fit.train_classifier = train_and_save_parameters\n"
        "raise SystemExit(main())\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = SINGLE_THREAD_ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [*launcher, script, *build_fit_arguments(table, "run")], cwd=tmp_path, env=environment, check=True
    )
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    # The ranks sample different batches, so equal parameters imply averaged gradients.
    assert all(map(torch.equal, first, second))
    run = Run(tmp_path / "run")
    assert run.create_assessor().assess_exam(run.read_exams("test")[0]).runtime.model_id == run.run_id


def test_distillation_trains_on_teacher_targets_with_teacher_split(tiny_run, tmp_path, monkeypatch):
    training_data = {}

    def record_training_data(name):
        train_stage = getattr(fit_module, name)

        def record_and_train(*arguments):
            training_data[name] = deepcopy(arguments[-3])
            train_stage(*arguments)

        monkeypatch.setattr(fit_module, name, record_and_train)

    record_training_data("train_segmenter")
    record_training_data("train_classifier")
    schedule = ["image_size=96", "segmenter.pretrain_steps=0", "segmenter.steps=5", "classifier.epochs=1"]
    assert (
        main(["distill", str(tiny_run), "--out", str(tmp_path / "small"), *(f"--set={s}" for s in schedule)])
        == 0
    )
    student, teacher = Run(tmp_path / "small"), Run(tiny_run)
    assert (student.split, student.plan.teacher) == (teacher.split, teacher.run_id)

    exams, networks = teacher.read_exams("train"), teacher.load_networks()
    original = load_exams(exams, teacher.settings.image_size, teacher.split.labelled)
    expected_targets = (original.targets + networks.classify(original.images)) / 2
    assert not torch.allclose(expected_targets, original.targets, atol=0.01)
    assert torch.allclose(training_data["train_classifier"].targets, expected_targets, atol=1e-3)
    teacher_maps = networks.segment(original.images[~original.has_mask])[0].sigmoid()
    expected_masks = torch.nn.functional.interpolate(teacher_maps, 96, mode="bilinear")[:, 0] * 255
    assert expected_masks.max() > 127
    assert training_data["train_segmenter"].has_mask.all()
    actual_masks = training_data["train_segmenter"].masks[~original.has_mask].float()
    assert torch.allclose(actual_masks, expected_masks, atol=2)


def test_teacher_targets_replace_only_missing_masks(tiny_run):
    teacher = Run(tiny_run)
    exams = teacher.read_exams("train")
    distilled, expected = (
        load_exams(exams, 96, ids) for ids in (teacher.split.labelled, teacher.split.train)
    )
    had_mask = distilled.has_mask
    apply_teacher_targets(distilled, exams, teacher, torch.device("cpu"))
    assert torch.equal(distilled.masks[had_mask], expected.masks[had_mask])
    predicted_masks, true_masks = distilled.masks[~had_mask] > 127, expected.masks[~had_mask] > 127
    assert 2 * (predicted_masks & true_masks).sum() / (predicted_masks.sum() + true_masks.sum()) > 0.6
    assert torch.equal(distilled.targets.argmax(dim=1), expected.targets.argmax(dim=1))
    assert distilled.targets.max() < 1


def test_study_trains_every_variant_and_shares_segmenter_in_table_3(table, tmp_path, capsys):
    assert main(["study", *build_fit_arguments(table, tmp_path)[1:]]) == 0
    output = capsys.readouterr().out
    assert output == (tmp_path / "study.md").read_text()
    assert [line.split(" | ")[0][2:] for line in output.splitlines() if "(" in line] == [
        *TABLE_3,
        *TABLE_4,
    ]
    head_checksums = {
        name: Run(tmp_path / name).load_networks().segmenter.head.weight.sum().item()
        for name in OVERRIDES_BY_RUN
    }
    assert len({head_checksums[name] for name in TABLE_3.values()}) == 1
    assert len({head_checksums[name] for name in TABLE_4.values()}) == 4


@pytest.mark.parametrize("fusion", FEATURE_FUSIONS)
def test_feature_fusion_propagates_gradients_to_both_views(fusion):
    network = DualBranch(ClassifierSettings("compact", fusion=fusion), 0.7, 64)
    rld, sup = torch.rand(2, 3, 1, 64, 64).unbind()
    fused = network(rld.requires_grad_(), sup.requires_grad_())[0]
    fused[:, 0].sum().backward()
    assert torch.allclose(fused.exp().sum(dim=1), torch.ones(3))
    assert rld.grad.abs().sum() > 0 and sup.grad.abs().sum() > 0


def test_feature_fusion_run_trains_but_export_is_rejected(table, tmp_path, capsys):
    from reason_export.cli import main as export

    assert main(build_fit_arguments(table, tmp_path / "run", "classifier.fusion=gated")) == 0
    assert export([str(tmp_path / "run"), "--out", str(tmp_path / "model")]) == 2
    assert "for study only" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def test_timm_backbone_loads_local_weights(tmp_path):
    import timm
    from safetensors.torch import save_file

    source = timm.create_model("resnet10t")
    save_file(source.state_dict(), tmp_path / "start.safetensors")
    network = DualBranch(ClassifierSettings("resnet10t"), 0.7, 64, str(tmp_path / "start.safetensors"))
    assert torch.equal(network.sup.layer2[0].conv1.weight, source.layer2[0].conv1.weight)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("segmenter.step=3", "segmenter.steps"),
        ("gamma=2", "gamma"),
        ("gamma=nan", "gamma"),
        ("image_size=100", "multiple of 32"),
        ("classifier.backbone=nonesuch", "timm has no model"),
        ("fold=1", "fold less than folds"),
    ],
)
def test_invalid_setting_is_reported_and_writes_no_output(table, tmp_path, capsys, setting, cause):
    assert main(build_fit_arguments(table, tmp_path / "run", setting)) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_overrides_cover_every_setting():
    quick = PRESETS["quick"]
    assert (
        resolve_settings("paper", [f"{key}={value}" for key, value in flatten_settings(quick).items()])
        == quick
    )


def test_missing_image_fails_before_training(table, tmp_path, capsys):
    copy = shutil.copytree(table.parent, tmp_path / "exams")
    deleted_path = next(path for path in sorted(copy.rglob("*.png")))
    deleted_path.unlink()
    assert main(build_fit_arguments(copy / table.name, tmp_path / "run")) == 2
    assert deleted_path.name in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["exams"]


def test_force_replaces_only_run_directory(table, tiny_run, capsys):
    assert main(build_fit_arguments(table, tiny_run)) == 2
    assert "--force" in capsys.readouterr().err
    assert main([*build_fit_arguments(table, table.parent), "--force"]) == 2
    assert table.exists()
