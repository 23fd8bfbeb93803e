import subprocess
import sys

from tests.test_docs import ROOT, find_code_blocks, normalize_output
from tests.weather import EXAMPLE


def run_demo(directory):
    return subprocess.run([sys.executable, EXAMPLE / "demo.py", directory], capture_output=True, text=True)


def list_example_files():
    return {path: path.stat().st_mtime_ns for path in EXAMPLE.iterdir() if path.name != "__pycache__"}


def test_the_demo_meets_its_expectations_and_does_not_modify_the_example(tmp_path):
    before = list_example_files()
    completed = run_demo(tmp_path / "demo")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "2013-11-03: 72 readings, mean 46.6 F" in completed.stdout
    assert list_example_files() == before
    (documented_output,) = find_code_blocks(ROOT / "README.md", "text")
    *output_lines, _line_with_directory = normalize_output(completed.stdout).splitlines()
    assert output_lines == normalize_output(documented_output).splitlines()[:-1]


def test_the_demo_does_not_write_into_an_existing_directory(tmp_path):
    assert run_demo(tmp_path).returncode == 1
    assert not list(tmp_path.iterdir())
