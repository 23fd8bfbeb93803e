"""The pages explain a repair and its unchanged instances."""

from tests.cli.test_digests import build_history, correct_reading


def test_the_pages_name_the_changed_input_and_count_the_unchanged(project, serve):
    build_history(project)
    correct_reading(project, "3")
    server = serve()
    plan_page = server.send_request("GET", "/plan?action=repair").text
    assert "load 2026030112 changed after it started" in plan_page
    assert "1 instance will run only if" in plan_page

    request_id = project.run_json("repair")["request"]
    assert "1 unchanged, so not run" in server.send_request("GET", f"/requests/{request_id}").text
    assert "2 of 2" in server.send_request("GET", "/activity").text
