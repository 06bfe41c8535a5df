"""Fixtures with session scope: a simulated table, a briefly trained run, and its export."""

import os
from pathlib import Path

import pytest

import reason_sdk  # noqa: F401  Disables telemetry before a test imports OpenVINO or ONNX Runtime.

TINY_RUN_OVERRIDES = (
    "image_size=64",
    "labelled_fraction=0.7",
    "segmenter.pretrain_steps=260",
    "segmenter.steps=20",
    "segmenter.strong_augmentation=false",
    "classifier.epochs=6",
)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REASON_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    directory = os.environ.get("REASON_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("REASON_TEST_DATA does not name the directory of real scans")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def tiny_table(tmp_path_factory):
    from reason_train.simulate import write_dataset

    return write_dataset(tmp_path_factory.mktemp("tiny") / "exams", 60, seed=1)


@pytest.fixture(scope="session")
def tiny_run(tiny_table):
    from reason_train.fit import fit
    from reason_train.settings import resolve_settings

    return fit(
        tiny_table, tiny_table.parents[1] / "run", resolve_settings("quick", TINY_RUN_OVERRIDES)
    ).directory


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    from reason_export.export import export
    from reason_train.run import Run

    export(Run(tiny_run), tiny_run.parent / "model", engines=False)
    return tiny_run.parent / "model"
