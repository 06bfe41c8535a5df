"""int8 runs only where the processor adds its products exactly."""

import platform
from pathlib import Path

import msgspec
import pytest

from reason_sdk.backends.openvino import backend, processor
from reason_sdk.errors import DeviceError
from reason_sdk.model.manifest import Variant


def test_7_bit_weights_are_exact_on_any_processor():
    assert processor.has_exact_int8_accumulation(processor.PORTABLE_WEIGHT_BITS)


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="reads x86 flags")
def test_8_bit_weights_are_exact_only_with_vnni():
    assert processor.has_exact_int8_accumulation(8) == ("vnni" in Path("/proc/cpuinfo").read_text())


def test_format_1_int8_is_refused_where_sums_saturate(monkeypatch):
    monkeypatch.setattr(processor, "has_exact_int8_accumulation", lambda weight_bits: False)
    stored = {"device": "cpu", "precision": "int8", "segmenter": "a", "rld": "b", "sup": "c"}
    weight_bits = msgspec.convert(stored, Variant).int8_weight_bits
    with pytest.raises(DeviceError, match="lacks the instructions for int8 with 8-bit weights"):
        backend.OpenVinoBackend({}, 0.5, "int8", None, int8_weight_bits=weight_bits)


def test_7_bit_weights_are_accepted_without_a_probe(monkeypatch):
    probes = []
    monkeypatch.setattr(processor, "has_exact_int8_accumulation", probes.append)
    processor.check_precision_supported("int8", 7)
    assert probes == []
