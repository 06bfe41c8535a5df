import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from reason_sdk import View, read_scan
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import read_table
from reason_train.cli.main import main
from reason_train.simulate import Subject, render, render_loop, to_dicom, write_dataset


def compute_mask_area(frame):
    return frame.mask.sum() * np.prod(frame.spacing_cm)


def run_simulate_command(*arguments):
    return main(["simulate", *map(str, arguments)])


def test_population_matches_perlas_formula_and_class_probabilities():
    subjects = [Subject.random(seed) for seed in range(2000)]
    assert np.bincount([s.content_class.rank for s in subjects]) / 2000 == pytest.approx(
        [0.4, 0.3, 0.3], abs=0.03
    )
    errors = [27.0 + 14.6 * s.rld_area_cm2 - 1.28 * s.age_years - s.volume_ml for s in subjects]
    assert abs(np.mean(errors)) < 2 and 3 < np.std(errors) < 12
    assert all(2.5 < s.sup_area_cm2 <= s.rld_area_cm2 for s in subjects)


@pytest.mark.parametrize("shape", [(128, 128), (241, 319), (600, 800), (400, 240)])
@pytest.mark.parametrize("aspect", [0.7, 1.0, 1.4])
def test_mask_and_spacing_match_the_ground_truth_area(shape, aspect):
    subject = Subject.random(shape[0], volume_ml=120)
    for view in View:
        frame = render(subject, view, shape=shape, pixel_aspect=aspect)
        assert frame.pixels.shape == shape and frame.pixels.dtype == np.uint8
        assert frame.spacing_cm[0] / frame.spacing_cm[1] == pytest.approx(aspect)
        assert frame.area_cm2 == pytest.approx(subject.area_cm2(view))
        assert compute_mask_area(frame) == pytest.approx(frame.area_cm2, rel=0.02)
        x0, y0, x1, y1 = frame.region
        assert frame.pixels[y0 : y1 + 1, x0 : x1 + 1].sum() == frame.pixels.sum()


@pytest.mark.parametrize("seed", range(8))
def test_largest_antrum_stays_inside_the_sector_at_reduced_depth(seed):
    subject = Subject.random(seed, volume_ml=320)
    default_frame = render(subject, "rld")
    shallow_frame = render(subject, "rld", depth_cm=0.75 * default_frame.depth_cm)
    assert shallow_frame.spacing_cm[0] < 0.9 * default_frame.spacing_cm[0]
    assert compute_mask_area(shallow_frame) == pytest.approx(compute_mask_area(default_frame), rel=0.01)
    assert shallow_frame.pixels[shallow_frame.mask].min() > 0


@pytest.mark.parametrize("seed", range(5))
def test_wall_layers_align_with_the_mask(seed):
    """Inward from the contour: hyperechoic serosa, hypoechoic muscle, then anechoic fluid."""
    frame = render(Subject.random(seed, volume_ml=200), "rld", shape=(600, 800))
    distance_cm = cv2.distanceTransform(frame.mask.view(np.uint8), cv2.DIST_L2, 5) * frame.spacing_cm[0]
    serosa, muscle, fluid = (
        np.median(frame.pixels[(distance_cm > low) & (distance_cm <= high)])
        for low, high in ((0, 0.035), (0.07, 0.12), (0.8, 9))
    )
    assert serosa > 1.2 * muscle
    assert fluid < 0.4 * serosa


