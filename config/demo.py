"""`make demo`: a tour of the example project, in a copy. It exits at the first unexpected result.

Run with `python config/demo.py [DIRECTORY]`.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests.weather import compute_expected_totals, copy_example, read_outputs  # noqa: E402

TIDEGATE = Path(sys.executable).with_name("tidegate")
READING = "2013-11-03T06:00:00Z,JFK,{},"  # taken in the second of that night's two 1 a.m. hours
HOUR, DAY = "2013110302", "20131104"
RANGE = "--data --from 2013-11-01 --to 2013-11-05"


class Demo:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.readings = directory / "readings.csv"
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("TIDEGATE_")}

    def show_command(self, line: str, exit_code: int = 0) -> str:
        print(f"$ tidegate {line}")
        print(output := self._run_command(line, exit_code), end="")
        return output

    def get_signals(self) -> dict[tuple[str, str], dict]:
        return {(row["job"], row["instance"]): row for row in json.loads(self._run_command("status --json", 0))}

    def find_instances(self, **fields: object) -> list[tuple[str, str]]:
        return [key for key, row in self.get_signals().items() if fields.items() <= row.items()]

    def change_reading(self, old: str, new: str) -> None:
        text = self.readings.read_text()
        assert_condition(READING.format(old) in text, f"a reading of {old}")
        self.readings.write_text(text.replace(READING.format(old), READING.format(new)))

    def _run_command(self, line: str, exit_code: int) -> str:
        completed = subprocess.run(
            [TIDEGATE, *shlex.split(line)],
            cwd=self.directory,
            env={**self._env, "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"},
            capture_output=True,
            encoding="utf-8",
        )
        actual = f"{completed.returncode}:\n{completed.stdout}{completed.stderr}"
        assert_condition(
            completed.returncode == exit_code, f"exit code {exit_code} from `tidegate {line}`, not {actual}"
        )
        return completed.stdout


def print_comment(text: str) -> None:
    print(f"\n# {text}")


def assert_condition(condition: bool, description: str) -> None:
    if not condition:
        sys.exit(f"the demo failed: it expected {description}")


def fail_and_resume(demo: Demo) -> None:
    print("# Roll up five days of weather readings. One reading is bad, so its hour fails and its day waits.")
    demo.change_reading("51.98", "n/a")
    demo.show_command(f"rerun daily {RANGE} --upstream", exit_code=1)
    assert_condition(demo.find_instances(state="failed") == [("hourly", HOUR)], "one failed hour")
    assert_condition(demo.find_instances(state="waiting") == [("daily", DAY)], "one waiting day")
    assert_condition(f"resume hourly {HOUR}" in demo.show_command(f"why daily {DAY}"), "`why` to suggest `resume`")

    print_comment("Fix the reading and resume the hour. Its day follows, with 25 hours, since the clocks went back.")
    demo.change_reading("n/a", "15.98")
    demo.show_command(f"resume hourly {HOUR}")
    assert_condition(len(demo.find_instances(state="ok")) == 5 + 121, "five days and their 121 hours to be OK")


def correct_and_repair(demo: Demo) -> None:
    print_comment("The fix had a typo. Correct it and reload every hour: one result changes, so one day is repaired.")
    demo.change_reading("15.98", "51.98")
    demo.show_command(f"rerun hourly {RANGE}")
    assert_condition(demo.find_instances(stale=True) == [("daily", DAY)], "one stale day")
    assert_condition(
        read_outputs(demo.directory, "days") != compute_expected_totals(demo.readings, "days"),
        "the stale day to be wrong",
    )
    before = demo.get_signals()
    demo.show_command("repair")
    changed = [key for key, row in demo.get_signals().items() if row != before[key]]
    assert_condition(changed == [("daily", DAY)], "no other signal to change")
    assert_condition(not demo.find_instances(stale=True), "nothing to be stale")


def check_totals(demo: Demo) -> None:
    assert_condition(
        read_outputs(demo.directory, "days") == compute_expected_totals(demo.readings, "days"),
        "the days to equal a group-by",
    )
    print_comment("Every day now equals a direct group-by over the file. The repaired one:")
    print((demo.directory / "out/reports/2013-11-03.txt").read_text(), end="")


def main() -> None:
    if sys.argv[1:]:
        directory = Path(sys.argv[1])
        assert_condition(not directory.exists(), f"{directory} not to exist yet")
    else:
        directory = ROOT / "build" / "demo"
        shutil.rmtree(directory, ignore_errors=True)
    copy_example(directory)
    demo = Demo(directory)
    for section in (fail_and_resume, correct_and_repair, check_totals):
        section(demo)
    serve = [os.path.relpath(TIDEGATE), "-c", os.path.relpath(directory / "tidegate.yaml"), "serve"]
    print_comment(f"To see all this on the web page: {shlex.join(serve)}")


if __name__ == "__main__":
    main()
