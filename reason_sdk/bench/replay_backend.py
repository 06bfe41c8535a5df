"""Replaces inference with recorded outputs, so that a benchmark can time the host's work alone."""

from collections.abc import Sequence

from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest


class ReplayBackend(Backend):
    """Runs each distinct set of views and boxes on `backend` once, and then returns the same outputs."""

    def __init__(self, backend: Backend, resamples_on_host: bool) -> None:
        """With `resamples_on_host`, every call still computes the network images, as the CPU backend does."""
        super().__init__(backend.name, backend.hardware)
        self._backend, self._resamples_on_host = backend, resamples_on_host
        self._outputs: dict[object, list[InferenceOutput]] = {}

    def _run(self, requests: Sequence[InferenceRequest], segmenter_only: bool) -> list[InferenceOutput]:
        key = (segmenter_only, *((request.view, request.box) for request in requests))
        if key not in self._outputs:
            self._outputs[key] = self._backend.run(requests, segmenter_only=segmenter_only)
        if self._resamples_on_host:
            for request in requests:
                request.create_host_image()
        return self._outputs[key]

    def _release(self) -> None:
        self._outputs = {}
