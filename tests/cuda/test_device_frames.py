"""GPU arrays as sources: the CUDA array interface, DLPack, and synchronization with their producer."""

import threading

import cv2
import numpy as np
import pytest

from reason_sdk import Assessor, Cause, LiveSession, read_scan
from reason_sdk._utils.cuda_driver import Event, call_driver, create_stream
from reason_sdk.diagnostics.frame_encoding import encode_frame
from reason_sdk.diagnostics.synthetic_inputs import enter_host_context, upload_array
from reason_sdk.errors import DeviceError, InputError
from reason_sdk.inputs.frame_format import PIXEL_FORMATS
from reason_sdk.inputs.table import read_table
from reason_sdk.model.bundle import DEMO_EXAM_TABLE

SCANS = {view: read_table(DEMO_EXAM_TABLE)[0].read_scan(view) for view in ("rld", "sup")}
PIXELS = SCANS["rld"].frames[0]


@pytest.fixture
def assessor(trt, minimal_model_directory):
    with Assessor(minimal_model_directory, "cuda", "fp32") as assessor:
        yield assessor


@pytest.fixture
def resources(gpu):
    with enter_host_context(separate=False) as resources:
        yield resources


class CupyLikeArray:
    """Reports the producer's stream only to the producer's thread, as CuPy reports the current stream."""

    def __init__(self, array):
        self._interface, self._thread = array.__cuda_array_interface__, threading.current_thread()

    @property
    def __cuda_array_interface__(self):
        return self._interface | ({} if threading.current_thread() is self._thread else {"stream": 1})


class DlpackArray:
    """Exports NumPy's capsule for the simulated device's memory, and orders the consumer's stream."""

    def __init__(self, view, stream):
        self._view, self._stream = view, stream

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None):
        event = Event(self._stream)
        call_driver("cuStreamWaitEvent", stream, int(event), 0)
        return self._view.__dlpack__()


def test_live_mode_waits_for_the_stream_of_the_pushing_thread(assessor, resources):
    array = CupyLikeArray(upload_array(resources, PIXELS, create_stream(resources)))
    with LiveSession(assessor) as session:
        session.push(array, 0.0, "rld", copy=False)
        session.wait()
        actual = session.latest().analysis
    np.testing.assert_array_equal(actual.image, assessor.analyze(PIXELS, "rld").image)
    assert actual.image.any()


@pytest.mark.parametrize("also_has_interface", [False, True])
def test_dlpack_array_is_read_with_its_strides_after_its_stream(
    assessor, resources, simulated_gpu, also_has_interface
):
    stream = create_stream(resources)
    interface = upload_array(resources, PIXELS, stream, reports_stream=False).__cuda_array_interface__
    array = DlpackArray(
        simulated_gpu.wrap_address(interface["data"][0], PIXELS.shape, np.uint8)[2:, ::-1], stream
    )
    if also_has_interface:  # Like a PyTorch tensor, whose interface reports no stream.
        array.__cuda_array_interface__ = interface
    np.testing.assert_array_equal(
        assessor.analyze(array, "rld").image, assessor.analyze(PIXELS[2:, ::-1], "rld").image
    )


def test_dlpack_array_of_another_type_is_rejected(resources):
    with pytest.raises(InputError, match="uint8, but is float32"):
        read_scan(DlpackArray(np.zeros((32, 32), np.float32), 1))


