"""Downloads the small RGB sample of a color GPU frame that the Doppler check needs."""

from contextlib import ExitStack

import numpy as np

from reason_sdk.backends.cuda.kernels import launch_kernel
from reason_sdk.backends.cuda.memory import HostDeviceBuffer, TensorSpec
from reason_sdk.core.frames import DeviceFrame, SampleEncoding
from reason_sdk.core.types import Box, Pixels
from reason_sdk.preprocessing.color_sampling import compute_sample_indices, convert_samples_to_rgb
from reason_sdk.preprocessing.doppler_detection import GRID_SIZE


class ColorSampler:
    """Its work follows the view's graph on the same stream. Gray frames therefore pay nothing for it."""

    def __init__(self, resources: ExitStack, stream: int, crop_address: int) -> None:
        """`crop_address` is the device address of the `ReasonCrop` that the graph uploads."""
        self._stream, self._crop_address = stream, crop_address
        self._indices = HostDeviceBuffer(resources, indices=TensorSpec((3, 2, GRID_SIZE), np.int32))
        self._samples = HostDeviceBuffer(resources, samples=TensorSpec((GRID_SIZE, GRID_SIZE, 3), np.uint8))

    def enqueue_sample(self, frame: DeviceFrame, box: Box) -> None:
        """Enqueue the kernel and the download, after `FrameUploader.enqueue_crop_resize` for `frame`."""
        for axis, indices in enumerate(compute_sample_indices(box)):
            for plane_index, plane in enumerate(frame.planes):
                plane_indices = indices * plane.shape[axis] // frame.shape[axis]
                self._indices.host["indices"][plane_index, axis] = plane_indices - plane_indices[0]
        self._indices.upload(self._stream)
        launch_kernel(
            "sample_planes",
            crop=self._crop_address,
            indices=self._indices.device["indices"],
            samples=self._samples.device["samples"],
            size=GRID_SIZE,
            stream=self._stream,
        )
        self._samples.download(self._stream)

    def copy_sample(self, encoding: SampleEncoding) -> Pixels:
        """The sample as RGB, outside pinned memory. The stream must be synchronized first."""
        return convert_samples_to_rgb(self._samples.host["samples"].copy(), encoding)
