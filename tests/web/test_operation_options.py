"""Each declared option reaches Python, the command line, the OpenAPI document and the plan form."""

import re

import pytest

from tidegate.scheduler.cli.main import cli
from tidegate.scheduler.model import operation_options

DECLARATIONS = {
    "run": operation_options.RunOptions,
    "rerun": operation_options.RerunOptions,
    "resume": operation_options.ResumeOptions,
    "repair": operation_options.RepairOptions,
    "mark": operation_options.MarkOptions,
    "cancel": operation_options.CancelOptions,
}
OPTIONS_WITHOUT_INPUT = ("dry_run", "reason", "all", "exclude", "expect_plan", "rest_of", "skip_ok")
JOBS = {"a": {"period": "day", "run": "true"}}


def test_every_interface_has_every_option(project, serve):
    project.write(JOBS)
    server = serve()
    schemas = server.get("/api/openapi.json")["components"]["schemas"]
    form_inputs = set(re.findall(r'<input [^>]*name="(\w+)"', server.send_request("GET", "/plan").text))
    for operation, declaration in DECLARATIONS.items():
        for field in operation_options.list_option_fields(declaration):
            assert field.name in {parameter.name for parameter in cli.commands[operation].params}
            assert field.external_name in schemas[operation.title()]["properties"]
            assert field.external_name in form_inputs or field.name in OPTIONS_WITHOUT_INPUT

    query = "jobs=a&from=20260301&to=&reverse=1&only=missing&max_parallel="
    assert "&#34;max_parallel&#34;: 3" in server.send_request("GET", f"/plan?{query}3").text
    assert "&#34;reverse&#34;: true" in server.send_request("GET", f"/plan?{query}").text
    assert "&#34;reverse&#34;" not in server.send_request("GET", f"/plan?action=mark+ok&{query}").text


@pytest.mark.parametrize("operation", DECLARATIONS)
def test_an_unknown_keyword_raises_and_changes_nothing(project, operation):
    arguments = ("ok", "a") if operation == "mark" else ("a",)
    with project.write(JOBS).open_api() as api:
        with pytest.raises(TypeError, match="'dryrun'"):
            getattr(api, operation)(*arguments, dryrun=True)
        assert api.status() == []
