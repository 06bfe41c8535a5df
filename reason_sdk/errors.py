"""The SDK's exception hierarchy."""


class ReasonError(Exception):
    """The base class of the SDK's exceptions. The message names the cause."""


class InputError(ReasonError):
    """An image, table, setting or argument is invalid."""


class ModelError(ReasonError):
    """A model or run directory is missing, corrupt or of an unsupported format version."""


class DeviceError(ReasonError):
    """The requested device or precision is unavailable, or failed during inference."""


class OutputError(ReasonError):
    """A result could not be written or sent."""


class MissingExtraError(ReasonError):
    """A feature requires an optional dependency that is not installed."""
