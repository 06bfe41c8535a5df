"""Runs FFmpeg and GDCM in one child process, because damaged data can crash or hang either.

A message is two sizes, a JSON header and a binary payload. The child starts at the first request,
serves the whole program, and is replaced after a crash or a timeout.
"""

import atexit
import importlib
import json
import os
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from reason_sdk.errors import InputError
from reason_sdk.inputs.limits import MAX_PIXEL_COUNT

TIMEOUT_S = 20.0
"""The longest time that a decoder may run without progress."""
PROGRESS_PERIOD_S = 1.0
MAX_MEMORY_BYTES = 8 * 2**30
MESSAGE_SIZES = struct.Struct("<QQ")
MAX_REPLY_SIZE = 8 * MAX_PIXEL_COUNT
CHILD_CODE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module.serve_requests()"


class Reply(NamedTuple):
    fields: dict[str, Any]
    array: NDArray[Any] | None = None


Handler = Callable[[dict[str, Any], bytes, Callable[[], None]], Reply]
"""A module-level function of JSON arguments, a payload, and a callback that reports progress."""


class DecoderError(InputError):
    """The decoder crashed, timed out, or raised an exception other than InputError."""


class _Client:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def send_request(
        self, interpreter: str, handler: Handler, arguments: dict[str, Any], payload: bytes
    ) -> Reply:
        request = {"module": handler.__module__, "function": handler.__name__, "arguments": arguments}
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop_process()
                self._process = _start_process(interpreter)
            try:
                return _exchange_messages(self._process, request, payload)
            except BaseException as error:
                if type(error) is not InputError:  # The decoder may be corrupt, or its reply unread.
                    self.stop_process()
                raise

    def stop_process(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def reset_after_fork(self) -> None:
        """Close the inherited pipes. The process belongs to the parent, and must keep running."""
        if self._process is not None:
            for pipe in (self._process.stdin, self._process.stdout):
                cast(IO[bytes], pipe).close()
            self._process.returncode = 0
        self._lock, self._process = threading.Lock(), None


_client = _Client()
atexit.register(_client.stop_process)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_client.reset_after_fork)


def run_in_decoder_process(handler: Handler, arguments: dict[str, Any], payload: bytes = b"") -> Reply:
    """Call `handler` in the child process. Raises InputError if it fails, crashes or times out."""
    interpreter = find_interpreter()
    if interpreter is None:
        raise InputError(
            f"Decoding this format needs a Python interpreter, but sys.executable={sys.executable!r} "
            f"is not one, and sys.exec_prefix={sys.exec_prefix!r} contains none."
        )
    return _client.send_request(interpreter, handler, arguments, payload)


def find_interpreter() -> str | None:
    """The interpreter's path. Where Python is embedded, `sys.executable` can be the host program."""
    if Path(sys.executable or "").name.lower().startswith("python"):
        return sys.executable
    names = ("bin/python{}.{}".format(*sys.version_info), "Scripts/python.exe", "python.exe")
    return next((str(path) for name in names if (path := Path(sys.exec_prefix, name)).is_file()), None)


def _start_process(interpreter: str) -> "subprocess.Popen[bytes]":
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENCV_FFMPEG")}
    return subprocess.Popen(
        [interpreter, "-c", CHILD_CODE, *map(str, sys.path)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # A decoder's messages can quote the file's metadata.
        env=environment | {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"},
        start_new_session=True,  # The terminal's SIGINT is for the host.
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _exchange_messages(process: "subprocess.Popen[bytes]", request: dict[str, Any], payload: bytes) -> Reply:
    request_pipe, reply_pipe = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
    is_sent = False
    while True:
        deadline = time.monotonic() + TIMEOUT_S
        timer = threading.Timer(TIMEOUT_S, process.kill)
        timer.start()
        try:
            if not is_sent:
                _write_message(request_pipe, request, payload)
                is_sent = True
            header, content = _read_message(reply_pipe, MAX_REPLY_SIZE)
        except (EOFError, OSError, ValueError):
            cause = f"made no progress for {TIMEOUT_S:g} s" if time.monotonic() >= deadline else "crashed"
            raise DecoderError(f"The data is damaged or unsupported: the decoder {cause}.") from None
        finally:
            timer.cancel()
        if "input_error" in header:
            raise InputError(header["input_error"])
        if "exception" in header:
            raise DecoderError(
                f"The data is damaged or unsupported: the decoder raised {header['exception']}."
            )
        if "fields" in header:
            array = content.view(header["dtype"]).reshape(header["shape"]) if "shape" in header else None
            return Reply(header["fields"], array)


def _write_message(pipe: IO[bytes], header: dict[str, Any], payload: Any = b"") -> None:
    encoded_header = json.dumps(header).encode()
    prefix = MESSAGE_SIZES.pack(len(encoded_header), len(payload)) + encoded_header
    for remaining in (memoryview(prefix), memoryview(payload)):
        while remaining:
            remaining = remaining[pipe.write(remaining) :]


def _read_message(pipe: IO[bytes], max_size: int = sys.maxsize) -> tuple[dict[str, Any], NDArray[np.uint8]]:
    header_size, payload_size = MESSAGE_SIZES.unpack(_read_exactly(pipe, MESSAGE_SIZES.size).data)
    if header_size + payload_size > max_size:
        raise ValueError(f"The message exceeds max_size={max_size}.")
    return json.loads(_read_exactly(pipe, header_size).tobytes()), _read_exactly(pipe, payload_size)


def _read_exactly(pipe: Any, size: int) -> NDArray[np.uint8]:
    content = np.empty(size, np.uint8)
    remaining = content.data
    while remaining:
        if not (byte_count := pipe.readinto(remaining)):
            raise EOFError
        remaining = remaining[byte_count:]
    return content


def serve_requests() -> None:
    """The child's main loop. It ends when the parent closes the pipe or exits."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would contain patient data.
        with suppress(ValueError):  # The inherited limit is already lower.
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    reply_pipe = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Native libraries print to stdout.
    last_message_time = 0.0

    def report_progress() -> None:
        nonlocal last_message_time
        if time.monotonic() - last_message_time > PROGRESS_PERIOD_S:
            _write_message(reply_pipe, {})
            last_message_time = time.monotonic()

    while True:
        try:
            request, payload = _read_message(sys.stdin.buffer)
        except EOFError:
            return
        last_message_time = time.monotonic()
        try:
            handler = getattr(importlib.import_module(request["module"]), request["function"])
            fields, array = handler(request["arguments"], payload.tobytes(), report_progress)
        except InputError as error:
            _write_message(reply_pipe, {"input_error": str(error)})
        except Exception as error:
            _write_message(reply_pipe, {"exception": type(error).__name__})
        else:
            if array is None:
                _write_message(reply_pipe, {"fields": fields})
            else:
                header = {"fields": fields, "shape": array.shape, "dtype": array.dtype.str}
                _write_message(reply_pipe, header, array.ravel().view(np.uint8))
