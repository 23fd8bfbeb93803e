"""Variants of typed and saved input give the same result as the canonical form, and input over a limit is refused."""

import os
import resource
import unicodedata

import pytest
from freezegun import freeze_time

JOBS = """\
timezone: Europe/Paris
jobs:
  café:
    cron: "0 2 * * *"
    steps:
      - {name: étape, run: 'echo "$TG_JOB $TG_WINDOW_DATE"'}
  日本語:
    cron: "5 * * * *"
    run: "true"
"""
CRONTAB = "CRON_TZ=Europe/Paris\n# nightly\n0 2 * * mon-fri ./report.sh café\n"
TITLE_CODE = "\x1b]0;title\x07"
MEMORY_LIMIT_BYTES = 512 << 20

parametrize_encodings = pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)


def to_nfd(text):
    return unicodedata.normalize("NFD", text)


def list_planned_ranges(project, *arguments):
    return [
        (job["job"], job["first"], job["last"]) for job in project.run_json(*arguments, "--dry-run")["plan"]["jobs"]
    ]


@pytest.fixture
def unicode_project(project):
    return project.write(JOBS)


@pytest.mark.parametrize(
    "typed",
    [
        *("20260303", "2026-03-03", "2026/03/03", "2026.3.3", " 20260303\r", "Yesterday"),
        *("2026-03-03T00:00", "2026-03-02 23:00Z", "2026-03-03T02:00:00+01:00"),
    ],
)
def test_an_instance_is_named_by_its_id_date_boundary_or_fire_time(unicode_project, typed):
    with freeze_time("2026-03-04 12:00"):
        assert list_planned_ranges(unicode_project, "rerun", "café", typed) == [("café", "20260303", "20260303")]


@pytest.mark.parametrize(
    ("start", "end"),
    [("2026030300", "2026030323"), ("2026/03/03", "20260303"), ("YESTERDAY ", " 2026-03-03t23:59")],
)
def test_the_ends_of_a_range_take_any_form(unicode_project, start, end):
    with freeze_time("2026-03-04 12:00"):
        plan = list_planned_ranges(unicode_project, "rerun", "日本語", "--from", start, "--to", end)
    assert plan == [("日本語", "2026030300", "2026030323")]


def test_keywords_take_any_letter_case(unicode_project):
    unicode_project.run("mark", "FAILED", "café", "20260302")
    unicode_project.run("mark", "Ok", "café", "20260303")
    plan = list_planned_ranges(
        unicode_project, "rerun", "café", "--from", "20260301", "--to", "20260303", "--only", "Missing, FAILED"
    )
    assert plan == [("café", "20260301", "20260302")]


@pytest.mark.parametrize("transform", [to_nfd, " {}\r".format])
def test_names_survive_being_pasted(unicode_project, transform):
    unicode_project.run("rerun", transform("café"), "20260303")
    assert (
        unicode_project.run("logs", transform("café"), "20260303", "--step", transform("étape")).stdout
        == "café 2026-03-02\n"
    )
    assert {entry["job"] for entry in unicode_project.run_json("audit", transform("café"))} == {"café"}


def test_columns_align_with_wide_characters(unicode_project):
    unicode_project.run("mark", "ok", "café", "日本語")
    _, narrow, wide = unicode_project.run("status").stdout.splitlines()
    assert narrow.index(" ok") == wide.index(" ok") + len("日本語")


@parametrize_encodings
def test_a_jobs_file_runs_however_it_was_saved(project, encoding, newline):
    (project.directory / "tidegate.yml").write_text(to_nfd(JOBS), encoding, newline=newline)
    project.run("run", "café", "20260303")
    assert project.run("logs", "café", "20260303").stdout == "café 2026-03-02\n"