def test_render_is_deterministic_and_seed_changes_only_speckle():
    first, same_seed, other_seed = (render(Subject.random(3), "sup", seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first.pixels, same_seed.pixels)
    assert np.array_equal(first.contour, other_seed.contour)
    assert 0.9 < np.corrcoef(first.pixels.ravel(), other_seed.pixels.ravel())[0, 1] < 0.999


def test_render_loop_has_three_contractions_per_minute():
    subject = Subject.random(4)
    areas = np.array([compute_mask_area(f) for f in render_loop(subject, "rld", 61, frame_time_s=1.0)])
    assert np.median(areas) == pytest.approx(subject.rld_area_cm2, rel=0.01)
    assert np.count_nonzero(np.diff((areas < 0.75 * subject.rld_area_cm2).astype(int)) == 1) == 3


@pytest.mark.parametrize("frame_count", [1, 3])
def test_to_dicom_round_trips_and_passes_dciodvfy(frame_count, tmp_path):
    subject, path = Subject.random(5), tmp_path / "scan.dcm"
    frames = list(render_loop(subject, "sup", frame_count, shape=(121, 161), pixel_aspect=1.25, text=True))
    to_dicom(subject, "sup", frames).save_as(path, enforce_file_format=True)
    scan = read_scan(path)
    assert np.array_equal(list(scan.frames), [frame.pixels for frame in frames])
    assert (scan.spacing_cm, scan.region) == (frames[0].spacing_cm, frames[0].region)
    assert scan.frame_time_s == (pytest.approx(0.1) if frame_count > 1 else None)
    assert "SIMULATED" in str(scan.header.PatientName)
    if not shutil.which("dciodvfy"):
        pytest.skip("dicom3tools is not installed")
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert report.split() == ["USMultiFrameImage" if frame_count > 1 else "USImage"]


@pytest.mark.parametrize(("format", "masks"), [("png", "png"), ("dicom", "labelme")])
def test_simulate_command_writes_a_readable_exam_table(format, masks, tmp_path, capsys):
    options = ("--patients", 3, "--seed", 2, "--format", format, "--masks", masks)
    assert run_simulate_command("--out", tmp_path / "exams", *options) == 0
    exams = read_table(capsys.readouterr().out.strip())
    assert len(exams) == 3
    for index, exam in enumerate(exams):
        subject = Subject.random(2_000_000 + index)
        assert (exam.label, exam.patient) == (subject.content_class, subject.patient)
        for view in View:
            scan = exam.read_scan(view)
            assert np.array_equal(scan.frames[0], render(subject, view).pixels)
            area = exam.read_mask(view, scan.shape).sum() * np.prod(scan.spacing_cm)
            assert area == pytest.approx(subject.area_cm2(view), rel=0.02)


def test_varied_exams_preserve_the_ground_truth_area(tmp_path):
    exams = read_table(write_dataset(tmp_path / "exams", 5, varied=True))
    scans = [exam.read_scan(View.RLD) for exam in exams]
    assert len({scan.shape for scan in scans}) == 5
    for seed, (exam, scan) in enumerate(zip(exams, scans, strict=True)):
        area = exam.read_mask(View.RLD, scan.shape).sum() * np.prod(scan.spacing_cm)
        assert area == pytest.approx(Subject.random(seed).rld_area_cm2, rel=0.02)


@pytest.mark.parametrize("option", [("--patients", 0), ("--seed", -1), ("--width", 5), ("--height", 99999)])
def test_invalid_options_create_no_files(option, tmp_path, capsys):
    assert run_simulate_command("--out", tmp_path / "exams", *option) == 2
    assert "must be" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_force_replaces_only_simulated_exams(tmp_path):
    table = write_dataset(tmp_path / "exams", 1)
    with pytest.raises(InputError, match="already exists"):
        write_dataset(table.parent, 2)
    assert len(read_table(write_dataset(table.parent, 2, force=True))) == 2
    existing_table = tmp_path / "real" / "exams.csv"
    existing_table.parent.mkdir()
    existing_table.write_text("existing table")
    with pytest.raises(InputError, match="not overwritten"):
        write_dataset(existing_table.parent, 1, force=True)
    assert existing_table.read_text() == "existing table"


def test_command_imports_no_numpy_and_simulator_imports_no_torch():
    script = (
        "import sys, reason_train.cli.simulate; assert 'numpy' not in sys.modules;"
        "from reason_train.simulate import write_dataset; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
