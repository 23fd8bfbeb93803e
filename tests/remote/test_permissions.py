"""Every command and method is either remote with a role, or local-only, and the service enforces that."""

from collections.abc import Iterator
from contextlib import closing
from typing import get_args, get_origin, get_type_hints

import click
import msgspec
import pytest

from tidegate import InputError, Tidegate
from tidegate.scheduler.cli.main import cli
from tidegate.scheduler.cli.remote.restrictions import list_commands
from tidegate.scheduler.cli.remote.routing import RoutedCommand
from tidegate.scheduler.model.users import ROLES
from tidegate.scheduler.query_api import Queries
from tidegate.scheduler.remote.http_client import ServiceClient
from tidegate.scheduler.remote.method_calls import list_public_methods
from tidegate.scheduler.remote.permissions import LOCAL_OPERATIONS, REQUIRED_ROLES

COMMANDS = {name: command for name, command in list_commands(cli).items() if not isinstance(command, click.Group)}
METHODS = list_public_methods(Tidegate)
ADMIN_OPERATIONS = {"forget", "prune", "user add", "user list", "user remove", "add_user", "list_users", "remove_user"}
REQUIRED_ARGUMENTS = {"mark": ["ok"], "prune": ["--before", "x"], "user add": ["x"], "user remove": ["x"]}


def send_request(service, role, **request):
    """Return the decoded frames of `request`, which bypasses the client's own checks, or its error, as text."""
    request = {"terminals": [], "encoding": "utf-8", "variables": {}} | request
    _, frames = ServiceClient(service.url, service.tokens[role]).start_command(request)
    output = b""
    with closing(frames):
        try:
            while not {"exit_code", "result"} & set(frame := next(frames)):
                output += msgspec.convert(frame.get("stdout") or frame.get("stderr") or "", bytes)
        except (InputError, TypeError) as error:
            return str(error)
    return output.decode()


def get_expected_role(name):
    return "viewer" if hasattr(Queries, name) else "admin" if name in ADMIN_OPERATIONS else "operator"


def test_every_operation_is_remote_or_local_only():
    unlisted = {*COMMANDS, *METHODS} - {*REQUIRED_ROLES, *LOCAL_OPERATIONS}
    assert not unlisted, "add these to scheduler/remote/permissions.py"
    assert not LOCAL_OPERATIONS & set(REQUIRED_ROLES)
    assert [name for name, command in COMMANDS.items() if not isinstance(command, RoutedCommand)] == []


def test_every_remote_result_can_be_decoded():
    for name in set(METHODS) & set(REQUIRED_ROLES):
        result_type = get_type_hints(getattr(Tidegate, name))["return"]
        msgspec.json.schema(get_args(result_type)[0] if get_origin(result_type) is Iterator else result_type)


def test_the_role_below_is_refused_for_every_operation(service):
    for name in sorted({*COMMANDS, *METHODS} & set(REQUIRED_ROLES)):
        role = get_expected_role(name)
        assert REQUIRED_ROLES[name] == role, name
        if role != "viewer":
            lower_role = ROLES[ROLES.index(role) - 1]
            expected = f"`{name}` needs the {role} role, and the-{lower_role} has the {lower_role} role"
            if name in COMMANDS:
                command = [*name.split(), *REQUIRED_ARGUMENTS.get(name, [])]
                assert send_request(service, lower_role, command=command) == f"error: {expected}\n"
            if name in METHODS:
                assert send_request(service, lower_role, method=name, arguments={}) == expected


def test_a_request_cannot_choose_its_role_or_its_actor(service):
    request = {"method": "list_users", "arguments": {}, "actor": "the-admin", "key": "x"}
    assert "the-viewer has the viewer role" in send_request(service, "viewer", **request)
    arguments = {"job": "daily", "actor": "other"}
    assert "unexpected keyword" in send_request(service, "admin", method="pause", arguments=arguments)


def test_a_viewer_cannot_check_strictly(service):
    assert "no errors" in send_request(service, "viewer", command=["check"])
    assert "needs the operator role" in send_request(service, "viewer", command=["check", "--strict"])
    assert "needs the operator role" in send_request(service, "viewer", method="check", arguments={"strict": 1})


def test_the_service_refuses_local_operations_and_its_own_files(service, tmp_path):
    target = tmp_path / "written"
    for name in LOCAL_OPERATIONS & set(COMMANDS):
        assert "does not execute" in send_request(service, "admin", command=[name, str(target)])
    for name in [*LOCAL_OPERATIONS, "_submit_job_action", "close"]:
        assert "does not execute" in send_request(service, "admin", method=name, arguments={"target": str(target)})
    for command in (["-c", str(target), "check"], ["check", f"--config={target}"], ["user", "-c", ".", "list"]):
        assert "cannot name a file on the server" in send_request(service, "admin", command=command)
    assert "Assumed" not in send_request(service, "admin", command=["simulate", "--json", "--html", str(target)])
    assert not target.exists()


def test_a_running_command_takes_input_only_from_its_sender(service):
    viewer, operator = (ServiceClient(service.url, service.tokens[role]) for role in ("viewer", "operator"))
    request = {"command": ["forget", "dail*", "--force"], "terminals": ["stdin"], "encoding": "utf-8", "variables": {}}
    command_id, frames = ServiceClient(service.url, service.tokens["admin"]).start_command(request)
    with closing(frames):
        assert {"read_line": True} in frames
        for other_client in (viewer, operator):
            with pytest.raises(InputError, match="not running"):
                other_client.send_input(command_id, {"line": "y\n"})
