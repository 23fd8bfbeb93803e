"""The instance page and the HTTP API give the steps that did not run, and resume from a step."""

from tests.polling import wait_until

STEPS = [
    {"name": "check", "run": "echo check >> ledger; exit 3", "allow_failure": True},
    {"name": "optional", "run": "true", "if": "false", "after": ["check"]},
    {"name": "load", "run": "test -e fixed", "after": ["check"]},
    {"name": "publish", "run": "true", "after": ["load", "optional"]},
    {"name": "undo", "run": "true", "when": "failure"},
]


def test_the_page_and_the_api_give_the_reasons(project, serve):
    project.write({"a": {"period": "day", "steps": STEPS}}).run("rerun", "a", "20260303", code=1)
    server = serve()
    text = server.send_request("GET", "/jobs/a/instances/20260303").text
    for expected_text in (
        "it follows load, which failed",
        "its <code>if</code> is false",
        "tolerates: exited with code 3",
    ):
        assert expected_text in text
    assert server.get("/api/jobs/a/instances/20260303") == project.run_json("show", "a", "20260303")

    project.create_file("fixed")
    server.post_json("/api/resumes", {"job": "a", "from_step": "check"})
    wait_until(lambda: project.get_states("a") == {"20260303": "ok"})
    assert project.read_start_log() == ["check", "check"]
    assert 'title="20260303: ok, with a tolerated failure"' in server.send_request("GET", "/?until=2026-03-03").text
    server.post_json("/api/jobs/a/pause", {})
    assert "a (paused)" in server.send_request("GET", "/timeline").text
