"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from reason_sdk.errors import MissingExtraError


def import_optional_dependency(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise MissingExtraError with the command that installs `extra`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"The '{extra}' extra is required: module {error.name} is not installed. "
            f'In the SDK\'s source directory, run: pip install ".[{extra}]"'
        ) from error