@parametrize_encodings
def test_a_crontab_imports_however_it_was_saved(project, encoding, newline):
    (project.directory / "saved").write_text(CRONTAB, encoding, newline=newline)
    (project.directory / "clean").write_text(CRONTAB)
    clean = project.run("import-crontab", "clean").stdout
    assert "./report.sh café" in clean
    assert project.run("import-crontab", "saved").stdout == clean


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("rerun", "café", "03/04/2026"), "3 April 2026 (2026-04-03) or 4 March 2026 (2026-03-04)"),
        (("rerun", "café", "--from", "20260301", "--to", "260303"), "may be a day or a month"),
        (("prune", "--before", "270101"), "may be a day or a month"),
        (("worker", "--lease", "30"), "has no unit"),
        (("audit", os.fsdecode(b"caf\xe9")), "did you mean café?"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(unicode_project, arguments, cause):
    assert cause in unicode_project.run(*arguments, code=2).stderr


def test_a_name_cannot_leave_the_logs_directory(project):
    step = {"name": "../../../../escaped", "run": "echo out"}
    project.write({"..": {"period": "day", "run": "echo out"}, "job": {"period": "day", "steps": [step]}})
    for arguments in (("run", ".."), ("run", "job"), ("forget", "..", "--force")):
        project.run(*arguments, code=2)
    assert list(project.directory.iterdir()) == [project.path]


def test_control_codes_are_shown_as_text(project):
    project.write(
        {
            "job": {"period": "day", "run": [TITLE_CODE]},
            "waiter": {"period": "day", "depends_on": [{"file": TITLE_CODE}]},
            TITLE_CODE: {"period": "day", "run": "true"},
        }
    )
    for arguments in (
        ("check",),
        ("run", "job", "20260303"),
        ("show", "job", "20260303"),
        ("why", "job", "20260303"),
        ("why", "waiter", "20260303"),
        ("status", TITLE_CODE),
        ("init", "-c", f"{TITLE_CODE}/"),
    ):
        output = project.run(*arguments, code=None).output
        assert "]0;title" in output and "\x07" not in output, arguments


ALIAS_BOMB = "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
OVERSIZED_INPUTS = {
    "64 MB": ("check", lambda: "#" * (65 << 20)),
    "100,000 jobs": ("check", lambda: "jobs:\n" + "".join(f"  j{n}:\n" for n in range(100_001))),
    "steps": ("check", lambda: f"jobs: {{a: {{period: day, steps: [{'s,' * 100_001}]}}}}"),
    "64 levels": ("check", lambda: "jobs: " + "[" * 1_000_000),
    "aliases expanded": ("check", lambda: f"x-0: &a0 x\n{ALIAS_BOMB}jobs: {{}}"),
    "too large": ("check", lambda: "jobs: {a: {period: day, run: x, env: {A: \"{{ 'x' * 9999999999 }}\"}}}"),
    "1,000,000 instances": ("rerun a --from 1990-01-01", lambda: "jobs: {a: {period: minute, run: x}}"),
    "4 MB": ("import-crontab /dev/zero", str),
}


@pytest.mark.parametrize("limit", OVERSIZED_INPUTS)
def test_a_limit_is_refused_within_little_memory(project, limit):
    line, build_text = OVERSIZED_INPUTS[limit]
    process = project.write(build_text()).spawn_command(*line.split())
    resource.prlimit(process.pid, resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    assert process.wait() == 2
    assert limit in process.log.read_text()
    project.path.unlink()  # pytest keeps its temporary directories


def test_a_written_date_works_in_the_jobs_file_in_options_and_as_an_id(project):
    project.write({"daily": {"cron": "0 2 * * *", "start": "3 Mar 2026", "end": "25.03.2026", "run": "true"}})
    rows = project.run_json("schedule", "daily", "--from", "01/01/2026", "--to", "December 2026")
    assert (rows[0]["instance"], rows[-1]["instance"]) == ("20260303", "20260325")
    project.run("rerun", "daily", "March 4th, 2026")
    assert project.get_states("daily") == {"20260304": "ok"}
