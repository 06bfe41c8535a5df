"""Rebuilds the embedded demo model from the simulator: python -m reason_export.demo"""

import logging
import tempfile
from pathlib import Path

from reason_export.export import export
from reason_sdk.model.bundle import DEMO_EXAM_TABLE, DEMO_MODEL_DIRECTORY
from reason_train.fit import fit
from reason_train.settings import resolve_settings
from reason_train.simulate import write_dataset

PATIENT_COUNT = 800
DEMO_EXAM_SEED = 103
SETTING_OVERRIDES = (
    "segmenter.pretrain_steps=0",
    "segmenter.steps=3000",
    "segmenter.batch_size=12",
    "classifier.epochs=15",
)


def main() -> None:
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary_directory:
        table = write_dataset(Path(temporary_directory, "exams"), PATIENT_COUNT, seed=100, varied=True)
        run = fit(table, Path(temporary_directory, "run"), resolve_settings("quick", SETTING_OVERRIDES))
        print((run.directory / "metrics.json").read_text())
        # int8 graphs and engines would exceed the package's 5 MB size limit.
        export(run, DEMO_MODEL_DIRECTORY, precisions=("fp16", "bf16"), engines=False, force=True, demo=True)
    write_dataset(DEMO_EXAM_TABLE.parent, 1, seed=DEMO_EXAM_SEED, shape=(360, 480), force=True)


if __name__ == "__main__":
    main()
