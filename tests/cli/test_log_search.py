import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.project_fixture import BLOCKING_STEP
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.queries.log_search import find_lines, search_logs


@pytest.mark.both_stores
def test_grep_searches_files_and_the_store(project):
    project.write(
        {
            "small": {"period": "day", "retries": 1, "run": 'echo abc; echo "a.c $TG_ATTEMPT"; test $TG_ATTEMPT = 2'},
            "large": {"period": "day", "run": r"seq 5000; printf 'a.c \033[2J'"},
        }
    )
    project.run("rerun", "--all", "--from", "20260301", "--to", "20260302")
    assert {path.parts[-3] for path in project.directory.glob(".tidegate/logs/*/*/*.log")} == {"large"}
    matches = project.run_json("logs", "small", "large", "--grep", "a.c", "--from", "2026-03-02")
    assert [(match["job"], match["instance"], match["line_number"], match["text"]) for match in matches] == [
        ("small", "20260302", 2, "a.c 1"),
        ("small", "20260302", 2, "a.c 2"),
        ("large", "20260302", 5001, "a.c \x1b[2J"),
    ]
    assert project.run("logs", "large", "20260301", "--grep", "a.c").stdout == (
        "large 20260301 1-main-1:5001: a.c \\x1b[2J\n"
    )
    result = project.run("logs", "--all", "--grep", "a.c", "--limit", 2)
    assert (len(result.stdout.splitlines()), "raise --limit" in result.stderr) == (2, True)
    assert "no match in the logs of 6 attempts" in project.run("logs", "*", "--grep", "absent").stderr


def test_grep_finds_the_log_of_an_attempt_that_ends_during_the_search(project):
    project.write({"job": {"period": "day", "run": f"echo needle; {BLOCKING_STEP}"}})
    process = project.spawn_command("run", "job", "20260301")
    project.wait_for_blocking_step()
    with project.open_api() as api, api.project.open_snapshot() as snapshot:
        assert [attempt.state for attempt in snapshot.reader.read_attempts("job", 0, 2**40)] == ["running"]
        project.create_file("go")
        assert process.wait(60) == 0
        result = search_logs(api.project, snapshot, ["job"], Selection(), "needle", None, 10)
    assert [match.text for match in result.matches] == ["needle"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["job", "--grep", ""], "one line of text"),
        (["job", "--grep", "x", "--follow"], "does not follow"),
        (["job", "--grep", "x", "--step", "other"], "no selected job has a step"),
        (["job", "--from", "today"], "need --grep"),
        (["job"], "Missing argument 'ID'"),
    ],
)
def test_bad_input_is_refused(project, arguments, message):
    assert message in project.write({"job": {"period": "day", "run": "true"}}).run("logs", *arguments, code=2).stderr


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([b"a", b"b", b"ab", b"\n", b"x" * 700]), max_size=20), st.integers(1, 3000))
def test_matches_do_not_depend_on_the_chunks(parts, size):
    log = b"".join(parts)
    matches = list(find_lines([log[start : start + size] for start in range(0, len(log), size)], b"ab"))
    assert [number for number, _ in matches] == [
        number for number, line in enumerate(log.split(b"\n"), 1) if b"ab" in line
    ]
    assert all("ab" in text and len(text) <= 2004 for _, text in matches)