def test_pair_with_known_scan_areas_costs_one_synchronization(assessor, gpu, resources):
    expected = assessor.assess(rld=PIXELS, sup=SCANS["sup"].frames[0])
    gpu.calls.clear()
    scans = {
        view: read_scan(
            upload_array(resources, scan.frames[0], 1), scan_area=getattr(expected, view).scan_area
        )
        for view, scan in SCANS.items()
    }
    assert assessor.assess(**scans).to_dict() == expected.to_dict()
    assert gpu.calls["cuStreamSynchronize"] == 1


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
def test_pixel_format_matches_the_host_with_one_graph_and_synchronization(
    assessor, gpu, resources, simulated_gpu, pixel_format
):
    scan_area = assessor.analyze(PIXELS, "rld").scan_area
    x0, y0, x1, y1 = scan_area.box
    b_mode = np.dstack([PIXELS] * 3)
    flow = cv2.circle(b_mode.copy(), ((x0 + x1) // 2, (y0 + y1) // 2), 30, (220, 30, 20), -1)
    options = {"pixel_format": pixel_format, "orientation": "rotate_90_clockwise"}
    stored = {"rld": encode_frame(b_mode, **options), "sup": encode_frame(flow, **options)}
    expected = assessor.assess(
        **{view: read_scan(stored[view], scan_area=scan_area, **options) for view in stored}
    )
    arrays = {view: upload_array(resources, stored[view], 1) for view in stored}
    gpu.calls.clear()
    actual = assessor.assess(
        **{view: read_scan(arrays[view], scan_area=scan_area, **options) for view in stored}
    )
    assert (gpu.calls["cuStreamSynchronize"], gpu.calls["cuGraphLaunch"]) == (1, 2)
    assert not any(gpu.calls[name] for name in simulated_gpu.ALLOCATION_FUNCTIONS)
    assert actual.to_dict() == expected.to_dict()
    has_doppler = [
        Cause.COLOUR_DOPPLER in [reason.cause for reason in view.reasons] for view in (actual.rld, actual.sup)
    ]
    assert has_doppler == [False, pixel_format != "gray"]
    detected = assessor.analyze(read_scan(arrays["rld"], **options), "rld")
    assert (
        detected.scan_area.box == assessor.analyze(read_scan(stored["rld"], **options), "rld").scan_area.box
    )


def test_gray_frame_after_a_doppler_frame_has_no_color_sample(assessor, resources):
    red = np.dstack([PIXELS, PIXELS // 8, PIXELS // 8])
    scan_area = assessor.analyze(PIXELS, "rld").scan_area
    scan = read_scan(
        upload_array(resources, red.transpose(2, 0, 1).copy(), 1), axes="CYX", scan_area=scan_area
    )
    assert [reason.cause for reason in assessor.analyze(scan, "rld").reasons] == [Cause.COLOUR_DOPPLER]
    with pytest.raises(InputError, match="only by Assessor"):
        scan.has_color_doppler(0, scan_area)
    assert assessor.analyze(upload_array(resources, PIXELS, 1), "rld").logits is not None


def test_live_mode_takes_a_flat_gpu_buffer(assessor, resources):
    array = upload_array(resources, encode_frame(np.dstack([PIXELS] * 3), "bgra").ravel(), 1)
    with LiveSession(assessor) as session:
        with pytest.raises(InputError, match="The buffer has"):
            session.push(
                array, 0.0, "rld", copy=False, pixel_format="bgra", shape=PIXELS.shape, row_pitch=10**5
            )
        session.push(array, 0.0, "rld", copy=False, pixel_format="bgra", shape=PIXELS.shape)
        session.wait()
        np.testing.assert_array_equal(session.latest().analysis.image, assessor.analyze(PIXELS, "rld").image)


def test_blank_frame_with_a_known_scan_area_has_no_logits(assessor, resources):
    scan_area = assessor.analyze(PIXELS, "rld").scan_area
    result = assessor.analyze(read_scan(upload_array(resources, PIXELS * 0, 1), scan_area=scan_area), "rld")
    assert ([reason.cause for reason in result.reasons], result.logits) == ([Cause.BLANK], None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"typestr": "<f4"}, "uint8"),
        ({"typestr": ">u2"}, "little-endian"),
        ({"typestr": "<u2"}, "needs bit_depth"),
        ({"shape": (5, 60, 80)}, "one frame"),
        ({"shape": (8, 8)}, "16"),
        ({"mask": object()}, "Masked"),
        ({"stream": 0}, "stream=0"),
        ({"strides": (1,)}, "number of strides"),
        ({"data": (0, False)}, "null pointer"),
        ({"data": (PIXELS.ctypes.data, False)}, "does not point to GPU memory"),
    ],
)
def test_invalid_interface_is_rejected(resources, change, message):
    array = upload_array(resources, PIXELS, 1)
    array.__cuda_array_interface__.update(change)
    with pytest.raises(InputError, match=message):
        read_scan(array)


def test_device_index_selects_the_gpu(trt, gpu, minimal_model_directory):
    with pytest.raises(DeviceError, match="device_index=1 is out of range"):
        Assessor(minimal_model_directory, "cuda", device_index=1)
    gpu.device_count = 2
    with Assessor(minimal_model_directory, "cuda", device_index=1) as assessor:
        assert gpu.requested_devices == {1}
        with enter_host_context(False, 1) as resources:
            array = upload_array(resources, PIXELS, 1)
            with pytest.raises(InputError, match="is on GPU 0, but this Assessor has device_index=1"):
                assessor.analyze(array, "rld")
            gpu.find_allocation(array.__cuda_array_interface__["data"][0]).ordinal = 1
            assert assessor.analyze(array, "rld").image.any()
