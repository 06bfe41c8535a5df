"""The manual's commands and snippets are run, and its links followed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from reason_sdk.model.bundle import DEMO_MODEL_DIRECTORY
from reason_sdk.outputs import pacs
from reason_train.settings import PRESETS, flatten_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {
    "reason": "reason_sdk.cli.main",
    "reason-bench": "reason_sdk.cli.bench",
    "reason-train": "reason_train.cli.main",
    "reason-export": "reason_export.cli",
}
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def quickstart_directory(tmp_path_factory):
    """The working directory after the quick start's commands have run."""
    directory = tmp_path_factory.mktemp("quickstart")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "".join(extract_code_blocks(ROOT / "docs/quickstart.md", "sh"))
    subprocess.run(["bash", "-ec", script], cwd=directory, env=os.environ | {"PATH": path}, check=True)
    return directory


def test_quickstart_creates_documented_files(quickstart_directory):
    for name in (
        "outlines.png",
        "report.html",
        "model/manifest.json",
        "results.csv",
        "overlay.png",
        "dicom/report.dcm",
    ):
        assert (quickstart_directory / name).stat().st_size


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_snippets_run(page, quickstart_directory, tmp_path, monkeypatch):
    from reason_sdk import Assessor, read_scan

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pacs, "send", lambda files, destination: None)  # The page names an external PACS.
    shutil.copytree(DEMO_MODEL_DIRECTORY, "model")
    shutil.copytree(quickstart_directory / "exams", "exams")
    shutil.copytree("exams", ".", dirs_exist_ok=True)
    for name, view in (("rld.dcm", "rld"), ("sup.dcm", "sup"), ("loop.dcm", "rld")):
        shutil.copy(f"images/SIM-0_{view}.dcm", name)
    with Assessor.demo() as assessor:
        result = assessor.assess(rld="rld.dcm", sup="sup.dcm")
        namespace = {"assessor": assessor, "read_scan": read_scan, "result": result}
        namespace |= {
            "rld_frame": result.rld.frame,
            "sup_frame": result.sup.frame,
            "rld_on_gpu": result.rld.frame,
            "sup_on_gpu": result.sup.frame,
        }
        for snippet in extract_code_blocks(page, "python"):
            exec(snippet, namespace)


@parametrize_pages
def test_shell_commands_parse(page, monkeypatch):
    for line in "".join(extract_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        for program, *arguments in filter(
            None, (shlex.split(part, comments=True) for part in line.split("&&"))
        ):
            if program in PROGRAMS:
                module = import_module(PROGRAMS[program])
                monkeypatch.setattr(module, "run_command", lambda parser, argv: parser.parse_args(argv))
                assert module.main(arguments).handler


@parametrize_pages
def test_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_setting_is_documented():
    text = (ROOT / "docs/training.md").read_text()
    assert [key for key in flatten_settings(PRESETS["paper"]) if f"{key.split('.')[-1]}`" not in text] == []
