import stat

import pytest

from tidegate import InputError
from tidegate.scheduler.operations import dependency_editor
from tidegate.scheduler.operations.dependency_entries import Upstream

FILE_PREFIX = """\
# Zoë's jobs
defaults: {run:   'true'}
jobs:
  a: { cron: "5 * * * *" }   # spaced
  b: {cron: "6 * * * *"}
"""
FILE_SUFFIX = "\n  # the last\n  z: {period: day}\n"
A, B = Upstream("a"), Upstream("b")
MORNING = Upstream("a", "-1d", ["06", "07", "08", "11"])
MORNING_YAML = "{job: a, over: -1d, hours: [6..8, 11]}"


def format_daily_job(lines):
    return "  daily:\n    cron: 0 2 * * *  # at night\n" + "".join(f"    {line}\n" for line in lines)


def get_version(tidegate):
    with tidegate.project.open_snapshot() as snapshot:
        return dependency_editor.read_dependencies(tidegate.project, snapshot, "daily").version


def save_upstreams(project, *upstreams):
    with project.open_api() as tidegate:
        return dependency_editor.save_edit(tidegate.project, "daily", upstreams, get_version(tidegate), "someone")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "upstreams", "after"),
    [
        (["depends_on: [ a,b ]  # both"], [MORNING, B], [f"depends_on: [ {MORNING_YAML},b ]  # both"]),
        (["depends_on: [a]  # one"], [A, B], ["depends_on: [a, b]  # one"]),
        (["depends_on: a"], [MORNING], [f"depends_on: {MORNING_YAML}"]),
        (["depends_on: a"], [], ["depends_on: []"]),
        (["depends_on:", "retries: 1"], [A], ["depends_on: [a]", "retries: 1"]),
        (["retries: 1"], [A, B], ["depends_on: [a, b]", "retries: 1"]),
        (["depends_on:", "  job: a", "  over: -1d"], [A, B], ["depends_on: [a, b]"]),
        (
            ["depends_on:", "- a  # one", "# then", "- b"],
            [MORNING, B],
            ["depends_on:", f"- {MORNING_YAML}  # one", "# then", "- b"],
        ),
        (["depends_on:", "  - a  # one", "  # then", "  - b"], [B], ["depends_on:", "  # then", "  - b"]),
        (["depends_on:", "  - a  # one"], [B, Upstream("z")], ["depends_on:", "  - b", "  - z"]),
        (["depends_on:", "  - a", "retries: 1"], [], ["depends_on: []", "retries: 1"]),
        (["depends_on:", f"  - {MORNING_YAML}"], [A, B], ["depends_on:", "  - a", "  - b"]),
        (
            ["depends_on:", "  - job: 'a'  # hourly", "    need: any", "    max_wait: 90m  # generous", "  - b"],
            [Upstream("a", weekdays=["mon", "tue", "wed"], days=["1", "last"], max_wait="1h30m"), B],
            [
                "depends_on:",
                "  - job: 'a'  # hourly",
                "    max_wait: 90m  # generous",
                "    days: [1, last]",
                "    weekdays: [mon..wed]",
                "  - b",
            ],
        ),
        (
            ["depends_on: [{command: 'test -e x, y', poll: 5s}, a, {file: 'in/{{ instance }}'}]"],
            [B],
            ["depends_on: [{command: 'test -e x, y', poll: 5s}, {file: 'in/{{ instance }}'}, b]"],
        ),
        (
            ["depends_on:", "  - command: |", "      true"],
            [A],
            ["depends_on:", "  - command: |", "      true", "  - a"],
        ),
    ],
)
def test_only_the_entries_that_change_are_rewritten(project, newline, before, upstreams, after):
    project.path.write_text(FILE_PREFIX + format_daily_job(before) + FILE_SUFFIX, newline=newline)
    save_upstreams(project, *upstreams)
    assert project.path.read_bytes().decode() == (FILE_PREFIX + format_daily_job(after) + FILE_SUFFIX).replace(
        "\n", newline
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  daily: {period: day}", "  daily: {period: day, depends_on: [b]}"),
        ("  daily: {depends_on: [a], period: day}", "  daily: {depends_on: [b], period: day}"),
        ("  daily:\n    period: day", "  daily:\n    period: day\n    depends_on: [b]"),
        (
            "  c: &base {period: day, depends_on: [a, {file: x}]}\n  daily:\n    <<: *base\n",
            "  c: &base {period: day, depends_on: [a, {file: x}]}\n"
            "  daily:\n    depends_on: [{file: x}, b]\n    <<: *base\n",
        ),
    ],
)
@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
def test_flow_style_and_merged_jobs_are_edited(project, byte_order_mark, before, after):
    project.write(byte_order_mark + FILE_PREFIX + before)
    save_upstreams(project, B)
    assert project.path.read_text() == byte_order_mark + FILE_PREFIX + after


