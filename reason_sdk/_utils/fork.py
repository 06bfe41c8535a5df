"""Objects that own threads or a GPU context, neither of which a forked child inherits."""

import os
import weakref

from reason_sdk.errors import DeviceError

SPAWN_ADVICE = 'Start processes with multiprocessing.get_context("spawn"), and open an Assessor in each.'

_instances: "weakref.WeakSet[ProcessBound]" = weakref.WeakSet()


class ProcessBound:
    """A base class for an object that works only in the process that created it."""

    _is_inherited = False
    """True in a forked child, which must not take the object's locks or release its resources."""

    def __init__(self) -> None:
        _instances.add(self)

    def _check_process(self) -> None:
        if self._is_inherited:
            raise DeviceError(
                f"An Assessor or LiveSession inherited through fork cannot be used. {SPAWN_ADVICE}"
            )

    def _detach_from_parent(self) -> None:
        """Called in the child after a fork."""
        import ctypes

        self._is_inherited = True
        # Never destroyed, even at exit: native destructors would join threads that exist only in the parent.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


def _detach_instances() -> None:
    for instance in list(_instances):
        instance._detach_from_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_instances)
