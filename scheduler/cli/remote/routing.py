"""Decides where a command is executed: in this process, by the service at a URL, or by the project's own service."""

import os
from typing import Any

import click

from tidegate.scheduler.remote.permissions import DELEGATED_COMMANDS, LOCAL_STORE_OPERATIONS, REQUIRED_ROLES
from tidegate.scheduler.remote.target import URL_VARIABLE, select_url
from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.cli.remote.client import run_on_local_service, run_on_remote_service
lazy from tidegate.scheduler.project.project import Project

ARGUMENTS = "tidegate.arguments"  # in the context's `meta`: the whole command line


class ServiceContext:
    """The context's `obj` while a service executes a command. As a `NamedTuple`, it would import `Project`."""

    def __init__(self, project: Project, actor: str | None) -> None:
        self.project = project
        self.actor = actor


def get_command_name(ctx: click.Context) -> str:
    """Return the name of the context's command, after those of its groups, as in `user add`."""
    return f"{get_command_name(ctx.parent)} {ctx.command.name}".strip() if ctx.parent else ""


class RoutedCommand(click.Command):
    """A command that is parsed here, so that help and usage errors need no service, and then sent to one."""

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.obj is None and (exit_code := _run_on_service(ctx)) is not None:
            ctx.exit(exit_code)
        return super().invoke(ctx)


def _run_on_service(ctx: click.Context) -> int | None:
    """Return the command's exit code, or None if this process must execute it."""
    name, url_option, config_option = get_command_name(ctx), *map(ctx.meta.get, ("tidegate.url", "tidegate.config"))
    if name not in REQUIRED_ROLES:
        if url_option is not None:
            raise InputError(f"`{name}` works only on this machine's files, so it does not take --url")
        if name in LOCAL_STORE_OPERATIONS and select_url(None, config_option is not None):
            raise InputError(
                f"`{name}` works only on this machine's files, but ${URL_VARIABLE} is set; run it on the server, and "
                "name the jobs file with -c FILE"
            )
        return None
    if (url := select_url(url_option, config_option is not None)) is not None:
        if (
            url_option is None
            and name in ("check", "diff")
            and any(map(os.path.exists, ("tidegate.yaml", "tidegate.yml")))
        ):
            click.echo(f"note: this reads the files of ${URL_VARIABLE}; for this directory's, add -c .", err=True)
        return run_on_remote_service(ctx, ctx.meta[ARGUMENTS], url, is_url_option=url_option is not None)
    return run_on_local_service(ctx, ctx.meta[ARGUMENTS], config_option) if name in DELEGATED_COMMANDS else None