def test_an_included_file_keeps_its_link_and_mode_and_the_job_its_defaults(project):
    project.write("include: [more.yaml]\n" + FILE_PREFIX.replace("{run:", "{depends_on: [{file: ready}], run:"))
    target = project.directory / "real.yaml"
    target.write_text("jobs:\n  daily: {period: day}\n")
    target.chmod(0o640)
    (project.directory / "more.yaml").symlink_to(target)
    edit = save_upstreams(project, A)
    assert target.read_text() == "jobs:\n  daily: {period: day, depends_on: [{file: ready}, a]}\n"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert [upcoming.needs[0].instances for upcoming in edit.coming] == [24, 24, 24]
    assert [(line["actor"], line["action"]) for line in project.run_json("audit")] == [("someone", "edit")]


@pytest.mark.parametrize(
    ("jobs", "upstream", "expected_message"),
    [
        (format_daily_job([]), Upstream("daily"), "`check` refuses"),
        (format_daily_job([]) + FILE_SUFFIX, Upstream("z", hours=["5"]), "`check` refuses"),
        (format_daily_job([]), Upstream("a}, {command: touch x"), "there is no job named"),
        (format_daily_job([]), Upstream("a", over="-1d, command: x"), "cannot read"),
        (
            format_daily_job(["depends_on: &shared", "  - a"]) + "  c: {period: day, depends_on: *shared}\n",
            MORNING,
            "by hand",
        ),
        ("  c: {period: day, depends_on: &shared [a]}\n" + format_daily_job(["depends_on: *shared"]), B, "by hand"),
    ],
)
def test_a_rejected_edit_changes_nothing(project, jobs, upstream, expected_message):
    project.write(FILE_PREFIX + jobs)
    with pytest.raises(InputError, match=expected_message):
        save_upstreams(project, upstream)
    assert project.path.read_text() == FILE_PREFIX + jobs


def test_the_api_rejects_a_command_entry_and_an_outdated_version(project, serve):
    project.write(
        FILE_PREFIX.replace('cron: "5 * * * *"', "period: hour").replace('cron: "6 * * * *"', "period: hour")
        + "  daily: {period: day}\n"
    )
    server, path = serve(), "/api/jobs/daily/dependencies"
    version, text = server.get(path)["version"], project.path.read_text()
    assert (
        server.send_request("PUT", path, {"version": version, "upstreams": [{"job": "a", "command": "true"}]}).status
        == 400
    )
    edit = {"version": version, "upstreams": [{"job": "a", "hours": [6]}]}
    assert (
        "+  daily: {period: day, depends_on: [{job: a, hours: [6]}]}"
        in server.send_request("PUT", path, edit | {"dry_run": True}).json["diff"]
    )
    assert project.path.read_text() == text

    project.write(text + "# by hand\n")
    assert server.send_request("PUT", path, edit).status == 409
    assert project.path.read_text() == text + "# by hand\n"
