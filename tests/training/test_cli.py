import subprocess
import sys

HELP_SCRIPT = """
import contextlib, sys
from reason_train.cli.main import main
for command in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print("imported:", sorted({"torch", "numpy"} & set(sys.modules)))
"""
COMMAND_NAMES = ["simulate", "check", "fit", "distill", "evaluate", "crossval", "study", "compare"]


def test_help_imports_neither_torch_nor_numpy():
    output = subprocess.check_output([sys.executable, "-c", HELP_SCRIPT, *COMMAND_NAMES], text=True)
    assert [name for name in COMMAND_NAMES if f"usage: reason-train {name} " in output] == COMMAND_NAMES
    assert output.splitlines()[-1] == "imported: []"
