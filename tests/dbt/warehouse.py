"""The dbt project in `project/`, over the readings in `config/readings.csv`, and real dbt in its own environment."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DBT_BIN = Path(os.environ.get("DBT_VENV") or ROOT / ".venv-dbt") / "bin"
QUERY_PROGRAM = """
import duckdb, json, sys
print(json.dumps(duckdb.connect("weather.duckdb", read_only=True).sql(sys.argv[1]).fetchall(), default=str))
"""


class Warehouse:
    def __init__(self, directory):
        self.directory = directory
        self.manifest_path = directory / "target" / "manifest.json"

    @classmethod
    def copy_project(cls, directory):
        """Copy the project and the readings to `directory`, and return it unparsed."""
        shutil.copytree(Path(__file__).parent / "project", directory)
        shutil.copy(ROOT / "config" / "readings.csv", directory)
        return cls(directory)

    def run_program(self, name, *arguments):
        """Run a program of dbt's environment in the project, and return its standard output."""
        env = os.environ | {"DO_NOT_TRACK": "1"}
        result = subprocess.run(
            [DBT_BIN / name, *arguments], cwd=self.directory, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def query_rows(self, sql):
        return json.loads(self.run_program("python", "-c", QUERY_PROGRAM, sql))

    def replace_text(self, path, old, new):
        file = self.directory / path
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def read_manifest(self):
        return json.loads(self.manifest_path.read_text())

    def write_manifest(self, manifest):
        self.manifest_path.write_text(json.dumps(manifest))
