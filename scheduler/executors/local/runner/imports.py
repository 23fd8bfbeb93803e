"""The import hooks of a call host: the project's own modules, and `logging`."""

from __future__ import annotations

import _imp
import marshal
import os
import sys
import time

from .log_writer import create_private_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib import machinery
    from types import CodeType, ModuleType
    from typing import Any

    FileVersion = tuple[int, int, int] | None
else:
    import _frozen_importlib_external as machinery  # `importlib` would import `warnings`

_TIMESTAMP_RESOLUTION_NS = 10_000_000


class ProjectLoader(machinery.SourceFileLoader):
    """Loads a module that is not installed, with bytecode that is cached by the hash of its source.

    Python's own cache compares size and whole seconds, so it misses a quick edit of the same length.
    """

    cache_directory = ""
    loaded_names: set[str] = set()  # noqa: RUF012 (includes the modules whose import failed)
    loaded_versions: dict[str, FileVersion] | None = None  # by path; recorded only in a host that is reused

    def get_code(self, fullname: str) -> CodeType:
        """Return the code object for the current content of the module's file."""
        self.loaded_names.add(fullname)
        if self.loaded_versions is not None:
            self.loaded_versions[self.path] = _read_stable_version(self.path)
        source = self.get_data(self.path)
        source_hash = _imp.source_hash(sys.flags.optimize, os.fsencode(self.path) + source)
        cache_path = f"{self.cache_directory}/{fullname}.{sys.implementation.cache_tag}.{sys.hexversion:x}"
        try:
            cached = self.get_data(cache_path)
            if cached.startswith(source_hash):
                return marshal.loads(cached[len(source_hash) :])  # type: ignore[no-any-return]
        except (OSError, EOFError, ValueError):
            pass
        code = self.source_to_code(source, self.path)
        try:
            temporary_path = f"{cache_path}.{os.getpid()}"
            state_directory = os.fsencode(os.path.dirname(self.cache_directory))
            with open(create_private_file(os.fsencode(temporary_path), os.O_TRUNC, state_directory), "wb") as file:
                file.write(source_hash + marshal.dumps(code))
            os.replace(temporary_path, cache_path)
        except OSError:
            pass
        return code


class LoggingFinder:
    """Lowers the default level of `logging` to INFO when a step imports it.

    It adds no handler to the root logger, because that would disable the step's own `basicConfig`.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> machinery.ModuleSpec | None:
        """Return the standard spec of `logging` with a loader that configures it, and None for any other module."""
        if name != "logging":
            return None
        spec = machinery.PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is machinery.SourceFileLoader:
            spec.loader = _LoggingLoader(name, spec.origin)
        return spec


class _LoggingLoader(machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _enable_info_logging(module)


def install_import_hooks(cache_directory: str) -> None:
    """Install `ProjectLoader` and `LoggingFinder` in this process, for the call hosts that it forks."""
    ProjectLoader.cache_directory = cache_directory
    create_finder = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (ProjectLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    standard_library = os.path.dirname(os.__file__) + os.sep

    def create_project_finder(directory: str) -> Any:
        if (directory + os.sep).startswith(standard_library) or is_site_directory(directory):
            raise ImportError("installed modules use the default finder")
        return create_finder(directory)

    sys.path_hooks.insert(0, create_project_finder)
    sys.path_importer_cache.clear()
    if "logging" in sys.modules:  # imported by a .pth file or by `sitecustomize`
        _enable_info_logging(sys.modules["logging"])
    else:
        sys.meta_path.insert(0, LoggingFinder())


def is_site_directory(directory: str) -> bool:
    """Return whether `directory` holds installed packages, or is inside a directory that does."""
    return "/site-packages" in directory or "/dist-packages" in directory


def read_file_version(path: str) -> FileVersion:
    """Return a value that changes whenever the file is modified or replaced, or None if it is missing."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ctime_ns, stat.st_ino, stat.st_size


def has_modified_file(versions: dict[str, FileVersion]) -> bool:
    """Return whether any path in `versions` now has another version."""
    for path, version in versions.items():
        if read_file_version(path) != version:
            return True
    return False


def _read_stable_version(path: str) -> FileVersion:
    """Wait out the resolution of file times, within which a second edit would leave the version unchanged."""
    version = read_file_version(path)
    if version and abs(time.time_ns() - version[0]) < _TIMESTAMP_RESOLUTION_NS:
        time.sleep(_TIMESTAMP_RESOLUTION_NS / 1e9)
    return version


def _enable_info_logging(logging: ModuleType) -> None:
    logging.root.setLevel(logging.INFO)
    logging.lastResort.setLevel(logging.INFO)
