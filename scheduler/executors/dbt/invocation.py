"""Runs one dbt command with its own target and log paths, and returns its `run_results.json`."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from tidegate.scheduler.model.dbt_spec import DbtSpec

_PARSE_CACHE = "partial_parse.msgpack"
# Each is about as large as the project, so a copy for every job would take space quadratic in its size.
_PROJECT_WIDE_FILES = (_PARSE_CACHE, "manifest.json", "semantic_manifest.json", "graph.gpickle", "graph_summary.json")
_PARTIAL_DATA_OPTIONS = ("EMPTY", "SAMPLE")  # with these, dbt reports success without having built the data


class DbtFailure(SystemExit):
    """Fails the attempt with a message, and without a traceback."""


class BatchResults(Struct):
    successful: list[tuple[datetime, datetime]] = []
    failed: list[tuple[datetime, datetime]] = []


class NodeResult(Struct):
    unique_id: str
    status: str
    message: str | None = None
    batch_results: BatchResults | None = None


class _RunResults(Struct):
    results: list[NodeResult]


class Invocation(NamedTuple):
    exit_code: int
    results: dict[str, NodeResult]  # by unique ID


def invoke_dbt(spec: DbtSpec, job: str, command: list[str], selectors: Iterable[str]) -> Invocation:
    """Run `command` on exactly `selectors`, and return its results. Raise DbtFailure if it wrote none."""
    project_directory, shared_directory = resolve_path(spec.project_directory), resolve_path(spec.manifest_path).parent
    if not project_directory.is_dir():
        raise DbtFailure(f"the dbt project_directory {project_directory} does not exist on this machine")
    with ExitStack() as stack:
        lock_fds = [stack.enter_context(_lock_directory(project_directory))] if spec.is_exclusive else []
        target_directory = _create_target_directory(shared_directory / "tidegate" / "jobs" / job, stack)
        lock_fds.append(stack.enter_context(_lock_directory(target_directory)))
        results_file = target_directory / "run_results.json"
        results_file.unlink(missing_ok=True)
        stack.enter_context(_share_parse_cache(shared_directory, target_directory))
        arguments = [
            str(resolve_path(spec.executable)) if os.sep in spec.executable else spec.executable,
            *command,
            *spec.arguments,
            *("--project-dir", str(project_directory)),
            *("--target-path", str(target_directory), "--log-path", str(target_directory), "--write-json"),
            *("--indirect-selection", "empty", "--select", *selectors),
        ]
        print(f"$ {shlex.join(arguments)}", flush=True)
        exit_code = _run_process(arguments, project_directory, _build_env(spec), lock_fds)
        try:
            results = msgspec.json.decode(results_file.read_bytes(), type=_RunResults).results
        except FileNotFoundError:
            raise DbtFailure(f"dbt {command[0]} exited with code {exit_code} and ran nothing; see the log") from None
        except msgspec.DecodeError as error:
            raise DbtFailure(f"dbt exited with code {exit_code}, and {results_file} is invalid: {error}") from None
    return Invocation(exit_code, {result.unique_id: result for result in results})


def resolve_path(path: str) -> Path:
    """Return the absolute form of a path in a `DbtSpec`. The steps run in the jobs file's directory."""
    return Path(os.path.expanduser(path)).absolute()


def _create_target_directory(directory: Path, stack: ExitStack) -> Path:
    """Return `directory`, or a temporary one that `stack` deletes if the project is read-only."""
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidegate-dbt-")))


@contextmanager
def _lock_directory(directory: Path) -> Iterator[int]:
    """Yield a file descriptor that holds an exclusive lock on `directory`."""
    fd = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"waiting for another dbt step that uses {directory}", flush=True)
            fcntl.flock(fd, fcntl.LOCK_EX)
        except OSError as error:  # NFS locks only files that are open for writing
            print(f"cannot lock {directory}: {error.strerror}", flush=True)
        yield fd
    finally:
        os.close(fd)


@contextmanager
def _share_parse_cache(shared_directory: Path, target_directory: Path) -> Iterator[None]:
    """Copy the newest partial parse into `target_directory`, and publish the one that dbt leaves there."""
    shared_cache, own_cache = shared_directory / "tidegate" / _PARSE_CACHE, target_directory / _PARSE_CACHE
    with suppress(OSError, ValueError):  # without a cache, dbt parses everything
        caches = filter(Path.exists, (shared_cache, shared_directory / _PARSE_CACHE))
        shutil.copyfile(max(caches, key=os.path.getmtime), own_cache)
    try:
        yield
        with suppress(OSError):
            own_cache.replace(shared_cache)
    finally:
        for name in _PROJECT_WIDE_FILES:
            (target_directory / name).unlink(missing_ok=True)


def _build_env(spec: DbtSpec) -> dict[str, str]:
    # A full refresh of some windows would drop the rows of all the others, whose signals would stay OK.
    options = (*_PARTIAL_DATA_OPTIONS, *(["FULL_REFRESH"] if spec.is_microbatch else []))
    removed_names = {f"{prefix}{option}" for prefix in ("DBT_", "DBT_ENGINE_") for option in options}
    return {"DBT_USE_COLORS": "false"} | {
        name: value for name, value in os.environ.items() if name not in removed_names
    }


def _run_process(arguments: list[str], cwd: Path, env: dict[str, str], lock_fds: list[int]) -> int:
    """Return the exit code of dbt. On a stop it gets INT instead of TERM, since only INT cancels its queries."""
    try:
        process = subprocess.Popen(
            arguments, cwd=cwd, env=env, pass_fds=lock_fds, process_group=0, preexec_fn=_prepare_signals
        )
    except OSError as error:
        raise DbtFailure(f"cannot run {arguments[0]}: {error.strerror}; set `executable` under `dbt`") from None
    try:
        return process.wait()
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
            process.wait()


def _prepare_signals() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
