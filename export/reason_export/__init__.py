"""Export of a training run to a verified model directory."""

import reason_sdk  # noqa: F401  Disables telemetry before any library loads.
