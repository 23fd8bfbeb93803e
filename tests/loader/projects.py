"""Small projects on disk, for the loader's tests."""

from pathlib import Path
from textwrap import dedent

from tidegate.scheduler.loader.project_loader import load_definitions

ROOT = Path(__file__).parents[2]
NOW = 1_772_539_200  # 2026-03-03 12:00 UTC


def load_project(directory, main, files=None, now=NOW):
    for name, content in {"tidegate.yaml": main, **(files or {})}.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
    return load_definitions(directory / "tidegate.yaml", now)


def load_valid_project(directory, main, files=None):
    definitions = load_project(directory, main, files)
    assert [str(problem) for problem in definitions.errors] == []
    return definitions


def get_only_error(definitions):
    assert len(definitions.errors) == 1, [str(problem) for problem in definitions.errors]
    return definitions.errors[0]


def list_upstreams(definitions):
    return {name: [rule.job for rule in job.upstreams] for name, job in definitions.jobs.items() if job.upstreams}
