"""The pages and the HTTP API say when an instance is stale because of its version."""


def test_the_pages_name_the_version(project, serve):
    project.write({"a": {"period": "day", "run": "true"}}).run("rerun", "a", "20260303")
    project.write({"a": {"period": "day", "run": "true", "version": 2}})
    server = serve()
    assert "built with version 1, and the job is at version 2" in server.send_request("GET", "/").text
    assert "built with version 1" in server.send_request("GET", "/jobs/a/instances/20260303").text
    assert server.get("/api/jobs/a/instances/20260303")["version"] == 1
    assert server.get("/api/diff") == project.run_json("diff")
