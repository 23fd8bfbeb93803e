"""A step gives the same files, output and success as its program does without Tidegate."""

import operator
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import takewhile

import psutil
import pytest

from tests.executors.local.differential_programs import PROGRAMS, SHADOWING_PROGRAMS, STATE_MUTATOR
from tests.interpreters import find_oldest_python
from tests.polling import wait_until
from tests.project_fixture import ProjectFixture

INSTANCE = "20260301"
SLOT_COUNT = 4
STEP_TIMEOUT_SECONDS = 60
TRACEBACK_FRAME = re.compile(rb'^  File "(?P<path>[^"]+)", line \d+, in .*\n(?:    .*\n)*', re.MULTILINE)


@dataclass(frozen=True)
class Result:
    succeeded: bool
    output: bytes | None  # None in an expected result matches any output
    files: dict


def write_program_files(project_directory, programs):
    files = {"state_mutator.py": STATE_MUTATOR}
    for program in programs:
        files |= program.project_files
        if program.is_python:
            files[program.module_name.replace(".", "/") + ".py"] = program.source
        elif not program.reference_command:
            files[f"{program.name}.script"] = program.source
    for name, text in files.items():
        path = project_directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)


def create_environment(project_directory, program, run_name):
    output_directory = project_directory / "output" / run_name
    output_directory.mkdir(parents=True)
    return {**program.step_keys.get("env", {}), "OUT": str(output_directory)}


def build_result(project_directory, run_name, succeeded, output):
    """Drop the traceback frames of the caller, `python -c` or the runner, and keep those of the project's files."""
    directory = os.fsencode(project_directory)
    output = TRACEBACK_FRAME.sub(lambda frame: frame[0] if frame["path"].startswith(directory) else b"", output)
    output = output.replace(b"Traceback (most recent call last):\n", b"")
    paths = (project_directory / "output" / run_name).iterdir()
    files = {path.name: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}
    return Result(succeeded, output, files)


def is_session_running(session_id):
    for pid in psutil.pids():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(pid) == session_id and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def run_without_tidegate(project_directory, program, python):
    if program.is_python:
        command = [python, "-c", f"import {program.module_name}; {program.module_name}.main()"]
    elif program.reference_command:
        command = [*program.reference_command, program.source]
    else:
        command = [f"./{program.name}.script"]
    run_name = f"{program.name}-reference"
    with subprocess.Popen(
        command,
        cwd=project_directory,
        env={**os.environ, "PYTHONUNBUFFERED": "1", **create_environment(project_directory, program, run_name)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        output, _ = process.communicate(timeout=STEP_TIMEOUT_SECONDS)
    if program.has_background_process:
        wait_until(lambda: not is_session_running(process.pid))
    return build_result(project_directory, run_name, process.returncode == 0, output)


def build_job(project_directory, program, job_name, after_mutator):
    action = {"call": f"{program.module_name}:main"} if program.is_python else {"run": program.source}
    step_keys = {key: value for key, value in program.step_keys.items() if key != "env"}
    steps = [{"name": "program", **action, **step_keys}]
    if after_mutator:
        steps = [{"name": "mutator", "call": "state_mutator:main"}, steps[0] | {"after": ["mutator"]}]
    if program.has_background_process:
        steps.append({"name": "marker", "run": 'touch "$OUT.ended"', "after": ["program"]})
    environment = create_environment(project_directory, program, job_name)
    return {"period": "day", "priority": 0 if after_mutator else 1, "env": environment, "steps": steps}


def run_with_tidegate(project, jobs, python, broker_url):
    """Run all `jobs` in one request, and return the result of each one's `program` step."""
    defaults = {"timeout": f"{STEP_TIMEOUT_SECONDS}s"} | ({"python": python} if python != sys.executable else {})
    project.write(jobs, slots=SLOT_COUNT, defaults=defaults, **({"broker": broker_url} if broker_url else {}))
    if broker_url:
        worker = project.spawn_command("worker", "--concurrency", SLOT_COUNT)
        wait_until(lambda: "at once" in worker.log.read_text())
    request = project.spawn_command("rerun", *jobs, "--from", INSTANCE, "--to", INSTANCE)
    assert request.wait(timeout=300) in (0, 1), request.log.read_text()
    results = {}
    with project.open_api() as api:
        for job in jobs:
            (status,) = api.status(job)
            output = b"".join(chunk.data for chunk in api.logs(job, INSTANCE, step="program"))
            results[job] = build_result(project.directory, job, status.state == "ok", output)
    return results


def describe_differences(job, expected, actual):
    for name in ("succeeded", "output", "files"):
        expected_value, actual_value = getattr(expected, name), getattr(actual, name)
        if expected_value is not None and expected_value != actual_value:
            texts = repr(expected_value), repr(actual_value)
            common_length = sum(1 for _ in takewhile(bool, map(operator.eq, *texts, strict=False)))
            excerpts = (text[max(0, common_length - 80) : common_length + 300] for text in texts)
            yield "{}: {}\n  expected: {}\n  actual:   {}".format(job, name, *excerpts)


def assert_programs_agree(project, programs, executor, request, mutator_modes):
    python = find_oldest_python() if executor == "oldest_python" else sys.executable
    broker_url = request.getfixturevalue("redis_url") if executor == "worker" else None
    if executor == "oldest_python":
        programs = [program for program in programs if program.is_python]
    write_program_files(project.directory, programs)

    with ThreadPoolExecutor(SLOT_COUNT) as pool:
        references = list(pool.map(lambda program: run_without_tidegate(project.directory, program, python), programs))
    jobs, expected_results = {}, {}
    for program, reference in zip(programs, references, strict=True):
        assert reference.succeeded == program.succeeds, (program.name, reference.output)
        for after_mutator in mutator_modes:
            job = f"{program.name}-after-mutator" if after_mutator else program.name
            jobs[job] = build_job(project.directory, program, job, after_mutator)
            expected_results[job] = replace(reference, **program.documented_difference)

    results = run_with_tidegate(project, jobs, python, broker_url)
    differences = [text for job in jobs for text in describe_differences(job, expected_results[job], results[job])]
    if differences:
        pytest.fail("\n".join([f"{len(differences)} differences in {len(jobs)} jobs", *differences]), pytrace=False)


@pytest.fixture
def project(tmp_path, store):
    with closing(ProjectFixture(tmp_path.resolve())) as project:
        yield project


@pytest.mark.parametrize("executor", ["local", "worker", "oldest_python"])
def test_programs_behave_as_without_tidegate(project, executor, request):
    mutator_modes = (False, True) if executor == "local" else (True,)
    assert_programs_agree(project, PROGRAMS, executor, request, mutator_modes)


@pytest.mark.parametrize("executor", ["local", "oldest_python"])
def test_project_modules_shadow_the_standard_library_as_without_tidegate(project, executor, request):
    assert_programs_agree(project, SHADOWING_PROGRAMS, executor, request, mutator_modes=(False,))
