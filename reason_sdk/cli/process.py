"""A command's termination signals and standard streams."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TextIO

from reason_sdk.errors import OutputError

TERMINATION_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Terminated(KeyboardInterrupt):
    """The process received one of TERMINATION_SIGNALS."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = signal.Signals(signal_number)


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise Terminated for a signal whose default action would skip the removal of temporary files."""
    is_terminating = False

    def handle_signal(signal_number: int, frame: object) -> None:
        nonlocal is_terminating
        if not is_terminating:  # A repeated signal must not interrupt the cleanup.
            is_terminating = True
            raise Terminated(signal_number)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for signal_number in TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) is signal.SIG_DFL:  # nohup ignores SIGHUP.
                    handlers.callback(signal.signal, signal_number, signal.SIG_DFL)
                    signal.signal(signal_number, handle_signal)
        yield


class _CheckedOutput:
    """A proxy for standard output whose failed writes raise OutputError."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._wrap_errors():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._wrap_errors():
            self._stream.flush()

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            discard_output(self._stream)
            raise OutputError(f"Cannot write to standard output: {error.strerror}") from error


def discard_output(stream: TextIO) -> None:
    """Redirect a failed stream to the null device, so that the flush at interpreter exit succeeds."""
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


def suppress_full_disk_tracebacks() -> None:
    """TensorBoard's writer thread passes its error to the main thread, and prints a traceback as well."""
    default_hook = threading.__excepthook__

    def report_exception(arguments: threading.ExceptHookArgs) -> None:
        if getattr(arguments.exc_value, "errno", None) not in FULL_DISK_ERRNOS:
            default_hook(arguments)

    if threading.excepthook is default_hook:
        threading.excepthook = report_exception


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Raise OutputError if standard output is closed or cannot be written. Standard error may be closed."""
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise OutputError(f"Cannot write to standard output: it is closed. Redirect it to {os.devnull}.")
    with redirect_stdout(_CheckedOutput(sys.stdout)) as output:
        try:
            yield
        finally:
            output.flush()
