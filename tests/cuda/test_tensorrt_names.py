"""The simulated TensorRT offers only what the real bindings do, and the SDK runs on the simulated one."""

import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

BINDINGS = Path(__file__).parents[2] / "build" / "tensorrt-bindings"
RTX_ONLY_NAMES = {
    "BuilderFlag.REQUIRE_USER_ALLOCATION",
    "ComputeCapability",
    *("EngineValidity", "EngineValidity.VALID", "EngineValidity.INVALID", "Runtime.get_engine_validity"),
    *(
        "IRuntimeCache",
        "IRuntimeCache.serialize",
        "IRuntimeCache.deserialize",
        "ICudaEngine.create_runtime_config",
    ),
    *("IRuntimeConfig", "IRuntimeConfig.create_runtime_cache", "IRuntimeConfig.set_runtime_cache"),
    "ComputeCapability.CURRENT",
    "IBuilderConfig.num_compute_capabilities",
    "IBuilderConfig.set_compute_capability",
}
DESCRIBE_SCRIPT = """
import importlib, json, operator, sys
trt = importlib.import_module(sys.argv[1])
docstrings = {"version": trt.__version__}
for name in sys.argv[2:]:
    try:
        docstrings[name] = operator.attrgetter(name)(trt).__doc__ or ""
    except AttributeError:
        pass
print(json.dumps(docstrings))
"""


def list_public_members(namespace, prefix=""):
    """Each public name below `namespace`, with its object."""
    members = dict(getattr(namespace, "__members__", None) or vars(namespace))
    for name, member in members.items():
        is_defined_here = prefix or getattr(member, "__module__", None) == "simulated_tensorrt"
        if is_defined_here and (name == "__init__" or not name.startswith("_")):
            yield prefix + name, member
            if inspect.isclass(member):
                yield from list_public_members(member, f"{prefix}{name}.")


def build_stub_libraries(bindings, output_directory):
    """Libraries with the symbols that the bindings link to, and no code behind them."""
    module = bindings / "tensorrt_bindings" / "tensorrt.so"
    undefined = subprocess.check_output(["nm", "-D", "-u", module], text=True)
    source = "".join(
        f"void {name}() {{}}" for name in re.findall(r"U ((?:create|get|init)\w+)$", undefined, re.M)
    )
    for name in re.findall(r"\[(libnv.+)\]", subprocess.check_output(["readelf", "-d", module], text=True)):
        subprocess.run(
            ["gcc", "-shared", "-x", "c", "-", "-o", output_directory / name],
            input=source.encode(),
            check=True,
        )
    return {"PYTHONPATH": str(bindings), "LD_LIBRARY_PATH": str(output_directory)}


@pytest.mark.parametrize("release", ["10.3", "11", "rtx"])
def test_simulated_names_and_signatures_exist_in_real_bindings(trt, require_dependency, tmp_path, release):
    names, python, module, environment = dict(list_public_members(trt)), sys.executable, "tensorrt_rtx", {}
    assert len(names) > 40
    if release == "rtx":
        require_dependency(importlib.util.find_spec(module), module)
    else:
        bindings, python, module = BINDINGS / release[:2], BINDINGS / "python", "tensorrt_bindings"
        require_dependency(bindings.is_dir(), "the bindings from tests/cuda/fetch_bindings.sh")
        environment = build_stub_libraries(bindings, tmp_path)
        names = {name: member for name, member in names.items() if name not in RTX_ONLY_NAMES}
    command = [python, "-c", DESCRIBE_SCRIPT, module, *names]
    real = json.loads(subprocess.check_output(command, env=os.environ | environment))
    assert release == "rtx" or real["version"].startswith(release)
    assert not names.keys() - real.keys()
    for name, member in names.items():
        is_constructed_by_sdk = name.split(".")[0] in ("Builder", "OnnxParser", "Runtime")
        if inspect.isfunction(member) and "." in name and (is_constructed_by_sdk or "__init__" not in name):
            parameters = list(inspect.signature(member).parameters)
            if release != "rtx" and name == "ICudaEngine.create_execution_context":
                parameters.remove("runtime_config")
            overloads = re.findall(rf"{member.__name__}\((self: .*)\) ->", real[name])
            overloads = [re.split(r", (?=\w+: )", overload) for overload in overloads]
            assert any(
                [each.split(":")[0] for each in overload[: len(parameters)]] == parameters
                and all(" = " in each for each in overload[len(parameters) :])
                for overload in overloads
            ), (name, overloads)
