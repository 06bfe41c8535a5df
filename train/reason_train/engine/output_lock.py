"""Mutual exclusion of training commands that have the same output directory."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from reason_sdk._utils.files import StrPath, hold_lock_file
from reason_sdk.errors import InputError
from reason_train.engine.distributed import get_rank

Function = TypeVar("Function", bound=Callable[..., Any])


def lock_output_directory(function: Function) -> Function:
    """Decorate a function of (table, output_directory, ...). Rank 0 holds the lock for all ranks."""

    @functools.wraps(function)
    def call_with_lock(table: StrPath, output_directory: StrPath, *arguments: Any, **options: Any) -> Any:
        if get_rank() != 0:
            return function(table, output_directory, *arguments, **options)
        path = Path(output_directory).resolve()
        with hold_lock_file(path.parent / f".{path.name}.lock") as lock_state:
            if lock_state == "busy":
                raise InputError(
                    f"Another training command is writing to {output_directory}. "
                    "Wait for it to finish, or choose another directory."
                )
            return function(table, output_directory, *arguments, **options)

    return cast(Function, call_with_lock)
