"""The `user` commands, and the actor and the reason in the audit trail."""

import pytest

JOBS = {
    "daily": {"period": "day", "run": "test -e fixed"},
    "feed": {"period": "day", "external": True},
    "report": {"cron": "0 2 * * *", "depends_on": ["feed"], "run": "true"},
}


@pytest.mark.both_stores
@pytest.mark.both_transports
def test_users_are_added_listed_and_removed(project):
    assert project.write(JOBS).run_json("user", "list") == []
    added = project.run_json("user", "add", "bob", "--role", "operator")
    assert added == {"user": "bob", "role": "operator", "token": added["token"]}
    project.run("user", "add", "alice@example.com")
    roles = {entry["user"]: entry["role"] for entry in project.run_json("user", "list")}
    assert roles == {"alice@example.com": "viewer", "bob": "operator"}
    stored_bytes = b"".join(file.read_bytes() for file in project.directory.rglob("*") if file.is_file())
    assert added["token"].encode() not in stored_bytes
    for name, expected_message in (("bob", "exists"), ("a b", "not a user name"), ("Scheduler", "reserved")):
        assert expected_message in project.run("user", "add", name, code=2).stderr
    project.run("user", "remove", "bob")
    assert "no user named" in project.run("user", "remove", "bob", code=2).stderr


@pytest.mark.both_stores
@pytest.mark.local_only
def test_operations_record_the_sudo_user_and_the_reason(project, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "alice")
    project.write(JOBS)
    lines = [
        "run daily 20260301",
        "resume daily",
        "rerun report 20260301",
        "cancel report",
        "mark failed feed 20260301",
        "pause report",
        "unpause report",
        "prune --before 2020-01-01",
        "forget daily --force",
        "user add bob",
        "user remove bob",
    ]
    for line in lines:
        project.run(*line.split(), "--reason", f" to\n{line}", code=None)
    reasons = [entry["reason"] for entry in project.run_json("audit") if entry["actor"] == "alice"]
    assert reasons == [f"to {line}" for line in lines]
    assert "to pause report" in project.run("audit").stdout
    assert "marked by alice: to mark failed" in project.run("show", "feed", "20260301").stdout
    assert "by alice: to mark failed" in project.run("why", "report", "20260301").stdout
    project.run("pause", "report", "--reason", "vendor outage")
    assert "report is paused by alice: vendor outage" in project.run("why", "report", "20260302").stdout
    assert "at most 500" in project.run("unpause", "report", "--reason", "x" * 501, code=2).stderr


@pytest.mark.parametrize("name", ["repair", "abandon", "rewind"])
def test_an_operation_with_nothing_to_do_accepts_a_reason(project, name):
    project.write(JOBS).run(name, *["--all"] * (name == "abandon"), "--reason", "routine")
