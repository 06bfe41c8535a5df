"""Live mode: continuous analysis of the frames from a probe."""

from reason_sdk.live.session import LiveSession
from reason_sdk.live.view_history import LiveResult

__all__ = ["LiveResult", "LiveSession"]
