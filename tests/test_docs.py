"""The README and the pages in docs/ work as written.

A page's first `yaml` block is its jobs file. The `$` lines of its `console` blocks run in order in an empty directory,
and exit with 0 unless they end in `# exit N`. Commands that a test cannot run belong in `sh` blocks.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tidegate.scheduler.loader.project_loader import load_definitions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {"tidegate", "cat", "echo", "mkdir", "rm", "sed", "touch"}
# These pages use fixed dates, so their documented output must equal the real output.
OUTPUT_IS_EXACT = {
    "tutorial",
    "windows",
    "alerts",
    "calendars",
    "change-a-schedule",
    "failed-night",
    "first-day",
    "move-from-airflow",
    "redo-history",
    "unchanged-results",
}
COMMAND = re.compile(r"^\$ (.*<<'?(\w+)'?\n(?:.*\n)*?\2|(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
NOW = 1_790_000_000

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def find_jobs_files(page):
    return [text for text in find_code_blocks(page, "yaml") if re.search(r"^(jobs|groups):", text, re.MULTILINE)]


def normalize_output(text):
    """Return `text` without the durations and timestamps that differ between runs."""
    text = re.sub(r" (ok|unchanged|blocked) in .*$", " in ...", text, flags=re.MULTILINE)
    text = re.sub(r"about [^;]*;", "about ...;", text)
    return re.sub(r'"at": "[^"]*"', '"at"', text).strip()


def run_in_shell(project, line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path}
    return subprocess.run(["sh", "-ec", line], cwd=project.directory, env=env, input="", capture_output=True, text=True)


def execute_line(project, line):
    """Run a documented command, and return its exit code, standard output and standard error."""
    if line.startswith("tidegate ") and not re.search(r"[|&;<>$\n]", line):
        result = project.run(*shlex.split(line, comments=True)[1:], code=None)  # much quicker than a new process
        return result.exit_code, result.stdout, result.stderr
    completed = run_in_shell(project, line)
    return completed.returncode, completed.stdout, completed.stderr


@parametrize_pages
def test_commands_work_in_order(project, page):
    commands = [
        (line, documented_output)
        for block in find_code_blocks(page, "console")
        for line, _, documented_output in COMMAND.findall(block)
    ]
    if commands and find_jobs_files(page) and not any(line.startswith("tidegate init") for line, _ in commands):
        assert not re.search(r"^(database|broker):", find_jobs_files(page)[0], re.MULTILINE), "it would need a server"
        project.write(find_jobs_files(page)[0])
    for line, documented_output in commands:
        assert line.split()[0] in PROGRAMS and "://" not in line, f"move this to an sh block: {line}"
        assert not re.search(r"tidegate (serve(?!.*--once)|worker)", line), f"this never ends: {line}"
        expected = re.search(r"# exit (\d+)$", line)
        code, output, errors = execute_line(project, line)
        assert code == (int(expected[1]) if expected else 0), f"{line}\n{output}{errors}"
        if documented_output.strip() and page.stem in OUTPUT_IS_EXACT:
            assert normalize_output(output) == normalize_output(documented_output), line


@parametrize_pages
def test_jobs_files_load(project, page):
    for text in find_jobs_files(page) if page.name != "dbt.md" else ():  # tests/dbt loads that one, with a manifest
        assert load_definitions(project.write(text).path, NOW).errors == [], text


@parametrize_pages
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@parametrize_pages
def test_link_anchors_exist(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_the_notice_of_the_first_day(project):
    page = ROOT / "docs" / "first-day.md"
    (notice,) = find_code_blocks(page, "text")
    assert notice in project.write(find_jobs_files(page)[0]).serve_once("2026-03-02 12:30").stderr


def test_the_suggested_commands_for_a_failed_night(project):
    page = ROOT / "docs" / "failed-night.md"
    project.write(find_jobs_files(page)[0]).create_file("credentials")
    lines = re.findall(r"`(tidegate [^`]+)`", page.read_text())
    assert lines
    assert [line for line in lines if execute_line(project, line)[0]] == []


def test_the_python_examples(project):
    page = ROOT / "docs" / "python-api.md"
    step, script = find_code_blocks(page, "python")
    (project.directory / "reports.py").write_text(step)
    with chdir(project.write(find_jobs_files(page)[0]).directory):
        exec(script, {})
    assert set(project.get_states("report").values()) == {"ok"}


def test_the_move_from_cron(project):
    page = ROOT / "docs" / "move-from-cron.md"
    (project.directory / "crontab.txt").write_text(find_code_blocks(page, "crontab")[0])
    listing, *rest = find_code_blocks(page, "sh")[0].splitlines()
    assert listing == "crontab -l > crontab.txt"
    assert run_in_shell(project, "\n".join(rest)).stdout == "2 jobs, no errors\n"
