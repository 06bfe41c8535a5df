import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from reason_sdk import Assessor, View, read_scan
from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE
from reason_train.simulate import Subject, render

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def test_workstation_scans_captures_and_grades(tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    widgets = pytest.importorskip("PySide6.QtWidgets")
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda *error: errors.append(error))  # Where a slot's errors go.
    application = widgets.QApplication.instance() or widgets.QApplication([])
    with Assessor.demo(device="cpu") as assessor:
        window = runpy.run_path(EXAMPLES_DIRECTORY / "workstation.py")["Workstation"](
            assessor, 50, first_patient=4
        )
        window.show()
        try:
            for view in (View.SUP, View.RLD):
                assert window.view is view and not window.capture_button.isEnabled()
                deadline = time.monotonic() + 120
                while not window.capture_button.isEnabled():
                    assert not errors and time.monotonic() < deadline, (errors, window.status.text())
                    application.processEvents()
                    time.sleep(0.02)
                window.capture_button.click()
            assert window.headline.text().startswith(f"Class {window.subject.content_class}:")
            assert "Perlas" in window.details.text()
            assert window.notice.text() == NOT_FOR_CLINICAL_USE
            assert window.grab().save(str(tmp_path / "screen.png"))
            colors = {
                color for _, color in Image.open(tmp_path / "screen.png").convert("RGB").getcolors(10**6)
            }
            assert (0, 220, 255) in colors  # The outline.
            assert (190, 20, 30) in colors  # The high-risk banner.
            solid_index = window.content_type.findData("solid")
            window.content_type.setCurrentIndex(solid_index)
            window.content_type.activated.emit(solid_index)
            assert window.headline.text().startswith("Solid or thick content")
            window.new_button.click()
            assert window.content_type.currentData() is None
            assert not window.captured and not window.details.text()
            assert window.session.resting(View.RLD) is None
        finally:
            window.close()
    assert not errors


@pytest.fixture(scope="module")
def run_cpp_host(tmp_path_factory):
    if not (shutil.which("cmake") and shutil.which(os.environ.get("CXX", "c++"))):
        pytest.skip("needs CMake and a C++ compiler")
    build_directory = tmp_path_factory.mktemp("cpp_host")
    python = f"-DPython_EXECUTABLE={sys.executable}"
    subprocess.run(
        ["cmake", "-S", EXAMPLES_DIRECTORY / "cpp_host", "-B", build_directory, python], check=True
    )
    subprocess.run(["cmake", "--build", build_directory], check=True)
    return lambda *arguments: subprocess.run(
        [build_directory / "reason_host", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=build_directory,
    )


def test_cpp_host_passes_buffer_without_copy_and_matches_python_result(run_cpp_host, tmp_path):
    arguments, scans = [], {}
    for view in View:
        frame = render(Subject.random(4), view, shape=(600, 800))
        Image.fromarray(frame.pixels).save(tmp_path / f"{view}.pgm")
        arguments += [tmp_path / f"{view}.pgm", frame.spacing_cm[0]]
        scans[view.value] = read_scan(frame.pixels, spacing_cm=frame.spacing_cm)
    process = run_cpp_host("demo", *arguments)
    assert process.returncode == 0, process.stderr
    assert "rld: read in place\nsup: read in place\n" in process.stderr
    with Assessor.demo() as assessor:
        expected = assessor.assess(**scans).to_dict()
    assert json.loads(process.stdout) == expected and expected["content_class"] == "III"

    for invalid_arguments, message in (
        (["missing", *arguments], "manifest.json"),
        (["demo", *arguments[:3], -1], "spacing"),  # Raised in Python, on the worker thread.
        (["demo", "missing.pgm", *arguments[1:]], "Cannot read missing.pgm"),
    ):
        process = run_cpp_host(*invalid_arguments)
        assert (process.returncode, process.stdout) == (1, "") and message in process.stderr


def test_repeated_open_and_close_leaks_no_memory_or_handles():
    options = ["--paced", "0", "--frames", "0", "--opens", "10", "--device", "cpu"]
    process = subprocess.run(
        [sys.executable, EXAMPLES_DIRECTORY / "soak.py", *options], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert json.loads(process.stdout)["opens"]["count"] == 10
