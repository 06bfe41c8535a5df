"""A deadline for a pynetdicom operation, whose own timeouts cannot interrupt a partly transferred PDU."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pynetdicom.events import Event
    from pynetdicom.transport import AssociationSocket


class ConnectionDeadline:
    """Shuts an association's socket down when an operation takes longer than `timeout_s`."""

    def __init__(self, timeout_s: float) -> None:
        self.has_expired = False
        self._timeout_s = timeout_s
        self._transport: AssociationSocket | None = None

    def attach(self, event: Event) -> None:
        """Handle an event of the association, to obtain its socket."""
        self._transport = event.assoc.dul.socket
        if self.has_expired:
            self._expire()

    @contextmanager
    def enforce(self) -> Iterator[None]:
        """Apply the deadline to one operation. An interrupt ends the connection at once."""
        timer = threading.Timer(self._timeout_s, self._expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self._expire()
            raise
        finally:
            timer.cancel()

    def _expire(self) -> None:
        self.has_expired = True
        if self._transport and (connection := self._transport.socket):
            # Not SSLSocket.shutdown, after which another thread's write would be unencrypted.
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
