"""The plan page names the upstream instances that a request would wait for."""


def test_the_plan_page_names_an_upstream_that_is_not_in_the_plan(project, serve):
    project.write({"a": {"period": "day", "run": "true"}, "b": {"period": "day", "run": "true", "depends_on": ["a"]}})
    assert "a 20260301 (for b 20260301)" in serve().send_request("GET", "/plan?jobs=b&from=20260301").text
