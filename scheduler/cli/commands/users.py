"""The `user` commands."""

from typing import Any

import click

from tidegate.scheduler.cli.options import declare_command, declare_options, open_project, shared_options
from tidegate.scheduler.cli.output import format_table, print_result
from tidegate.scheduler.model.operation_options import ReasonOptions
lazy from tidegate.scheduler.model.users import Role


@declare_command("add", "user add alice --role operator")
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["viewer", "operator", "admin"], case_sensitive=False),
    default="viewer",
    help="A viewer reads. An operator also runs, marks and pauses. An admin may do everything. Default: viewer.",
)
@declare_options(ReasonOptions)
def add_user(name: str, role: Role, **keywords: Any) -> None:
    """Add a user, and print its token once."""
    new_user = open_project().add_user(name, role, **keywords)
    print_result(new_user, lambda: [f"added {name} as {role}; this token is not shown again:", new_user.token])


@declare_command("list", "user list")
def list_users() -> None:
    """List the users and their roles."""
    users = open_project().list_users()
    rows = [(entry.user, entry.role, entry.created_at) for entry in users]
    empty_text = "no users; add one with `tidegate user add NAME --role ROLE`"
    print_result(users, lambda: format_table(("user", "role", "added"), rows) if rows else [empty_text])


@declare_command("remove", "user remove alice")
@click.argument("name")
@declare_options(ReasonOptions)
def remove_user(name: str, **keywords: Any) -> None:
    """Remove a user. Its token and its sessions stop working at once."""
    open_project().remove_user(name, **keywords)
    print_result({"user": name, "removed": True}, lambda: [f"removed {name}"])


@shared_options
@click.group(
    "user",
    commands=[add_user, list_users, remove_user],
    epilog="\b\nExample:\n  tidegate user add alice --role operator",
)
def manage_users() -> None:
    """Add, list and remove the users of the web page and the HTTP API."""


COMMANDS: list[click.Command] = [manage_users]
