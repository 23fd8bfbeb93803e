"""Skipping Python's finalization when it would have no effect.

Finalization writes to every object that a call host shares with its supervisor. Copying those pages costs more than
the fork, the import and the call of a small module together.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys

from .imports import ProjectLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from weakref import ReferenceType
else:
    from _weakref import ReferenceType  # `weakref` is not loaded at startup

_MODULES_WITH_EXIT_WORK = frozenset({"atexit", "threading", "_ctypes"})


class FinalizationCheck:
    """Created in the supervisor. It freezes the existing objects, so that a host sees only those of its step."""

    def __init__(self) -> None:
        self._module_count = len(sys.modules)
        self._has_startup_exit_work = not _MODULES_WITH_EXIT_WORK.isdisjoint(sys.modules)  # through a .pth file
        gc.freeze()

    def exit_if_nothing_to_finalize(self, exit_code: int) -> None:
        """Exit at once, unless there may be a thread, an exit handler, a finalizer or a buffer. Otherwise return.

        Any imported module other than the project's own source files may have registered such work.
        """
        project_module_count = sum(name in sys.modules for name in ProjectLoader.loaded_names)
        has_other_modules = len(sys.modules) != self._module_count + project_module_count
        if has_other_modules or self._has_startup_exit_work or _thread._count():
            return
        for tracked_object in gc.get_objects():
            # Open files and suspended generators have `__del__` too.
            if hasattr(type(tracked_object), "__del__") or (
                issubclass(type(tracked_object), ReferenceType) and tracked_object.__callback__
            ):
                return
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except Exception:
            return
        os._exit(exit_code)
