"""The runner depends on nothing that Tidegate installs, and creates nothing outside an existing state directory."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

from tests.executors.local.project import WAITING_STEPS
from tidegate.scheduler.executors.local import runner


def test_the_runner_imports_only_the_standard_library():
    imported_names = set()
    for path in Path(runner.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported_names.add("." * node.level + (node.module or ""))
    assert "os" in imported_names
    assert {name for name in imported_names if name.partition(".")[0] not in sys.stdlib_module_names} == set()


@pytest.mark.parametrize("step", [WAITING_STEPS[0], {"call": "importer:main"}], ids=["log", "bytecode"])
def test_a_deleted_state_directory_is_not_recreated(project, step):
    project.write_file("late_module.py", "")
    project.write_file("importer.py", "import calls\ndef main():\n    calls.wait_for_go_file()\n    import late_module")
    project.start_attempt(**step)
    project.wait_for_pid()
    shutil.rmtree(project.state_directory)
    project.write_file("go", "")
    assert project.wait_for_result().ending == "ok"
    assert not project.state_directory.exists()


def test_a_deleted_logs_directory_is_recreated(project):
    shutil.rmtree(project.state_directory / "logs")
    assert project.run_successfully(run="echo text") == "text\n"
