"""Runs `reason doctor --gpu`'s checks and `reason-bench --gpu` from a checkout, with no install or network.

It needs torch, timm, cuda-bindings, NumPy and OpenCV, and nvcc, CMake and pybind11 to build the kernels.
--run needs the SDK's other dependencies too.
"""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GROUPS = ("doctor", "sanitizer", "arrays", "bench")


def build_kernels(sm):
    pybind11 = subprocess.check_output([sys.executable, "-m", "pybind11", "--cmakedir"], text=True).strip()
    settings = ["-DREASON_CUDA=ON", "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CUDA_ARCHITECTURES={sm}"]
    settings += [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11}"]
    with tempfile.TemporaryDirectory() as build:
        configure = ["-S", ROOT, "-B", build, *settings]
        for step in (configure, ["--build", build, "--parallel"], ["--install", build, "--prefix", ROOT]):
            subprocess.run(["cmake", *step], check=True, stdout=sys.stderr)
    importlib.invalidate_caches()


def run_sanitizer():
    for tool in ("memcheck", "initcheck", "synccheck"):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        subprocess.run([*command, sys.executable, __file__, "doctor"], check=True, stdout=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--run", help="a trained run, whose networks and test exams are used")
    parser.add_argument("--table", help="the run's exam table, if it has moved")
    arguments = parser.parse_args()
    groups = arguments.groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group: {', '.join(unknown)}")
    sys.path[:0] = map(str, (ROOT, ROOT / "train", ROOT / "export"))
    from reason_export.benchmarks.array_libraries import get_array_library_checks
    from reason_sdk._utils.cuda_driver import describe_gpu
    from reason_sdk.diagnostics.gpu_checks import get_gpu_checks, print_results_as_json
    from reason_sdk.errors import DeviceError

    try:
        gpu = describe_gpu(0)
    except DeviceError as error:
        sys.exit(str(error))
    if not importlib.util.find_spec("reason_sdk._native"):
        build_kernels(gpu.sm)
    checks = {"gpu": lambda: vars(gpu)} | (get_gpu_checks() if "doctor" in groups else {})
    if "sanitizer" in groups and shutil.which("compute-sanitizer"):
        checks["sanitizer"] = run_sanitizer
    passed = print_results_as_json(checks | (get_array_library_checks() if "arrays" in groups else {}))
    if "bench" in groups:
        from reason_export.benchmarks.gpu import create_gpu_benchmark

        with closing(create_gpu_benchmark(arguments.run, arguments.table, call_count=200)) as benchmark:
            passed &= print_results_as_json(benchmark.get_stages())
    sys.exit(not passed)


if __name__ == "__main__":
    main()
