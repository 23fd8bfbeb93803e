import fcntl
import os
import shutil

import pytest

from tests.dbt.warehouse import DBT_BIN, Warehouse


@pytest.fixture(scope="session")
def parsed_directory(tmp_path_factory):
    """Return the project after one `dbt parse`, which all pytest-xdist workers share."""
    if not (DBT_BIN / "dbt").exists():
        pytest.skip("dbt is not installed: run `make dbt`, which needs python3.11")
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    with (shared_directory / "dbt.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared_directory / "dbt").exists():
            Warehouse.copy_project(shared_directory / "dbt").run_program("dbt", "parse")
    return shared_directory / "dbt"


@pytest.fixture
def warehouse(project, parsed_directory, monkeypatch):
    """Return a parsed copy in `warehouse/`. `./dbt` runs dbt, and appends its arguments to the start log."""
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    shutil.copytree(parsed_directory, project.directory / "warehouse")
    wrapper = project.directory / "dbt"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> ../ledger\nexec "{DBT_BIN}/dbt" "$@"\n')
    wrapper.chmod(0o755)
    return Warehouse(project.directory / "warehouse")


@pytest.fixture
def write_group(project, warehouse):
    """Return a function that writes a jobs file with the group `warehouse`."""

    def write(dbt=None, group=None, jobs=None, **settings):
        options = {"project_directory": "warehouse", "executable": "./dbt"} | (dbt or {})
        groups = {"warehouse": {"cron": "15 3 * * *", "dbt": options} | (group or {})}
        project.write(jobs or {}, groups=groups, **settings)

    return write
