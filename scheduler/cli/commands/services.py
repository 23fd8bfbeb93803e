"""The long-running commands."""

import sys
from contextlib import ExitStack

import click

from tidegate.scheduler.cli.options import declare_command, is_json_output, open_queries
from tidegate.scheduler.cli.output import print_result
lazy from tidegate.scheduler.cli.init_process import is_container_main_process
lazy from tidegate.scheduler.cli.logging_setup import log_to_stderr, stop_on_signals
lazy from tidegate.scheduler.cli.policy_protocol import serve_lines
lazy from tidegate.scheduler.cli.remote.command_server import CommandServer
lazy from tidegate.scheduler.model.public_url import parse_public_url
lazy from tidegate.scheduler.model.users import Role
lazy from tidegate.scheduler.runtime.service import Service
lazy from tidegate.scheduler.web.process_supervisor import WebProcessSupervisor
lazy from tidegate.scheduler.web.proxy_settings import ProxySettings
lazy from tidegate.scheduler.web.tokens import load_tokens


@declare_command("serve", "serve", "serve --public-url https://jobs.example.com/tidegate", "serve --once")
@click.option("--once", is_flag=True, help="Fire what is due, run all that can run, and exit. Serves no page.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, metavar="N", help="Of the web page. Default: 8750."
)
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where the page listens. Default: 127.0.0.1.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A host name under which the page is reached.")
@click.option("--public-url", metavar="URL", help="Where a proxy serves the page, with any port and path.")
@click.option("--user-header", metavar="NAME", help="The header in which a single-sign-on proxy names the user.")
@click.option(
    "--trusted-proxy",
    multiple=True,
    metavar="ADDRESS",
    help="The IP address or network from which --user-header counts.",
)
@click.option(
    "--default-role",
    type=click.Choice(["viewer", "operator"]),
    help="The role of a name in --user-header that is not a user. Default: no access.",
)
@click.option("--no-web", is_flag=True, help="Do not serve the web page.")
@click.option(
    "--drain/--no-drain",
    default=None,
    help="On SIGTERM, wait for running steps before exiting. Default: only as a container's main process.",
)
@click.option(
    "--take-ownership",
    is_flag=True,
    help="Load these files even if the store belongs to another project or has newer definitions.",
)
def serve(
    once: bool,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    public_url: str | None,
    user_header: str | None,
    trusted_proxy: tuple[str, ...],
    default_role: Role | None,
    no_web: bool,
    drain: bool | None,
    take_ownership: bool,
) -> None:
    """Run the scheduler and the web page.

    Running steps outlive it, and the next scheduler adopts them. A second scheduler is a standby.
    """
    project = open_queries(warn=False).project
    project.public_url = None if public_url is None else parse_public_url(public_url)
    proxy = ProxySettings(project.public_url, user_header, trusted_proxy, default_role)
    service = Service(
        project, once, drain=is_container_main_process() if drain is None else drain, take_ownership=take_ownership
    )
    with ExitStack() as stack:
        root = click.get_current_context().find_root().command
        command_server = None if once else stack.enter_context(CommandServer(root, project))
        log_to_stderr(as_json=is_json_output())
        stop_on_signals(service.stop)
        if command_server:
            service.open_store()  # an ownership error must precede the sign-in link
            command_server.publish_endpoint(project.state_dir)
        if command_server and not no_web:
            tokens, endpoint = load_tokens(project.state_dir), command_server.web_endpoint
            stack.enter_context(
                WebProcessSupervisor((host, port), allow_host, tokens, proxy, endpoint, lambda: service.alive_at)
            )
        counts = service.run()
    if once:
        print_result(
            counts,
            lambda: [
                f"{counts.ok} ok, {counts.failed} failed, {counts.blocked} blocked, {counts.superseded} superseded"
            ],
        )
        click.get_current_context().exit(2 if project.get_definitions().errors else counts.exit_code)


@declare_command("policy", "policy < messages.jsonl")
def policy() -> None:
    """Reply to JSON lines on standard input with the dispatch policy's decisions."""
    serve_lines(sys.stdin.buffer, lambda reply: click.echo(reply, nl=False))


COMMANDS = [serve, policy]
