"""The kernels' own source: on the host under the sanitizers, and as nvcc built it."""

import ast
import importlib
import importlib.util
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reason_sdk

SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
PROGRAM = """
import sys, simulated_gpu
from reason_sdk.diagnostics import kernel_checks
simulated_gpu.SimulatedGpu(sys.argv[1]).install(setattr)
print(*(getattr(kernel_checks, name)() for name in sys.argv[2:]))
"""


@pytest.fixture
def run_sanitized(simulated_gpu, tmp_path):
    """Run checks in a Python that has AddressSanitizer's malloc."""

    def run(source, *checks):
        (tmp_path / "kernels.cu").write_text(source)
        built = simulated_gpu.build_host_kernels(tmp_path / "k.so", *SANITIZE, source=tmp_path / "kernels.cu")
        preload = [
            subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        environment = os.environ | {
            "LD_PRELOAD": " ".join(preload),
            "ASAN_OPTIONS": "detect_leaks=0:symbolize=0",
            "PYTHONPATH": str(Path(simulated_gpu.__file__).parent),
        }
        command = [sys.executable, "-c", PROGRAM, built, *checks]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_kernels_match_their_definitions_under_the_sanitizers(run_sanitized, simulated_gpu):
    result = run_sanitized(
        simulated_gpu.KERNEL_SOURCE.read_text(),
        "check_crop_resize_kernel",
        "check_pixel_formats",
        "check_guide_kernel",
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("guard", "mutation", "check"),
    [
        ("left + (weight ? stride : 0)", "left + stride", "check_crop_resize_kernel"),
        (
            "return sample[0];",
            "return sample[0] + (sample[1] >> crop.bit_depth);",
            "check_pixel_formats",
        ),
        ("first + kPackSize <= pixel_count", "first < pixel_count", "check_guide_kernel"),
    ],
)
def test_the_sanitizer_sees_a_removed_bounds_check(run_sanitized, simulated_gpu, guard, mutation, check):
    result = run_sanitized(simulated_gpu.KERNEL_SOURCE.read_text().replace(guard, mutation), check)
    assert "ERROR: AddressSanitizer" in result.stderr


@pytest.fixture
def native(require_dependency):
    if not shutil.which("nvcc") and not importlib.util.find_spec("reason_sdk._native"):
        pytest.skip("needs nvcc")
    require_dependency(
        importlib.util.find_spec("reason_sdk._native"), f"_native beside {reason_sdk.__file__}"
    )
    return importlib.import_module("reason_sdk._native")


def test_extension_covers_turing_to_blackwell_and_orin(native):
    expected = {75, 80, 86, 87, 89, 90} | ({100, 120} if native.CUDA_VERSION >= 12080 else set())
    assert expected <= set(map(int, re.findall(r"(\d+)-real", native.ARCHITECTURES)))


def test_stub_extension_and_simulation_agree(native, gpu):
    stub = ast.parse(Path(reason_sdk.__file__).with_name("_native.pyi").read_text())
    functions = {node.name: node.args.args for node in stub.body if isinstance(node, ast.FunctionDef)}
    assert set(functions) == {name for name in dir(native) if name.islower() and name[0] != "_"}
    for name, arguments in functions.items():
        names = [argument.arg for argument in arguments]
        assert re.findall(r"(\w+): ", getattr(native, name).__doc__) == names
        assert list(inspect.signature(getattr(gpu.kernels, name)).parameters) == names
    for count in (1, 512, 513, 65536):
        assert native.get_partial_sum_count(count) == gpu.kernels.get_partial_sum_count(count)


def test_a_launch_with_no_driver_is_an_error(native, simulated_gpu):
    from reason_sdk.backends.cuda import kernels
    from reason_sdk.errors import DeviceError

    if simulated_gpu.HAS_DRIVER:
        pytest.skip("this machine has a driver")
    pointers = dict.fromkeys(["image", "logits", "input", "logits_fp32", "partial_sums", "stream"], 0)
    with pytest.raises(DeviceError, match=r"guide kernel did not launch: .*driver"):
        kernels.launch_kernel("guide", **pointers, pixel_count=4, use_fp16=True, gamma=0.5, mean=0.0, std=1.0)
